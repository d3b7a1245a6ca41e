import re

import numpy as np
import scipy.sparse as sparse
from numpy.testing import assert_allclose
from scipy.sparse.linalg import spsolve

import sparsefield as sf


def scipy_fit(samples, cells, smoothing):
    """The same minimisation, from tent functions and difference matrices."""
    n = cells + 1
    x, y = (np.maximum(0, 1 - abs(samples[:, axis, None] * cells - np.arange(n))) for axis in range(2))
    sampling = sparse.csr_array((x[:, :, None] * y[:, None, :]).reshape(len(samples), -1))
    same, first, second = (sparse.csr_array(np.diff(np.eye(n), order, axis=0)) for order in range(3))
    twist = np.sqrt(2) * sparse.kron(first, first)
    bending = cells * sparse.vstack([sparse.kron(second, same), sparse.kron(same, second), twist])
    A = sampling.T @ sampling / len(samples) + smoothing * bending.T @ bending
    return spsolve(A.tocsc(), sampling.T @ samples[:, 2] / len(samples)).reshape(n, n)


def test_the_fit_matches_scipy(example, init):
    init(default_fp=sf.f64)
    samples = example.survey(6000)
    heights, residual = example.fit(samples, 24)
    assert residual < 1e-12
    assert_allclose(heights, scipy_fit(samples, 24, example.SMOOTHING), atol=1e-9)


def test_the_demo_removes_most_of_the_noise(example, picture, capsys):
    example.main(picture, count=50_000, cells=64)
    assert float(re.search(r"RMS error ([\d.]+)", capsys.readouterr().out)[1]) < example.NOISE / 8

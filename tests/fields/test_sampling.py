"""`sf.sample` against SciPy's interpolation of the dense array."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

import sparsefield as sf

rng = np.random.default_rng(0)


@sf.jit
def sample_all(x, points, out):
    for n in range(points.shape[0]):
        p = sf.Vector([points[n, axis] for axis in sf.static(range(len(x.shape)))])
        out[n] = sf.sample(x, p)


def sampled(x, points):
    out = np.empty(len(points), points.dtype)
    sample_all(x, points, out)
    return out


def scattered(background=3):
    x = sf.field(sf.f32, background=background)
    sf.root.hash(sf.ijk, 3).dense(sf.ijk, (2, 3, 4)).place(x, offset=(-3, 0, 5))
    cells = rng.integers(0, x.shape, (20, 3))
    x.from_sparse(cells + x.offset, rng.normal(size=20))
    return x


def inner_points(x, count=100):
    return rng.uniform(0, np.subtract(x.shape, 1), (count, len(x.shape)))


def test_it_interpolates_and_is_exact_at_cells_also_beside_infinity():
    x = scattered()
    points = inner_points(x)
    expected = map_coordinates(x.to_numpy(), points.T, order=1)
    assert_allclose(sampled(x, np.float32(points + x.offset)), expected, atol=1e-5)
    assert_allclose([sf.sample(x, p) for p in points[:5] + x.offset], expected[:5], atol=1e-5)
    x[0, 0, 5], x[2, 7, 16], x[1, 8, 16], x[1, 1, 6], x[0, 1, 6] = np.inf, np.nan, -np.inf, 3e38, -3e38
    cells = np.argwhere(np.ones(x.shape)) + x.offset
    assert_array_equal(sampled(x, np.float32(cells)), x.to_numpy().ravel())
    assert sampled(x, np.float32([[0.5, 0, 5], [0.5, 1, 6]])).tolist() == [np.inf, 0]
    for outside in ([2.01, 0, 5], [0, -0.01, 5], [0, 0, 1e20]):
        with pytest.raises(IndexError):
            sampled(x, np.float32([outside]))


def test_vectors_integers_arrays_and_axes_of_one_cell():
    v, counts = sf.Vector.field(2, sf.f64, shape=(1, 3)), sf.field(sf.u8)
    sf.root.dynamic(sf.i, 8).place(counts)
    v.from_numpy(np.array([[[0, 1], [1, 1], [5, 1]]]))
    counts.append(200)

    @sf.jit
    def probe(a: sf.types.ndarray(), p: float) -> sf.types.vector(5, sf.f64):
        first, second = sf.sample(v, [0.0, 0.1]), sf.sample(v, (0, p))
        return [first.x, second.x, sf.sample(counts, p - 1), sf.sample(a, p), sf.sample(a, 2.0)]

    assert probe(np.float32([0, 2, 8]), 1.25).to_list() == [0.1, 2, 150, 3.5, 8]


def test_gradients_by_the_field_and_by_the_point():
    x, p = sf.field(sf.f64, background=3, needs_grad=True), sf.Vector.field(2, sf.f64, 3, needs_grad=True)
    loss = sf.field(sf.f64, shape=(), needs_grad=True)
    sf.root.pointer(sf.ij, 2).bitmasked(sf.ij, 2).place(x)
    x.from_sparse([[1, 1], [1, 2], [2, 1], [3, 3]], [1, 2, 5, 7])
    p.from_numpy(np.array([[1.25, 1.5], [1, 1], [3, 3]]))

    @sf.jit
    def total():
        for n in p:
            loss[None] += sf.sample(x, p[n])

    with sf.ad.Tape(loss):
        total()
    assert_allclose(x.grad.to_sparse()[1], [1.375, 0.375, 0.125, 1])
    assert_allclose(p.grad.to_numpy(), [[2.5, 0.25], [4, 1], [4, 4]])


@pytest.mark.cpu_only
def test_in_numba():
    x, v = scattered(), sf.Vector.field(2, sf.i32, shape=2, background=[1, 2])
    v[1] = 3, 2

    @numba.njit
    def probe(x, v, points):
        return [sf.sample(x, p) for p in points], sf.sample(x, (2, 8.0, 16.0)), sf.sample(v, 0.25)

    points = inner_points(x)
    values, corner, vector = probe(x, v, points + x.offset)
    assert_allclose(values, map_coordinates(x.to_numpy(), points.T, order=1), atol=1e-6)
    assert corner == x[2, 8, 16] and vector == (1.5, 2)
    with pytest.raises(IndexError):
        probe(x, v, points + 99)


def test_what_cannot_be_sampled():
    with pytest.raises(IndexError, match="2 coordinates, not 1"):
        sf.sample(sf.field(sf.f32, (2, 2)), 0.5)
    with pytest.raises(TypeError, match="numbers, vectors or matrices"):
        sf.sample(sf.Struct.field({"a": sf.f32}, shape=2), 0.5)

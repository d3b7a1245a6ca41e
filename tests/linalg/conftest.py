"""Test matrices, as SciPy arrays in f64, and the measure of a solve's quality."""

import numpy as np
import pytest
import scipy.sparse as sp


class Systems:
    @staticmethod
    def poisson(*sides, neumann=False):
        total = sp.csr_array((1, 1))
        for side in sides:
            line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side)).tolil()
            if neumann:
                line[0, 0] = line[-1, -1] = 1
            total = sp.kronsum(total, line)
        return sp.csr_array(total)

    @staticmethod
    def graph(n, degree=3, seed=0, shift=0.01):
        """The Laplacian of a connected random graph with random weights."""
        rng = np.random.default_rng(seed)
        i = np.concatenate([np.arange(1, n), rng.integers(0, n, n * (degree - 1))])
        j = np.concatenate([np.arange(n - 1), rng.integers(0, n, n * (degree - 1))])
        weights = sp.coo_array((rng.random(len(i)) + 0.1, (i, j)), shape=(n, n))
        weights = weights + weights.T
        return sp.csr_array(sp.diags_array(weights.sum(axis=1) + shift) - weights)

    @staticmethod
    def elasticity(side, clamped=True):
        """A cube of springs between all neighbours. Unclamped, it has six rigid motions."""
        ids = np.arange(side**3).reshape(side, side, side)
        total = sp.csr_array((3 * side**3,) * 2)
        for step in np.array(list(np.ndindex(3, 3, 3))[14:]) - 1:
            a = ids[tuple(slice(max(0, -d), side - max(0, d)) for d in step)].ravel()
            unit = sp.eye_array(side**3, format="csr")
            stretch = sp.kron(
                unit[a + step @ (side**2, side, 1)] - unit[a], step[None] / np.linalg.norm(step)
            )
            total = total + stretch.T @ stretch
        total = sp.csr_array(total)
        return total[3 * side**2 :, 3 * side**2 :] if clamped else total

    @staticmethod
    def badly_scaled(matrix, decades):
        scale = sp.diags_array(10 ** np.random.default_rng(0).uniform(-decades, decades, matrix.shape[0]))
        return sp.csr_array(scale @ matrix @ scale)

    @classmethod
    def saddle(cls, side):
        """Poisson's equation under constraints: symmetric, indefinite, with zeros on the diagonal."""
        constraints = (
            sp.eye_array(side**2, format="csr")[::3] - sp.eye_array(side**2, k=1, format="csr")[::3] / 2
        )
        return sp.block_array([[None, constraints], [constraints.T, cls.poisson(side, side)]], format="csr")

    @classmethod
    def convection(cls, side):
        wind = sp.diags_array([-1.5, 1.5], offsets=[-1, 0], shape=(side**2, side**2))
        return sp.csr_array(cls.poisson(side, side) + wind)

    @staticmethod
    def backward_error(matrix, x, b):
        """In units of x's eps, after scaling the matrix to a unit diagonal."""
        scale = np.sqrt(abs(matrix.diagonal()))
        scale[scale == 0] = 1
        wide = x.astype(np.float64)
        norm = (abs(matrix) @ (1 / scale) / scale).max()
        size = norm * abs(wide.T * scale).max() + abs(b.T / scale).max()
        return abs((matrix @ wide - b).T / scale).max() / size / np.finfo(x.dtype).eps


@pytest.fixture
def systems():
    return Systems


@pytest.fixture
def rng():
    return np.random.default_rng(7)

"""Unknowns that a singular matrix leaves free: whether they really are, and solving with them held at 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import LinAlgWarning
from scipy.sparse.csgraph import connected_components

from sparsefield.callers import warn
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.scaling import rounding

MOST_JUDGED = 64  # pinned unknowns in one connected part
# The roundings that an entry may have gathered in assembly. An f32 matrix beyond them is solved in f64, but
# an f64 one fails, so it gets more benefit of the doubt.
ROUNDINGS = {np.dtype(np.float32): 2, np.dtype(np.float64): 8}
# A load that is out of balance by this share of itself was not meant for a singular matrix.
GROSS = 0.05
# And one that is out by less than this, or than 16 eps, is left as it is.
NOISE = 1e-11
BALANCING_STEPS = 200


def _parts(matrix: Any) -> tuple[np.ndarray, Any]:
    """Each unknown's connected part, and the matrix that sums a vector over each part."""
    count, labels = connected_components(matrix != 0, directed=False)
    n = len(labels)
    return labels, scipy.sparse.csr_array((np.ones(n), (labels, np.arange(n))), shape=(count, n))


def supported(matrix: Any, factor: Any, pinned: np.ndarray, definite: bool) -> np.ndarray:
    """A mask of the pinned unknowns that the matrix does hold in place, however softly.

    Moving one by 1, while the rest follow, stores the energy vᵀAv. Taken in extended precision that is free
    of the factorization's rounding, and so is compared with that of the entries alone.
    """
    labels, sum_parts = _parts(matrix)
    order = np.argsort(labels[pinned], kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(labels[pinned][order], labels[pinned][order])
    extended = matrix.astype(np.longdouble)
    floor = max(np.finfo(np.float64).eps / 64, 4 * float(np.finfo(np.longdouble).eps))
    uncertainty = rounding(matrix) * ROUNDINGS[matrix.dtype] + abs(matrix).astype(np.float64) * floor
    is_held, earlier = np.zeros(len(pinned), bool), list[tuple[np.ndarray, np.ndarray]]()
    for turn in range(min(rank.max() + 1, MOST_JUDGED)):
        v = np.zeros(len(labels))
        v[pinned[rank == turn]] = 1
        v -= factor.solve(matrix @ v)
        # The unknowns that were found to be held follow too.
        for motion, pull in earlier:
            v -= motion * (sum_parts @ (pull * v))[labels]
        force = (extended @ v).astype(np.float64)
        energy = sum_parts @ (v * force)
        holds = (energy if definite else abs(energy)) > sum_parts @ (abs(v) * (uncertainty @ abs(v)))
        is_held[rank == turn] = holds[labels[pinned[rank == turn]]]
        if holds.any():
            earlier.append((v, force / np.where(holds, energy, np.inf)[labels]))
    return is_held


class Pinned:
    """Solves with an f64 factor that drops the equations `pinned`. Where those would not hold, the solution
    is that of least squares, with a warning.

    `unpinned` gives a factor of the matrix exactly as it is stored, or None if that too is singular.
    """

    def __init__(
        self, matrix: Any, factor: Any, pinned: np.ndarray, unpinned: Callable[[], Any] = lambda: None
    ) -> None:
        self._factor, self._pinned, self._unpinned = factor, pinned, unpinned
        self._matrix, self._dropped = matrix, matrix[pinned].astype(np.float64)
        eps = float(np.finfo(matrix.dtype).eps)
        self._tolerance, self._noise = eps**0.5, max(NOISE, 16 * eps)
        # A dropped equation's residual is vᵀb for a null vector v, so it is measured against |v|ᵀ|b|.
        v = np.zeros((matrix.shape[0], 2))
        v[pinned] = 1 + probes((len(pinned), 2), np.float64) / 4
        v -= factor.solve(matrix @ v)
        labels, sum_parts = _parts(matrix)
        self._weights, self._part = sum_parts.multiply(abs(v).max(axis=1)).tocsr(), labels[pinned]
        self._sum_parts, self._labels = sum_parts[:, pinned], labels

    def solve(self, b: np.ndarray) -> np.ndarray:
        wide = np.ascontiguousarray(b.reshape(len(b), -1), np.float64)
        x = self._factor.solve(wide)
        residuals, shares = self._imbalance(x, wide, wide)
        uneven, outcome = shares.max(axis=0) > self._noise, "This is the least-squares solution"
        if shares.max() > GROSS and (whole := self._unpinned()) is not None:
            is_gross = shares.max(axis=0) > GROSS
            x, uneven = np.where(is_gross, whole.solve(wide), x), uneven & ~is_gross
            outcome = "This is the solution without pinning, which rests on the entries' last bits"
        if uneven.any():
            balanced = self._balanced(wide[:, uneven], residuals[:, uneven])
            x[:, uneven] = self._factor.solve(balanced)
            if self._imbalance(x[:, uneven], balanced, wide[:, uneven])[1].max() > self._tolerance:
                raise np.linalg.LinAlgError(
                    self._complaint(b, residuals, shares) + "; balance b, or use minres"
                )
        if shares.max() > self._tolerance:
            message = (
                f"{self._complaint(b, residuals, shares)}. {outcome}; balance b, or add a boundary condition"
            )
            warn(message, LinAlgWarning)
        return np.ascontiguousarray(x, b.dtype).reshape(b.shape)

    def solve_transposed(self, b: np.ndarray) -> np.ndarray:
        """`solve` balances and then substitutes, so its transpose does so the other way round."""
        x = self._factor.solve(np.ascontiguousarray(b.reshape(len(b), -1), np.float64))
        x = self._balanced(x, self._imbalance(self._factor.solve(x), x, x)[0])
        return np.ascontiguousarray(x, b.dtype).reshape(b.shape)

    def _imbalance(self, x: np.ndarray, b: np.ndarray, load: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dropped equations' residuals, and their excess over rounding as shares of the load."""
        with np.errstate(all="ignore"):
            residuals, size = b[self._pinned] - self._dropped @ x, (self._weights @ abs(load))[self._part]
            excess = abs(residuals)
            if (excess > self._noise * size).any():
                blur = (self._weights @ (abs(self._matrix) @ abs(x)))[self._part] * (
                    8 * np.finfo(np.float64).eps
                )
                excess = np.maximum(excess - blur, 0)
            return residuals, np.nan_to_num(excess / size, posinf=0)

    def _complaint(self, b: np.ndarray, residuals: np.ndarray, shares: np.ndarray) -> str:
        worst = np.unravel_index(shares.argmax(), shares.shape)
        return (
            f"the matrix is singular to {b.dtype} precision and b is not consistent with it: the dropped "
            f"equation {self._pinned[worst[0]]} has a residual of {abs(residuals[worst]):.3g}"
        )

    def _balanced(self, b: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        """b - N (NᵀN)⁻¹ Nᵀ b for the null vectors N, where `residuals` is Nᵀ b.

        A product with N or Nᵀ is one solve. Conjugate gradients, run in each connected part by itself, take
        about a step for each of its null vectors.
        """

        def dot(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            return self._sum_parts @ (x * y)

        scale = np.maximum(abs(residuals).max(axis=0), np.finfo(np.float64).tiny)
        b, left = np.array(b, order="C"), residuals / scale
        direction, square = left, dot(left, left)
        goal = NOISE**2 * square
        for _ in range(BALANCING_STEPS):
            if not (is_open := square > goal).any():
                break
            motion = -self._factor.solve(self._dropped.T @ direction)
            motion[self._pinned] = direction
            image = direction - self._dropped @ self._factor.solve(motion)
            length = square / np.where(is_open, dot(direction, image), np.inf)
            b -= motion * scale * length[self._labels]
            left = left - length[self._part] * image
            before, square = square, dot(left, left)
            direction = left + (square / np.where(is_open, before, np.inf))[self._part] * direction
        return b

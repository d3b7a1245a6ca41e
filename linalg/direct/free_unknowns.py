"""Unknowns that a singular matrix leaves free: whether they really are, and solving with them held at 0."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import LinAlgWarning
from scipy.sparse.csgraph import connected_components

from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.scaling import rounding

MOST_JUDGED = 64  # pinned unknowns in one connected part
# The roundings that an entry may have gathered in assembly. An f32 matrix beyond them is solved in f64, but
# an f64 one fails, so it gets more benefit of the doubt.
ROUNDINGS = {np.dtype(np.float32): 2, np.dtype(np.float64): 8}
# A load that is out of balance by this share of itself was not meant for a singular matrix.
GROSS = 0.05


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
    """Solves with an f64 factor that drops the equations `pinned`, and warns where they do not hold.

    `unpinned` gives a factor of the matrix exactly as it is stored, or None if that too is singular.
    """

    def __init__(
        self, matrix: Any, factor: Any, pinned: np.ndarray, unpinned: Callable[[], Any] = lambda: None
    ) -> None:
        self._factor, self._pinned, self._unpinned = factor, pinned, unpinned
        self._dropped = matrix[pinned].astype(np.float64)
        self._tolerance = float(np.finfo(matrix.dtype).eps) ** 0.5
        # A dropped equation's residual is vᵀb for a null vector v, so it is measured against |v|ᵀ|b|.
        v = np.zeros((matrix.shape[0], 2))
        v[pinned] = 1 + probes((len(pinned), 2), np.float64) / 4
        v -= factor.solve(matrix @ v)
        labels, sum_parts = _parts(matrix)
        self._weights, self._part = sum_parts.multiply(abs(v).max(axis=1)).tocsr(), labels[pinned]

    def solve(self, b: np.ndarray) -> np.ndarray:
        wide = b.astype(np.float64, copy=False)
        x = self._factor.solve(wide)
        with np.errstate(all="ignore"):
            residuals = abs(self._dropped @ x - wide[self._pinned])
            shares = np.nan_to_num(residuals / (self._weights @ abs(wide))[self._part], posinf=0)
        if shares.max() > self._tolerance:
            worst = np.unravel_index(shares.argmax(), shares.shape)
            message = (
                f"the matrix is singular to {b.dtype} precision and b is not consistent with it: the dropped "
                f"equation {self._pinned[worst[0]]} has a residual of {residuals[worst]:.3g}"
            )
            if shares.max() > GROSS and (whole := self._unpinned()) is not None:
                x = np.where(shares.max(axis=0) > GROSS, whole.solve(wide), x)
                message += ". This is the solution without pinning, which rests on the entries' last bits"
            warnings.warn(f"{message}; balance b, or add a boundary condition", LinAlgWarning, stacklevel=5)
        return np.ascontiguousarray(x, b.dtype)

"""Solving with a matrix whose triangles differ a little, given the factor of the lower one, mirrored.

The difference is magnified by the condition number, so each solution is refined against the matrix itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.linalg.direct.symmetric import STABLE

STEPS = 40
EPS = float(np.finfo(np.float64).eps)


class AsGiven:
    """`by_lu` factorizes the matrix, a SciPy one, for when refinement does not converge."""

    def __init__(self, matrix: Any, factor: Any, by_lu: Callable[[], Any]) -> None:
        self._matrix, self._factor, self._by_lu = matrix.astype(np.float64), factor, functools.cache(by_lu)
        self._roots = np.sqrt(abs(self._matrix.diagonal()))
        self._roots[self._roots == 0] = 1
        self._sizes = abs(self._matrix) @ (1 / self._roots)

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        x = None if self._by_lu.cache_info().currsize else self._refined(b.reshape(len(b), -1), transposed)
        return self._by_lu().solve(b, transposed) if x is None else x.astype(b.dtype).reshape(b.shape)

    def solve_transposed(self, b: np.ndarray) -> np.ndarray:
        return self.solve(b, True)

    def _refined(self, b: np.ndarray, transposed: bool) -> np.ndarray | None:
        """In f64. A column of b that is not finite has no error to speak of."""
        matrix, counts = self._matrix.T if transposed else self._matrix, np.isfinite(b).all(axis=0)
        x, before = self._factor.solve(b).astype(np.float64), np.inf
        with np.errstate(all="ignore"):
            for _ in range(STEPS):
                residual, size = b - matrix @ x, abs(x.T * self._roots).max(axis=1)
                errors = abs(residual.T / self._sizes).max(axis=1) / size
                error = errors.max(where=counts & (size != 0), initial=0)
                if error <= 4 * EPS or not error < before / 2:
                    return x if error <= STABLE * EPS else None
                change, before = self._factor.solve(np.ascontiguousarray(residual, b.dtype)), error
                x += change
                if not (abs(change.T * self._roots).max(axis=1) > 16 * np.finfo(b.dtype).eps * size).any():
                    return x
        return None

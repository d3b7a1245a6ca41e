"""Iterative refinement, which both improves a pivoted factor's solutions and tells whether it is sound."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.host_algebra import Multiplier
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.library_lu import LibraryLU
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.symmetric import STABLE

STEPS = 12
# The backward errors, in units of eps, at which refinement stops: in norm, and for each equation by itself.
GOALS = np.array([2, 64])
# A perturbed factor that misses a known solution by this much has met a null vector.
MISSED = 1e-3
# So has any factor that loses this share of the vector that A shrinks most.
LOST = 0.25


class Refined:
    """`factor` has `solve(b, transposed)` and `is_perturbed`, for an equilibrated SciPy CSR matrix."""

    def __init__(self, matrix: Any, factor: Any) -> None:
        self.matrix, self.factor = matrix, factor
        self._eps = float(np.finfo(matrix.dtype).eps)
        self._magnitudes = abs(matrix)
        self._norm = float(self._magnitudes.sum(axis=1).max())

    def _times(self, x: np.ndarray, transposed: bool, matrix: Any = None) -> np.ndarray:
        matrix = self.matrix if matrix is None else matrix
        if transposed or isinstance(self.factor, LibraryLU):
            return (matrix.T if transposed else matrix) @ x
        csr = Csr(matrix.shape, matrix.indptr, matrix.indices, matrix.data)
        return Multiplier(csr, by_blocks=False)(np.ascontiguousarray(x))

    def _errors(self, x: np.ndarray, b: np.ndarray, residual: np.ndarray, transposed: bool) -> np.ndarray:
        x, b, residual = abs(x), abs(b), abs(residual)
        # A column of b that is not finite has no error to speak of.
        counts = np.isfinite(b).all(axis=0) & (residual != 0)
        sizes = x.max(axis=0) * self._norm + b.max(axis=0), self._times(x, transposed, self._magnitudes) + b
        return np.array([(residual / size).max(where=counts, initial=0) for size in sizes]) / self._eps

    def attempt(self, b: np.ndarray, transposed: bool = False) -> tuple[np.ndarray, bool]:
        """The best solution found, and whether its backward error is small."""
        with np.errstate(all="ignore"):
            best = x = self.factor.solve(b, transposed)
            least = np.full(2, np.inf)
            for _ in range(STEPS):
                residual = b - self._times(x, transposed)
                errors = self._errors(x, b, residual, transposed)
                if not errors[0] <= max(least[0], GOALS[0]):
                    break
                is_gaining = ((errors < least / 2) & (errors > GOALS)).any()
                best, least = x, errors
                if not is_gaining:
                    break
                x = x + self.factor.solve(residual, transposed)
        return best, bool(least[0] <= STABLE)

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        x, is_sound = self.attempt(b, transposed)
        if not is_sound and not isinstance(self.factor, LibraryLU):
            self.factor = LibraryLU(self.matrix, dense=False)
            x, _ = self.attempt(b, transposed)
        return x

    def missed(self, *columns: int) -> tuple[np.ndarray, bool]:
        """z - A⁻¹(A z) for random z, a null vector unless it is small; and whether that solve is sound."""
        z = probes((self.matrix.shape[0], *columns), self.matrix.dtype)
        x, is_sound = self.attempt(self._times(z, False))
        return z - x, is_sound

    def nearness(self, uncertainty: Any) -> tuple[float, int] | None:
        """How near A is to singular, and the row that weighs most in it. None if the factor is not sound.

        The measure is an estimate of the spectral radius of |A⁻¹| E, for a matrix E of the entries'
        uncertainty. From 1 on, some matrix within E of A is about singular, whatever its rows' units.
        """
        has_null = False
        if self.factor.is_perturbed or not isinstance(self.factor, LibraryLU):
            missed, is_sound = self.missed()
            if not is_sound and not isinstance(self.factor, LibraryLU):
                return None
            has_null = self.factor.is_perturbed and not abs(missed).max() < MISSED
        solve, z = self.factor.solve, probes((2, self.matrix.shape[0]), self.matrix.dtype)
        with np.errstate(all="ignore"):
            left, right = solve(z[0], True), solve(z[1], False)
            right /= abs(right).max()
            weights, pushed = abs(left).astype(np.float64), (uncertainty @ abs(right)).astype(z.dtype)
            after = abs(solve(np.copysign(pushed, left), False))
            radius = float((weights * (uncertainty @ after)).sum() / (weights * pushed).sum())
            # The factor's own rounding also falls where A has no entry, such as a saddle point's zero block.
            if not self.factor.is_perturbed:
                has_null = not abs(right - solve(self._times(right, False), False)).max() < LOST
        return np.inf if has_null or np.isnan(radius) else radius, int(weights.argmax())

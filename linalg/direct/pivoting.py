"""Factorizing a matrix that needs pivoting, and deciding whether it is singular.

Our own factor is tried first, then SuperLU's. An f32 matrix that leaves any doubt is factorized again in f64.
The same tests judge every factor, so the verdict does not depend on which of them a matrix's size selects.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg

from sparsefield.linalg.blas import single_threaded
from sparsefield.linalg.direct.constraints import redundant
from sparsefield.linalg.direct.dense_factor import is_dense
from sparsefield.linalg.direct.free_unknowns import Pinned
from sparsefield.linalg.direct.library_lu import LibraryLU
from sparsefield.linalg.direct.matched import Matcher
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.refinement import MISSED, Refined
from sparsefield.linalg.direct.scaling import equilibrate, rounding
from sparsefield.linalg.direct.symmetric import CLEAR

EPS = float(np.finfo(np.float64).eps)
# How many null vectors are looked for in each round of pinning.
NULL_SEARCHES = (8, 16, 32, 64, *[128] * 28)
# Each is a dense vector. So past the first FEW, the search ends once they have MOST_SEARCHED values in all.
FEW, MOST_SEARCHED = 256, 4_000_000


class Singular(np.linalg.LinAlgError):
    def __init__(self, dtype: np.dtype, row: int, refined: Refined, uncertainty: Any) -> None:
        super().__init__(f"the matrix is singular to {dtype} precision: row {row} depends on the others")
        self.refined, self.uncertainty = refined, uncertainty


class Scaled:
    """Solves with A, given a solver for R A C that may work in a higher precision."""

    def __init__(self, refined: Refined, scales: np.ndarray) -> None:
        self.refined, self._scales = refined, scales.astype(refined.matrix.dtype)

    def solve(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        before, after = self._scales[::-1] if transposed else self._scales
        x = self.refined.solve((b.T * before).T, transposed)
        return np.ascontiguousarray((x.T * after).T, b.dtype)

    def solve_transposed(self, b: np.ndarray) -> np.ndarray:
        return self.solve(b, True)


class Pivoting:
    """One solver's LU or indefinite LDLT. Matrices are SciPy's CSR, with both triangles."""

    def __init__(self, ordering: str, is_symmetric: bool) -> None:
        self._matcher, self._is_symmetric = Matcher(ordering, is_symmetric), is_symmetric
        self._ordering = ordering

    def regular(self, matrix: Any, in_f64: bool = False) -> Scaled:
        """Raises LinAlgError for a singular matrix."""
        scaled, scales = equilibrate(matrix)
        if scaled.dtype == np.float32 and not in_f64:
            refined = self._first_choice(scaled)
            verdict = refined.nearness(abs(scaled) * np.finfo(np.float32).eps)
            if verdict and verdict[0] * CLEAR < 1:
                return Scaled(refined, scales)
            del refined
        wide = scaled.astype(np.float64, copy=False)
        uncertainty = abs(wide) * EPS + (rounding(scaled) if scaled.dtype == np.float32 else 0)
        refined = self._first_choice(wide)
        verdict = refined.nearness(uncertainty)
        # LU's refusal is left to full pivoting. LDLT goes on to pin, and checks that.
        if not isinstance(refined.factor, LibraryLU) and (
            verdict is None or (verdict[0] >= 1 and not self._is_symmetric)
        ):
            del refined
            refined = Refined(wide, LibraryLU(wide, dense=False))
            verdict = refined.nearness(uncertainty)
        assert verdict is not None
        if verdict[0] >= 1:
            raise Singular(matrix.dtype, verdict[1], refined, uncertainty)
        return Scaled(refined, scales)

    def _first_choice(self, scaled: Any) -> Refined:
        return Refined(
            scaled, LibraryLU(scaled, dense=True) if is_dense(scaled) else self._matcher.factor(scaled)
        )

    def pinned(self, matrix: Any) -> tuple[Any, list[int]]:
        """A factor of a symmetric matrix, with one unknown held at 0 for each null vector; those unknowns."""
        is_free = abs(matrix).sum(axis=1) == 0
        unsearched = is_free.sum()
        for count in NULL_SEARCHES:
            try:
                return self._without(matrix, is_free)
            except Singular as singular:
                found = _free_unknowns(singular.refined, singular.uncertainty, count)
            if (
                count == NULL_SEARCHES[0]
                and len(found) > 1
                and len(repeats := redundant(matrix, self._ordering)) > count
            ):
                is_free[repeats] = True
                unsearched = is_free.sum()
                continue
            is_free[np.flatnonzero(~is_free)[found]] = True
            if is_free.sum() - unsearched > max(FEW, MOST_SEARCHED // len(is_free)):
                break
        raise np.linalg.LinAlgError(
            f"the matrix is singular, with over {is_free.sum()} free unknowns, the first at row "
            f"{is_free.argmax()}; add a small diagonal, or use sf.linalg.minres"
        )

    def _without(self, matrix: Any, is_free: np.ndarray) -> tuple[Any, list[int]]:
        kept, free = np.flatnonzero(~is_free), np.flatnonzero(is_free)
        if not len(free):
            return self.regular(matrix), []
        return Pinned(
            matrix, _Embedded(self.regular(matrix[kept][:, kept], in_f64=True), kept), free
        ), free.tolist()


class _Embedded:
    """Solves for the unknowns `kept`, and gives 0 for the rest."""

    def __init__(self, factor: Scaled, kept: np.ndarray) -> None:
        self._factor, self._kept = factor, kept

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = np.zeros_like(b)
        x[self._kept] = self._factor.solve(b[self._kept])
        return x


def _free_unknowns(refined: Refined, uncertainty: Any, count: int) -> np.ndarray:
    """Up to `count` unknowns, and at least one, on which a singular matrix's null vectors differ most."""
    matrix, solve = refined.matrix, refined.factor.solve
    count = min(count, matrix.shape[0])
    if refined.factor.is_perturbed and abs(guesses := refined.missed(count)[0]).max() > MISSED:
        guesses = guesses - refined.attempt(matrix @ guesses)[0]
    else:
        guesses = solve(probes((matrix.shape[0], count), np.float64), False)
        with single_threaded:
            guesses = np.linalg.qr(guesses)[0]
        guesses = solve(np.ascontiguousarray(guesses), False)
    with single_threaded:
        basis = np.linalg.qr(guesses)[0]
        _, images, mixes = np.linalg.svd(matrix @ basis, full_matrices=False)
        basis = basis @ mixes.T
        is_null = images <= 2 * np.linalg.norm(uncertainty @ abs(basis), axis=0) + 64 * EPS
        is_null[-1] = True
        return scipy.linalg.qr(basis[:, is_null].T, mode="r", pivoting=True)[1][: is_null.sum()]

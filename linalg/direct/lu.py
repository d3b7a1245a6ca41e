"""R A C = P L U with partial pivoting, by LAPACK or SuperLU. R and C scale by powers of two."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from sparsefield.linalg.blas import single_threaded, threads_for
from sparsefield.linalg.csr import storage as storage
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.recent_patterns import analysed

# The diagonal is the pivot wherever it is at least this share of the largest candidate.
DIAGONAL_PIVOT = 0.1
SCALING_ROUNDS = 12


class LUFactor:
    def __init__(self, matrix: Any, ordering: str, dense: bool) -> None:
        scaled, self._row_scale, self._column_scale = _equilibrate(matrix)
        eps = np.finfo(scaled.dtype).eps
        try:
            self._solve = _factorize(scaled, ordering, dense)
            condition, row = self._condition(scaled)
        except ZeroDivisionError:
            # Neither library says which row depends on the others; a nearby regular matrix shows it.
            nudge = scipy.sparse.diags_array(probes(scaled.shape[:1], scaled.dtype) + 2) * (64 * eps)
            self._solve = _factorize((scaled + nudge).astype(scaled.dtype).tocsc(), "COLAMD", dense)
            condition, row = np.inf, self._condition(scaled)[1]
        if not condition * eps < 1:
            raise np.linalg.LinAlgError(
                f"the matrix is singular to {scaled.dtype} precision: row {row} depends on the others"
            )

    def _condition(self, matrix: Any) -> tuple[float, int]:
        """An estimate of the spectral radius of |A⁻¹||A|, and the row that weighs most in it.

        Its inverse is about the relative change of the entries that would make A singular, whatever the
        units of its rows and columns.
        """
        magnitudes, z = abs(matrix), probes((2, matrix.shape[0]), matrix.dtype)
        with np.errstate(all="ignore"):
            left, right = self._solve(z[0], True), self._solve(z[1], False)
            before = magnitudes @ abs(right / abs(right).max())
            after = magnitudes @ abs(self._solve(np.copysign(before, left), False))
            weights = abs(left).astype(np.float64)
            return float((weights * after).sum() / (weights * before).sum()), int(weights.argmax())

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = self._solve((b.T * self._row_scale).T, False)
        return np.ascontiguousarray((x.T * self._column_scale).T)


def _equilibrate(matrix: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    """R A C as CSC with the largest entry of each row and column near 1, by Ruiz's iteration; R; C."""
    entries = matrix.tocoo(copy=True)
    scales = np.ones((2, matrix.shape[0]), matrix.dtype)
    for _ in range(SCALING_ROUNDS):
        largest, sizes = np.zeros_like(scales), abs(entries.data)
        np.maximum.at(largest[0], entries.row, sizes)
        np.maximum.at(largest[1], entries.col, sizes)
        if not largest.all():
            axis, index = np.argwhere(largest == 0)[0]
            raise np.linalg.LinAlgError(
                f"the matrix is singular: {('row', 'column')[axis]} {index} is all zeros"
            )
        step = np.ldexp(np.ones_like(scales), -(np.frexp(largest)[1] // 2))
        if (step == 1).all():
            break
        entries.data *= step[0][entries.row]
        entries.data *= step[1][entries.col]
        scales *= step
    return entries.tocsc(), scales[0], scales[1]


def _factorize(matrix: Any, ordering: str, dense: bool) -> Any:
    """A function of (b, transposed) that solves. A pivot of exactly zero is a ZeroDivisionError."""
    if dense:
        return _by_lapack(matrix)
    # With a strong diagonal few rows are swapped, and an order for A + Aᵀ fills in far less.
    if ordering == "COLAMD" or abs(matrix.diagonal()).min() < 2 * DIAGONAL_PIVOT:
        return _by_superlu(matrix, permc_spec="COLAMD")
    order = analysed(storage.from_scipy(abs(matrix) + abs(matrix.T)), ordering).analysis.order
    solve = _by_superlu(
        matrix[order][:, order],
        permc_spec="NATURAL",
        diag_pivot_thresh=DIAGONAL_PIVOT,
        options={"SymmetricMode": True},
    )
    position = np.argsort(order)
    return lambda b, transposed: solve(b[order], transposed)[position]


def _by_lapack(matrix: Any) -> Any:
    getrf, getrs = scipy.linalg.get_lapack_funcs(("getrf", "getrs"), dtype=matrix.dtype)
    with threads_for(matrix.shape[0]):
        factor, swaps, zero_pivot = getrf(matrix.toarray(order="F"), overwrite_a=True)
    if zero_pivot:
        raise ZeroDivisionError

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        # SciPy's wrapper shifts `swaps` in place, which two threads must not do to one array.
        with threads_for(len(b)):
            return getrs(factor, swaps.copy(), b, trans=int(transposed))[0]

    return solve


def _by_superlu(matrix: Any, **options: Any) -> Any:
    try:
        with single_threaded:
            factor = scipy.sparse.linalg.splu(matrix, **options)
    except RuntimeError as error:
        if "singular" in str(error):
            raise ZeroDivisionError from error
        raise

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        with single_threaded:
            return factor.solve(b, "T" if transposed else "N")

    return solve

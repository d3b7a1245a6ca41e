"""LU with partial pivoting over whole columns: LAPACK's for a dense matrix, and otherwise SuperLU's."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

from sparsefield.linalg.blas import single_threaded, threads_for
from sparsefield.linalg.direct.probes import probes

NUDGE = 1024  # in units of eps


class LibraryLU:
    """Of an equilibrated matrix, or of one nearby if a pivot is exactly zero.

    Neither library says which row depends on the others; the nearby matrix shows it.
    """

    def __init__(self, matrix: Any, dense: bool) -> None:
        factorize = _by_lapack if dense else _by_superlu
        try:
            self.solve, self.is_perturbed = factorize(matrix), False
        except ZeroDivisionError:
            nudge = (probes(matrix.shape[:1], matrix.dtype) + 2) * (NUDGE * np.finfo(matrix.dtype).eps)
            self.solve, self.is_perturbed = factorize(matrix + scipy.sparse.diags_array(nudge)), True


def _by_lapack(matrix: Any) -> Any:
    getrf, getrs = scipy.linalg.get_lapack_funcs(("getrf", "getrs"), dtype=matrix.dtype)
    dense = matrix.toarray(order="F")
    with threads_for(len(dense)):
        factor, swaps, zero_pivot = getrf(dense, overwrite_a=True)
    if zero_pivot:
        raise ZeroDivisionError

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        # SciPy's wrapper shifts `swaps` in place, which two threads must not do to one array.
        with threads_for(len(b)):
            return getrs(factor, swaps.copy(), b, trans=int(transposed))[0]

    return solve


def _by_superlu(matrix: Any) -> Any:
    try:
        with single_threaded:
            factor = scipy.sparse.linalg.splu(matrix.tocsc())
    except RuntimeError as error:
        if "malloc" in str(error).lower():
            raise MemoryError("SuperLU's factor does not fit in memory; use sf.linalg.gmres") from error
        # A singular pattern is reported as a failure to factorize.
        if "singular" in str(error) or "failed to factorize" in str(error):
            raise ZeroDivisionError from error
        raise

    def solve(b: np.ndarray, transposed: bool) -> np.ndarray:
        with single_threaded:
            return factor.solve(b, "T" if transposed else "N")

    return solve

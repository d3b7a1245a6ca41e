"""A ≈ L U with unit L, on the pattern of A and its diagonal: ILU(0)."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.chunks import lower_bound
from sparsefield.linalg.csr.host_algebra import add
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.iterative.triangular import LOPSIDED, TriangularFactors, strict_triangle
from sparsefield.runtime.routine import routine


def incomplete_lu(a: Csr) -> TriangularFactors:
    n, dtype = a.shape[0], a.data.dtype
    rows = np.arange(n + 1, dtype=np.int32)
    factor, inverse = add(a, Csr(a.shape, rows, rows[:-1], np.zeros(n, dtype)), 1), np.empty(n, dtype)
    _factorize(
        *factor[1:], np.empty(n, np.int32), inverse, np.full(n, -1, np.int32), 64 * np.finfo(dtype).eps
    )
    if not (finite := np.isfinite(factor.data)).all():
        raise np.linalg.LinAlgError(
            f"ilu broke down at row {factor.row_of(int(finite.argmin()))}; "
            'look for NaN or infinity in the matrix, or use SparseSolver(solver_type="LU")'
        )
    upper = strict_triangle(factor, is_upper=True)
    upper.data[:] *= np.repeat(inverse, np.diff(upper.indptr))
    return TriangularFactors(strict_triangle(factor, is_upper=False), inverse, upper)


@routine
def _factorize(
    indptr: Any, indices: Any, values: Any, pivots: Any, inverse: Any, where: Any, lost: float
) -> None:
    """Row by row. A pivot that is zero, or lost to cancellation, becomes its row's largest entry."""
    for i in range(len(pivots)):
        largest = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            where[indices[p]] = p
            largest = max(largest, abs(values[p]))
        pivots[i] = where[i]
        before = abs(values[pivots[i]])
        for p in range(indptr[i], pivots[i]):
            k = indices[p]
            values[p] *= inverse[k]
            if indptr[k + 1] - pivots[k] <= LOPSIDED * (indptr[i + 1] - p):
                for q in range(pivots[k] + 1, indptr[k + 1]):
                    if where[indices[q]] >= indptr[i]:
                        values[where[indices[q]]] -= values[p] * values[q]
            else:
                for own in range(p + 1, indptr[i + 1]):
                    q = lower_bound(indices, pivots[k] + 1, indptr[k + 1] - 1, indices[own])
                    if indices[q] == indices[own]:
                        values[own] -= values[p] * values[q]
        if abs(values[pivots[i]]) <= lost * before:
            values[pivots[i]] = largest if largest > 0 else 1.0
        inverse[i] = 1 / values[pivots[i]]

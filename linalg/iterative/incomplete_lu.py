"""A ≈ L U with unit L, on the pattern of A and its diagonal: ILU(0)."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.linalg.csr.host_algebra import add
from sparsefield.linalg.csr.storage import Csr
from sparsefield.runtime.routine import routine


class IncompleteLU:
    def __init__(self, a: Csr) -> None:
        n, dtype = a.shape[0], a.data.dtype
        rows = np.arange(n + 1, dtype=np.int32)
        self._factor = factor = add(a, Csr(a.shape, rows, rows[:-1], np.zeros(n, dtype)), 1)
        self._pivots, self._inverse = np.empty(n, np.int32), np.empty(n, dtype)
        _factorize(
            *factor[1:], self._pivots, self._inverse, np.full(n, -1, np.int32), 64 * np.finfo(dtype).eps
        )
        if not (finite := np.isfinite(factor.data)).all():
            raise np.linalg.LinAlgError(
                f"ilu broke down at row {factor.row_of(int(finite.argmin()))}; "
                'look for NaN or infinity in the matrix, or use SparseSolver(solver_type="LU")'
            )

    def solve(self, r: np.ndarray, out: np.ndarray) -> np.ndarray:
        _substitute(*self._factor[1:], self._pivots, self._inverse, r, out)
        return out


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
            for q in range(pivots[k] + 1, indptr[k + 1]):
                if where[indices[q]] >= indptr[i]:
                    values[where[indices[q]]] -= values[p] * values[q]
        if abs(values[pivots[i]]) <= lost * before:
            values[pivots[i]] = largest if largest > 0 else 1.0
        inverse[i] = 1 / values[pivots[i]]


@routine
def _substitute(indptr: Any, indices: Any, values: Any, pivots: Any, inverse: Any, r: Any, z: Any) -> None:
    n = i64(len(r))
    for i in range(n):
        total = r[i]
        for p in range(indptr[i], pivots[i]):
            total -= values[p] * z[indices[p]]
        z[i] = total
    for i in range(n - 1, -1, -1):
        total = z[i]
        for p in range(indptr[i + 1] - 1, pivots[i], -1):
            total -= values[p] * z[indices[p]]
        z[i] = total * inverse[i]

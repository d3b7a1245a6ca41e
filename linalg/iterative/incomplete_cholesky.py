"""A ≈ L D Lᵀ with unit L on the pattern of A's lower triangle: IC(0).

It can break down on a positive definite matrix. It is then tried again with a heavier diagonal,
as Manteuffel proposed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.linalg.csr.host_algebra import diagonal
from sparsefield.linalg.csr.storage import Csr
from sparsefield.runtime.routine import routine

SHIFTS = (0.0, *(1e-3 * 4.0**k for k in range(12)))
SMALLEST_PIVOT = 1e-4  # as a share of the matrix's diagonal entry


class IncompleteCholesky:
    def __init__(self, a: Csr) -> None:
        n, entries = a.shape[0], diagonal(a)
        if not (entries >= 0).all():
            row = int(np.argmin(entries >= 0))
            raise np.linalg.LinAlgError(
                f'M="ichol" needs a positive definite matrix, but the diagonal of row {row} is {entries[row]}'
            )
        entries[entries == 0] = 1
        is_lower = a.indices < np.repeat(np.arange(n, dtype=np.int32), np.diff(a.indptr))
        self._indptr = np.append(0, np.cumsum(is_lower))[a.indptr].astype(np.int32)
        self._indices = a.indices[is_lower]
        for shift in SHIFTS:
            self._values, pivots = a.data[is_lower], entries * (1 + shift)
            row = _factorize(self._indptr, self._indices, self._values, pivots, np.zeros_like(pivots))
            if row == n:
                self._inverse = 1 / pivots
                return
        raise np.linalg.LinAlgError(f'M="ichol" needs a positive definite matrix; it broke down at row {row}')

    def solve(self, r: np.ndarray, out: np.ndarray) -> np.ndarray:
        _substitute(self._indptr, self._indices, self._values, self._inverse, r, out)
        return out


@routine
def _factorize(indptr: Any, indices: Any, values: Any, pivots: Any, spread: Any) -> int:
    """Row by row, with the current row of L D in `spread`. Returns the row that broke down, or n."""
    i = 0
    while i < len(pivots):
        pivot = pivots[i]
        for p in range(indptr[i], indptr[i + 1]):
            j = indices[p]
            entry = values[p]
            for q in range(indptr[j], indptr[j + 1]):
                entry -= spread[indices[q]] * values[q]
            spread[j] = entry
            values[p] = entry / pivots[j]
            pivot -= entry * values[p]
        for p in range(indptr[i], indptr[i + 1]):
            spread[indices[p]] = 0
        if not pivot > SMALLEST_PIVOT * pivots[i]:
            break
        pivots[i] = pivot
        i += 1
    return i


@routine
def _substitute(indptr: Any, indices: Any, values: Any, inverse: Any, r: Any, z: Any) -> None:
    n = i64(len(r))
    for i in range(n):
        total = r[i]
        for p in range(indptr[i], indptr[i + 1]):
            total -= values[p] * z[indices[p]]
        z[i] = total
    for i in range(n):
        z[i] *= inverse[i]
    for i in range(n - 1, -1, -1):
        known = z[i]
        for p in range(indptr[i], indptr[i + 1]):
            z[indices[p]] -= values[p] * known

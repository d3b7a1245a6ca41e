"""A ≈ L D Lᵀ with unit L on the pattern of A's lower triangle: IC(0).

It can break down on a positive definite matrix. It is then tried again with a heavier diagonal,
as Manteuffel proposed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.chunks import lower_bound
from sparsefield.linalg.csr.host_algebra import diagonal, transpose
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.iterative.triangular import LOPSIDED, TriangularFactors, strict_triangle
from sparsefield.runtime.routine import routine

SHIFTS = (0.0, *(1e-3 * 4.0**k for k in range(12)))
SMALLEST_PIVOT = 1e-4  # as a share of the matrix's diagonal entry


def incomplete_cholesky(a: Csr) -> TriangularFactors:
    n, entries = a.shape[0], diagonal(a)
    if not (entries >= 0).all():
        row = int(np.argmin(entries >= 0))
        raise np.linalg.LinAlgError(
            f'M="ichol" needs a positive definite matrix, but the diagonal of row {row} is {entries[row]}'
        )
    entries[entries == 0] = 1
    for shift in SHIFTS:
        lower, pivots = strict_triangle(a, is_upper=False), entries * (1 + shift)
        row = _factorize(*lower[1:], pivots, np.zeros_like(pivots))
        if row == n:
            return TriangularFactors(lower, 1 / pivots, transpose(lower))
    raise np.linalg.LinAlgError(f'M="ichol" needs a positive definite matrix; it broke down at row {row}')


@routine
def _factorize(indptr: Any, indices: Any, values: Any, pivots: Any, spread: Any) -> int:
    """Row by row, with the current row of L D in `spread`. Returns the row that broke down, or n."""
    i = 0
    while i < len(pivots):
        pivot = pivots[i]
        for p in range(indptr[i], indptr[i + 1]):
            j = indices[p]
            entry = values[p]
            if indptr[j + 1] - indptr[j] <= LOPSIDED * (p - indptr[i] + 1):
                for q in range(indptr[j], indptr[j + 1]):
                    entry -= spread[indices[q]] * values[q]
            else:
                for own in range(indptr[i], p):
                    q = lower_bound(indices, indptr[j], indptr[j + 1] - 1, indices[own])
                    if indices[q] == indices[own]:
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

"""The constraints of a saddle-point matrix that follow from its others.

Their multipliers have zeros on the diagonal. With C their rows, a constraint depends on the others just where
C Cᵀ leaves its unknown free, and one semi-definite factorization finds any number of those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.storage import from_scipy
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.recent_patterns import analysed
from sparsefield.linalg.direct.supernodal import SupernodalFactor
from sparsefield.linalg.direct.symmetric import STABLE, pin_free_unknowns

# C Cᵀ is not formed if that takes more multiplications than this for each entry of C.
DENSEST = 256


def redundant(matrix: Any, ordering: str) -> np.ndarray:
    """Those rows of a symmetric SciPy CSR matrix, or none where they cannot be told for sure."""
    multipliers = np.flatnonzero((matrix.diagonal() == 0) & (np.diff(matrix.indptr) > 0))
    rows = matrix[multipliers].astype(np.float64)
    if not len(multipliers) or (np.bincount(rows.indices) ** 2.0).sum() > DENSEST * rows.nnz:
        return multipliers[:0]
    rows.data /= np.repeat(np.maximum.reduceat(abs(rows.data), rows.indptr[:-1]), np.diff(rows.indptr))
    gram = from_scipy(rows @ rows.T)
    factor = SupernodalFactor(gram, gram.to_scipy().diagonal(), analysed(gram, ordering).analysis)
    pin_free_unknowns(factor, False, float(np.finfo(np.float64).eps))
    # C Cᵀ has the square of C's condition number, so C itself must confirm a mixture of the null vectors.
    free, mixture = factor.order[factor.signs == 0], np.zeros(len(multipliers))
    mixture[free] = 1 + probes(free.shape, np.float64) / 4
    for _ in range(3):
        mixture -= factor.solve(rows @ (rows.T @ mixture))
    is_null = (
        abs(rows.T @ mixture).max() <= STABLE * np.finfo(np.float64).eps * (abs(rows).T @ abs(mixture)).max()
    )
    return multipliers[free if is_null else free[:0]]

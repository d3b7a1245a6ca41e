"""Whether LLT and LDLT, which read the lower triangle, would be solving the matrix they were given."""

from __future__ import annotations

from typing import Any

import numpy as np

# Two triangles assembled in different orders differ by rounding, and by no more than this.
TOLERANCE = 1e-5


def check_symmetric(matrix: Any, diagonal: np.ndarray, remedy: str = 'use solver_type="LU"') -> None:
    """Raise unless the SciPy CSR matrix is symmetric, or has nothing above its diagonal."""
    gaps = (matrix - matrix.T).tocoo()
    scale = np.sqrt(abs(diagonal))
    suspects = abs(gaps.data) > TOLERANCE * scale[gaps.row] * scale[gaps.col]
    suspects &= gaps.row < gaps.col
    if not suspects.any():
        return
    rows, cols = gaps.row[suspects], gaps.col[suspects]
    upper = matrix[rows, cols]
    # An indefinite matrix may have entries far larger than its diagonal, and their rounding too.
    differing = np.flatnonzero(abs(gaps.data[suspects]) > TOLERANCE * abs(upper))
    entries = matrix.tocoo()
    if len(differing) and entries.data[entries.col > entries.row].any():
        i, j = rows[differing[0]], cols[differing[0]]
        raise np.linalg.LinAlgError(
            f"the matrix is not symmetric at row {i}: A[{i}, {j}] is {matrix[i, j]!s} "
            f"but A[{j}, {i}] is {matrix[j, i]!s}; {remedy}"
        )


def mirrored(matrix: Any) -> Any:
    """The symmetric matrix that has this one's lower triangle."""
    import scipy.sparse

    return (scipy.sparse.tril(matrix) + scipy.sparse.tril(matrix, -1).T).tocsr()

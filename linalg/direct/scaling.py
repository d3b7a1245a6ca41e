"""The size of a matrix's entries: evening it out, and how much of it may be rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

ROUNDS = 12


def with_data(matrix: Any, data: np.ndarray) -> Any:
    """A SciPy CSR matrix with other values, sharing the pattern."""
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def equilibrate(matrix: Any) -> tuple[Any, np.ndarray]:
    """R A C with the largest entry of each row and column near 1, by Ruiz's iteration; R and C as two rows.

    The scales are powers of two, and equal for a symmetric matrix. A and the result are SciPy CSR matrices.
    """
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    columns, data = matrix.indices.astype(np.intp), matrix.data.copy()
    scales = np.ones((2, matrix.shape[0]), matrix.dtype)
    for _ in range(ROUNDS):
        largest, sizes = np.zeros_like(scales), abs(data)
        np.maximum.at(largest[0], rows, sizes)
        np.maximum.at(largest[1], columns, sizes)
        if not largest.all():
            axis, index = np.argwhere(largest == 0)[0]
            raise np.linalg.LinAlgError(
                f"the matrix is singular: {('row', 'column')[axis]} {index} is all zeros"
            )
        step = np.ldexp(np.ones_like(scales), -(np.frexp(largest)[1] // 2))
        if (step == 1).all():
            break
        data *= step[0][rows]
        data *= step[1][columns]
        scales *= step
    return type(matrix)((data, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape), scales


def rounding(matrix: Any) -> Any:
    """The matrix of how far rounding to its dtype may have moved each entry, in f64.

    An entry whose last third of bits are zeros, such as 1000 or 0.25, is taken to be exact.
    """
    form = np.finfo(matrix.dtype)
    is_rounded = matrix.data.view(f"u{matrix.dtype.itemsize}") % (1 << (form.nmant + 1) // 3) != 0
    return with_data(matrix, abs(matrix.data) * is_rounded * np.float64(form.eps / 2))

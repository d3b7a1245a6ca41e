"""Arithmetic on CSR matrices on the device, mostly through cuSPARSE. It mirrors `host_algebra`."""

from __future__ import annotations

from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np

from sparsefield.frontend.markers import parallel
from sparsefield.linalg.csr.storage import Csr, check_entry_count, empty
from sparsefield.runtime.device_routine import device_routine

# A matrix with a longer row is left to cuSPARSE, which shares a row among threads.
_LONGEST_ROW = 128


def to_cupy(a: Csr) -> Any:
    """CuPy's matrix over the same arrays. Its constructor waits for the device."""
    matrix = cupyx.scipy.sparse.csr_matrix((a.data, a.indices, a.indptr), shape=a.shape)
    matrix.has_canonical_format = True
    return matrix


def _from_cupy(matrix: Any) -> Csr:
    rows = matrix.tocsr()
    rows.sum_duplicates()
    check_entry_count(len(rows.data))
    indptr, indices = (part.astype(np.int32, copy=False) for part in (rows.indptr, rows.indices))
    return Csr(rows.shape, indptr, indices, rows.data)


@device_routine
def _row_sums(indptr: Any, indices: Any, data: Any, x: Any, y: Any) -> None:
    for row in parallel(len(y)):
        total = y.dtype(0)
        for k in range(indptr[row], indptr[row + 1]):
            total += data[k] * x[indices[k]]
        y[row] = total


class Multiplier:
    """`y = A x` for contiguous vectors or 2-D arrays of the matrix's dtype, without a wait.

    A vector times a matrix of short rows is one launch, straight into `out`.
    """

    def __init__(self, a: Csr) -> None:
        self._a = a
        self._has_short_rows = not len(a.data) or int(cupy.diff(a.indptr).max()) <= _LONGEST_ROW
        self._matrix: Any = None

    def __call__(self, x: Any, out: Any = None) -> Any:
        a = self._a
        if x.ndim == 1 and self._has_short_rows and out is not x:
            out = cupy.empty(a.shape[0], x.dtype) if out is None else out
            _row_sums(a.indptr, a.indices, a.data, x, out)
            return out
        if len(a.data) == 0 or x.size == 0:
            y = cupy.zeros((a.shape[0], *x.shape[1:]), x.dtype)
        else:
            self._matrix = to_cupy(a) if self._matrix is None else self._matrix
            y = cupy.ascontiguousarray(self._matrix @ x)
        if out is None:
            return y
        out[...] = y
        return out


def transpose(a: Csr) -> Csr:
    if len(a.data) == 0:
        return empty((a.shape[1], a.shape[0]), a.data.dtype, cupy)
    return _from_cupy(to_cupy(a).T)


def diagonal(a: Csr) -> Any:
    return to_cupy(a).diagonal() if len(a.data) else cupy.zeros(min(a.shape), a.data.dtype)


def add(a: Csr, b: Csr, sign: int) -> Csr:
    if len(b.data) == 0:
        return a.with_values(a.data.copy())
    if len(a.data) == 0:
        return b.with_values(b.data * sign)
    return _from_cupy(to_cupy(a) + to_cupy(b) if sign > 0 else to_cupy(a) - to_cupy(b))


def multiply(a: Csr, b: Csr) -> Csr:
    if len(a.data) == 0 or len(b.data) == 0:
        return empty(a.shape, a.data.dtype, cupy)
    return _from_cupy(to_cupy(a).multiply(to_cupy(b)))


def product(a: Csr, b: Csr) -> Csr:
    if len(a.data) == 0 or len(b.data) == 0:
        return empty((a.shape[0], b.shape[1]), a.data.dtype, cupy)
    return _from_cupy(to_cupy(a) @ to_cupy(b))

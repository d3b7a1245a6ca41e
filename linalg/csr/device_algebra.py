"""Arithmetic on CSR matrices on the device, through cuSPARSE. It mirrors `host_algebra`."""

from __future__ import annotations

from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np

from sparsefield.linalg.csr.storage import Csr, check_entry_count, empty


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


class Multiplier:
    """`y = A x` for contiguous vectors or 2-D arrays of the matrix's dtype, without a wait."""

    def __init__(self, a: Csr) -> None:
        self._rows = a.shape[0]
        self._matrix = to_cupy(a) if len(a.data) else None

    def __call__(self, x: Any, out: Any = None) -> Any:
        if self._matrix is None or x.size == 0:
            y = cupy.zeros((self._rows, *x.shape[1:]), x.dtype)
        else:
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

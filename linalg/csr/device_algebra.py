"""Arithmetic on CSR matrices on the device, mostly through cuSPARSE. It mirrors `host_algebra`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import cupyx.scipy.sparse
import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel
from sparsefield.linalg.csr.device_search import row_of
from sparsefield.linalg.csr.storage import Csr, check_entry_count, empty
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.device_routine import Bound, add_to, device_routine

# The most entries that one thread sums. A matrix with longer rows that is used often goes to cuSPARSE.
_SHARE = 128
# After so many products it is worth a wait to learn how long the rows are.
_OFTEN = 4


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


@func
def _sum(indices: Any, data: Any, x: Any, begin: int, end: int) -> Any:
    total = x.dtype(0)
    for k in range(begin, end):
        total += data[k] * x[indices[k]]
    return total


@device_routine
def _row_heads(indptr: Any, indices: Any, data: Any, x: Any, y: Any) -> None:
    for row in parallel(len(y)):
        y[row] = _sum(indices, data, x, indptr[row], min(i64(indptr[row]) + _SHARE, indptr[row + 1]))


@device_routine
def _row_tails(indptr: Any, indices: Any, data: Any, x: Any, y: Any) -> None:
    """Of the rows in a share of the entries, only the first can have passed its head."""
    for share in parallel((len(data) + _SHARE - 1) // _SHARE):
        if (row := row_of(indptr, share * _SHARE)) < len(y):
            begin = max(share * _SHARE, i64(indptr[row]) + _SHARE)
            if begin < (end := min((share + 1) * _SHARE, indptr[row + 1])):
                add_to(y[row], _sum(indices, data, x, begin, end))


class Multiplier:
    """`y = A x` for contiguous vectors or 2-D arrays of the matrix's dtype. Its arrays may have slack.

    The first products with a vector do not wait. If rows prove short, each later one is a single launch.
    """

    def __init__(self, a: Csr) -> None:
        self._a, self._products = a, 0
        self._has_short_rows = True if min(a.shape[1], len(a.data)) <= _SHARE or not a.shape[0] else None
        self._matrix: Any = None

    def __call__(self, x: Any, out: Any = None) -> Any:
        a, self._products = self._a, self._products + 1
        is_captured = backend_for("cuda").driver.join()
        if self._has_short_rows is None and self._products > _OFTEN and not is_captured:
            self._measure_rows()
        if x.ndim == 1 and (self._has_short_rows is not False or is_captured) and out is not x:
            out = cupy.empty(a.shape[0], x.dtype) if out is None else out
            _row_heads(a.indptr, a.indices, a.data, x, out)
            if not self._has_short_rows:
                _row_tails(a.indptr, a.indices, a.data, x, out)
            return out
        y = self._by_library(x)
        if out is None:
            return y
        out[...] = y
        return out

    def bound(self, x: Any, out: Any) -> Callable[[], object]:
        """A product of one vector into another, to be made many times."""
        if self._has_short_rows is None:
            self._measure_rows()
        return Bound(_row_heads, *self._a[1:], x, out) if self._has_short_rows else partial(self, x, out)

    def _measure_rows(self) -> None:
        self._has_short_rows = int(cupy.diff(self._a.indptr).max()) <= _SHARE

    def _by_library(self, x: Any) -> Any:
        a = self._a
        if self._matrix is None and (count := int(a.indptr[-1])):
            self._matrix = to_cupy(a._replace(indices=a.indices[:count], data=a.data[:count]))
        if self._matrix is None or x.size == 0:
            return cupy.zeros((a.shape[0], *x.shape[1:]), x.dtype)
        return cupy.ascontiguousarray(self._matrix @ x)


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

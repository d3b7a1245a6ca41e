"""Arithmetic on CSR matrices on the CPU. `device_algebra` has the same functions for CUDA."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.csr import blocks
from sparsefield.linalg.csr.chunks import chunk_count, first_row, lower_bound
from sparsefield.linalg.csr.product import product as product
from sparsefield.linalg.csr.storage import Csr, check_entry_count
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.matrix import Vector

# Rows are short: wider vectors than this spend more on gathering x and summing lanes than they save.
LANES = 4


class Multiplier:
    """`y = A x` for contiguous vectors or 2-D arrays of the matrix's dtype.

    Looking for `blocks` takes about as long as one product, so it is for a multiplier that is kept.
    """

    def __init__(self, a: Csr, by_blocks: bool = True) -> None:
        self._a = a
        self.block = blocks.find(a) if by_blocks else None

    def __call__(self, x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        a = self._a
        if out is None:
            out = np.empty((a.shape[0], *x.shape[1:]), x.dtype)
        if x.ndim == 1 and self.block:
            self.block.times(a, x, out)
        elif x.ndim == 1:
            _times_vector(a.indptr, a.indices, a.data, x, out, chunk_count(len(a.data)))
        else:
            _times_columns(a.indptr, a.indices, a.data, x, out, chunk_count(len(a.data) * x.shape[1]))
        return out


@func
def row_times(indptr: Any, indices: Any, data: Any, x: Any, row: Any) -> Any:
    p = i64(indptr[row])
    stop = i64(indptr[row + 1])
    lanes = Vector.zero(data.dtype, LANES)
    while p + LANES <= stop:
        lanes += Vector([data[p + k] * x[indices[p + k]] for k in static(range(LANES))])
        p += LANES
    total = lanes.sum()
    for k in static(range(LANES - 1)):
        if p + k < stop:
            total += data[p + k] * x[indices[p + k]]
    return total


@routine
def _times_vector(indptr: Any, indices: Any, data: Any, x: Any, y: Any, chunks: int) -> None:
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            y[row] = row_times(indptr, indices, data, x, row)


@routine(reassociate=True)
def _times_columns(indptr: Any, indices: Any, data: Any, x: Any, y: Any, chunks: int) -> None:
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            for k in range(x.shape[1]):
                y[row, k] = 0
            for p in range(i64(indptr[row]), i64(indptr[row + 1])):
                col = indices[p]
                value = data[p]
                for k in range(x.shape[1]):
                    y[row, k] += value * x[col, k]


def transpose(a: Csr) -> Csr:
    indptr = np.zeros(a.shape[1] + 2, np.int32)
    indices, data = np.empty_like(a.indices), np.empty_like(a.data)
    _transpose(a.indptr, a.indices, a.data, indptr, indices, data)
    return Csr((a.shape[1], a.shape[0]), indptr[:-1], indices, data)


@routine
def _transpose(indptr: Any, indices: Any, data: Any, cursor: Any, rows: Any, values: Any) -> None:
    """A counting sort by column. Counts go two places up, so that the cursors end as the indptr."""
    for p in range(len(indices)):
        cursor[i64(indices[p]) + 2] += 1
    for col in range(2, len(cursor)):
        cursor[col] += cursor[col - 1]
    for row in range(len(indptr) - 1):
        p = i64(indptr[row])
        # A row's columns differ, so several cursors can be read before any is written.
        for group in static((4, 1)):
            while p + group <= indptr[row + 1]:
                cols = Vector([i64(indices[p + k]) + 1 for k in static(range(group))])
                places = Vector([cursor[cols[k]] for k in static(range(group))])
                moved = Vector([data[p + k] for k in static(range(group))])
                for k in static(range(group)):
                    cursor[cols[k]] = places[k] + 1
                    rows[places[k]] = row
                    values[places[k]] = moved[k]
                p += group


def diagonal(a: Csr) -> np.ndarray:
    values = np.zeros(min(a.shape), a.data.dtype)
    _diagonal(a.indptr, a.indices, a.data, values)
    return values


@routine
def _diagonal(indptr: Any, indices: Any, data: Any, values: Any) -> None:
    for row in range(len(values)):
        p = lower_bound(indices, indptr[row], indptr[row + 1], row)
        if p < indptr[row + 1] and indices[p] == row:
            values[row] = data[p]


def add(a: Csr, b: Csr, sign: int) -> Csr:
    """`a + sign * b`. An entry that cancels stays stored, so the pattern does not depend on values."""
    if a.same_pattern(b):
        return a.with_values(a.data + b.data if sign > 0 else a.data - b.data)
    return _merged(a, b, sign)


def multiply(a: Csr, b: Csr) -> Csr:
    """The elementwise product."""
    return a.with_values(a.data * b.data) if a.same_pattern(b) else _merged(a, b, 0)


def _merged(a: Csr, b: Csr, sign: int) -> Csr:
    """The sum over the union of the patterns, or for sign 0 the product over their intersection."""
    chunks = chunk_count(len(a.data) + len(b.data))
    indptr = np.zeros(a.shape[0] + 1, np.int32)
    _merge(*a[1:], *b[1:], sign, indptr, np.empty(0, np.int32), np.empty(0, a.data.dtype), chunks)
    count = int(indptr.sum(dtype=np.int64))
    check_entry_count(count)
    np.cumsum(indptr, out=indptr)
    indices, data = np.empty(count, np.int32), np.empty(count, a.data.dtype)
    if count:
        _merge(*a[1:], *b[1:], sign, indptr, indices, data, chunks)
    return Csr(a.shape, indptr, indices, data)


@func
def _column(indices: Any, p: Any, stop: Any) -> Any:
    return i64(indices[p]) if p < stop else i64(1) << 31


@routine
def _merge(
    a_ptr: Any, a_cols: Any, a_data: Any, b_ptr: Any, b_cols: Any, b_data: Any,
    sign: int, indptr: Any, indices: Any, data: Any, chunks: int,
) -> None:  # fmt: skip
    """With `indices` empty, put the rows' lengths in `indptr`; otherwise fill the rows."""
    counting = len(indices) == 0
    for t in parallel(chunks):
        for row in range(first_row(a_ptr, t, chunks), first_row(a_ptr, t + 1, chunks)):
            p = i64(a_ptr[row])
            q = i64(b_ptr[row])
            at = i64(0) if counting else i64(indptr[row])
            while p < a_ptr[row + 1] or q < b_ptr[row + 1]:
                left = _column(a_cols, p, a_ptr[row + 1])
                right = _column(b_cols, q, b_ptr[row + 1])
                if sign != 0 or left == right:
                    if not counting:
                        x = a_data[p] if left <= right else data.dtype(0)
                        y = b_data[q] if right <= left else data.dtype(0)
                        indices[at] = min(left, right)
                        data[at] = x * y if sign == 0 else x + data.dtype(sign) * y
                    at += 1
                p += i64(left <= right)
                q += i64(right <= left)
            if counting:
                indptr[row + 1] = at

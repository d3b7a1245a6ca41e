"""C = A B for CSR matrices, by Gustavson's method: row i of C is a sum of rows of B.

One pass counts each row's entries and a second fills them, through a dense accumulator a thread.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.csr import row_sort
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.row_sort import sort_row
from sparsefield.linalg.csr.storage import MAX_INDEX, Csr
from sparsefield.platform import physical_memory
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.matrix import Vector

GAP = 32  # elements between two threads' accumulators, which keeps them off one cache line
GROUPS = (4, 1)
TOLD_AT = 1 << 20  # entries that a thread counts before it tells the others


def product(a: Csr, b: Csr, most: int = MAX_INDEX) -> Csr:
    """MemoryError if it has more entries than `most`, or than memory can hold."""
    shape = a.shape[0], b.shape[1]
    if b.shape[1] > 4 * len(b.data) + 4096:
        # Most columns are empty: number the rest, so that the accumulators stay small.
        used, numbers = np.unique(b.indices, return_inverse=True)
        c = product(a, Csr((b.shape[0], len(used)), b.indptr, numbers.astype(np.int32), b.data), most)
        return Csr(shape, c.indptr, used[c.indices], c.data)

    chunks = chunk_count(len(a.data) * (1 + len(b.data) // max(1, b.shape[0])))
    indptr = np.zeros(shape[0] + 1, np.int32)
    seen = np.zeros((chunks, shape[1] + GAP), np.int32)
    most = min(most, MAX_INDEX, physical_memory() // (4 + a.data.itemsize))
    if len(a.data) * min(shape[1], len(b.data)) > most and len(a.data) * int(np.diff(b.indptr).max()) > most:
        _check_size(_fewest_entries(a.indptr, a.indices, b.indptr), most)
    _count(a.indptr, a.indices, b.indptr, b.indices, indptr, seen, most, np.zeros(1, np.int64))
    count = int(indptr.sum(dtype=np.int64))
    _check_size(count, most)
    np.cumsum(indptr, out=indptr)
    indices, data = np.empty(count, np.int32), np.empty(count, a.data.dtype)
    sums = np.zeros(seen.shape, data.dtype)
    _fill(*a[1:], *b[1:], indptr, indices, data, seen, sums, *row_sort.workspace(chunks, data.dtype))
    return Csr(shape, indptr, indices, data)


def _check_size(count: int, most: int) -> None:
    if count > MAX_INDEX:
        raise OverflowError(f"the product would store {count} entries or more; the limit is {MAX_INDEX}")
    if count > most:
        raise MemoryError(f"the product would store {count} entries or more, and there is room for {most}")


@routine
def _fewest_entries(a_ptr: Any, a_cols: Any, b_ptr: Any) -> int:
    """A row of C is at least as long as each row of B that goes into it."""
    total = 0
    for row in range(len(a_ptr) - 1):
        longest = 0
        for p in range(a_ptr[row], a_ptr[row + 1]):
            longest = max(longest, i64(b_ptr[a_cols[p] + 1] - b_ptr[a_cols[p]]))
        total += longest
    return total


@func
def _mark(b_cols: Any, start: Any, stop: Any, seen: Any, t: Any, mark: Any) -> Any:
    """Mark one row of B's columns, and return how many were new."""
    new = 0
    q = i64(start)
    # A row's columns differ, so a group of loads can go ahead of its stores.
    for group in static(GROUPS):
        while q + group <= stop:
            cols = Vector([b_cols[q + k] for k in static(range(group))])
            for k in static(range(group)):
                new += i64(seen[t, cols[k]] != mark)
            for k in static(range(group)):
                seen[t, cols[k]] = mark
            q += group
    return new


@func
def _accumulate(b_cols: Any, b_data: Any, start: Any, stop: Any, scale: Any, sums: Any, t: Any) -> None:
    q = i64(start)
    for group in static(GROUPS):
        while q + group <= stop:
            cols = Vector([b_cols[q + k] for k in static(range(group))])
            totals = Vector([sums[t, cols[k]] + scale * b_data[q + k] for k in static(range(group))])
            for k in static(range(group)):
                sums[t, cols[k]] = totals[k]
            q += group


@routine
def _count(
    a_ptr: Any, a_cols: Any, b_ptr: Any, b_cols: Any, lengths: Any, seen: Any, most: int, total: Any
) -> None:
    """It stops soon after all threads together have counted more than `most`."""
    chunks = i64(seen.shape[0])
    width = i64(seen.shape[1]) - GAP
    for t in parallel(chunks):
        untold = 0
        for row in range(first_row(a_ptr, t, chunks), first_row(a_ptr, t + 1, chunks)):
            length = 0
            for p in range(a_ptr[row], a_ptr[row + 1]):
                length += _mark(b_cols, b_ptr[a_cols[p]], b_ptr[a_cols[p] + 1], seen, t, row + 1)
                if length == width:
                    break
            lengths[row + 1] = length
            untold += length
            if untold > TOLD_AT:
                if raw.fetch("add", i64, raw.address(total), untold) + untold > most:
                    break
                untold = 0


@func
def _collect(
    a_ptr: Any, a_cols: Any, b_ptr: Any, b_cols: Any, indptr: Any, indices: Any, seen: Any, t: Any, row: Any
) -> None:
    """List a row's columns, unsorted. Marks are negative here, which tells them from those of counting."""
    at = i64(indptr[row])
    for p in range(a_ptr[row], a_ptr[row + 1]):
        for q in range(b_ptr[a_cols[p]], b_ptr[a_cols[p] + 1]):
            if at < indptr[row + 1]:
                col = b_cols[q]
                indices[at] = col
                at += i64(seen[t, col] != -1 - row)
                seen[t, col] = -1 - row


@routine
def _fill(
    a_ptr: Any, a_cols: Any, a_data: Any, b_ptr: Any, b_cols: Any, b_data: Any,
    indptr: Any, indices: Any, data: Any, seen: Any, sums: Any, keys: Any, spare: Any,
) -> None:  # fmt: skip
    chunks = i64(seen.shape[0])
    width = i64(seen.shape[1]) - GAP
    for t in parallel(chunks):
        for row in range(first_row(a_ptr, t, chunks), first_row(a_ptr, t + 1, chunks)):
            for p in range(a_ptr[row], a_ptr[row + 1]):
                _accumulate(b_cols, b_data, b_ptr[a_cols[p]], b_ptr[a_cols[p] + 1], a_data[p], sums, t)
            begin = i64(indptr[row])
            end = i64(indptr[row + 1])
            is_full = end - begin == width
            if not is_full:
                _collect(a_ptr, a_cols, b_ptr, b_cols, indptr, indices, seen, t, row)
            # A well-filled row is read off its marks in order, which is cheaper than sorting it.
            in_order = 8 * (end - begin) > width
            at = begin
            col = 0
            while in_order and at < end:
                indices[at] = col
                at += i64(is_full or seen[t, col] == -1 - row)
                col += 1
            for p in range(begin, end):
                data[p] = sums[t, indices[p]]
                sums[t, indices[p]] = 0
            if not in_order:
                sort_row(indices, data, begin, end, keys, spare, t)

"""Summing a matrix's rows and columns by groups: PᵀAP, or A P, where P has a single 1 in a row."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.linalg.csr import row_sort
from sparsefield.linalg.csr.chunks import chunk_count, first_row, sum_before
from sparsefield.linalg.csr.row_sort import sort_row
from sparsefield.linalg.csr.storage import Csr, empty
from sparsefield.runtime.routine import parallel, routine

AHEAD = 32  # members, whose rows lie too far apart for the hardware's prefetcher
GAP = 32  # elements between two threads' tables, which keeps them off one cache line


def merged(a: Csr, members: Csr, groups: np.ndarray, width: int) -> Csr:
    """Row r is the sum of the rows that `members` has in its row r. Column j goes to `groups[j]`.

    Stored zeros, and columns whose group is negative, are left out.
    """
    if not len(a.data):
        return empty((members.shape[0], width), a.data.dtype)
    chunks, dtype = chunk_count(len(a.data)), a.data.dtype
    indptr, shares = np.zeros(members.shape[0] + 1, np.int32), np.empty((2, chunks), np.int64)
    cols, values = np.empty(len(a.data), np.int32), np.empty(len(a.data), dtype)
    seen, sums = np.zeros((chunks, width + GAP), np.int32), np.empty((chunks, width + GAP), dtype)
    _merge(
        a[1:], members.indptr, members.indices, groups, indptr, cols, values, *shares, seen, sums,
        *row_sort.workspace(chunks, dtype),
    )  # fmt: skip
    parts = [
        slice(end - room, end - room + kept)
        for end, room, kept in zip(shares[0].cumsum(), *shares, strict=True)
    ]
    indices, data = (np.concatenate([array[part] for part in parts]) for array in (cols, values))
    return Csr((members.shape[0], width), indptr.cumsum(out=indptr), indices, data)


@routine
def _merge(
    a: Any, starts: Any, members: Any, groups: Any, lengths: Any, cols: Any, values: Any,
    rooms: Any, kept: Any, seen: Any, sums: Any, keys: Any, spare: Any,
) -> None:  # fmt: skip
    """Each thread writes where it would if nothing were merged."""
    chunks, last = i64(len(rooms)), i64(len(cols)) - 1
    for t in parallel(chunks):
        room = 0
        for member in range(starts[first_row(starts, t, chunks)], starts[first_row(starts, t + 1, chunks)]):
            room += a[0][members[member] + 1] - a[0][members[member]]
        rooms[t] = room
    for t in parallel(chunks):
        origin = sum_before(rooms, t)
        end = origin
        for row in range(first_row(starts, t, chunks), first_row(starts, t + 1, chunks)):
            begin = end
            for member in range(starts[row], starts[row + 1]):
                start, stop = a[0][members[member]], a[0][members[member] + 1]
                ahead = a[0][members[min(member + AHEAD, i64(len(members)) - 1)]]
                raw.prefetch(a[1].data + 4 * i64(ahead))
                raw.prefetch(a[2].data + values.dtype.size * i64(ahead))
                # Each group is read a step early, so that no load waits long for the address of a store.
                coming = groups[a[1][min(start, last)]]
                for p in range(start, stop):
                    group, value = coming, a[2][p]
                    coming = groups[a[1][min(p + 1, last)]]
                    if group >= 0 and value != 0:
                        if seen[t, group] == row + 1:
                            sums[t, group] += value
                        else:
                            seen[t, group], sums[t, group], cols[end] = row + 1, value, group
                            end += 1
            for p in range(begin, end):
                values[p] = sums[t, cols[p]]
            sort_row(cols, values, begin, end, keys, spare, t)
            lengths[row + 1] = end - begin
        kept[t] = end - origin

"""Cutting a job into one share for each thread."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.settings import current

# Below this many entries a share, waking a thread costs more than it saves.
MIN_SHARE = 16_384


def chunk_count(entries: int) -> int:
    return max(1, min(current().threads, entries // MIN_SHARE))


@func
def lower_bound(values: Any, start: Any, stop: Any, wanted: Any) -> Any:
    """The first position in the ascending `values[start:stop]` that holds `wanted` or more."""
    low = i64(start)
    high = i64(stop)
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low


@func
def prefetch(values: Any, start: Any, stop: Any) -> None:
    """Ask for each cache line of `values[start:stop]`."""
    size = values.dtype.size
    for address in range(values.data + i64(start) * size & -64, values.data + i64(stop) * size, 64):
        raw.prefetch(address)


@func
def sum_before(totals: Any, chunk: Any) -> Any:
    """The middle of a parallel prefix sum: each chunk has left its total, and starts from those before."""
    total = i64(0)
    for earlier in range(chunk):
        total += totals[earlier]
    return total


@func
def first_row(indptr: Any, chunk: Any, chunks: Any) -> Any:
    """Where a chunk's rows begin, so that all chunks hold about as many entries."""
    rows = i64(len(indptr)) - 1
    row = rows
    if chunk < chunks:
        row = lower_bound(indptr, 0, rows, i64(indptr[rows]) * chunk // chunks)
    return row

"""Sort one row's distinct columns, and its values with them, in place.

A short stretch is sorted by ranks: an entry belongs at the number of smaller columns, which takes
vector compares and no branch. A long one is first split at the middle of its columns' range. That
can happen only 31 times to an entry, so the work is linear whatever the input.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.frontend.func import func

SHORT = 128
LANES = 16
PADDING = 2**31 - 1
PENDING = SHORT + LANES  # where a workspace row's stack of stretches begins


def workspace(chunks: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The `keys` and `spare` arguments of `sort_row`: one row of each for a thread."""
    return np.empty((chunks, 2 * SHORT), np.int32), np.empty((chunks, SHORT + LANES), dtype)


@func
def _sort_by_rank(cols: Any, values: Any, start: Any, count: Any, keys: Any, spare: Any, t: Any) -> None:
    for k in range(count):
        keys[t, k] = cols[start + k]
        spare[t, k] = values[start + k]
    for k in range(LANES):
        keys[t, count + k] = PADDING
    for k in range(count):
        key = keys[t, k]
        rank = i32(0)
        block = i64(0)
        while block < count:
            for lane in range(LANES):
                rank += i32(keys[t, block + lane] < key)
            block += LANES
        cols[start + rank] = key
        values[start + rank] = spare[t, k]


@func
def _split(cols: Any, values: Any, start: Any, stop: Any) -> Any:
    """Move the lower half of the columns' range to the front; return where the rest begins."""
    least = cols[start]
    most = cols[start]
    for p in range(start, stop):
        least = min(least, cols[p])
        most = max(most, cols[p])
    middle = (i64(least) + i64(most)) >> 1
    edge = i64(start)
    for p in range(start, stop):
        col = cols[p]
        value = values[p]
        cols[p] = cols[edge]
        values[p] = values[edge]
        cols[edge] = col
        values[edge] = value
        edge += i64(col <= middle)
    return edge


@func
def sort_row(cols: Any, values: Any, begin: Any, end: Any, keys: Any, spare: Any, t: Any) -> None:
    start = i64(begin)
    stop = i64(end)
    depth = 0
    while start < end:
        if stop - start > SHORT:
            keys[t, PENDING + depth] = stop - begin
            depth += 1
            stop = _split(cols, values, start, stop)
        else:
            _sort_by_rank(cols, values, start, stop - start, keys, spare, t)
            start = stop
            if depth > 0:
                depth -= 1
                stop = begin + keys[t, PENDING + depth]

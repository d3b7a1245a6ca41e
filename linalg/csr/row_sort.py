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
from sparsefield.frontend.markers import static
from sparsefield.values.functions import cast
from sparsefield.values.matrix import Vector
from sparsefield.values.scalar import select

SHORT = 128
LANES = 16
# The most columns for which `sum_few` can pack a column and a lane into 31 bits.
FEW_WIDTH = (1 << 31) // LANES
# A row of `keys` holds a short stretch's columns, then one block's ranks, then a stack of stretches.
RANKS, PENDING = SHORT + LANES, SHORT + 2 * LANES


def workspace(chunks: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The `keys` and `spare` arguments of `sort_row`: one row of each for a thread."""
    return np.empty((chunks, 2 * SHORT), np.int32), np.empty((chunks, SHORT + LANES), dtype)


@func
def _sort_by_rank(cols: Any, values: Any, start: Any, count: Any, keys: Any, spare: Any, t: Any) -> None:
    for k in range(count):
        keys[t, k] = cols[start + k]
        spare[t, k] = values[start + k]
    keys[t, count] = -1
    for block in range(0, count, LANES):
        lanes = Vector([keys[t, block + lane] for lane in static(range(LANES))])
        ranks = Vector.zero(i32, LANES)
        # Stopping at a sentinel leaves LLVM the lanes to vectorise, and not this loop.
        other = 0
        while keys[t, other] >= 0:
            ranks += cast(lanes > keys[t, other], i32)
            other += 1
        for lane in static(range(LANES)):
            keys[t, RANKS + lane] = ranks[lane]
        for k in range(min(i64(LANES), count - block)):
            at = start + keys[t, RANKS + k]
            cols[at] = keys[t, block + k]
            values[at] = spare[t, block + k]


@func
def sum_few(cols: Any, values: Any, begin: Any, start: Any, stop: Any, keys: Any, spare: Any, t: Any) -> Any:
    """Sort at most `LANES` triplets into distinct entries from `begin` on; return where those end.

    A key is a column and a lane, so duplicates are summed as they came. `LANES` values are read in any case.
    """
    count = i32(stop - start)
    ordered = Vector([i32(i32.max) for _ in static(range(LANES))])
    lane = i32(0)
    # No column is negative: the second test leaves LLVM the lanes to vectorise, and not this loop.
    while lane < count and cols[start + lane] >= 0:
        # Inserting into a sorted vector takes a shift, a maximum and a minimum.
        key = i32(cols[start + lane] * LANES + lane)
        shifted = Vector([i32(0)] + [ordered[k] for k in static(range(LANES - 1))])
        ordered = min(ordered, max(shifted, key))
        lane += 1
    own = Vector([values[start + k] for k in static(range(LANES))])
    for k in static(range(LANES)):
        keys[t, k] = ordered[k]
    for k in static(range(LANES)):
        spare[t, k] = own[k]
    end = i64(begin)
    col = i32(-1)
    # Each key is read a step early, so that no load waits for the address of the store before it.
    coming = keys[t, 0]
    total = cast(0, values.dtype)
    for k in range(count):
        value = spare[t, coming % LANES]
        is_new = coming // LANES != col
        col = i32(coming // LANES)
        coming = keys[t, k + 1]
        total = select(is_new, value, total + value)
        end += i64(is_new)
        cols[end - 1] = col
        values[end - 1] = total
    return end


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

"""Finding an entry in compressed sparse rows, for kernels and for Numba."""

from __future__ import annotations

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import hot
from sparsefield.values.scalar import select


@hot
def search(_: None, indptr: int, indices: int, row: int, column: int) -> int:
    """Where an entry is stored, or -1. The arrays are addresses, and a negative row has no entries."""
    place = -1
    if row >= 0:
        low = i64(raw.load(i32, indptr + 4 * row))
        count = raw.load(i32, indptr + 4 * row + 4) - low
        while count > 1:
            half = count >> 1
            low += select(raw.load(i32, indices + 4 * (low + half)) <= column, half, 0)
            count -= half
        if count > 0 and raw.load(i32, indices + 4 * low) == column:
            place = low
    return place

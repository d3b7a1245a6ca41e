"""Storing several triplets on the device with one claim on the builder's counter."""

from __future__ import annotations

from typing import NamedTuple

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import hot
from sparsefield.frontend.markers import static
from sparsefield.routines.device_limits import STRIDE_SHIFT
from sparsefield.routines.triplet_buffers import COLUMNS, LIMIT, ROWS, TAKEN, VALUES, Width
from sparsefield.values.scalar import emit, typed


class Count(NamedTuple):
    """How many triplets a thread is about to store."""

    key: int


def _claimed(count: Count, counter: int) -> object:
    return emit("claim", i64, typed(counter, i64), attribute=count.key)


@hot
def claim(count: Count, builder: int) -> int:
    """A cursor for `put`."""
    return _claimed(count, builder + TAKEN)  # type: ignore[return-value]


@hot
def put(width: Width, builder: int, cursor: int, row: int, column: int, bits: int) -> int:
    """Returns the cursor for the next. The places of a warp's lanes alternate, so its stores coalesce."""
    index = cursor & (1 << STRIDE_SHIFT) - 1
    if index < raw.load(i64, builder + LIMIT):
        raw.store(i32, raw.load(i64, builder + ROWS) + 4 * index, row)
        raw.store(i32, raw.load(i64, builder + COLUMNS) + 4 * index, column)
        place = raw.load(i64, builder + VALUES) + width.key * index
        raw.store(static(i64 if width.key == 8 else i32), place, bits)
    return cursor + (cursor >> STRIDE_SHIFT)

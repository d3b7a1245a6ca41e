"""Thread-private memory for scattered adds: a table for each thread that shadows lines of memory.

An address picks a slot directly. The first line to use a slot keeps it until the loop ends, when the
slots in use are added to the real memory. An address that gets no slot is updated atomically. So memory
is bounded, the merge follows what was touched, and it makes no difference whether the target is a dense
field, a sparse one or an array.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import f32, f64, i32, i64, u32, u64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.tracing.context import TABLES
from sparsefield.values.scalar import select

KINDS = (f32, f64, i32, i64, u32, u64)
LINE, SLOTS = 256, 1 << 16
# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64
_SLOT = LINE + WINDOW
# A slot costs about as much as twenty atomics. Past the first few, slots are given out only in step with
# the updates that found one, which bounds the loss where addresses are too scattered to meet again.
_FREE_SLOTS, _HITS_FOR_A_SLOT = 2048, 4
# Byte offsets in a table: how many slots are in use, how many updates found one, and each slot's line.
_USED, _HITS, _TAGS = 0, 8, 128
_LIST = _TAGS + 8 * SLOTS
_DATA = _LIST + 4 * SLOTS
TABLE = _DATA + _SLOT * SLOTS + 4096 - 128


def _slot(line: Any, kind: Any) -> Any:
    return line + kind * 10_000 & SLOTS - 1


@hot
def table_of(_: None, context: int, worker: int, is_alone: int) -> int:
    """A thread that runs a whole loop alone needs no table, and gets 0."""
    return select(is_alone != 0, 0, raw.load(i64, context + TABLES) + worker * TABLE)


@func
def _drain(source: int, target: int, kind: int) -> None:
    """Add what is not zero, and clear it. The rest of the target may not even be the loop's to touch."""
    for number, dtype in static(enumerate(KINDS[:4])):
        if kind == number or (static(number >= 2) and kind == number + 2):
            for entry in range(_SLOT // dtype.size):
                value, place = raw.load(dtype, source + entry * dtype.size), target + entry * dtype.size
                if value != 0:
                    raw.store(dtype, place, raw.load(dtype, place) + value)
    raw.zero(source, _SLOT)


@cold
def _miss(_: None, table: int, address: int, kind: int) -> int:
    slot, used = _slot(address // LINE, kind), raw.load(i64, table + _USED)
    allowed = _FREE_SLOTS + raw.load(i64, table + _HITS) // _HITS_FOR_A_SLOT
    if used >= allowed or raw.load(i64, table + _TAGS + 8 * slot) != 0:
        return 0
    raw.store(i64, table + _TAGS + 8 * slot, address // LINE * 8 + kind)
    raw.store(i32, table + _LIST + 4 * used, slot)
    raw.store(i64, table + _USED, used + 1)
    return table + _DATA + slot * _SLOT + address % LINE


@hot
def window(_: None, table: int, address: int, kind: int) -> int:
    """Where this thread adds, without atomics, to the `WINDOW` bytes at `address`. 0 if nowhere."""
    if table == 0:
        return address
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == address // LINE * 8 + kind:
        raw.store(i64, table + _HITS, raw.load(i64, table + _HITS) + 1)
        return table + _DATA + slot * _SLOT + address % LINE
    return _miss(None, table, address, kind)


@func
def merge(table: int, part: int, parts: int, parity: int) -> None:
    """Add one part of a table to memory. Neighbouring lines overlap, so even and odd ones take turns."""
    for entry in range(raw.load(i64, table + _USED)):
        slot = i64(raw.load(i32, table + _LIST + 4 * entry))
        if slot & 1 == parity and (slot >> 5) % parts == part:
            tag = raw.load(i64, table + _TAGS + 8 * slot)
            _drain(table + _DATA + slot * _SLOT, tag // 8 * LINE, tag % 8)
            raw.store(i64, table + _TAGS + 8 * slot, 0)


def forget_slots(table: Any) -> None:
    raw.store(i64, table + _USED, 0)
    raw.store(i64, table + _HITS, 0)

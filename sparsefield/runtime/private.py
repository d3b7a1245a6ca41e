"""Thread-private memory for scattered adds: a table for each thread that shadows lines of memory.

An address picks a slot directly. The first line to use a slot keeps it until the loop ends, when the
slots in use are added to the real memory. An address whose slot is taken goes through one spare
window, which is flushed with atomics. So memory is bounded, the merge follows what was touched,
and it makes no difference whether the target is a dense field, a sparse one or an array.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import f32, f64, i32, i64, u32, u64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.runtime.context import TABLES
from sparsefield.values.scalar import select

KINDS = (f32, f64, i32, i64, u32, u64)
LINE, SLOTS = 256, 1 << 16
# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64
_SLOT = LINE + WINDOW
# Byte offsets in a table: slots in use, the spare window's address and kind, and its contents.
_USED, _SPARE_FOR, _SPARE_KIND, _SPARE, _TAGS = 0, 8, 16, 64, 128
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
def _drain(source: int, target: int, size: Any, kind: int, is_contended: Any) -> None:
    """Add what is not zero, and clear it. The rest of the target may not even be the loop's to touch."""
    for number, dtype in static(enumerate(KINDS[:4])):
        if kind == number or (static(number >= 2) and kind == number + 2):
            for entry in range(size // dtype.size):
                value, place = raw.load(dtype, source + entry * dtype.size), target + entry * dtype.size
                if value != 0:
                    if is_contended:
                        raw.fetch("add", dtype, place, value)
                    else:
                        raw.store(dtype, place, raw.load(dtype, place) + value)
    raw.zero(source, size)


@func
def flush_spare(table: int) -> None:
    target = raw.load(i64, table + _SPARE_FOR)
    if target != 0:
        _drain(table + _SPARE, target, WINDOW, raw.load(i64, table + _SPARE_KIND), True)
        raw.store(i64, table + _SPARE_FOR, 0)


@cold
def _miss(_: None, table: int, address: int, kind: int) -> int:
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == 0:
        used = raw.load(i64, table + _USED)
        raw.store(i64, table + _TAGS + 8 * slot, address // LINE * 8 + kind)
        raw.store(i32, table + _LIST + 4 * used, slot)
        raw.store(i64, table + _USED, used + 1)
        return table + _DATA + slot * _SLOT + address % LINE
    if raw.load(i64, table + _SPARE_FOR) != address or raw.load(i64, table + _SPARE_KIND) != kind:
        flush_spare(table)
        raw.store(i64, table + _SPARE_FOR, address)
        raw.store(i64, table + _SPARE_KIND, kind)
    return table + _SPARE


@hot
def window(_: None, table: int, address: int, kind: int) -> int:
    """Where this thread adds, without atomics, to the `WINDOW` bytes at `address`."""
    if table == 0:
        return address
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == address // LINE * 8 + kind:
        return table + _DATA + slot * _SLOT + address % LINE
    return _miss(None, table, address, kind)


@func
def merge(table: int, part: int, parts: int, parity: int) -> None:
    """Add one part of a table to memory. Neighbouring lines overlap, so even and odd ones take turns."""
    for entry in range(raw.load(i64, table + _USED)):
        slot = i64(raw.load(i32, table + _LIST + 4 * entry))
        if slot & 1 == parity and (slot >> 5) % parts == part:
            tag = raw.load(i64, table + _TAGS + 8 * slot)
            _drain(table + _DATA + slot * _SLOT, tag // 8 * LINE, _SLOT, tag % 8, False)
            raw.store(i64, table + _TAGS + 8 * slot, 0)


def reset(table: Any) -> None:
    raw.store(i64, table + _USED, 0)

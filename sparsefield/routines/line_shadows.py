"""Scattered adds to any memory: each thread shadows lines of it, or adds in place.

An address picks a slot. The first line to use a slot keeps it until the loop ends, when the slots in use are
added to the real memory. An address that gets no slot is updated atomically, so memory is bounded.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.routines import scatter_claims
from sparsefield.routines.scatter_claims import ALONE, CLAIMED, LINE, MARK, REGION, TRIAL, drain
from sparsefield.values.scalar import binary

# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64


_ADDS_FOR_A_SLOT, _SLOTS_FOR_EACH_ADD, _LEAST_SLOTS = 128, 2048, 64
SLOTS, _SLOT, _PROBES = 1 << 16, LINE + WINDOW, 8
# Byte offsets in a table: how many slots are in use, how many may be, whether one has been refused in this
# share, whether that ends the share's use of the slots, and each slot's line.
_USED, _ALLOWED, _IS_REFUSING, _GIVES_UP, _TAGS = (scatter_claims.END + at for at in (0, 8, 16, 24, 128))
_LIST = _TAGS + 8 * SLOTS
_DATA = _LIST + 4 * SLOTS
END = _DATA + _SLOT * SLOTS


def _slot(line: Any, kind: Any) -> Any:
    return line + kind * 10_000 & SLOTS - 1


def start_share(table: Any, iterations: Any, adds: Any) -> None:
    """A slot costs about as much as twenty atomics, and more once the slots outgrow the cache.

    So they are given out in step with the work, which bounds the loss where addresses never meet again.
    """
    earned = raw.load(i64, table + _ALLOWED) + binary("min", iterations, 1 << 24) * adds // _ADDS_FOR_A_SLOT
    most = binary("min", adds * _SLOTS_FOR_EACH_ADD, SLOTS // 4 * 3)
    raw.store(i64, table + _ALLOWED, binary("max", binary("min", earned, most), _LEAST_SLOTS))
    raw.store(i64, table + _IS_REFUSING, 0)
    # For a lone add, looking for a slot that is rarely there costs as much again as the atomic.
    raw.store(i64, table + _GIVES_UP, adds <= 2)


def _is_in_one_region(address: Any) -> Any:
    return address % REGION <= REGION - WINDOW


@cold
def _miss(_: None, table: int, address: int, kind: int) -> int:
    used, tag = raw.load(i64, table + _USED), address // LINE * 8 + kind
    slot, probes = _slot(address // LINE, kind), 1
    while probes < _PROBES and raw.load(i64, table + _TAGS + 8 * slot) not in (0, tag):
        slot, probes = slot + 9973 & SLOTS - 1, probes + 1
    held = raw.load(i64, table + _TAGS + 8 * slot)
    if held != tag:
        allowed = raw.load(i64, table + _ALLOWED)
        is_tried = used >= min(TRIAL, allowed // 2)
        if scatter_claims.claim(table, address, 1, is_tried) and _is_in_one_region(address):
            return address
        if raw.load(i64, table + MARK) == -1:
            scatter_claims.stop_adding_in_place(table)
        if held != 0 or used >= allowed + 4 * raw.load(i64, table + CLAIMED) * (
            raw.load(i64, table + MARK) != -1
        ):
            raw.store(i64, table + _IS_REFUSING, held == 0)
            scatter_claims.allow_atomics(table)
            return 0
        raw.store(i64, table + _TAGS + 8 * slot, tag)
        raw.store(i32, table + _LIST + 4 * used, slot)
        raw.store(i64, table + _USED, used + 1)
    return table + _DATA + slot * _SLOT + address % LINE


@hot
def window(_: None, table: int, address: int, kind: int) -> int:
    """Where this thread adds, without atomics, to the `WINDOW` bytes at `address`. 0 if nowhere."""
    if table == 0:
        return address
    if raw.load(i64, table + _IS_REFUSING) & raw.load(i64, table + _GIVES_UP) != 0:
        return 0
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == address // LINE * 8 + kind:
        return table + _DATA + slot * _SLOT + address % LINE
    if scatter_claims.is_in_place(table, address) & _is_in_one_region(address):
        return address
    return 0 if raw.load(i64, table + _IS_REFUSING) != 0 else _miss(None, table, address, kind)


@func
def merge(table: int, part: int, parts: int, parity: int) -> None:
    """Add one part of a table to memory. Neighbouring lines overlap, so even and odd ones take turns."""
    for entry in range(raw.load(i64, table + _USED)):
        slot = i64(raw.load(i32, table + _LIST + 4 * entry))
        tag = raw.load(i64, table + _TAGS + 8 * slot, "monotonic")
        if tag != 0 and tag // 8 & 1 == parity and (tag >> 8) % parts == part:
            drain(ALONE, table + _DATA + slot * _SLOT, tag // 8 * LINE, _SLOT, tag % 8)
            raw.store(i64, table + _TAGS + 8 * slot, 0, "monotonic")


def forget(table: Any) -> None:
    raw.store(i64, table + _USED, 0)
    raw.store(i64, table + _ALLOWED, 0)

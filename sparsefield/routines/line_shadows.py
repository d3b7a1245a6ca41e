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
from sparsefield.routines.scatter_claims import ALONE, CLAIMED, LINE, MARK, REGION, drain

# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64

# A slot costs about as much as twenty atomics. Past the first few, slots are given out only in step with
# the updates that found one, which bounds the loss where addresses are too scattered to meet again.
_FREE_SLOTS, _HITS_FOR_A_SLOT = 2048, 4

SLOTS, _SLOT, _PROBES = 1 << 16, LINE + WINDOW, 8
# Byte offsets in a table: how many slots are in use, how many updates found one, and each slot's line.
_USED, _HITS, _TAGS = scatter_claims.END, scatter_claims.END + 8, scatter_claims.END + 128
_LIST = _TAGS + 8 * SLOTS
_DATA = _LIST + 4 * SLOTS
END = _DATA + _SLOT * SLOTS


def _slot(line: Any, kind: Any) -> Any:
    return line + kind * 10_000 & SLOTS - 1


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
        if scatter_claims.claim(table, address, 1, used) and _is_in_one_region(address):
            return address
        if raw.load(i64, table + MARK) == -1:
            scatter_claims.stop_adding_in_place(table)
        earned = raw.load(i64, table + _HITS) // _HITS_FOR_A_SLOT + 4 * raw.load(i64, table + CLAIMED)
        if held != 0 or used >= _FREE_SLOTS + earned:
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
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == address // LINE * 8 + kind:
        raw.store(i64, table + _HITS, raw.load(i64, table + _HITS) + 1)
        return table + _DATA + slot * _SLOT + address % LINE
    if scatter_claims.is_in_place(table, address) & _is_in_one_region(address):
        return address
    return _miss(None, table, address, kind)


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
    raw.store(i64, table + _HITS, 0)

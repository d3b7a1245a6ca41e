"""Scattered adds to any memory: each thread shadows lines of it, or adds in place.

An address picks a slot. The first line to use a slot keeps it until the loop ends, when the slots in use are
added to the real memory. An address that gets no slot is updated atomically, so memory is bounded.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.routines import merge_chains, scatter_claims
from sparsefield.routines.scatter_claims import ALONE, CLAIMED, LINE, MARK, REGION, SUMS, TRIAL, drain
from sparsefield.values.scalar import binary, select, unary

# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64


_ADDS_FOR_A_SLOT, _SLOTS_FOR_EACH_ADD, _LEAST_SLOTS = 128, 2048, 64
SLOTS, _SLOT, _PROBES = 1 << 16, LINE + WINDOW, 8
# A lone add that has touched so many areas of so many lines is spread too thinly, and takes no more slots.
_SPREAD, _AREA = 9, 1024
# Byte offsets in a table: how many slots are in use, how many may be, whether one has been refused in this
# share, whether an iteration makes a lone add, a bit for each area touched, and each slot's line.
_USED, _ALLOWED, _REFUSAL, _IS_LONE, _AREAS = range(scatter_claims.END, scatter_claims.END + 40, 8)
_TAGS = scatter_claims.END + 128
# After a refusal no slot is given out. A lone add stops looking for one: that costs as much as its atomic.
_NONE, _REFUSING, _GIVEN_UP = range(3)
_HEADS = _TAGS + 8 * SLOTS
_LINKS = _HEADS + 2 * merge_chains.HEADS
END = _LINKS + 4 * SLOTS


def _slot(line: Any, kind: Any) -> Any:
    return line + kind * 10_000 & SLOTS - 1


def start_share(table: Any, iterations: Any, adds: Any) -> None:
    """A slot costs about as much as twenty atomics, and more once the slots outgrow the cache.

    So they are given out in step with the work, which bounds the loss where addresses never meet again.
    """
    earned = raw.load(i64, table + _ALLOWED) + binary("min", iterations, 1 << 24) * adds // _ADDS_FOR_A_SLOT
    most = binary("min", adds * _SLOTS_FOR_EACH_ADD, SLOTS // 4 * 3)
    raw.store(i64, table + _ALLOWED, binary("max", binary("min", earned, most), _LEAST_SLOTS))
    raw.store(i64, table + _IS_LONE, adds <= 2)
    stays = (raw.load(i64, table + _REFUSAL) == _GIVEN_UP) & _is_spread(table)
    raw.store(i64, table + _REFUSAL, select(stays, _GIVEN_UP, _NONE))


def _is_spread(table: Any) -> Any:
    return (raw.load(i64, table + _IS_LONE) != 0) & (
        unary("popcnt", raw.load(i64, table + _AREAS)) >= _SPREAD
    )


def _is_in_one_region(address: Any) -> Any:
    return address % REGION <= REGION - WINDOW


@func
def _take(table: int, slot: int, tag: int) -> None:
    used, line = raw.load(i64, table + _USED), tag // 8
    raw.store(i64, table + _TAGS + 8 * slot, tag)
    merge_chains.push(table + _HEADS + line % 2 * merge_chains.HEADS, table + _LINKS, slot, line // 32)
    raw.store(i64, table + _USED, used + 1)
    raw.store(i64, table + _AREAS, raw.load(i64, table + _AREAS) | 1 << line // _AREA % 64)


@cold
def _miss(_: None, table: int, address: int, kind: int) -> int:
    """A lone add gains less by claims than they cost."""
    used, tag = raw.load(i64, table + _USED), address // LINE * 8 + kind
    slot, probes = _slot(address // LINE, kind), 1
    while probes < _PROBES and raw.load(i64, table + _TAGS + 8 * slot) not in (0, tag):
        slot, probes = slot + 9973 & SLOTS - 1, probes + 1
    held = raw.load(i64, table + _TAGS + 8 * slot)
    if held != tag:
        allowed, is_lone = raw.load(i64, table + _ALLOWED), raw.load(i64, table + _IS_LONE) != 0
        is_tried = used >= min(TRIAL, allowed // 2)
        if not is_lone and scatter_claims.claim(table, address, 1, is_tried) and _is_in_one_region(address):
            return address
        if raw.load(i64, table + MARK) == -1:
            scatter_claims.stop_adding_in_place(table)
        else:
            allowed += 4 * raw.load(i64, table + CLAIMED)
        if held != 0 or used >= allowed or _is_spread(table):
            raw.store(i64, table + _REFUSAL, _NONE if held != 0 else _GIVEN_UP if is_lone else _REFUSING)
            scatter_claims.allow_atomics(table)
            return 0
        _take(table, slot, tag)
    return table + SUMS + slot * _SLOT + address % LINE


@hot
def window(_: None, table: int, address: int, kind: int) -> int:
    """Where this thread adds, without atomics, to the `WINDOW` bytes at `address`. 0 if nowhere."""
    if table == 0:
        return address
    if raw.load(i64, table + _REFUSAL) == _GIVEN_UP:
        return 0
    slot = _slot(address // LINE, kind)
    if raw.load(i64, table + _TAGS + 8 * slot) == address // LINE * 8 + kind:
        return table + SUMS + slot * _SLOT + address % LINE
    if scatter_claims.is_in_place(table, address) & _is_in_one_region(address):
        return address
    return 0 if raw.load(i64, table + _REFUSAL) != _NONE else _miss(None, table, address, kind)


@func
def _merge_slot(table: int, slot: int) -> None:
    tag = raw.load(i64, table + _TAGS + 8 * slot)
    drain(ALONE, table + SUMS + slot * _SLOT, tag // 8 * LINE, _SLOT, tag % 8)
    raw.store(i64, table + _TAGS + 8 * slot, 0)


def merge(table: Any, part: Any, parts: Any, parity: Any) -> None:
    """Add one part of a table to memory. Neighbouring lines overlap, so even and odd ones take turns."""
    heads = table + _HEADS + parity * merge_chains.HEADS
    merge_chains.take_part(heads, table + _LINKS, part, parts, _merge_slot, table)


def forget(table: Any) -> None:
    for word in (_USED, _ALLOWED, _AREAS):
        raw.store(i64, table + word, 0)

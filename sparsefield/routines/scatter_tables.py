"""Scattered adds without atomics: into a thread's own table, which shadows lines of memory, or in place.

An address picks a slot. The first line to use a slot keeps it until the loop ends, when the slots in use are
added to the real memory. So memory is bounded, and the target may be a dense field, a sparse one or an array.

Shadowing pays for a small or contended target, but costs more than it saves on a large one that each thread
visits a part of. So the first thread to touch a region of memory claims it, and one that keeps finding
regions unclaimed starts adding to its own in place. An address that gets neither is updated atomically, which
is safe only after every thread has given up adding in place for this loop.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import f32, f64, i32, i64, u32, u64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.tracing.context import TABLES

KINDS = (f32, f64, i32, i64, u32, u64)
LINE, SLOTS = 256, 1 << 16
# A window may start at the end of a line, so each slot has this much room to spare.
WINDOW = 64
_SLOT = LINE + WINDOW
# A slot costs about as much as twenty atomics. Past the first few, slots are given out only in step with
# the updates that found one, which bounds the loss where addresses are too scattered to meet again.
_FREE_SLOTS, _HITS_FOR_A_SLOT = 2048, 4
# Bytes in a region, how many regions have owners of their own, and how many lines are shadowed before any is
# added to in place.
_REGION, _OWNERS, _TRIAL = 1 << 14, 1 << 14, 512
_PROBES = 8
# Byte offsets in a table: how many slots are in use, and how many updates found one; the owners' table; the
# mark of this thread's regions while it adds in place, else -1; whether it is counted as doing so; and how
# many regions it has claimed, and lines it has found in those of others.
_USED, _HITS, _FIRST, _MARK, _IS_IN_PLACE, _CLAIMED, _FOREIGN = range(0, 56, 8)
# Of the first table, for all: the loop's number, whether adding in place has ended, and how many still do.
_ROUND, _HAS_ENDED, _IN_PLACE = 128, 136, 144
_OWNER = 256
_TAGS = _OWNER + 8 * _OWNERS
_LIST = _TAGS + 8 * SLOTS
_DATA = _LIST + 4 * SLOTS
TABLE = _DATA + _SLOT * SLOTS + 4096 - 256


def _slot(line: Any, kind: Any) -> Any:
    return line + kind * 10_000 & SLOTS - 1


@hot
def table_of(_: None, context: int, worker: int, is_alone: int) -> int:
    """At the start of a share. A thread that runs a whole loop alone needs no table, and gets 0."""
    if is_alone != 0:
        return 0
    first = raw.load(i64, context + TABLES)
    raw.store(i64, first + worker * TABLE + _FIRST, first)
    raw.store(i64, first + worker * TABLE + _MARK, -1)
    return first + worker * TABLE


@hot
def leave_place(_: None, table: int) -> int:
    """At the end of a share, and once another thread needs atomics."""
    if table != 0 and raw.load(i64, table + _IS_IN_PLACE) != 0:
        raw.store(i64, table + _MARK, -1)
        raw.store(i64, table + _IS_IN_PLACE, 0)
        raw.fetch("add", i64, raw.load(i64, table + _FIRST) + _IN_PLACE, -1, "seq_cst")
    return 0


def _owner_of(first: Any, address: Any) -> Any:
    return first + _OWNER + 8 * (address // _REGION & _OWNERS - 1)


def _is_in_one_region(address: Any) -> Any:
    return address % _REGION <= _REGION - WINDOW


@func
def _takes_in_place(table: int, first: int, address: int) -> Any:
    """Claim a region if nobody has, and say whether to add to it in place."""
    this_round, owner = (raw.load(i64, first + _ROUND) + 1) << 16, _owner_of(first, address)
    mark, seen = this_round + (table - first) // TABLE, raw.load(i64, owner, "monotonic")
    if seen < this_round and raw.swap_if(i64, owner, seen, mark) == seen:
        seen = mark
        raw.store(i64, table + _CLAIMED, raw.load(i64, table + _CLAIMED) + 1)
    if seen != mark:
        raw.store(i64, table + _FOREIGN, raw.load(i64, table + _FOREIGN) + 1)
    is_spread = raw.load(i64, table + _FOREIGN) < raw.load(i64, table + _CLAIMED) * (_REGION // LINE // 2)
    is_due = (
        seen == mark and is_spread and raw.load(i64, table + _USED) >= _TRIAL and _is_in_one_region(address)
    )
    if is_due and raw.load(i64, table + _IS_IN_PLACE) == 0:
        raw.fetch("add", i64, first + _IN_PLACE, 1, "seq_cst")
        raw.store(i64, table + _IS_IN_PLACE, 1)
        raw.store(i64, table + _MARK, mark)
    if raw.load(i64, first + _HAS_ENDED, "seq_cst") != 0 or not is_spread:
        leave_place(None, table)
        return False
    return is_due


@func
def _end_adding_in_place(table: int, first: int) -> None:
    leave_place(None, table)
    if raw.load(i64, first + _HAS_ENDED, "acquire") < 2:
        raw.fetch("max", i64, first + _HAS_ENDED, 1, "seq_cst")
        while raw.load(i64, first + _IN_PLACE, "seq_cst") != 0:
            raw.pause()
        raw.store(i64, first + _HAS_ENDED, 2, "release")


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
    first, used, tag = raw.load(i64, table + _FIRST), raw.load(i64, table + _USED), address // LINE * 8 + kind
    slot, probes = _slot(address // LINE, kind), 1
    while probes < _PROBES and raw.load(i64, table + _TAGS + 8 * slot) not in (0, tag):
        slot, probes = slot + 9973 & SLOTS - 1, probes + 1
    held = raw.load(i64, table + _TAGS + 8 * slot)
    if held != tag:
        if raw.load(i64, first + _HAS_ENDED, "monotonic") == 0:
            if _takes_in_place(table, first, address):
                return address
        else:
            leave_place(None, table)
        earned = raw.load(i64, table + _HITS) // _HITS_FOR_A_SLOT + 4 * raw.load(i64, table + _CLAIMED)
        if held != 0 or used >= _FREE_SLOTS + earned:
            _end_adding_in_place(table, first)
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
    owner = raw.load(i64, _owner_of(raw.load(i64, table + _FIRST), address), "monotonic")
    if (owner == raw.load(i64, table + _MARK)) & _is_in_one_region(address):
        return address
    return _miss(None, table, address, kind)


@func
def merge(table: int, part: int, parts: int, parity: int) -> None:
    """Add one part of a table to memory. Neighbouring lines overlap, so even and odd ones take turns."""
    for entry in range(raw.load(i64, table + _USED)):
        slot = i64(raw.load(i32, table + _LIST + 4 * entry))
        tag = raw.load(i64, table + _TAGS + 8 * slot, "monotonic")
        if tag != 0 and tag // 8 & 1 == parity and (tag >> 8) % parts == part:
            _drain(table + _DATA + slot * _SLOT, tag // 8 * LINE, tag % 8)
            raw.store(i64, table + _TAGS + 8 * slot, 0, "monotonic")


def forget_slots(table: Any) -> None:
    for word in (_USED, _HITS, _CLAIMED, _FOREIGN, _HAS_ENDED):
        raw.store(i64, table + word, 0)
    raw.store(i64, table + _ROUND, raw.load(i64, table + _ROUND) + 1)

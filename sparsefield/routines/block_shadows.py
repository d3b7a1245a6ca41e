"""Scattered adds to a sparse field's blocks: each thread shadows whole blocks, or adds in place.

One question then serves all the cells and fields of a block. It always has an answer. When the table is full
the block gets the next buffer of a ring, which is added to memory atomically when its turn comes round.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.routines import line_shadows, merge_chains, scatter_claims
from sparsefield.routines.scatter_claims import ALONE, ATOMICALLY, LINE, TRIAL, Manner, drain

LARGEST = 12 << 10
# How many shadows one thread may have asked for and not yet finished with.
RING = 512
_SLOTS, _PROBES, _ARENA = 1 << 16, 8, 16 << 20
# In a slot or an entry of the ring: the block's address times 8 plus its kind, its shadow, and its size.
_TAG, _SHADOW, _SIZE, _ENTRY = 0, 8, 16, 32
# Byte offsets in a table: how many bytes are in use, and how many turns the ring has made.
_FILLED, _TURNS = line_shadows.END, line_shadows.END + 8
_SLOT_ENTRIES = line_shadows.END + 128
_RING_ENTRIES = _SLOT_ENTRIES + _ENTRY * _SLOTS
_HEADS = _RING_ENTRIES + _ENTRY * RING
_LINKS = _HEADS + merge_chains.HEADS
END = _LINKS + 4 * _SLOTS
_RING_DATA = scatter_claims.SUMS
_DATA = _RING_DATA + LARGEST * RING


def _slot(block: Any, kind: Any, size: Any) -> Any:
    """Blocks that lie side by side get slots that do."""
    return (block >> 63 - raw.leading_zeros(size)) + kind * 10_000 & _SLOTS - 1


@func
def _empty(entry: int, manner: Manner) -> None:
    tag = raw.load(i64, entry + _TAG)
    drain(manner, raw.load(i64, entry + _SHADOW), tag >> 3, raw.load(i64, entry + _SIZE), tag & 7)
    raw.store(i64, entry + _TAG, 0, "monotonic")


@func
def _fill(entry: int, tag: int, shadow: int, size: int) -> int:
    raw.store(i64, entry + _TAG, tag)
    raw.store(i64, entry + _SHADOW, shadow)
    raw.store(i64, entry + _SIZE, size)
    return shadow


@cold
def _empty_turn(_: None, table: int, turn: int) -> int:
    if raw.load(i64, table + _RING_ENTRIES + _ENTRY * turn + _TAG) != 0:
        scatter_claims.allow_atomics(table)
        _empty(table + _RING_ENTRIES + _ENTRY * turn, ATOMICALLY)
    return 0


@cold
def _miss(_: None, table: int, block: int, kind: int, size: int) -> int:
    filled, tag = raw.load(i64, table + _FILLED), block * 8 + kind
    slot, probes = _slot(block, kind, size), 1
    while probes < _PROBES and raw.load(i64, table + _SLOT_ENTRIES + _ENTRY * slot) not in (0, tag):
        slot, probes = slot + 9973 & _SLOTS - 1, probes + 1
    entry = table + _SLOT_ENTRIES + _ENTRY * slot
    if raw.load(i64, entry + _TAG) == tag:
        return raw.load(i64, entry + _SHADOW)
    if scatter_claims.claim(table, block, size // LINE + 1, filled >= 4 * LINE * TRIAL):
        return block
    if raw.load(i64, entry + _TAG) == 0 and filled + size <= _ARENA:
        merge_chains.push(table + _HEADS, table + _LINKS, slot, block >> 13)
        raw.store(i64, table + _FILLED, filled + (size + 63) // 64 * 64)
        return _fill(entry, tag, table + _DATA + filled, size)
    scatter_claims.ask_all_to_stop(table)
    turn = raw.load(i64, table + _TURNS) % RING
    raw.store(i64, table + _TURNS, raw.load(i64, table + _TURNS) + 1)
    _empty_turn(None, table, turn)
    return _fill(table + _RING_ENTRIES + _ENTRY * turn, tag, table + _RING_DATA + LARGEST * turn, size)


@hot
def shadow(_: None, table: int, block: int, kind: int, size: int) -> int:
    """Where this thread adds, without atomics, to a block. A null block stays null."""
    if (table == 0) | (block == 0):
        return block
    entry = table + _SLOT_ENTRIES + _ENTRY * _slot(block, kind, size)
    if raw.load(i64, entry + _TAG) == block * 8 + kind:
        return raw.load(i64, entry + _SHADOW)
    if scatter_claims.is_in_place(table, block):
        return block
    return _miss(None, table, block, kind, size)


@cold
def empty_ring(_: None, table: int) -> int:
    for turn in range(min(raw.load(i64, table + _TURNS), RING)):
        _empty_turn(None, table, turn)
    raw.store(i64, table + _TURNS, 0)
    return 0


@func
def _merge_slot(table: int, slot: int) -> None:
    _empty(table + _SLOT_ENTRIES + _ENTRY * slot, ALONE)


def merge(table: Any, part: Any, parts: Any) -> None:
    merge_chains.take_part(table + _HEADS, table + _LINKS, part, parts, _merge_slot, table)


def forget(table: Any) -> None:
    raw.store(i64, table + _FILLED, 0)

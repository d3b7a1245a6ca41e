"""`listing` on the device: count, make room, fill. The order is arbitrary.

A *source* is a block of the nearest pointer's pool, or one list or mask word in it. Each gets a thread, and
where some list is long, each gets a team of them.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines import device_heap
from sparsefield.routines.cells import is_live
from sparsefield.routines.device_limits import RUN
from sparsefield.routines.kinds.base import put_item
from sparsefield.routines.level import Level
from sparsefield.routines.listing import is_stale, key_of_block, part_at, sources_each
from sparsefield.routines.offsets import ITEM, ITEMS, LONGEST, ROOM, SEEN
from sparsefield.routines.pools import id_at, run_out, used

# How many elements of a list one thread lists, unless that takes more threads than are worth starting.
_SPAN, _MOST_THREADS = 8 * RUN, 1 << 23


@func
def _block_of(level: Level, tree: int, source: int) -> Any:
    """Whether a source's block is live, and its key and id."""
    pointer = static(level.enclosure)
    is_alive, key, block = True, 0, 0
    if static(not pointer.is_root):
        block = id_at(tree + pointer.pool, source // sources_each(level) + 1)
        is_alive, key = is_live(pointer, tree, 0, block), key_of_block(pointer, tree, block)
    return is_alive, key, block


@func
def _measure(level: Level, tree: int, source: int) -> None:
    is_alive, key, _ = _block_of(level, tree, source)
    if is_alive:
        container, _, part = part_at(level, tree, key, source % sources_each(level))
        most, length = level.kind.measure_part(level, container, part)
        if most != 0:
            raw.fetch("add", i64, tree + level.listing + SEEN, most)
        if length > _SPAN:
            raw.fetch("max", i64, tree + level.listing + LONGEST, length)


@func
def _make_room(level: Level, tree: int, context: int, site: int, needed: int) -> int:
    listing = tree + level.listing
    if needed + 1 > raw.load(i64, listing + ROOM):
        room = 2 * (needed + 1)
        memory = device_heap.carve(None, tree, ITEM * room, 0)
        raw.store(i64, listing + ITEMS, memory)
        raw.store(i64, listing + ROOM, room if memory != 0 else 0)
        if memory == 0:
            run_out(context, site, ITEM * room)
    return raw.load(i64, listing + ITEMS)


@func
def _put(level: Level, tree: int, source: int, items: int, window: Any) -> None:
    is_alive, key, block = _block_of(level, tree, source)
    if is_alive:
        if static(level.kind.has_blocks):
            put_item(items, raw.claim_in_warp(items), key, block)
        else:
            container, above, part = part_at(level, tree, key, source % sources_each(level))
            if (count := level.kind.list_part(level, container, above, part, 0, 0, window)) != 0:
                start = raw.fetch("add", i64, items, count)
                level.kind.list_part(level, container, above, part, items, start, window)


def list_in_parallel(level: Level, tree: int, context: int, site: int) -> None:
    pointer, listing = static(level.enclosure), tree + level.listing
    sources = (1 if static(pointer.is_root) else used(tree + pointer.pool)) * sources_each(level)
    is_due, needed, team, span = is_stale(level, tree), sources, 1, _SPAN
    if static(level is not pointer):
        raw.store(i64, listing + SEEN, 0)
        raw.store(i64, listing + LONGEST, _SPAN)
        for source in parallel(sources):
            _measure(level, tree, source)
        needed = raw.load(i64, listing + SEEN)
    if static(level.kind.is_list and level.count > _SPAN):
        longest = raw.load(i64, listing + LONGEST)
        team = max(min((longest + _SPAN - 1) // _SPAN, _MOST_THREADS // max(sources, 1)), 1)
        span = (longest + team * RUN - 1) // (team * RUN) * RUN
    items = _make_room(level, tree, context, site, needed)
    if is_due and items != 0:
        raw.store(i64, items, 0)
    for index in parallel(sources * team if is_due and items != 0 else 0):
        _put(level, tree, index // team, items, (index % team * span, (index % team + 1) * span))

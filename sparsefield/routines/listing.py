"""Listing what is active under a level, as a struct-for sees it when it begins.

A listing is a count, a spare word, and that many items of two words. Its level is an anchor, whose
kind says what an item means.
The cost follows the blocks in the nearest pointer's pool, never the bounding box.
"""

from __future__ import annotations

from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines import faults
from sparsefield.routines.cells import container_in, is_live
from sparsefield.routines.kinds.base import put_item
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import ITEM, ITEMS, KEY, LISTING_ARENA, ROOM, SEEN, STAMP
from sparsefield.routines.pools import MEMORY, carve, record_of, used
from sparsefield.values.positions import ravel, unravel

_DIGIT = 8


def _parts(level: Level) -> int:
    """How many lists or mask words lie in one block of the nearest pointer."""
    containers = prod(level.parent.ratios(level.enclosure))
    return containers * (level.kind.parts(level))


@func
def _expand(level: Level, tree: int, block_key: int, part: int, items: int, count: int) -> int:
    """Add the items of one list or mask word after `count` others, or only count them if `items` is 0."""
    pointer, parent = static(level.enclosure, level.parent)
    words = static(level.kind.parts(level))
    corner = parent.first_in(pointer, unravel(block_key, pointer.shape))
    steps = unravel(part // words, parent.ratios(pointer))
    above = [start + step for start, step in zip(corner, steps, strict=True)]
    container, key = container_in(level, tree, above), ravel(above, parent.shape)
    return level.kind.list_part(level, container, key, part % words, items, count)


@func
def _sort(items: int, spare: int, tally: int, passes: int) -> None:
    """Order a listing by key, a digit at a time. An even number of passes ends where it began."""
    count = raw.load(i64, items)
    for digit in range(passes):
        raw.zero(tally, 8 << _DIGIT)
        for index in range(count):
            entry = tally + 8 * (
                raw.load(i64, items + ITEM * (index + 1)) >> digit * _DIGIT & (1 << _DIGIT) - 1
            )
            raw.store(i64, entry, raw.load(i64, entry) + 1)
        total = 0
        for value in range(1 << _DIGIT):
            here = raw.load(i64, tally + 8 * value)
            raw.store(i64, tally + 8 * value, total)
            total += here
        for index in range(count):
            key = raw.load(i64, items + ITEM * (index + 1))
            entry = tally + 8 * (key >> digit * _DIGIT & (1 << _DIGIT) - 1)
            put_item(spare, raw.load(i64, entry), key, raw.load(i64, items + ITEM * (index + 1) + 8))
            raw.store(i64, entry, raw.load(i64, entry) + 1)
        items, spare = spare, items


@func
def _allocate(size: int, context: int, site: int) -> int:
    memory = raw.extern("malloc", size)
    if memory == 0:
        faults.record(None, context, MEMORY, site, size, 0)
    return memory


@func
def _list_blocks(pointer: Level, tree: int, context: int, site: int) -> int:
    """The pointer's live blocks in order. The root counts as one block."""
    most = 1 if static(pointer.is_root) else used(tree + pointer.pool)
    size = ITEM * (most + 1)
    items = _allocate(2 * size + (8 << _DIGIT), context, site)
    if items != 0:
        if static(pointer.is_root):
            raw.store(i64, items, 1)
            put_item(items, 0, 0, 0)
        else:
            count = 0
            for block in range(1, most + 1):
                if is_live(pointer, tree, 0, block):
                    put_item(items, count, raw.load(i64, record_of(tree + pointer.pool, block) + KEY), block)
                    count += 1
            raw.store(i64, items, count)
            _sort(
                items,
                items + size,
                items + 2 * size,
                -(-prod(pointer.shape).bit_length() // (2 * _DIGIT)) * 2,
            )
    return items


@cold
def snapshot(level: Level, tree: int, context: int, site: int) -> int:
    """A listing in coordinate order of the blocks, which the caller frees. 0 if memory has run out."""
    blocks = _list_blocks(level.enclosure, tree, context, site)
    if static(level.kind.has_blocks):
        return blocks
    items = 0
    if blocks != 0:
        for is_filling in range(2):
            count = 0
            for index in range(raw.load(i64, blocks)):
                for part in range(_parts(level)):
                    count = _expand(
                        level, tree, raw.load(i64, blocks + ITEM * (index + 1)), part, items, count
                    )
            if not is_filling:
                items = _allocate(ITEM * (count + 1), context, site)
            if items != 0:
                raw.store(i64, items, count)
        raw.extern("free", blocks)
    return items


@func
def _is_stale(level: Level, tree: int) -> Any:
    """Only blocks coming and going move the stamp, so other listings are never known to be current."""
    seen, stamp = raw.load(i64, tree + level.listing + SEEN), raw.load(i64, tree + STAMP) + 1 & ~1
    raw.store(i64, tree + STAMP, stamp)
    raw.store(i64, tree + level.listing + SEEN, stamp)
    return seen != stamp or not level.kind.has_blocks or raw.load(i64, tree + level.listing + ITEMS) == 0


def list_serially(level: Level, tree: int, context: int, site: int) -> None:
    if _is_stale(level, tree):
        raw.extern("free", raw.load(i64, tree + level.listing + ITEMS))
        raw.store(i64, tree + level.listing + ITEMS, snapshot(level, tree, context, site))


@func
def _source(level: Level, tree: int, source: int, items: int, start: int) -> int:
    """`_expand` for one part of one block of the pool, or nothing if that block is dead."""
    pointer = static(level.enclosure)
    if static(pointer.is_root):
        return _expand(level, tree, 0, source, items, start)
    block = source + 1 if static(level is pointer) else source // _parts(level) + 1
    count = start
    if is_live(pointer, tree, 0, block):
        key = raw.load(i64, record_of(tree + pointer.pool, block) + KEY)
        if static(level is pointer):
            put_item(items, start, key, block)
            count += 1
        else:
            count = _expand(level, tree, key, source % _parts(level), items, start)
    return count


def list_in_parallel(level: Level, tree: int, context: int, site: int) -> None:
    """On the device: count, make room, fill. The order is arbitrary."""
    pointer, listing = static(level.enclosure), tree + level.listing
    sources = 1 if static(pointer.is_root) else used(tree + pointer.pool)
    sources *= 1 if static(level is pointer) else _parts(level)
    is_stale = _is_stale(level, tree)
    needed = sources
    if static(level is not pointer):
        raw.store(i64, listing + SEEN, 0)
        for source in parallel(sources):
            found = _source(level, tree, source, 0, 0)
            if found != 0:
                raw.fetch("add", i64, listing + SEEN, found)
        needed = raw.load(i64, listing + SEEN)
    if needed + 1 > raw.load(i64, listing + ROOM):
        room = 2 * (needed + 1)
        memory = carve(tree + LISTING_ARENA, ITEM * room)
        raw.store(i64, listing + ITEMS, memory)
        raw.store(i64, listing + ROOM, room if memory != 0 else 0)
        if memory == 0:
            faults.record(None, context, MEMORY, site, ITEM * room, 1)
    items = raw.load(i64, listing + ITEMS)
    if is_stale and items != 0:
        raw.store(i64, items, 0)
    for source in parallel(sources if is_stale and items != 0 else 0):
        found = _source(level, tree, source, 0, 0)
        if found != 0:
            _source(level, tree, source, items, raw.fetch("add", i64, items, found))

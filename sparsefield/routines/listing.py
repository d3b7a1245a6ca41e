"""Listing what is active under a level, as a struct-for sees it when it begins.

A listing is a count, a spare word, and that many items of two words. Its level is an anchor, whose
kind says what an item means.
The cost follows the blocks in use in the nearest pointer's pool, never the bounding box.
"""

from __future__ import annotations

from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines import device_heap, keys
from sparsefield.routines.cells import container_in, is_live
from sparsefield.routines.kinds.base import put_item
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import ITEM, ITEMS, KEY, SEEN, STAMP
from sparsefield.routines.pools import has_run_out, id_at, record_of, run_out, used
from sparsefield.routines.sorting import DIGIT, TALLY, counts_to_starts, move_items, share_of, tally_digits
from sparsefield.tracing.context import THREADS
from sparsefield.values.positions import unravel

# How many blocks, lists or mask words are worth a thread.
_SHARE = 1024
# Each thread that sorts adds a tally to sum up serially.
_SORTERS = 32


def _parts(level: Level) -> int:
    """How many lists or mask words lie in one block of the nearest pointer."""
    containers = prod(level.parent.ratios(level.enclosure))
    return containers * (level.kind.parts(level))


@func
def part_at(level: Level, tree: int, block_key: int, part: int) -> Any:
    """For one list or mask word of a block: its container, the key of the cell above, and its part there."""
    pointer, parent = static(level.enclosure, level.parent)
    words = static(level.kind.parts(level))
    corner = parent.first_in(pointer, keys.cell_of(pointer, tree, block_key))
    steps = unravel(part // words, parent.ratios(pointer))
    above = [start + step for start, step in zip(corner, steps, strict=True)]
    return container_in(level, tree, above), keys.key_of(parent, tree, above), part % words


@func
def _allocate(tree: int, size: int, context: int, site: int) -> int:
    memory = 0
    if static(raw.on_device()):
        memory = device_heap.borrow(None, tree, size)
    elif not has_run_out(context):
        memory = raw.extern("malloc", size)
    if memory == 0:
        run_out(context, site, size)
    return memory


def _free(memory: Any) -> None:
    if raw.on_device():
        device_heap.give_back(None, memory)
    else:
        raw.extern("free", memory)


def key_of_block(pointer: Level, tree: Any, block: Any) -> Any:
    return block if pointer.layout.is_vast else raw.load(i64, record_of(tree + pointer.pool, block) + KEY)


def _dead_key(pointer: Level) -> int:
    return -1 if pointer.layout.is_vast else prod(pointer.shape)


@func
def _gather(pointer: Level, tree: int, begin: int, end: int, items: int, dead: int) -> None:
    """An item for each block in use. Dead ones get a key that is sorted last, and are counted at `dead`."""
    pool, count = tree + pointer.pool, 0
    for index in range(begin, end):
        block, key = id_at(pool, index + 1), _dead_key(pointer)
        if is_live(pointer, tree, 0, block):
            key = key_of_block(pointer, tree, block)
        else:
            count += 1
        put_item(items, index, key, block)
    raw.fetch("add", i64, dead, count)


@func
def _sort_pass(items: int, size: int, count: int, parts: int, digit: int, passes: int, spread: Any) -> None:
    """Between the two halves of the memory, so that the last pass ends in the first."""
    source, target = items + (passes - digit & 1) * size, items + (passes - digit - 1 & 1) * size
    tallies, shift = items + 2 * size, digit * DIGIT
    for part in spread(parts):
        tally_digits(None, source, *share_of(count, part, parts), tallies + part * TALLY, shift)
    counts_to_starts(None, tallies, 1 << DIGIT, parts, TALLY)
    for part in spread(parts):
        move_items(None, source, *share_of(count, part, parts), tallies + part * TALLY, shift, target)


@func
def _sort_by_axes(pointer: Level, tree: int, items: int, size: int, count: int) -> None:
    """Where keys are ids, each coordinate in turn stands in for them. Meanwhile a dead block's id is 0."""
    for index in range(count):
        put_item(items, index, 0, max(raw.load(i64, items + ITEM * (index + 1)), 0))
    for axis in static(reversed(range(len(pointer.shape)))):
        for index in range(count):
            block = raw.load(i64, items + ITEM * (index + 1) + 8)
            key = keys.cell_of_block(pointer, tree, block)[axis]
            put_item(items, index, pointer.shape[axis] if block == 0 else key, block)
        passes = static(2 * -(-pointer.shape[axis].bit_length() // (2 * DIGIT)))
        for digit in range(passes):
            _sort_pass(items, size, count, 1, digit, passes, range)
    for index in range(count):
        block = raw.load(i64, items + ITEM * (index + 1) + 8)
        put_item(items, index, block, block)


@func
def _list_blocks(pointer: Level, tree: int, context: int, site: int, threads: int, spread: Any) -> int:
    """The pointer's live blocks in order. The root counts as one block. No threads make no listing."""
    most = 1 if static(pointer.is_root) else used(tree + pointer.pool)
    size, parts, items = ITEM * (most + 1), min(most // _SHARE + 1, threads, _SORTERS), 0
    if parts != 0:
        items = _allocate(tree, 2 * size + parts * TALLY, context, site)
    if items == 0:
        parts = 0
    else:
        put_item(items, 0, 0, 0)
        put_item(items, -1, 1, 0)
    if static(not pointer.is_root):
        passes = static(0 if pointer.layout.is_vast else -(-prod(pointer.shape).bit_length() // DIGIT))
        for part in spread(parts):
            _gather(pointer, tree, *share_of(most, part, parts), items + passes % 2 * size, items + 8)
        if static(pointer.layout.is_vast):
            if items != 0:
                _sort_by_axes(pointer, tree, items, size, most)
        elif static(spread is parallel):
            for digit in static(range(passes)):
                _sort_pass(items, size, most, parts, digit, passes, spread)
        else:
            for digit in range(passes):
                _sort_pass(items, size, most, parts, digit, passes, spread)
        if items != 0:
            raw.store(i64, items, most - raw.load(i64, items + 8))
    return items


@cold
def _expand_share(level: Level, tree: int, blocks: int, part: int, parts: int, items: int, count: int) -> int:
    begin, end = share_of(raw.load(i64, blocks) * _parts(level), part, parts)
    for index in range(begin // _parts(level), (end + _parts(level) - 1) // _parts(level)):
        key, first = raw.load(i64, blocks + ITEM * (index + 1)), index * _parts(level)
        for inner in range(max(begin - first, 0), min(end - first, _parts(level))):
            container, above, word = part_at(level, tree, key, inner)
            count = level.kind.list_part(level, container, above, word, items, count)
    return count


@func
def _list(level: Level, tree: int, context: int, site: int, threads: int, spread: Any) -> int:
    blocks = _list_blocks(level.enclosure, tree, context, site, threads, spread)
    if static(level.kind.has_blocks):
        return blocks
    parts, counts, items = 0, 0, 0
    if blocks != 0:
        parts = min(raw.load(i64, blocks) * _parts(level) // _SHARE + 1, threads)
        counts = _allocate(tree, 8 * parts, context, site)
    for part in spread(0 if counts == 0 else parts):
        raw.store(i64, counts + 8 * part, _expand_share(level, tree, blocks, part, parts, 0, 0))
    if counts != 0:
        total = counts_to_starts(None, counts, 1, parts, 8)
        items = _allocate(tree, ITEM * (total + 1), context, site)
        if items != 0:
            raw.store(i64, items, total)
    for part in spread(0 if items == 0 else parts):
        _expand_share(level, tree, blocks, part, parts, items, raw.load(i64, counts + 8 * part))
    _free(counts)
    _free(blocks)
    return items


@cold
def snapshot(level: Level, tree: int, context: int, site: int) -> int:
    """A listing in coordinate order of the blocks, which the caller frees. 0 if memory has run out."""
    return _list(level, tree, context, site, 1, range)


@func
def is_stale(level: Level, tree: int) -> Any:
    """Only blocks coming and going move the stamp, so other listings are never known to be current."""
    seen, stamp = raw.load(i64, tree + level.listing + SEEN), raw.load(i64, tree + STAMP) + 1 & ~1
    raw.store(i64, tree + STAMP, stamp)
    raw.store(i64, tree + level.listing + SEEN, stamp)
    return seen != stamp or not level.kind.has_blocks or raw.load(i64, tree + level.listing + ITEMS) == 0


def list_serially(level: Level, tree: int, context: int, site: int) -> None:
    if is_stale(level, tree):
        raw.extern("free", raw.load(i64, tree + level.listing + ITEMS))
        raw.store(i64, tree + level.listing + ITEMS, snapshot(level, tree, context, site))


def sources_each(level: Level) -> int:
    """How many things a listing looks at for each block of the nearest pointer."""
    return 1 if level.kind.has_blocks else _parts(level)


def list_on_host(level: Level, tree: int, context: int, site: int) -> None:
    """The same listing, made by all the threads."""
    threads = 0
    if is_stale(level, tree):
        raw.extern("free", raw.load(i64, tree + level.listing + ITEMS))
        threads = raw.load(i64, context + THREADS)
    items = _list(level, tree, context, site, threads, parallel)
    if threads != 0:
        raw.store(i64, tree + level.listing + ITEMS, items)

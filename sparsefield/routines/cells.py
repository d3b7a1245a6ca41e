"""Finding, activating and deactivating cells. These routines run in kernels, in Numba and in Python.

They walk the tree, and leave what happens inside a container to its level's kind.
Coordinates are a level's own, and in range. Deactivating only unlinks a block; `collection` finds
it unreachable later. A cell that is inactive, or past its list's length, always holds its backgrounds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import warps
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import DIRTY, KEY, POOL, SLOT, STAMP
from sparsefield.routines.pools import has_run_out, id_in, is_set, record_of
from sparsefield.values.scalar import select


def container_in(level: Level, tree: Any, above: Sequence[Any]) -> Any:
    """The container of `level` in the parent's cell at `above`. It may lie in the block of zeros."""
    parent = level.parent
    holder = parent.holder
    block = tree if holder.is_root else find(holder, tree, *parent.within(holder, above))
    return block + parent.offset_in_block(above) + level.offset


def container_of(level: Level, tree: Any, at: Sequence[Any]) -> Any:
    return container_in(level, tree, level.within(level.parent, at))


def _id_of(level: Level, tree: Any, at: Sequence[Any]) -> Any:
    """A multiprocessor may have cached a block's zeros before another one gave it its backgrounds."""
    ordering = "acquire" if level.has_background and raw.on_device() else ""
    return id_in(level.kind.slot_of(level, tree, at), ordering)


@hot
def find(level: Level, tree: int, *at: int) -> int:
    """A cell's block, or the level's blank. A list's chunk, as if it began at element 0, or 0."""
    block = _id_of(level, tree, at)
    address = level.kind.block_at(level, tree, at, block)
    return address if static(level.kind.has_blocks) else select(is_set(block), address, 0)


@func
def is_live(level: Level, tree: int, pool: int, block: int) -> Any:
    """Whether looking up the coordinates in a block's record, from the root, leads back to its id."""
    record = record_of(tree + level.pool + pool * POOL, block)
    at = level.kind.coordinates_of(level, tree, raw.load(i64, record + KEY), pool)
    return raw.load(i64, record + SLOT) != 0 and raw.load(i32, level.kind.slot_of(level, tree, at)) == block


@func
def open_container(level: Level, tree: int, context: int, site: int, above: Any) -> int:
    """`container_in`, activating the path to it. 0 if memory has run out."""
    parent = static(level.parent)
    holder = static(parent.holder)
    block = tree
    if static(not holder.is_root):
        block = activate(holder, tree, context, site, *parent.within(holder, above))
    if block == 0:
        return 0
    mark(parent, tree, *above)
    return block + parent.offset_in_block(above) + level.offset


@func
def restamp(tree: int) -> None:
    """Outdate the listings of blocks. The stamp is odd until the next listing, so it is written once."""
    stamp = raw.load(i64, tree + STAMP, "monotonic")
    if stamp & 1 == 0:
        raw.store(i64, tree + STAMP, stamp + 1, "monotonic")


@hot
def activate(level: Level, tree: int, context: int, site: int, *at: int) -> int:
    """`find`, for a block that is made if need be. 0 if memory has run out."""
    block = _id_of(level, tree, at)
    if is_set(block):
        return level.kind.block_at(level, tree, at, block)
    return _fill(level, tree, context, site, *at)


@cold
def _fill(level: Level, tree: int, context: int, site: int, *at: int) -> int:
    # Under `prange` the fault has been handed over to the tree. A list has a length to put right.
    if static(level.kind.has_blocks and not raw.on_device()):
        if has_run_out(context) or has_run_out(tree):
            return 0
    return level.kind.fill(level, tree, context, site, at)


@hot
def mark(level: Level, tree: int, *at: int) -> int:
    """Record a write to a cell whose block exists, in each level of that block that keeps such a record."""
    for above in static(level.path[len(level.holder.path) - 1 :]):
        if static(above.kind.marks_cells):
            above.kind.mark(above, tree, level.within(above, at))
    return 0


@hot
def is_active(level: Level, tree: int, *at: int) -> int:
    return level.anchor.kind.is_active(level.anchor, tree, level.within(level.anchor, at))


@hot
def length(level: Level, tree: int, *above: int) -> int:
    return min(raw.load(i64, container_in(level, tree, above)), level.count)


@hot
def append(level: Level, tree: int, context: int, site: int, is_alone: int, *above: int) -> int:
    """The index of a new last element, whose chunk the caller activates. -1 if full, -2 without memory."""
    header = open_container(level, tree, context, site, above)
    if header == 0:
        return -2
    index = 0
    if is_alone:
        index = raw.load(i64, header)
        raw.store(i64, header, index + 1)
    elif static(warps.exist()):
        index = raw.claim_in_warp(header)
    else:
        index = raw.fetch("add", i64, header, 1)
    # The stored length may pass the capacity; `length` clamps it.
    return select(index < level.count, index, -1)


@func
def unlinked(tree: int) -> None:
    if raw.load(i64, tree + DIRTY) == 0:
        raw.store(i64, tree + DIRTY, 1)


@hot
def deactivate(level: Level, tree: int, *at: int) -> int:
    """Deactivate a cell, or empty the list in the parent's cell `at`."""
    if static(level.kind.is_list):
        level.kind.clear(level, tree, at)
    elif is_active(level, tree, *at):
        # In this order, so that Python may be interrupted anywhere.
        if static(any(inner.pools for inner in level.descendants())):
            unlinked(tree)
            restamp(tree)
        level.kind.clear(level, tree, at)
    return 0


@func
def for_reading(level: Level, tree: int, at: Any) -> int:
    """A cell's address, or 0 where it lies in a chunk that does not exist."""
    holder = static(level.holder)
    block = tree
    if static(not holder.is_root):
        block = find(holder, tree, *holder.kind.block_coordinates(level, at))
    return select(block == 0, 0, block + level.offset_in_block(at))


@func
def for_writing(level: Level, tree: int, context: int, site: int, at: Any) -> int:
    """A cell's address, after activating it. 0 if memory has run out."""
    holder = static(level.holder)
    block = tree
    if static(not holder.is_root):
        block = activate(holder, tree, context, site, *holder.kind.block_coordinates(level, at))
    if block == 0:
        return 0
    mark(level, tree, *at)
    return block + level.offset_in_block(at)

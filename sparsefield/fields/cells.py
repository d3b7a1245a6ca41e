"""Finding, activating and deactivating cells. These routines run in kernels, in Numba and in Python.

Coordinates are a level's own, and in range. Deactivating only unlinks a block; `collection` finds
it unreachable later. A cell that is inactive, or past its list's length, always holds zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.fields.layout import DIRTY, POOL, STAMP, Level, ravel
from sparsefield.fields.pools import address_of, fill_slot, id_in, is_set
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.values.scalar import binary, select


def chunk_of(level: Level, index: Any) -> Any:
    """Which chunk of a list holds element `index`."""
    return 64 - raw.leading_zeros(index // level.chunk)


def chunk_start(level: Level, chunk: Any) -> Any:
    return ((1 << chunk) >> 1) * level.chunk


def chunk_bytes(level: Level, chunk: Any) -> Any:
    return binary("max", chunk_start(level, chunk), level.chunk) * level.cell_size


def container_in(level: Level, tree: Any, above: Sequence[Any]) -> Any:
    """The container of `level` in the parent's cell at `above`. It may lie in the block of zeros."""
    parent = level.parent
    holder = parent.holder
    block = tree if holder.is_root else find(holder, tree, *parent.within(holder, above))
    return block + parent.offset_in_block(above) + level.offset


def container_of(level: Level, tree: Any, at: Sequence[Any]) -> Any:
    return container_in(level, tree, level.within(level.parent, at))


def slot_of(level: Level, tree: Any, at: Sequence[Any]) -> Any:
    """Where the id is kept of a pointer's cell, or of a list's chunk, whose number comes last."""
    if level.kind == "dynamic":
        return container_in(level, tree, at[:-1]) + 8 + 4 * at[-1]
    return container_of(level, tree, at) + 4 * level.position(at)


def _block(level: Level, tree: Any, at: Sequence[Any], block: Any) -> Any:
    if level.kind == "pointer":
        return address_of(tree + level.pool, level.cell_size, block)
    chunk = address_of(tree + level.pool + at[-1] * POOL, chunk_bytes(level, at[-1]), block)
    return chunk - chunk_start(level, at[-1]) * level.cell_size


@hot
def find(level: Level, tree: int, *at: int) -> int:
    """A pointer's block, or the zeros. A list's chunk, as if it began at element 0, or 0."""
    block = id_in(slot_of(level, tree, at))
    address = _block(level, tree, at, block)
    return select(is_set(block), address, 0) if static(level.kind == "dynamic") else address


@func
def _set_bit(level: Level, container: int, at: Any) -> None:
    position = level.position(at)
    word, bit = container + position // 64 * 8, i64(1 << position % 64)
    if raw.load(i64, word) & bit == 0:
        raw.fetch("or", i64, word, bit)


@func
def _open_container(level: Level, tree: int, context: int, site: int, above: Any) -> int:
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
def _restamp(tree: int) -> None:
    """Outdate the listings of blocks. The stamp is odd until the next listing, so it is written once."""
    stamp = raw.load(i64, tree + STAMP, "monotonic")
    if stamp & 1 == 0:
        raw.store(i64, tree + STAMP, stamp + 1, "monotonic")


@cold
def _fill_cell(level: Level, tree: int, context: int, site: int, *at: int) -> int:
    container = _open_container(level, tree, context, site, level.within(level.parent, at))
    if container == 0:
        return 0
    slot, key = container + 4 * level.position(at), ravel(at, level.shape)
    pool, holds_data = tree + level.pool, not level.holds_only_ids
    _restamp(tree)
    return fill_slot(None, tree, context, site, slot, key, pool, level.cell_size, holds_data)


@cold
def _fill_chunks(level: Level, tree: int, context: int, site: int, *at: int) -> int:
    """Give a list every chunk up to this one, so that none is missing below its length."""
    header = _open_container(level, tree, context, site, at[:-1])
    if header == 0:
        return 0
    key, address = ravel(at[:-1], level.parent.shape), 0
    for chunk in range(at[-1] + 1):
        slot, pool = header + 8 + 4 * chunk, tree + level.pool + chunk * POOL
        address = fill_slot(None, tree, context, site, slot, key, pool, chunk_bytes(level, chunk), 1)
        if address == 0:
            return 0
    return address - chunk_start(level, at[-1]) * level.cell_size


@hot
def activate(level: Level, tree: int, context: int, site: int, *at: int) -> int:
    """`find`, for a block that is made if need be. 0 if memory has run out."""
    block = id_in(slot_of(level, tree, at))
    if is_set(block):
        return _block(level, tree, at, block)
    fill = static(_fill_chunks if level.kind == "dynamic" else _fill_cell)
    return fill(level, tree, context, site, *at)


@hot
def mark(level: Level, tree: int, *at: int) -> int:
    """Record a write to a cell whose block exists: set the bits above it, or lengthen its list."""
    if static(level.kind == "dynamic"):
        header = container_in(level, tree, at[:-1])
        if raw.load(i64, header) <= at[-1]:
            raw.fetch("max", i64, header, at[-1] + 1)
    else:
        for masked in static(level.path[len(level.holder.path) :]):
            if static(masked.kind == "bitmasked"):
                coordinates = level.within(masked, at)
                _set_bit(masked, container_of(masked, tree, coordinates), coordinates)
    return 0


@hot
def length(level: Level, tree: int, *above: int) -> int:
    return min(raw.load(i64, container_in(level, tree, above)), level.count)


@hot
def append(level: Level, tree: int, context: int, site: int, is_alone: int, *above: int) -> int:
    """The index of a new last element, whose chunk the caller activates. -1 if full, -2 without memory."""
    header = _open_container(level, tree, context, site, above)
    if header == 0:
        return -2
    index = 0
    if is_alone:
        index = raw.load(i64, header)
        raw.store(i64, header, index + 1)
    else:
        index = raw.fetch("add", i64, header, 1)
    # The stored length may pass the capacity; `length` clamps it.
    return select(index < level.count, index, -1)


@hot
def is_active(level: Level, tree: int, *at: int) -> int:
    anchor = static(level.anchor)
    cell = level.within(anchor, at)
    if static(anchor.kind == "pointer"):
        return is_set(id_in(slot_of(anchor, tree, cell)))
    if static(anchor.kind == "dynamic"):
        return cell[-1] < length(anchor, tree, *cell[:-1])
    if static(anchor.kind == "bitmasked"):
        position = anchor.position(cell)
        return raw.load(i64, container_of(anchor, tree, cell) + position // 64 * 8) >> position % 64 & 1
    return 1


@func
def _unlinked(tree: int) -> None:
    if raw.load(i64, tree + DIRTY) == 0:
        raw.store(i64, tree + DIRTY, 1)


@hot
def deactivate(level: Level, tree: int, *at: int) -> int:
    """Deactivate a cell of a pointer or bitmasked level, or empty the list in the parent's cell `at`."""
    if static(level.kind == "dynamic"):
        header = container_in(level, tree, at)
        if raw.load(i64, header) != 0:
            raw.zero(header, level.size)
            _unlinked(tree)
    elif is_active(level, tree, *at):
        container, position = container_of(level, tree, at), level.position(at)
        if static(level.kind == "pointer"):
            raw.store(i32, container + 4 * position, 0)
        else:
            raw.zero(container + level.header + position * level.cell_size, level.cell_size)
            raw.fetch("and", i64, container + position // 64 * 8, ~i64(1 << position % 64))
        if static(any(inner.pools for inner in level.descendants())):
            _unlinked(tree)
            _restamp(tree)
    return 0


@func
def for_reading(level: Level, tree: int, at: Any) -> int:
    """A cell's address, or 0 where it lies in a chunk that does not exist."""
    holder = static(level.holder)
    block = tree
    if static(not holder.is_root):
        block = find(holder, tree, *block_coordinates(level, at))
    return select(block == 0, 0, block + level.offset_in_block(at))


@func
def for_writing(level: Level, tree: int, context: int, site: int, at: Any) -> int:
    """A cell's address, after activating it. 0 if memory has run out."""
    holder = static(level.holder)
    block = tree
    if static(not holder.is_root):
        block = activate(holder, tree, context, site, *block_coordinates(level, at))
    if block == 0:
        return 0
    mark(level, tree, *at)
    return block + level.offset_in_block(at)


def block_coordinates(level: Level, at: Sequence[Any]) -> list[Any]:
    """What `find` and `activate` take for the block that holds the cell at `at`."""
    if level.kind == "dynamic":
        return [*at[:-1], chunk_of(level, at[-1])]
    return level.within(level.holder, at)

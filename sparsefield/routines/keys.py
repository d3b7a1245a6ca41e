"""A *key* is one word that names a cell, in a block's record or in a listing.

It is the cell's row-major position, unless the layout is *vast*, with more cells than a word can number.
There it is the id of the block that the cell lies in, and then the cell's position in that block. The
block's record in turn leads to the block above, or to a hash entry, which spells its coordinates out. Such
keys have no useful order, and mean something only until the block is collected.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import KEY
from sparsefield.routines.pools import id_in, is_set, record_of
from sparsefield.values.positions import ravel, unravel
from sparsefield.values.scalar import bounded, select


def cell_at(position: Any, shape: Sequence[int]) -> list[Any]:
    """The coordinates of a row-major position that lies within `shape`."""
    coordinates = unravel(bounded(position, 0, prod(shape) - 1), shape)
    return [bounded(c, 0, extent - 1) for c, extent in zip(coordinates, shape, strict=True)]


def key_of(level: Level, tree: Any, at: Sequence[Any]) -> Any:
    """Of a cell whose enclosure is active."""
    enclosure = level.enclosure
    if enclosure.is_root or not level.layout.is_vast:
        return ravel(at, level.shape)
    block, sizes = (
        id_in(enclosure.kind.slot_of(enclosure, tree, level.within(enclosure, at))),
        level.ratios(enclosure),
    )
    position = ravel([c % size for c, size in zip(at, sizes, strict=True)], sizes)
    return select(is_set(block), block, 0) * prod(sizes) + position


def cell_of(level: Level, tree: Any, key: Any) -> list[Any]:
    enclosure = level.enclosure
    if enclosure.is_root or not level.layout.is_vast:
        return cell_at(key, level.shape)
    sizes = level.ratios(enclosure)
    corner = level.first_in(enclosure, cell_of_block(enclosure, tree, key // prod(sizes)))
    return list(map(operator.add, corner, cell_at(key % prod(sizes), sizes)))


def cell_of_block(level: Level, tree: Any, block: Any) -> list[Any]:
    """The cell that has the block with this id."""
    at = level.kind.coordinates_of(level, tree, raw.load(i64, record_of(tree + level.pool, block) + KEY), 0)
    return [bounded(c, 0, extent - 1) for c, extent in zip(at, level.shape, strict=True)]


def cell_under(level: Level, tree: Any, above: Any, position: Any) -> list[Any]:
    """The cell at a position in its container, which is in the parent's cell with the key `above`."""
    corner = level.first_in(level.parent, cell_of(level.parent, tree, above))
    return list(map(operator.add, corner, cell_at(position, level.sizes)))

"""The tree's own routines, in the form that Numba's code links to. A tree is its own fault record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import cells, collection
from sparsefield.routines.kinds.base import cell_at
from sparsefield.routines.level import Level
from sparsefield.values.picking import pick
from sparsefield.values.scalar import bounded

_collect_serially = func(collection.collect_serially)


def _inside(at: Sequence[Any], shape: Sequence[int]) -> list[Any]:
    return [bounded(coordinate, 0, extent - 1) for coordinate, extent in zip(at, shape, strict=True)]


@hot
def offset_in_tree(level: Level, *at: int) -> int:
    return level.offset_in_block(_inside(at, level.shape))


@hot
def for_reading(level: Level, tree: int, *at: int) -> int:
    return cells.for_reading(level, tree, _inside(at, level.shape))


@hot
def for_writing(level: Level, tree: int, *at: int) -> int:
    return cells.for_writing(level, tree, tree, 0, _inside(at, level.shape))


@hot
def floor_divide(_: None, dividend: int, divisor: int) -> int:
    return dividend // divisor


@cold
def collect(root: Level, tree: int) -> int:
    _collect_serially(root, tree)
    return 0


def dense_steps(level: Level) -> list[int]:
    """The sizes of the dense levels between a level's anchor and itself."""
    return [size for inner in level.path[len(level.anchor.path) :] for size in inner.sizes]


@hot
def start_of_item(anchor: Level, extra: int) -> int:
    return anchor.kind.start_of_item(extra)


@hot
def next_in_item(anchor: Level, key: int, rest: int, part: int) -> int:
    """The next key for part 0, and what then remains for part 1."""
    return anchor.kind.next_in_item(key, rest)[part]


def _listed_cell(level: Level, key: Any, bits: Any, inner: Any) -> list[Any]:
    at, steps = (
        level.anchor.kind.cell_in_item(level.anchor, key, bits),
        iter(cell_at(inner, dense_steps(level))),
    )
    for dense in level.path[len(level.anchor.path) :]:
        at = [start + next(steps) for start in dense.first_in(dense.parent, at)]
    return at


@hot
def coordinate(level: Level, key: int, bits: int, inner: int, axis: int) -> int:
    """One coordinate of the `inner`th cell under a listed item, or under the lowest of its `bits`."""
    return pick(static(_listed_cell(level, key, bits, inner)), axis)

"""The tree's own routines, in the form that Numba's code links to. A tree is its own fault record."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from sparsefield.fields import cells, collection
from sparsefield.fields.layout import Level, unravel
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.values.scalar import bounded, pick, unary

_collect_serially = func(collection.collect_serially)


def _inside(at: Sequence[Any], shape: Sequence[int]) -> list[Any]:
    return [bounded(coordinate, 0, extent - 1) for coordinate, extent in zip(at, shape, strict=True)]


def _cell_at(position: Any, shape: Sequence[int]) -> list[Any]:
    return _inside(unravel(bounded(position, 0, prod(shape) - 1), shape), shape)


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


def _anchor_cell(anchor: Level, key: Any, bits: Any) -> list[Any]:
    if anchor.kind != "bitmasked":
        return _cell_at(key, anchor.shape)
    corner = anchor.first_in(anchor.parent, _cell_at(key // anchor.words, anchor.parent.shape))
    local = _cell_at(key % anchor.words * 64 + unary("popcnt", (bits & -bits) - 1), anchor.sizes)
    return [start + step for start, step in zip(corner, local, strict=True)]


def _listed_cell(level: Level, key: Any, bits: Any, inner: Any) -> list[Any]:
    at, steps = _anchor_cell(level.anchor, key, bits), iter(_cell_at(inner, dense_steps(level)))
    for dense in level.path[len(level.anchor.path) :]:
        at = [start + next(steps) for start in dense.first_in(dense.parent, at)]
    return at


@hot
def coordinate(level: Level, key: int, bits: int, inner: int, axis: int) -> int:
    """One coordinate of the `inner`th cell under a listed item, or under the lowest of its `bits`."""
    return pick(static(_listed_cell(level, key, bits, inner)), axis)

"""How far a dilation reaches, and one step of it on a bitmasked level, 64 cells at a time."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64, u64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines import keys
from sparsefield.routines.cells import open_container
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import ITEM, ITEMS
from sparsefield.tracing.program import state
from sparsefield.values.matrix import Vector
from sparsefield.values.scalar import Index, binary


def reaches(level: Level, n: Index) -> dict[int, Index]:
    """For each axis of a level's anchor that has room: into how many cells `n` of the level's reach."""
    anchor, ratios = level.anchor, dict(zip(level.axes, level.ratios(level.anchor), strict=True))
    least = min if state.program is None else lambda a, b: binary("min", a, b)
    return {
        k: least((n - 1) // ratios[axis] + 1, anchor.shape[k] - 1)
        for k, axis in enumerate(anchor.axes)
        if anchor.shape[k] > 1
    }


@func
def _below(count: int) -> int:
    """A word with this many of its lowest bits set."""
    return -1 if count >= 64 else (i64(1) << max(count, 0)) - 1


@func
def _runs(first: int, length: int, period: int) -> int:
    """Of the 64 positions from `first`, those among the first `length` of their period."""
    bits = i64(0)
    for start in range(-(first % period), 64, period):
        bits |= _below(start + length) & ~_below(start)
    return bits


@func
def _set(word: int, bits: int) -> None:
    if bits != 0 and bits & ~raw.load(i64, word) != 0:
        raw.fetch("or", i64, word, bits)


@func
def _activate(level: Level, tree: int, corner: Any, first: int, bits: int) -> None:
    """Cells of the container that begins at the cell `corner`. The lowest bit is the position `first`."""
    if bits != 0 and ((corner >= 0) & (corner < Vector(level.shape))).all():
        container = open_container(level, tree, tree, 0, level.within(level.parent, list(corner)))
        if container != 0:
            word, shift = container + first // 64 * 8, first % 64
            _set(word, bits << shift)
            _set(word + 8, i64(u64(bits) >> 1 >> u64(63 - shift)))


def spread_words(level: Level, tree: int, axis: int, size: int, stride: int, step: int) -> None:
    """Activate the cells `step` before and after those of the listing. A fault is left on the tree.

    Along the axis a container has `size` cells, whose positions are `stride` apart.
    """
    items, words = raw.load(i64, tree + level.listing + ITEMS), static(level.kind.parts(level))
    across = Vector([size * (axis == k) for k in static(range(len(level.shape)))])
    forwards, backwards = step // size, -step // size
    for index in parallel(0 if items == 0 else raw.load(i64, items)):
        key, bits = raw.load(i64, items + ITEM * (index + 1)), raw.load(i64, items + ITEM * (index + 1) + 8)
        corner = Vector(level.first_in(level.parent, keys.cell_of(level.parent, tree, key // words)))
        for side in range(2):
            containers = backwards if side else forwards
            cells, first = (-step if side else step) - containers * size, key % words * 64
            staying = bits & _runs(first, (size - cells) * stride, size * stride)
            for over in range(2):
                start, moved = first + (cells - over * size) * stride, bits & ~staying if over else staying
                _activate(level, tree, corner + (containers + over) * across, start, moved)

"""The routines that only Numba's code needs: handing a fault over, and stepping through a listing."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import collection, faults
from sparsefield.routines.keys import cell_at
from sparsefield.routines.level import Level
from sparsefield.values.picking import pick

_collect_serially = func(collection.collect_serially)


@cold
def hand_over(_: None, record: int, owner: int) -> int:
    """Move a fault to the record of what it concerns, unless that has one already."""
    if raw.swap_if(i64, owner, 0, raw.load(i64, record)) == 0:
        for word in range(2, faults.WORDS):
            raw.store(i64, owner + 8 * word, raw.load(i64, record + 8 * word))
    raw.store(i64, record, 0)
    return 0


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


def _listed_cell(level: Level, tree: Any, key: Any, bits: Any, inner: Any) -> list[Any]:
    at, steps = (
        level.anchor.kind.cell_in_item(level.anchor, tree, key, bits),
        iter(cell_at(inner, dense_steps(level))),
    )
    for dense in level.path[len(level.anchor.path) :]:
        at = [start + next(steps) for start in dense.first_in(dense.parent, at)]
    return at


@hot
def coordinate(level: Level, tree: int, key: int, bits: int, inner: int, axis: int) -> int:
    """One coordinate of the `inner`th cell under a listed item, or under the lowest of its `bits`."""
    return pick(static(_listed_cell(level, tree, key, bits, inner)), axis)

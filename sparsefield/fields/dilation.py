"""Growing the active cells of a node by a box, which is one dilation along each axis in turn."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.errors import ArgumentTypeError
from sparsefield.fields import sparsity
from sparsefield.fields.protocols import NodeLike
from sparsefield.fields.references import LevelCells
from sparsefield.fields.tree import Tree
from sparsefield.frontend.markers import grouped, static, template
from sparsefield.routines.dilation import reaches, spread_words
from sparsefield.routines.kinds.bitmasked import Bitmasked
from sparsefield.routines.level import Level
from sparsefield.runtime import recording
from sparsefield.runtime.backend import launching
from sparsefield.runtime.kernel import jit
from sparsefield.runtime.routine import Routine
from sparsefield.values.matrix import Vector
from sparsefield.values.scalar import Scalar, dtype_of, tracing, typed

Constant: Any = template
Word: Any = i64
_SPREAD_WORDS = {arch: Routine(spread_words, arch=arch) for arch in ("cpu", "cuda")}


@jit
def _spread_cells(tree: Constant, number: Constant, axis: Word, step: Word, count: Word) -> None:
    """Activate `count` cells on either side of each active one, `step` apart."""
    node = static(LevelCells(tree, number))
    along = Vector([i64(axis == k) for k in static(range(len(node.shape)))])
    for at in grouped(node):
        place, extent = along.dot(at), along.dot(Vector(node.shape, i64))
        for k in range(-count, count + 1):
            if k != 0 and 0 <= place + k * step < extent:
                sparsity.activate(node, at + k * step * along)


@jit
def _update_listing(tree: Constant, number: Constant) -> None:
    for _ in grouped(LevelCells(tree, number)):
        pass


def _spread_words(tree: Tree, level: Level, axis: int, step: int) -> None:
    _update_listing(tree, level.number)
    tree.listed.clear()
    size, stride = level.sizes[axis], prod(level.sizes[axis + 1 :])
    _SPREAD_WORDS[tree.settings.arch](level, tree.address, axis, size, stride, step)


def _steps(reach: int) -> Iterator[int]:
    """Cells that have grown by r can be shifted by r + 1 and leave no gap, even beside an edge."""
    grown = 0
    while grown < reach:
        yield (step := min(grown + 1, reach - grown))
        grown += step


def _distance(n: Any) -> Any:
    if isinstance(n, Scalar) and not dtype_of(n).is_float:
        return typed(n, i64)
    if isinstance(n, Scalar) or not hasattr(n, "__index__"):
        raise ArgumentTypeError("dilate takes a whole number of cells; round it up with int(sf.ceil(...))")
    if n < 0:
        raise ValueError(f"dilate cannot shrink the active cells, so n must be 0 or more, not {n}")
    return min(operator.index(n), i64.max)


def dilate(node: NodeLike, n: Any) -> None:
    tree, anchor, each = node.tree, node.level.anchor, reaches(node.level, _distance(n))
    if tracing():
        for axis, reach in each.items():
            _spread_cells(tree, anchor.number, axis, 1, reach)
        return
    # A tape has to see the launches.
    by_words = isinstance(anchor.kind, Bitmasked) and recording.recorder is None
    with launching:
        for axis, step in [(axis, step) for axis, reach in each.items() for step in _steps(int(reach))]:
            if by_words:
                _spread_words(tree, anchor, axis, step)
            else:
                _spread_cells(tree, anchor.number, axis, step, 1)
        if by_words:
            tree.raise_fault()

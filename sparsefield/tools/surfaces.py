"""A level of a field as triangles, by marching cubes over its active cells.

A cell stands for the cube that has it as its lowest corner, and owns the three edges that rise from it.
Kernels list the cells that the surface comes near. In sorted order a cube's other corners then rise with it,
so a cursor for each corner finds the owners of its edges in one pass.
"""

from __future__ import annotations

import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from sparsefield.dtypes import f32, f64, i64
from sparsefield.fields import active, numbering
from sparsefield.fields.bulk_kernels import listed, note
from sparsefield.fields.field import ScalarField
from sparsefield.fields.recorded import recorded
from sparsefield.fields.sparsity import is_active
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import grouped, static, template
from sparsefield.runtime.backend import launching
from sparsefield.runtime.kernel import jit
from sparsefield.runtime.routine import routine
from sparsefield.tools import cubes
from sparsefield.tools.vtu import index_type
from sparsefield.tracing.program import require_python
from sparsefield.values.functions import atomic_add, cast, select
from sparsefield.values.matrix import Vector

Constant: Any = template
Count: Any = i64
Double: Any = f64
_CORNERS = list(itertools.product((0, 1), repeat=3))
_CASES = 256
# Rows for the listed cells. If there are more, the field is read a second time.
_LEAST_ROOM = 1 << 22
_ALMOST_ONE = math.nextafter(1, 0)


def _is_in(x: Any, at: Any, corner: int) -> Any:
    """Whether a corner of a cube is one of the field's cells."""
    is_in = True
    for c, step, first, extent in zip(at, _CORNERS[corner], x.offset, x.shape, strict=True):
        is_in = is_in & (c < first + extent - 1) if step else is_in
    return is_in


@func
def _value(x: Any, at: Any, corner: Constant) -> Any:
    return x[at + Vector(_CORNERS[corner])] if _is_in(x, at, corner) else x[at]


@func
def _is_known(x: Any, at: Any, corner: Constant, value: Any) -> Any:
    """Only a cell that reads as the background can be inactive."""
    is_known = _is_in(x, at, corner) & (value == value)
    if is_known and value == x.background:
        is_known = is_active(x, at + Vector(_CORNERS[corner])) != 0
    return is_known


def _bits(truths: list[Any]) -> Any:
    return sum(select(truth, 1 << corner, 0) for corner, truth in enumerate(truths))


@jit
def _list_cells(x: Any, level: Any, positions: Any) -> Count:
    """Those that have a vertex on or beside them, or triangles. The case is a fourth coordinate."""
    total = i64(0)
    for at in grouped(x):
        values = Vector([x[at], *[_value(x, at, corner) for corner in static(range(1, 8))]])
        case = _bits([value < level for value in values])
        if (case != 0) & (case != 255) | (values[0] == level):
            known = _bits([_is_known(x, at, corner, values[corner]) for corner in static(range(8))])
            crossed = select(case & 1, ~case, case) & known & 0b10110
            if (known == 255) | (crossed != 0) | (values[0] == level):
                row = atomic_add(total, 1)
                if row < positions.shape[0]:
                    own = [i64(at[axis]) - x.offset[axis] for axis in static(range(3))]
                    note(positions, row, [*own, select(known == 255, case, 0)], (*x.shape, _CASES))
    return total


@func
def _way(a: Double, b: Double, level: Double) -> Double:
    """From `a` to where the level is crossed. It is 1 only if `b` is the level itself."""
    way = f64(0.5)
    if (a < level) != (b < level) and abs(b) < math.inf and abs(a) < math.inf:
        way = min((level - a) / (b - a), _ALMOST_ONE)
    return select(a == level, 0, select(b == level, 1, way))


@jit
def _measure(x: Any, level: Double, positions: Any, cells: Any, ways: Any) -> None:
    for row in range(positions.shape[0]):
        *own, case = listed(positions, row, (*x.shape, _CASES))
        at = Vector(own) + Vector(x.offset, i64)
        cells[row, 3] = case
        for axis in static(range(3)):
            cells[row, axis] = at[axis]
            ways[row, axis] = _way(f64(x[at]), f64(_value(x, at, 4 >> axis)), level)


@func
def _row_of(cells: np.ndarray, cursors: Any, row: int, corner: int) -> int:
    """Of a corner of a cube, which is listed."""
    i, j, k = cells[row, 0] + (corner >> 2), cells[row, 1] + (corner >> 1 & 1), cells[row, 2] + (corner & 1)
    at = cursors[corner]
    while (cells[at, 0] != i) | (cells[at, 1] != j) | (cells[at, 2] != k):
        at += 1
    cursors[corner] = at
    return at


@func
def _slot_of(cells: np.ndarray, ways: np.ndarray, cursors: np.ndarray, row: int, edge: int) -> int:
    """A vertex's name: 4 times a cell's row, plus the axis of its edge or 3 for the cell itself."""
    lower, upper = edge >> 3, edge & 7
    owner, axis = _row_of(cells, cursors, row, lower), 2 - (upper - lower >> 1)
    if ways[owner, axis] == 1:
        return 4 * _row_of(cells, cursors, row, upper) + 3
    return 4 * owner + select(ways[owner, axis] == 0, 3, axis)


@func
def _add_vertex(cells: np.ndarray, ways: np.ndarray, slot: int, vertices: np.ndarray, made: int) -> None:
    for axis in static(range(3)):
        vertices[made, axis] = cells[slot >> 2, axis] + select(slot & 3 == axis, ways[slot >> 2, axis], 0)


@routine
def _connect(
    table: np.ndarray, cells: np.ndarray, ways: np.ndarray, cursors: np.ndarray, numbers: np.ndarray,
    vertices: np.ndarray, triangles: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """Gives how many vertices and triangles there are. `numbers` has each slot's vertex plus one."""
    made, count = 0, 0
    for row in range(cells.shape[0]):
        case, at = cells[row, 3], 0
        while table[case, at] != 0:
            slots = Vector(
                [_slot_of(cells, ways, cursors, row, table[case, at + k]) for k in static(range(3))]
            )
            at += 3
            if (slots[0] != slots[1]) & (slots[1] != slots[2]) & (slots[2] != slots[0]):
                for k in static(range(3)):
                    if numbers[slots[k]] == 0:
                        _add_vertex(cells, ways, slots[k], vertices, made)
                        made += 1
                        numbers[slots[k]] = cast(made, numbers.dtype)
                    triangles[count, k] = numbers[slots[k]] - 1
                count += 1
    return made, count


def _positions(x: ScalarField, level: np.floating) -> np.ndarray:
    most = active.count(x.snode.tree, x.snode.level)
    needed = min(most, max(most // 4, _LEAST_ROOM))
    while True:
        positions = numbering.room_for(needed, (*x.shape, _CASES))
        needed = _list_cells(x, level, positions)
        if needed <= len(positions):
            return numbering.in_order(positions[:needed])


@recorded("opaque")
def isosurface(x: ScalarField, level: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Where a 3-D field crosses `level`: `(n, 3)` vertices in index units, and `(m, 3)` numbers of them.

    It is sought between active cells only, and is closed where they enclose it. Neighbouring triangles share
    their vertices, and face the higher values. Cost follows the active cells.
    """
    require_python("isosurface")
    if not isinstance(x, ScalarField) or len(x.shape) != 3:
        raise TypeError(f"isosurface takes a scalar field of three axes, not {x!r}")
    if not isinstance(level, Real) or not math.isfinite(level):
        raise ValueError(f"level must be a finite number, not {level!r}")
    rounded = np.float32(level) if x.dtype is f32 else np.float64(level)
    with launching:
        positions = _positions(x, rounded)
        count = len(positions)
        cells, ways = np.empty((count, 4), np.int64), np.empty((count, 3))
        _measure(x, float(rounded), positions, cells, ways)
    # Pages that are not reached take no memory.
    vertices, numbers = np.empty((4 * count, 3)), np.zeros(4 * count, index_type(4 * count))
    triangles = np.empty((cubes.MOST_TRIANGLES * count, 3), numbers.dtype)
    made, count = _connect(cubes.table(), cells, ways, np.zeros(8, np.int64), numbers, vertices, triangles)
    return vertices[:made], triangles[:count]

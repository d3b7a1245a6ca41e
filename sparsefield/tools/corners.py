"""Numbering the corners of a grid's active cells, so that neighbours share them.

Cells come in sorted order, in rows along their last axis. A row of corners belongs to at most four rows of
cells, so four cursors, each shifted by its own step in the other axes, merge them in one pass.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.runtime.routine import routine
from sparsefield.tools.vtu import index_type
from sparsefield.values.functions import cast
from sparsefield.values.matrix import Matrix, Vector

# Beyond every index.
_END = (1 << 63) - 1


@dataclass(eq=False)
class _Grid:
    """A cursor has steps in the first two axes, and the places where VTK wants its two corners."""

    axes: int
    cursors: tuple[tuple[int, int, int, int], ...]


_GRIDS = {
    1: _Grid(1, ((0, 0, 0, 1),)),
    2: _Grid(2, ((0, 0, 0, 3), (0, 1, 1, 2))),
    3: _Grid(3, ((0, 0, 0, 4), (0, 1, 3, 7), (1, 0, 1, 5), (1, 1, 2, 6))),
}


def welded(indices: np.ndarray, origin: np.ndarray, spacing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners' places, and for each cell its corners' numbers. `indices` are sorted and distinct."""
    count, axes = indices.shape
    indices = np.ascontiguousarray(indices, np.int64)
    cells = np.empty((count, 1 << axes), index_type(count << axes))
    # Enough for all but thin shapes, which are numbered twice. Pages that are not reached take no memory.
    needed = 2 * count
    while True:
        points = np.empty((needed, 3))
        needed = _weld(
            _GRIDS[axes], indices.reshape(-1), origin, spacing, points.reshape(-1), cells.reshape(-1)
        )
        if needed <= len(points):
            return points[:needed], cells


@func
def _head(grid: _Grid, indices: np.ndarray, at: int, first_step: int, second_step: int) -> Matrix:
    """The first corner that a cursor has still to give, with zeros for leading axes that the grid lacks."""
    head = Vector([i64(_END)] * 3)
    if at * grid.axes < indices.shape[0]:
        head = Vector([first_step, second_step, 0])
        for axis in static(range(grid.axes)):
            head[3 - grid.axes + axis] += indices[at * grid.axes + axis]
    return head


@func
def _add_point(
    grid: _Grid, corner: Matrix, origin: np.ndarray, spacing: np.ndarray, points: np.ndarray, made: int
) -> int:
    if 3 * made < points.shape[0]:
        for axis in static(range(3)):
            points[3 * made + axis] = origin[axis] + spacing[axis] * corner[(3 - grid.axes + axis) % 3]
    return made + 1


@routine
def _weld(
    grid: _Grid,
    indices: np.ndarray,
    origin: np.ndarray,
    spacing: np.ndarray,
    points: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Returns how many points there are, and stores those that there is room for."""
    at, made = Vector([0] * len(grid.cursors)), 0
    heads = Matrix.rows([_head(grid, indices, 0, cursor[0], cursor[1]) for cursor in grid.cursors])
    while heads[len(grid.cursors) - 1, 0] != _END:
        i, j, last = heads[:, 0].min(), _END, _END
        for c in static(range(len(grid.cursors))):
            j = min(j, heads[c, 1]) if heads[c, 0] == i else j
        while True:
            k = _END
            for c in static(range(len(grid.cursors))):
                k = min(k, heads[c, 2]) if (heads[c, 0] == i) & (heads[c, 1] == j) else k
            if k == _END:
                break
            if k != last:
                made = _add_point(grid, Vector([i, j, k]), origin, spacing, points, made)
            made, last = _add_point(grid, Vector([i, j, k + 1]), origin, spacing, points, made), k + 1
            for c, cursor in static(enumerate(grid.cursors)):
                if (heads[c, 0] == i) & (heads[c, 1] == j) & (heads[c, 2] == k):
                    cells[(at[c] << grid.axes) + cursor[2]] = cast(made - 2, cells.dtype)
                    cells[(at[c] << grid.axes) + cursor[3]] = cast(made - 1, cells.dtype)
                    at[c] += 1
                    heads[c, :] = _head(grid, indices, at[c], cursor[0], cursor[1])
    return made

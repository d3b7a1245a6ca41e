"""Active cells, particles and meshes as VTK's unstructured grids, for ParaView."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from sparsefield.fields.rows import in_use, to_length
from sparsefield.files import FileName
from sparsefield.tools import vtu
from sparsefield.tools.columns import active_cells, columns, in_space, per_axis
from sparsefield.tools.corners import welded
from sparsefield.tools.pixels import vectors

_GRID_CELLS = {1: vtu.LINE, 2: vtu.QUAD, 3: vtu.HEXAHEDRON}
_SIMPLICES = {2: vtu.LINE, 3: vtu.TRIANGLE, 4: vtu.TETRAHEDRON}


def _points(positions: object, what: str) -> np.ndarray:
    given = vectors(positions, what, 2, 3)
    return in_space(given if given.dtype == np.float32 else given.astype(float, copy=False))


def write_vtk(
    scalar_field: ArrayLike, filename: FileName, *, spacing: ArrayLike = 1.0, origin: ArrayLike = 0.0
) -> str:
    """Write the active cells of a field of any element type and 1 to 3 axes. Returns the `.vtu` file's path.

    Cell `I` spans from `origin + I * spacing` to `origin + (I + 1) * spacing`. Cost follows the active cells.
    """
    indices, data = active_cells(scalar_field)
    axes = indices.shape[1]
    points, cells = welded(
        indices, per_axis(origin, "origin", axes, 0), per_axis(spacing, "spacing", axes, 0)
    )
    return vtu.write(filename, points, _GRID_CELLS[axes], cells, {}, data)


def write_vtk_particles(positions: ArrayLike, filename: FileName, /, **attributes: ArrayLike) -> str:
    """Write points in 2-D or 3-D, with a field or array for each keyword. Returns the `.vtu` file's path.

    Of a list or a sparse field, only the active particles are written.
    """
    positions, *values = in_use(positions, *attributes.values())
    points = _points(positions, "positions")
    data = columns("", dict(zip(attributes, values, strict=True)), len(points))
    cells = np.arange(len(points), dtype=vtu.index_type(len(points)))[:, None]
    return vtu.write(filename, points, vtu.VERTEX, cells, data, {})


def write_vtk_mesh(
    vertices: ArrayLike,
    cells: ArrayLike,
    filename: FileName,
    *,
    point_data: Mapping[str, ArrayLike] | None = None,
    cell_data: Mapping[str, ArrayLike] | None = None,
) -> str:
    """Write lines, triangles or tetrahedra: `cells` has 2, 3 or 4 vertex numbers a row. Returns the path.

    `point_data` and `cell_data` name fields or arrays with a row for each vertex, and for each cell.
    A list counts up to its length, and of cells in a sparse field only the active ones are written.
    """
    point_data, cell_data = point_data or {}, cell_data or {}
    vertices, *at_points = to_length(vertices, *point_data.values())
    cells, *at_cells = in_use(cells, *cell_data.values())
    points, corners = _points(vertices, "vertices"), vectors(cells, "cells", 3, 4, 2)
    if corners.size and corners.dtype.kind not in "iu":
        raise TypeError(f"cells must be integers, not {corners.dtype}")
    if corners.size and not 0 <= corners.min() <= corners.max() < len(points):
        raise IndexError(
            f"cells run from {corners.min()} to {corners.max()}, and there are {len(points)} vertices"
        )
    if corners.shape[1] == 4 and vectors(vertices, "vertices", 2, 3).shape[1] == 2:
        raise ValueError("a cell of four vertices is a tetrahedron, which needs 3-D vertices")
    return vtu.write(
        filename,
        points,
        _SIMPLICES[corners.shape[1]],
        corners.astype(vtu.index_type(len(points)), copy=False),
        columns("", dict(zip(point_data, at_points, strict=True)), len(points)),
        columns("", dict(zip(cell_data, at_cells, strict=True)), len(corners)),
    )

"""Active cells and particles as VTK's unstructured grids, for ParaView, through meshio."""

from __future__ import annotations

import os
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from sparsefield.fields.field import Field, StructField
from sparsefield.fields.rows import in_use
from sparsefield.tools.extras import library
from sparsefield.tools.pixels import numbers, vectors

_SQUARE = [(0, 0), (1, 0), (1, 1), (0, 1)]
_CELLS: dict[int, tuple[str, Any]] = {
    1: ("line", [(0,), (1,)]),
    2: ("quad", _SQUARE),
    3: ("hexahedron", [(*corner, z) for z in (0, 1) for corner in _SQUARE]),
}


def _in_space(points: np.ndarray) -> np.ndarray:
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def _columns(name: str, values: Any, count: int) -> dict[str, np.ndarray]:
    """Arrays of one row an item, under names that are safe in XML. A struct gives one for each member."""
    if isinstance(values, StructField):
        values = Field.to_numpy(values)
    if isinstance(values, Mapping):
        parts = [_columns(f"{name}.{key}" if name else key, part, count) for key, part in values.items()]
        return {key: array for part in parts for key, array in part.items()}
    array = numbers(values, repr(name))
    if array.shape[:1] != (count,):
        raise ValueError(f"{name!r} must have {count} rows, not the shape {array.shape}")
    if array.dtype.kind == "b" or array.dtype == np.float16:
        array = array.astype(np.uint8 if array.dtype.kind == "b" else np.float32)
    if array.ndim > 1:
        array = array.reshape(count, prod(array.shape[1:]))
        # ParaView takes only three components for a vector.
        array = _in_space(array) if array.shape[1] == 2 else array
    quoted = escape(name, {'"': "&quot;", "\n": "&#10;"})
    return {quoted.encode("ascii", "xmlcharrefreplace").decode(): array}


def _write(filename: str | os.PathLike[str], points: np.ndarray, cells: Any, **data: Any) -> str:
    path = Path(filename)
    if path.suffix != ".vtu":
        path = path.with_name(path.name + ".vtu")
    library("meshio", "vtk").Mesh(_in_space(points), [cells], **data).write(path, "vtu")
    return str(path)


def write_vtk(
    scalar_field: Any, filename: str | os.PathLike[str], *, spacing: Any = 1.0, origin: Any = 0.0
) -> str:
    """Write the active cells of a field of any element type and 1 to 3 axes. Returns the `.vtu` file's path.

    Cell `I` spans from `origin + I * spacing` to `origin + (I + 1) * spacing`. Cost follows the active cells.
    """
    if isinstance(scalar_field, Field):
        indices, values = Field.to_sparse(scalar_field)
        name = scalar_field._name or ("" if isinstance(values, dict) else "values")
    else:
        array = numbers(scalar_field, "the field")
        indices, values, name = np.argwhere(np.ones(array.shape, bool)), array.ravel(), "values"
    if indices.shape[1] not in _CELLS:
        raise ValueError(f"VTK has cells of 1 to 3 axes, and this field has {indices.shape[1]}")
    kind, corners = _CELLS[indices.shape[1]]
    every = (indices[:, None].astype(np.int64) + corners).reshape(-1, indices.shape[1])
    nodes, numbering = np.unique(every, axis=0, return_inverse=True)
    points = np.asarray(origin, float) + nodes * np.asarray(spacing, float)
    data = {key: [column] for key, column in _columns(name, values, len(indices)).items()}
    return _write(filename, points, (kind, numbering.reshape(-1, len(corners))), cell_data=data)


def write_vtk_particles(positions: Any, filename: str | os.PathLike[str], /, **attributes: Any) -> str:
    """Write points in 2-D or 3-D, with a field or array for each keyword. Returns the `.vtu` file's path.

    Of a list or a sparse field, only the active particles are written.
    """
    positions, *columns = in_use(positions, *attributes.values())
    attributes = dict(zip(attributes, columns, strict=True))
    points = vectors(positions, "positions", 2, 3).astype(float)
    cells = "vertex", np.arange(len(points))[:, None]
    return _write(filename, points, cells, point_data=_columns("", attributes, len(points)))

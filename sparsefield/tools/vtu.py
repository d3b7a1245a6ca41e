"""VTK's XML format for unstructured grids, with the arrays appended as raw bytes.

Writing one costs what its bytes cost. The libraries that write it encode each array as text.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from sparsefield.files import FileName, replacing

# VTK's numbers for the kinds of cell.
VERTEX, LINE, TRIANGLE, QUAD, TETRAHEDRON, HEXAHEDRON = 1, 3, 5, 9, 10, 12
_KINDS = {"i": "Int", "u": "UInt", "f": "Float"}
_LENGTH_BYTES = 8


def index_type(count: int) -> type[np.signedinteger]:
    """The type for numbers up to `count`."""
    return np.int32 if count < 1 << 31 else np.int64


def require_text(name: str) -> None:
    if not name or any(letter < " " and letter not in "\t\n\r" for letter in name):
        raise ValueError(f"a name in a VTK file cannot be empty or hold control characters, as {name!r} does")


def _described(section: Element, name: str, array: np.ndarray) -> tuple[Element, np.ndarray]:
    require_text(name)
    stored = np.ascontiguousarray(array, f"<{array.dtype.kind}{min(array.itemsize, 8)}")
    kind = f"{_KINDS[stored.dtype.kind]}{8 * stored.itemsize}"
    element = SubElement(section, "DataArray", type=kind, Name=name, format="appended")
    if stored.ndim > 1:
        element.set("NumberOfComponents", str(stored.shape[1]))
    return element, stored


def write(
    filename: FileName,
    points: np.ndarray,
    kind: int,
    cells: np.ndarray,
    point_data: Mapping[str, np.ndarray],
    cell_data: Mapping[str, np.ndarray],
) -> str:
    """`cells` has a row of point numbers for each cell. Returns the path, which ends in `.vtu`."""
    path = Path(filename)
    if path.suffix != ".vtu":
        path = path.with_name(path.name + ".vtu")
    count, corners = cells.shape
    ends = np.arange(corners, cells.size + 1, corners, dtype=index_type(cells.size))
    sections = {
        "PointData": point_data,
        "CellData": cell_data,
        "Points": {"Points": points},
        "Cells": {"connectivity": cells.ravel(), "offsets": ends, "types": np.full(count, kind, np.uint8)},
    }
    grid = Element("UnstructuredGrid")
    piece = SubElement(grid, "Piece", NumberOfPoints=str(len(points)), NumberOfCells=str(count))
    blocks = []
    for tag, arrays in sections.items():
        section = SubElement(piece, tag)
        blocks += [_described(section, name, array) for name, array in arrays.items()]
    # In any other order, meshio can take one array's offset for another's as it renumbers them.
    blocks.reverse()
    offset = 0
    for element, array in blocks:
        element.set("offset", str(offset))
        offset += _LENGTH_BYTES + array.nbytes
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(
            b'<VTKFile type="UnstructuredGrid" version="1.0" byte_order="LittleEndian" header_type="UInt64">'
        )
        file.write(tostring(grid) + b'\n<AppendedData encoding="raw">\n_')
        for _, array in blocks:
            file.write(array.nbytes.to_bytes(_LENGTH_BYTES, "little"))
            file.write(array.data)
        file.write(b"\n</AppendedData></VTKFile>\n")
    return str(path)

"""Points and meshes as PLY files: a header, and then NumPy's records."""

from __future__ import annotations

import io
import os
from typing import Any

import numpy as np

from sparsefield.callers import warn
from sparsefield.dtypes import as_dtype
from sparsefield.fields.rows import active_rows, is_list, taken, to_length
from sparsefield.files import write_bytes
from sparsefield.tools.pixels import numbers

_TYPES = {
    "char": "i1", "uchar": "u1", "short": "<i2", "ushort": "<u2",
    "int": "<i4", "uint": "<u4", "float": "<f4", "double": "<f8",
}  # fmt: skip
_CORNERS = {"tri": 3, "quad": 4}

Channels = dict[str, tuple[str, np.ndarray]]


def _converted(key: str, data_type: str, data: Any) -> np.ndarray:
    array, dtype = numbers(data, f"the channel {key!r}"), np.dtype(_TYPES[data_type])
    if dtype.kind != "f" and not np.all(
        (array > np.iinfo(dtype).min - 1) & (array < np.iinfo(dtype).max + 1)
    ):
        raise ValueError(f"the channel {key!r} has values that do not fit in a {data_type}")
    return array.astype(dtype)


def _in_use(data: Any, count: int) -> Any:
    """A list up to its length, or one active cell for each owner, unless the field has a row for each."""
    rows = active_rows(data)
    if rows is None or data.shape[0] == count or not (is_list(data) or len(rows) == count):
        return data
    return taken(rows, data)


def _type_for(key: str, given: Any, own: np.dtype) -> str:
    """PLY's name for a type such as "float32". For one that it lacks, a type that holds the data."""
    names = {np.dtype(code).name: name for name, code in _TYPES.items()}
    if (found := names.get(given if isinstance(given, str) else as_dtype(given).dtype.name)) is None:
        # It is no error, since Taichi carries on and its example relies on that.
        found = names.get(own.name, "double")
        warn(f"PLY has no type {given!r}, only {', '.join(_TYPES)}; {key!r} is written as {found}")
    return found


def _channels(key: str, data_type: str, data: Any, count: int, owners: str) -> Channels:
    """One channel, or `key_1`, `key_2` and so on where there are several values for each owner."""
    if key.split() != [key]:
        raise ValueError(f"a channel's name must be one word, not {key!r}")
    data = _in_use(data, count)
    if data_type not in _TYPES:
        data_type = _type_for(key, data_type, numbers(data, f"the channel {key!r}").dtype)
    array = _converted(key, data_type, data)
    if array.size == count:
        return {key: (data_type, array.ravel())}
    if not count or not array.size or array.size % count:
        raise ValueError(f"the channel {key!r} has {array.size} values for {count} {owners}")
    return {f"{key}_{n}": (data_type, column) for n, column in enumerate(array.reshape(count, -1).T, 1)}


def _body(columns: list[np.ndarray], is_binary: bool) -> bytes:
    records = np.rec.fromarrays(columns)
    if is_binary:
        return bytes(records.tobytes())
    digits = {"<f4": "%.9g", "<f8": "%.17g"}
    stream = io.BytesIO()
    np.savetxt(stream, records, [digits.get(column.dtype.str, "%d") for column in columns])
    return stream.getvalue()


class PLYWriter:
    """Collects channels for the vertices and faces of one mesh. Adding a channel again replaces it."""

    def __init__(
        self,
        num_vertices: int,
        num_faces: int = 0,
        face_type: str = "tri",
        comment: str = "created by PLYWriter",
    ) -> None:
        if num_vertices < 0 or num_faces < 0:
            raise ValueError(f"a mesh cannot have {num_vertices} vertices and {num_faces} faces")
        if face_type not in _CORNERS:
            raise ValueError(f"face_type must be 'tri' or 'quad', not {face_type!r}")
        self.num_vertices, self.num_faces = int(num_vertices), int(num_faces)
        self.face_type, self.comment = face_type, comment
        self._vertex: Channels = {}
        self._face: Channels = {}
        self._corners: np.ndarray | None = None

    def add_vertex_channel(self, key: str, data_type: str, data: Any) -> None:
        """`data_type` is one of PLY's: char, uchar, short, ushort, int, uint, float or double, or a dtype."""
        self._vertex |= _channels(key, data_type, data, self.num_vertices, "vertices")

    def _add_vertex(self, data_type: str, **channels: Any) -> None:
        for key, data in channels.items():
            self.add_vertex_channel(key, data_type, data)

    def add_vertex_pos(self, x: Any, y: Any, z: Any) -> None:
        """The positions, which every file needs."""
        self._add_vertex("float", x=x, y=y, z=z)

    def add_vertex_normal(self, nx: Any, ny: Any, nz: Any) -> None:
        """The normals."""
        self._add_vertex("float", nx=nx, ny=ny, nz=nz)

    def add_vertex_vel(self, vx: Any, vy: Any, vz: Any) -> None:
        """The velocities."""
        self._add_vertex("float", vx=vx, vy=vy, vz=vz)

    def add_vertex_color(self, r: Any, g: Any, b: Any) -> None:
        """The colours, as floats."""
        self._add_vertex("float", red=r, green=g, blue=b)

    def add_vertex_alpha(self, alpha: Any) -> None:
        """The opacities, as floats."""
        self._add_vertex("float", Alpha=alpha)

    def add_vertex_rgba(self, r: Any, g: Any, b: Any, a: Any) -> None:
        """The colours and opacities."""
        self._add_vertex("float", red=r, green=g, blue=b, Alpha=a)

    def add_vertex_id(self) -> None:
        """Number the vertices."""
        self._add_vertex("int", id=np.arange(self.num_vertices))

    def add_vertex_piece(self, piece: Any) -> None:
        """The piece that each vertex belongs to."""
        self._add_vertex("int", piece=piece)

    def add_faces(self, indices: Any) -> None:
        """The vertices of each face in turn."""
        corners, size = _converted("indices", "int", *to_length(indices)), _CORNERS[self.face_type]
        if corners.size != self.num_faces * size:
            raise ValueError(
                f"{self.num_faces} faces need {self.num_faces * size} indices, not {corners.size}"
            )
        if ((corners < 0) | (corners >= self.num_vertices)).any():
            raise IndexError(f"a face names a vertex outside the {self.num_vertices} that there are")
        self._corners = corners.reshape(-1, size)

    def add_face_channel(self, key: str, data_type: str, data: Any) -> None:
        """As `add_vertex_channel`, for the faces."""
        self._face |= _channels(key, data_type, data, self.num_faces, "faces")

    def add_face_id(self) -> None:
        """Number the faces."""
        self.add_face_channel("id", "int", np.arange(self.num_faces))

    def add_face_piece(self, piece: Any) -> None:
        """The piece that each face belongs to."""
        self.add_face_channel("piece", "int", piece)

    def sanity_check(self) -> None:
        """Raise if the positions or the faces are missing."""
        if not {"x", "y", "z"} <= set(self._vertex):
            raise ValueError("the vertices have no positions; call add_vertex_pos first")
        if self.num_faces and self._corners is None:
            raise ValueError("the faces have no vertices; call add_faces first")

    def _contents(self, is_binary: bool) -> bytes:
        self.sanity_check()
        lines = ["ply", f"format {'binary_little_endian' if is_binary else 'ascii'} 1.0"]
        lines += [f"comment {line}" for line in self.comment.splitlines()]
        lines += [f"element vertex {self.num_vertices}"]
        lines += [f"property {kind} {key}" for key, (kind, _) in self._vertex.items()]
        body = _body([column for _, column in self._vertex.values()], is_binary)
        if self.num_faces and self._corners is not None:
            lines += [f"element face {self.num_faces}", "property list uchar int vertex_indices"]
            lines += [f"property {kind} {key}" for key, (kind, _) in self._face.items()]
            sizes = np.full(self.num_faces, _CORNERS[self.face_type], np.uint8)
            body += _body(
                [sizes, *self._corners.T, *(column for _, column in self._face.values())], is_binary
            )
        return "\n".join([*lines, "end_header\n"]).encode() + body

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a binary file."""
        write_bytes(path, self._contents(True))

    def export_ascii(self, path: str | os.PathLike[str]) -> None:
        """Write a text file, with enough digits to read back exactly."""
        write_bytes(path, self._contents(False))

    def export_frame(self, series_num: int, path: str | os.PathLike[str]) -> None:
        """Write one binary file of a series: frame 7 of `a.ply` is `a_000007.ply`."""
        self.export(_numbered(path, series_num))

    def export_frame_ascii(self, series_num: int, path: str | os.PathLike[str]) -> None:
        """Write one text file of a series."""
        self.export_ascii(_numbered(path, series_num))


def _numbered(path: str | os.PathLike[str], number: int) -> str:
    return f"{os.fspath(path).removesuffix('.ply')}_{number:06d}.ply"

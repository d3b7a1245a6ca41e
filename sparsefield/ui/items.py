"""What a frame is made of: checked copies of a program's arrays, ready for the renderer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.fields.rows import Rows, to_length
from sparsefield.tools.pixels import numbers, vectors


class Item(NamedTuple):
    """`kind` names one of the makers in `objects`. `arrays` become its buffers."""

    kind: str
    arrays: dict[str, np.ndarray]
    width: float = 0.0


class Layer(NamedTuple):
    """Items that one camera sees. Without a camera they lie flat on the canvas, in order."""

    items: list[Item]
    camera: Any = None


def points(source: Any, what: str, *sizes: int) -> np.ndarray:
    """A copy with three columns. Points on the canvas lose their third coordinate."""
    given = vectors(source, what, *sizes)
    copy = np.zeros((len(given), 3), np.float32)
    copy[:, : sizes[0]] = given[:, : sizes[0]]
    return copy


def rgb(color: Any, what: str = "color") -> np.ndarray:
    array = numbers(color, what)
    if array.shape not in ((3,), (4,)):
        raise ValueError(f"{what} must be red, green and blue from 0 to 1, not {color!r}")
    return array[:3].astype(np.float32)


def _one_each(array: np.ndarray, what: str, count: int) -> np.ndarray:
    if len(array) < count:
        raise ValueError(f"{what} has {len(array)} entries for {count} vertices")
    return array[:count].astype(np.float32)


def colours(color: Any, per_vertex: Any, count: int) -> np.ndarray:
    if per_vertex is None:
        return np.broadcast_to(rgb(color), (count, 3))
    return _one_each(vectors(per_vertex, "per_vertex_color", 3, 4)[:, :3], "per_vertex_color", count)


def with_alpha(color: Any, per_vertex: Any, count: int) -> np.ndarray:
    """`colours`, and a fourth column. As in Taichi, only `per_vertex` can make something translucent."""
    if per_vertex is None:
        return np.broadcast_to(np.append(rgb(color), np.float32(1)), (count, 4))
    given = _one_each(vectors(per_vertex, "per_vertex_color", 3, 4), "per_vertex_color", count)
    return given if given.shape[1] == 4 else np.pad(given, ((0, 0), (0, 1)), constant_values=1)


def radii(radius: float, per_vertex: Any, count: int) -> np.ndarray:
    if per_vertex is None:
        return np.full(count, float(radius), np.float32)
    return _one_each(numbers(per_vertex, "per_vertex_radius").ravel(), "per_vertex_radius", count)


def given_normals(normals: Any, count: int) -> np.ndarray:
    return _one_each(vectors(normals, "normals", 3), "normals", count)


def part(offset: int, count: int | None) -> slice:
    """`count` entries from `offset`, or as many as there are."""
    if offset < 0 or (count is not None and count < 0):
        raise ValueError(f"an offset or a count cannot be negative, and they are {offset} and {count}")
    return slice(int(offset), None if count is None else int(offset + count))


def part_of(active: Rows, offset: int, count: int | None) -> slice:
    """`part`, among the rows that are active."""
    shown = part(offset, count)
    if active is None:
        return shown
    return slice(
        *(end if end is None else int(active.searchsorted(end)) for end in (shown.start, shown.stop))
    )


def index_list(indices: Any) -> np.ndarray:
    array = numbers(to_length(indices)[0], "indices")
    if array.dtype.kind not in "iu":
        raise TypeError(f"indices must be integers, not {array.dtype}")
    return array.ravel().astype(np.int64)


def whole(listed: np.ndarray, size: int) -> np.ndarray:
    """Rows of `size` entries, without what is left over."""
    return listed[: len(listed) // size * size].reshape(-1, size)


def corners(
    count: int,
    active: Rows,
    size: int,
    indices: Any,
    vertex_offset: int = 0,
    vertex_count: int | None = None,
    index_offset: int = 0,
    index_count: int | None = None,
) -> np.ndarray:
    """For each line or triangle that is drawn, which `size` of the `count` vertices it joins.

    Without `indices`, one that has a vertex which is not `active` is left out.
    """
    if indices is None:
        chosen = whole(np.arange(count, dtype=np.int32)[part(vertex_offset, vertex_count)], size)
        return chosen if active is None else chosen[np.isin(chosen, active).all(axis=1)]
    chosen = whole(index_list(indices)[part(index_offset, index_count)] + vertex_offset, size)
    if chosen.size and not 0 <= chosen.min() <= chosen.max() < count:
        raise IndexError(f"indices run from {chosen.min()} to {chosen.max()}, and there are {count} vertices")
    return chosen.astype(np.int32)


def segments(positions: np.ndarray, shades: np.ndarray, pairs: np.ndarray, width: float) -> Item:
    return Item("segments", {"positions": positions[pairs.ravel()], "colors": shades[pairs.ravel()]}, width)


def smooth_normals(positions: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """At each vertex, the sum of the unit normals of the triangles that meet there."""
    a, b, c = (np.take(positions, column, axis=0) for column in triangles.T)
    with np.errstate(all="ignore"):
        faces = np.cross(a - b, a - c)
        faces = np.nan_to_num(faces / np.linalg.norm(faces, axis=1, keepdims=True), posinf=0, neginf=0)
    sums = [np.bincount(triangles.ravel(), column.repeat(3), len(positions)) for column in faces.T]
    return np.stack(sums, axis=1).astype(np.float32)

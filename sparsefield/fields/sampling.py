"""Multilinear interpolation between a field's cells. `numba.njit` shares `span` and `blended`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from sparsefield.dtypes import DataType, f32, f64, i32, i64
from sparsefield.fields.protocols import is_field
from sparsefield.frontend.access import flat_index
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.func import func
from sparsefield.frontend.storage import ArrayOwner
from sparsefield.values.functions import cast, floor, select
from sparsefield.values.matrix import Matrix, Vector
from sparsefield.values.scalar import Scalar, dtype_of, resolve
from sparsefield.values.types import StructType, leaves, rebuild


def real_type(*dtypes: DataType) -> DataType:
    """The type of a sample, from those of the field and of the coordinates."""
    return f64 if f64 in dtypes else f32


def span(p: Any, first: int, extent: Any) -> tuple[Any, Any, Any]:
    """The cells on either side of a coordinate, and its way from one to the other.

    At an axis's last cell they are still in range.
    """
    is_long = isinstance(extent, int) and extent > 1
    whole = floor(p)
    lower = cast(whole, i32 if is_long and i32.min < first < first + extent < i32.max else i64)
    at_end = cast((lower == first + extent - 1) & (whole == p), dtype_of(lower) if is_long else i64)
    if not is_long:
        return lower, lower + 1 - at_end, p - whole
    lower = lower - at_end
    return lower, lower + 1, p - whole + at_end


def _quick(a: Any, b: Any, t: Any) -> Any:
    return a + t * (b - a)


def _exact(a: Any, b: Any, t: Any) -> Any:
    """It gives `a` at 0 and `b` at 1, whatever the other is, and infinity between a number and infinity."""
    is_finite, is_nearer_a = (abs(a) < inf) & (abs(b) < inf), t <= 0.5
    near, rest = select(is_nearer_a, a, b), select(is_nearer_a, t, t - 1)
    half = select(is_finite, b, 0) / 2 - select(is_finite, a, 0) / 2
    return select(is_finite | (rest == 0), near + 2 * rest * half, a + b)


def _folded(between: Callable[[Any, Any, Any], Any], corners: Sequence[Matrix], ways: Sequence[Any]) -> Any:
    for t in reversed(ways):
        corners = [between(a, b, t) for a, b in zip(corners[::2], corners[1::2], strict=True)]
    return corners[0]


def _is_ordinary(corners: Sequence[Matrix], ways: Sequence[Any]) -> Any:
    sizes = [abs(corner).sum() for corner in corners]
    while len(sizes) > 1:
        sizes = [a + b for a, b in zip(sizes[::2], sizes[1::2], strict=True)]
    is_ordinary = sizes[0] < inf
    for t in ways:
        is_ordinary = is_ordinary & (t < 1)
    return is_ordinary


@func
def blended(corners: Any, ways: Any) -> Any:
    """`corners` are vectors, in row-major order."""
    return _folded(_quick, corners, ways) if _is_ordinary(corners, ways) else _folded(_exact, corners, ways)


def sample(x: Any, p: Any) -> Any:
    """A field or an array at the real index `p`, by multilinear interpolation: `sample(x, I) == x[I]`.

    Inactive cells count as the background. Beyond the first or last cell, `p` is out of bounds.
    """
    has_cells = is_field(x) or isinstance(x, Array | ArrayOwner)
    if not has_cells or isinstance(x.element_type, StructType):
        raise TypeError(f"sample takes a field or an array of numbers, vectors or matrices, not {x!r}")
    point, shape = flat_index(p), tuple(x.shape)
    if len(point) != len(shape):
        raise IndexError(f"this needs a point of {len(shape)} coordinates, not {len(point)}")
    known = [x.dtype, *[c.dtype for c in point if isinstance(c, Scalar) and c.dtype.is_float]]
    real = real_type(*known, *[resolve(float)] * (not any(dtype.is_float for dtype in known)))
    sides, ways = [], []
    for c, first, extent in zip(point, x._offset if is_field(x) else [0] * len(shape), shape, strict=True):
        if dtype_of(c).is_float:
            lower, upper, way = span(cast(c, real), first, extent)
            ways.append(way)
        sides.append((lower, upper) if dtype_of(c).is_float else (c,))
    elements = [x[index] for index in itertools.product(*sides)]
    corners = [Vector([cast(scalar, real) for scalar in leaves(element)]) for element in elements]
    return rebuild(elements[0], blended(corners, ways).entries)

"""Row-major positions, of numbers or of run-time scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.values.scalar import Scalar, emit, typed


def align(offset: int, multiple: int) -> int:
    return -(-offset // multiple) * multiple


def ravel(coordinates: Sequence[Any], shape: Sequence[Any]) -> Any:
    """The row-major position of `coordinates`, which may be numbers or run-time scalars."""
    position = 0
    for axis, (coordinate, extent) in enumerate(zip(coordinates, shape, strict=True)):
        position = position * extent + coordinate if axis else coordinate
    return position


def unravel(position: Any, shape: Sequence[Any]) -> list[Any]:
    coordinates = []
    for extent in reversed(shape[1:]):
        above = position // extent
        coordinates.append(position - above * extent)
        position = above
    return [position, *reversed(coordinates)] if shape else []


def quotient(a: Any, b: Any) -> Any:
    """`a // b` for an `a` that is not negative, with no test for zero."""
    if isinstance(b, Scalar) or b == 0:
        return emit("raw_div", i64, typed(a, i64), typed(b, i64))
    return a // typed(b, i64) if isinstance(a, Scalar) else a // b

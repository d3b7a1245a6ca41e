"""Pivoting inside a panel, recorded as one *turn* for each column: a swap, then a plane rotation.

A 2 x 2 pivot is a rotation that makes it diagonal, followed by two plain pivots. So a pivoted factor is still
triangular, and differs from an unpivoted one only in that each panel's unknowns are turned on the way.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func

# A turn: the panel's column that this one is swapped with, the one it is then rotated with, and the angle.
SWAP, MATE, COSINE, SINE = range(4)


class Triangle(NamedTuple):
    """One set of panels. `turns` has a row for each column, or none."""

    values: np.ndarray
    turns: np.ndarray


def no_turns(dtype: Any) -> np.ndarray:
    return np.empty((0, 4), dtype)


@func
def mix(dtype: Any, first: Any, second: Any, step: Any, count: Any, cosine: Any, sine: Any) -> None:
    """Rotate two vectors, at these addresses, whose values are `step` apart."""
    for k in range(count):
        at = k * step * dtype.size
        x, y = raw.load(dtype, first + at), raw.load(dtype, second + at)
        raw.store(dtype, first + at, cosine * x + sine * y)
        raw.store(dtype, second + at, cosine * y - sine * x)


@func
def swap(dtype: Any, first: Any, second: Any, step: Any, count: Any) -> None:
    for k in range(count if first != second else 0):
        at = k * step * dtype.size
        x, y = raw.load(dtype, first + at), raw.load(dtype, second + at)
        raw.store(dtype, first + at, y)
        raw.store(dtype, second + at, x)


@func
def turn(turns: Any, first: Any, width: Any, undo: Any, address: Any, stride: Any, count: Any) -> None:
    """Apply a panel's turns, or undo them, on `width` vectors of `count` values that lie `stride` apart."""
    apart = stride * turns.dtype.size
    for step in range(width):
        j = width - 1 - step if undo else step
        own, swapped = address + j * apart, address + i64(turns[first + j, SWAP]) * apart
        mate, sine = i64(turns[first + j, MATE]), turns[first + j, SINE]
        if not undo:
            swap(turns.dtype, own, swapped, 1, count)
        if mate != j:
            cosine = turns[first + j, COSINE]
            mix(turns.dtype, own, address + mate * apart, 1, count, cosine, -sine if undo else sine)
        if undo:
            swap(turns.dtype, own, swapped, 1, count)

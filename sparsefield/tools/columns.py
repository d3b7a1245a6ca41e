"""Fields, arrays and structs as named arrays of one row an item, which is how mesh files hold data."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from sparsefield.fields.field import Field, StructField
from sparsefield.tools.pixels import numbers

Columns = dict[str, np.ndarray]


def in_space(points: np.ndarray) -> np.ndarray:
    """With three columns."""
    return points if points.shape[1] == 3 else np.pad(points, ((0, 0), (0, 3 - points.shape[1])))


def columns(name: str, values: object, count: int) -> Columns:
    """A struct or a dict gives one array for each member. Vectors of two entries get a third, of zero."""
    if isinstance(values, StructField):
        values = Field.to_numpy(values)
    if isinstance(values, Mapping):
        found: Columns = {}
        for key, part in values.items():
            more = columns(f"{name}.{key}" if name else str(key), part, count)
            if twice := found.keys() & more.keys():
                raise ValueError(f"two arrays would both be named {twice.pop()!r}; rename one")
            found |= more
        return found
    array = numbers(values, repr(name))
    if array.shape[:1] != (count,):
        raise ValueError(f"{name!r} must have {count} rows, not the shape {array.shape}")
    if array.dtype.kind == "b" or array.dtype == np.float16:
        array = array.astype(np.uint8 if array.dtype.kind == "b" else np.float32)
    if array.ndim > 1:
        array = array.reshape(count, prod(array.shape[1:]))
        array = in_space(array) if array.shape[1] == 2 else array
    return {name: array}


def active_cells(source: object, name: str | None = None) -> tuple[np.ndarray, Columns]:
    """The indices of a field's active cells, or of all of an array's, in order, and their values."""
    if isinstance(source, Field):
        indices, values = Field.to_sparse(source)
        name = name or source._name or ("" if isinstance(values, dict) else "values")
    else:
        array = numbers(source, "the field")
        indices, values = np.argwhere(np.ones(array.shape, bool)), array.ravel()
        name = name or "values"
    if not 1 <= indices.shape[1] <= 3:
        raise ValueError(f"cells in space have 1 to 3 axes, and this field has {indices.shape[1]}")
    return indices, columns(name, values, len(indices))


def per_axis(given: ArrayLike, what: str, axes: int, others: float) -> np.ndarray:
    """Three floats, from one number or one for each of `axes`. `others` is for the axes beyond those."""
    array = np.asarray(given, float)
    if array.shape not in ((), (1,), (axes,)) or not np.isfinite(array).all():
        raise ValueError(f"{what} must be a finite number, or one for each of {axes} axes, not {given!r}")
    return np.append(np.broadcast_to(array, axes), [others] * (3 - axes))

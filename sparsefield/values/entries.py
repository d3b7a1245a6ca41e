"""Turning nested lists and arrays into a flat list of scalars of one type."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NUMPY, DataType, Traced, promote
from sparsefield.errors import UsageValueError
from sparsefield.tracing.limits import require_entries
from sparsefield.values.scalar import Scalar, cast, dtype_of, read, tracing

SCALARS = (Scalar, int, float, np.integer, np.floating, np.bool_)
PLAIN = frozenset((int, float))
# The type of Python's that each of the usual types of number becomes.
AS_PYTHON: dict[type, type] = {kind.type: type(kind.type().item()) for kind in BY_NUMPY}
AS_PYTHON |= {int: int, float: float, bool: bool}
INTEGERS = frozenset(kind for kind, python in AS_PYTHON.items() if python is int)
# A list of up to this many numbers is far within the limit on entries.
_SHORT = 16


def as_scalar(value: Any) -> Any:
    """The present value of a scalar, with NumPy's numbers turned into Python's."""
    if python := AS_PYTHON.get(type(value)):
        return python(value)
    if isinstance(value, Scalar):
        return read(value)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, int | float):
        return value
    if hasattr(type(value), "values_read"):
        raise TypeError(f"expected a scalar, not a {type(value).__name__.lower()}; pick one of its entries")
    raise TypeError(f"expected a number, a vector or a matrix, not {type(value).__name__}")


def _is_foreign(value: object) -> bool:
    """Whether it is another library's array, tensor, vector or matrix."""
    kind = type(value)
    is_sequence = hasattr(kind, "__len__") and hasattr(kind, "__getitem__") and not hasattr(kind, "keys")
    return is_sequence and not kind.__module__.startswith("sparsefield.")


def _plain_rows(rows: Sequence[Sequence[float]]) -> list[float]:
    """The entries, if these are short lists of Python's numbers and of one length. Otherwise none."""
    entries, length = [], len(rows[0])
    for row in rows:
        if type(row) is not list or len(row) != length or length > _SHORT:
            return []
        entries += row
    return entries if PLAIN.issuperset(map(type, entries)) else []


def flatten(nested: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The row-major scalars and the shape of a scalar, matrix, array or nested sequence."""
    kind = type(nested)
    if kind in AS_PYTHON:
        return [AS_PYTHON[kind](nested)], ()
    if (kind is list or kind is tuple) and 0 < len(nested) <= _SHORT:
        if PLAIN.issuperset(map(type, nested)):
            return list(nested), (len(nested),)
        if type(nested[0]) is list and (rows := _plain_rows(nested)):
            return rows, (len(nested), len(nested[0]))
        if AS_PYTHON.keys() >= set(map(type, nested)):
            return [AS_PYTHON[type(entry)](entry) for entry in nested], (len(nested),)
    elif isinstance(nested, np.ndarray):
        if tracing():
            require_entries(nested.shape)
        entries = nested.ravel().tolist()
        is_plain = kind is np.ndarray and nested.dtype.type in AS_PYTHON
        return entries if is_plain else list(map(as_scalar, entries)), nested.shape
    elif hasattr(kind, "values_read"):
        return nested.values_read(), nested.shape
    if isinstance(nested, list | tuple | range):
        parts = [flatten(item) for item in nested[:1]]
        if parts and (isinstance(nested, range) or tracing()):
            require_entries((len(nested), *parts[0][1]))
        parts += map(flatten, nested[1:])
        shapes = {shape for _, shape in parts} or {()}
        if len(shapes) > 1:
            raise UsageValueError(
                f"the items of this list have different shapes, {sorted(shapes)}; give scalars only, or rows "
                "of one length (a vector type, as in vec3(v, 1), joins vectors and scalars)"
            )
        return [entry for entries, _ in parts for entry in entries], (len(parts), *shapes.pop())
    if not isinstance(nested, (*SCALARS, str, bytes)) and not tracing() and _is_foreign(nested):
        return flatten(nested.tolist() if hasattr(nested, "tolist") else list(nested))
    return [as_scalar(nested)], ()


def cast_all(scalars: Sequence[float | Scalar], dtype: DataType) -> list[float | Scalar]:
    return [cast(scalar, dtype) for scalar in scalars] if tracing() else list(map(dtype.convert, scalars))


def unify(scalars: list[Any]) -> list[Any]:
    """The scalars promoted to their common type. Python numbers alone stay Python numbers."""
    if (kinds := set(map(type, scalars))) <= PLAIN:
        return scalars if len(kinds) == 1 else list(map(float, scalars))
    if any(isinstance(scalar, Scalar) for scalar in scalars):
        dtype = functools.reduce(promote, map(dtype_of, scalars))
        return cast_all(scalars, dtype)
    if any(isinstance(scalar, float) for scalar in scalars):
        return [scalar if isinstance(scalar, Traced) else float(scalar) for scalar in scalars]
    return scalars

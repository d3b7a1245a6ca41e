"""Turning nested lists and arrays into a flat list of scalars of one type."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sparsefield.dtypes import Traced, promote
from sparsefield.errors import UsageValueError
from sparsefield.tracing.limits import require_entries
from sparsefield.values.scalar import Scalar, cast, dtype_of, read, tracing

SCALARS = (Scalar, int, float, np.integer, np.floating, np.bool_)
PLAIN = frozenset((int, float))


def as_scalar(value: Any) -> Any:
    """The present value of a scalar, with NumPy's numbers turned into Python's."""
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


def flatten(nested: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The row-major scalars and the shape of a scalar, matrix, array or nested sequence."""
    if type(nested) in PLAIN:
        return [nested], ()
    if type(nested) is list and 0 < len(nested) <= 4 and PLAIN.issuperset(map(type, nested)):
        return nested.copy(), (len(nested),)
    if isinstance(nested, np.ndarray):
        if tracing():
            require_entries(nested.shape)
        return [as_scalar(entry) for entry in nested.ravel().tolist()], nested.shape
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
    if hasattr(type(nested), "values_read"):
        return nested.values_read(), nested.shape
    if not isinstance(nested, (*SCALARS, str, bytes)) and not tracing() and _is_foreign(nested):
        return flatten(nested.tolist() if hasattr(nested, "tolist") else list(nested))
    return [as_scalar(nested)], ()


def unify(scalars: list[Any]) -> list[Any]:
    """The scalars promoted to their common type. Python numbers alone stay Python numbers."""
    if {*map(type, scalars)} in ({int}, {float}):
        return scalars
    if any(isinstance(scalar, Scalar) for scalar in scalars):
        dtype = functools.reduce(promote, map(dtype_of, scalars))
        return [cast(scalar, dtype) for scalar in scalars]
    if any(isinstance(scalar, float) for scalar in scalars):
        return [scalar if isinstance(scalar, Traced) else float(scalar) for scalar in scalars]
    return scalars

"""What passes into and out of a function, and how annotations convert it."""

from __future__ import annotations

from typing import Any

from sparsefield.values.functions import zero
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import SCALARS, typed
from sparsefield.values.struct import Struct
from sparsefield.values.types import as_element_type, convert, leaves


def value_type(annotation: Any) -> Any:
    """The element type that an annotation names, or None if it names something else."""
    try:
        return as_element_type(annotation)
    except TypeError:
        return None


def returned(value: Any, annotation: Any) -> Any:
    """`value` cast as a parameter's or a result's annotation says. A scalar type casts each entry."""
    parts = annotation if isinstance(annotation, tuple | list) else None
    if getattr(annotation, "__origin__", None) is tuple and Ellipsis not in annotation.__args__:
        parts = annotation.__args__
    if parts is not None:
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            raise TypeError(f"the annotation promises {len(parts)} values; return that many")
        return tuple(returned(item, part) for item, part in zip(value, parts, strict=True))
    element_type = value_type(annotation)
    if element_type is None:
        return value
    if isinstance(value, Matrix) and not hasattr(element_type, "field"):
        return value.cast(element_type)
    return convert(value, element_type)


def require_result(value: Any) -> None:
    """Refuse what a kernel cannot hand to Python."""
    if isinstance(value, tuple | list):
        for item in value:
            require_result(item)
    elif isinstance(value, (*SCALARS, Matrix, Struct)):
        for leaf in leaves(value):
            typed(leaf)
    else:
        raise TypeError(f"a kernel returns numbers, vectors, matrices, structs or tuples, not {value!r}")


def zeros_like(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(zeros_like, value))
    return zero(value) if isinstance(value, (*SCALARS, Matrix, Struct)) else value

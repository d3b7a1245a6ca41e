"""What passes into and out of a function, and how annotations convert it."""

from __future__ import annotations

from typing import Any, get_args, get_origin

from sparsefield.dtypes import DataType
from sparsefield.tracing.program import active
from sparsefield.values.functions import zero
from sparsefield.values.indexing import describe
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import SCALARS, dtype_of, typed
from sparsefield.values.struct import Struct
from sparsefield.values.types import CompoundType, as_element_type, conform, convert, leaf_dtypes, leaves


def value_type(annotation: Any) -> Any:
    """The element type that an annotation names, or None if it names something else."""
    try:
        return as_element_type(annotation)
    except TypeError:
        return None


def _parts(annotation: Any) -> Any:
    """The annotations of a tuple's items, or None."""
    if get_origin(annotation) is tuple:
        items = get_args(annotation)
        return items if items and Ellipsis not in items else None
    return annotation if isinstance(annotation, tuple | list) else None


def zeros_for(annotation: Any) -> Any:
    """Zeros of the type that an annotation names, or None."""
    if (parts := _parts(annotation)) is not None:
        return tuple(map(zeros_for, parts))
    element_type = value_type(annotation)
    return None if element_type is None else convert(0, element_type)


def returned(value: Any, annotation: Any) -> Any:
    """`value` cast as a parameter's or a result's annotation says. A scalar type casts each entry."""
    if (parts := _parts(annotation)) is not None:
        if not isinstance(value, tuple | list) or len(value) != len(parts):
            raise TypeError(f"the annotation promises {len(parts)} values; return that many")
        return tuple(returned(item, part) for item, part in zip(value, parts, strict=True))
    element_type = value_type(annotation)
    if element_type is None:
        return value
    if isinstance(value, Matrix) and not hasattr(element_type, "field"):
        return value.cast(element_type)
    if isinstance(value, Struct) and _drops_fractions(value, element_type):
        active().warn(
            f"this struct has floats where {element_type} has integers, so their fractions are lost"
        )
    return convert(value, element_type)


def names_values(annotation: Any) -> bool:
    """Whether an annotation is a type of values, or a tuple of some."""
    is_tuple = isinstance(annotation, tuple | list) or getattr(annotation, "__origin__", None) is tuple
    return is_tuple or value_type(annotation) is not None


def _drops_fractions(value: Any, element_type: Any) -> bool:
    pairs = zip(conform(value, element_type), leaf_dtypes(element_type), strict=True)
    return any(dtype_of(scalar).is_float and not dtype.is_float for scalar, dtype in pairs)


def _resembles(value: Any, declared: Any) -> bool:
    """Whether a value has the declared shape and members, with no float in place of an integer."""
    try:
        return not isinstance(value, SCALARS) and not _drops_fractions(value, declared)
    except (TypeError, ValueError):
        return False


def as_declared(value: Any, annotation: Any, is_kernel: bool) -> Any:
    """What a `return` gives. A func's vector, matrix or struct annotation converts nothing, as in Taichi."""
    declared = value_type(annotation)
    if not is_kernel and isinstance(declared, CompoundType):
        if not _resembles(value, declared):
            active().warn(f"this is not the {declared} that is declared, and a func does not convert it")
        return value
    if annotation is None or (is_kernel and isinstance(declared, DataType) and isinstance(value, Matrix)):
        given = describe(value.shape) if isinstance(value, Matrix) else "a value"
        active().warn(f"this returns {given}, and the annotation says {declared}; correct one of them")
    return returned(value, annotation)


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

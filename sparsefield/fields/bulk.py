"""Whole fields at once. Dense fields go through array views, and sparse ones through kernels."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from sparsefield.fields import bulk_kernels
from sparsefield.fields.elements import converted_to_fill
from sparsefield.fields.field import Field, StructField
from sparsefield.fields.narrowing import require_all_fit
from sparsefield.fields.recorded import before_writing
from sparsefield.fields.views import packed_view, tiled_view
from sparsefield.routines.layout import BYTE_LIMIT
from sparsefield.runtime.backend import launching
from sparsefield.values.scalar import tracing
from sparsefield.values.types import conform


def element_shape(field: Field) -> tuple[int, ...]:
    return getattr(field.element_type, "shape", ())


def parts(field: Field) -> list[Field]:
    """The field as fields that each lie in one node: itself, or else its scalars.

    It raises for a destroyed field, which a kernel would report as a failure to compile.
    """
    for component in field.components:
        component.resolve()
    return [field] if len({component.home for component in field.components}) == 1 else field._scalars


def is_dense(field: Field) -> bool:
    return all(component.resolve()[1].level.anchor.is_root for component in field.components)


def _members(field: StructField, given: Any) -> list[tuple[Field, Any]]:
    names = given.dtype.names if isinstance(given, np.ndarray) else given
    if not hasattr(names, "__iter__") or set(names) != set(field.keys):
        raise ValueError(f"a struct field takes a dict with an array for each of {field.keys}")
    return [(field.get_member_field(name), given[name]) for name in field.keys]


def tables(field: Field, given: Any, leading: tuple[int, ...]) -> list[tuple[Field, np.ndarray]]:
    """The arrays to write, with an element's scalars along the last axis. Raises before any is written."""
    if isinstance(field, StructField):
        return [pair for member, array in _members(field, given) for pair in tables(member, array, leading)]
    array, element = np.asarray(given), element_shape(field)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a field takes an array of real numbers, not of {array.dtype}")
    is_column = bool(element) and element[0] == len(field.components)
    accepted = [(element[0],), (element[0], 1), (1, element[0])] if is_column else [element]
    accepted += [()] * (len(field.components) == 1)
    is_empty = 0 in leading and not array.size
    if array.shape not in [leading + shape for shape in accepted] and not is_empty:
        raise ValueError(f"expected an array of shape {leading + element}, not {array.shape}")
    require_all_fit(array, field.dtype.dtype)
    array = array.reshape(*leading, len(field.components))
    return [(field, np.require(array, field.dtype.dtype, ["C", "A"]))]


def fill(field: Field, value: Any) -> None:
    scalars = (
        conform(value, field.element_type) if tracing() else converted_to_fill(value, field.element_type)
    )
    if not tracing() and is_dense(field):
        before_writing(field.components)
        whole = packed_view(field.components) if len(set(map(repr, scalars))) == 1 else None
        views = [tiled_view(*component.resolve()) for component in field.components]
        with launching:
            for view, scalar in zip(views if whole is None else [whole], scalars, strict=False):
                view.fill(scalar)
        return
    if not tracing():
        scalars = [c.dtype.dtype.type(s) for c, s in zip(field.components, scalars, strict=True)]
    remaining = iter(scalars)
    for part in parts(field):
        bulk_kernels.fill(part, tuple(next(remaining) for _ in part.components))


def _goes_by_scalars(field: Field) -> bool:
    return len(parts(field)) > 1 or is_dense(field)


def to_numpy(field: Field, dtype: Any = None, keep_dims: bool = False) -> Any:
    if prod(field.shape) > BYTE_LIMIT:
        raise MemoryError(
            f"the shape {field.shape} is too large for one array; to_sparse gives the active cells"
        )
    if isinstance(field, StructField):
        return {name: to_numpy(field.get_member_field(name), dtype, keep_dims) for name in field.keys}
    if (view := packed_view(field.components)) is not None:
        with launching:
            array = field.snode.tree.memory.download(view)
    elif _goes_by_scalars(field):
        array = np.stack([to_numpy(part) for part in field._scalars], axis=-1)
    else:
        array = np.zeros((*field.shape, len(field.components)), field.dtype.dtype)
        bulk_kernels.to_array(field, array)
    element = element_shape(field)
    if element and element[0] == len(field.components):
        element = (element[0], 1) if keep_dims else element[:1]
    return array.reshape(field.shape + element).astype(array.dtype if dtype is None else dtype, copy=False)


def from_numpy(whole: Field, given: Any) -> None:
    for field, array in tables(whole, given, whole.shape):
        if (view := packed_view(field.components)) is not None:
            before_writing(field.components)
            with launching:
                field.snode.tree.memory.upload(view, array.reshape(view.shape))
        elif _goes_by_scalars(field):
            for entry, part in enumerate(field._scalars):
                from_numpy(part, array[..., entry])
        else:
            bulk_kernels.from_array(field, array)

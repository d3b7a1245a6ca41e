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
from sparsefield.fields.views import packed_view
from sparsefield.routines.layout import BYTE_LIMIT
from sparsefield.runtime import recording
from sparsefield.runtime.backend import launching
from sparsefield.values.scalar import tracing
from sparsefield.values.types import conform

# In scalars: the least that a launch repays, and as many as NumPy moves apart in the time of a compile.
_KERNEL_FROM, _WORTH_A_COMPILE = 1 << 13, 1 << 24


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


def _is_due_a_kernel(field: Field, view: np.ndarray | None, is_alike: bool = True) -> bool:
    """NumPy is slow on cells that lie apart. A dense field gets a kernel once that has cost a compile."""
    if (view is not None and view.flags.c_contiguous and is_alike) or recording.recorder is not None:
        return False
    count = prod(field.shape) * len(field.components)
    if count < _KERNEL_FROM or field.snode.tree.memory.on_device:
        return False
    field._moved_slowly += count
    return field._moved_slowly > _WORTH_A_COMPILE and is_dense(field)


def fill(field: Field, value: Any) -> None:
    scalars = (
        conform(value, field.element_type) if tracing() else converted_to_fill(value, field.element_type)
    )
    if not tracing():
        whole, is_alike = packed_view(field.components), len(set(map(repr, scalars))) == 1
        if (whole is not None or is_dense(field)) and not _is_due_a_kernel(field, whole, is_alike):
            before_writing(field.components)
            is_one = whole is not None and is_alike
            views = [whole] if is_one else [packed_view([component]) for component in field.components]
            with launching:
                for view, scalar in zip(views, scalars, strict=False):
                    view.fill(scalar)
            return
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
    is_due = _is_due_a_kernel(field, view := packed_view(field.components))
    if view is not None and not is_due:
        with launching:
            array = field.snode.tree.memory.download(view)
    elif _goes_by_scalars(field) and not is_due:
        array = np.stack([to_numpy(part) for part in field._scalars], axis=-1)
    else:
        array = (np.empty if is_due else np.zeros)((*field.shape, len(field.components)), field.dtype.dtype)
        bulk_kernels.to_array(field, array)
    element = element_shape(field)
    if element and element[0] == len(field.components):
        element = (element[0], 1) if keep_dims else element[:1]
    return array.reshape(field.shape + element).astype(array.dtype if dtype is None else dtype, copy=False)


def from_numpy(whole: Field, given: Any) -> None:
    for field, array in tables(whole, given, whole.shape):
        view = packed_view(field.components)
        if _is_due_a_kernel(field, view) and (view is None or not np.may_share_memory(array, view)):
            bulk_kernels.from_whole_array(field, array)
        elif view is not None:
            before_writing(field.components)
            with launching:
                field.snode.tree.memory.upload(view, array.reshape(view.shape))
        elif _goes_by_scalars(field):
            for entry, part in enumerate(field._scalars):
                from_numpy(part, array[..., entry])
        else:
            bulk_kernels.from_array(field, array)

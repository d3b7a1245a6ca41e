"""Handing a field's own memory to NumPy, and through DLPack to other libraries."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields import bulk
from sparsefield.fields.protocols import FieldLike, members
from sparsefield.fields.recorded import recorded
from sparsefield.fields.views import flat_view, lie_side_by_side

_WHEN = "only a field under dense nodes that do not tile it, with each element's entries side by side"


@recorded("share")
def _shared(field: FieldLike) -> Any:
    """An array over the field's memory, or None."""
    if not lie_side_by_side(field.components):
        return None
    tree, place = field.components[0].resolve()
    tree.is_handed_out = True
    element, size = bulk.element_shape(field), place.dtype.size
    strides = (element[1] * size, size) if len(element) == 2 else (size,)
    return flat_view(tree, place, tuple(zip(element, strides, strict=False)))


def _require_numbers(field: FieldLike, error: type[Exception]) -> None:
    if own := members(field):
        raise error(f"a struct field is not one array; take one of its members {list(own)}, or to_numpy()")


def as_array(field: FieldLike, dtype: Any, copy: bool | None) -> np.ndarray:
    """A copy that was not asked for is read-only, so that no write to it is lost unnoticed."""
    _require_numbers(field, TypeError)
    is_converted = dtype is not None and np.dtype(dtype) != field.dtype.dtype
    if not (copy or is_converted or field.snode.tree.memory.on_device):
        if (view := _shared(field)) is not None:
            return view  # type: ignore[no-any-return]
    if copy is False:
        raise ValueError(f"this needs a copy: NumPy can share {_WHEN}, on the CPU and in its own type")
    array: np.ndarray = bulk.to_numpy(field, dtype).reshape(field.shape + bulk.element_shape(field))
    array.flags.writeable = bool(copy or is_converted)
    return array


def to_dlpack(field: FieldLike, options: dict[str, Any]) -> Any:
    _require_numbers(field, BufferError)
    view = _shared(field)
    if view is None:
        if not options.get("copy"):
            raise BufferError(f"DLPack can share {_WHEN}; pass copy=True, or use to_numpy()")
        view = field.snode.tree.memory.xp.asarray(as_array(field, None, True))
    return view.__dlpack__(**options)


def dlpack_device(field: FieldLike) -> Any:
    return field.components[0].resolve()[0].bytes.__dlpack_device__()

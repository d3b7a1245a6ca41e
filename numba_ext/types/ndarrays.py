"""An `sf.ndarray` in Numba: the array that it holds, under Numba's own rules for arrays."""

from __future__ import annotations

from typing import Any

import numba
from numba.core import boxing, cgutils, types
from numba.core.errors import TypingError
from numba.core.imputils import lower_cast, lower_constant
from numba.core.typeconv import Conversion
from numba.extending import NativeValue, models, register_model, unbox

from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.recorded import recorded


class NdarrayType(types.Array):
    """`element` is kept for the kernels that it is passed on to."""

    def __init__(self, element: Any, entry: types.Type, axes: int, readonly: bool = False) -> None:
        self.element = element
        name = f"sf.ndarray({element}, {entry}, {axes}d{', read-only' * readonly})"
        super().__init__(entry, axes, "C", readonly, name)

    def copy(self, *arguments: Any, **changes: Any) -> types.Array:
        """What is made from it is a plain array. Numba types a captured array as a read-only copy."""
        if not arguments and changes == {"readonly": True}:
            return NdarrayType(self.element, self.dtype, self.ndim, readonly=True)
        return super().copy(*arguments, **changes)

    @property
    def key(self) -> Any:
        return super().key, self.name

    def can_convert_to(self, context: Any, other: Any) -> Any:
        plain = self.copy()
        return Conversion.safe if other == plain else plain.can_convert_to(context, other)

    def holding(self, array: Any) -> Ndarray:
        """What a kernel can take in place of the ndarray that an array came from."""
        shell = object.__new__(Ndarray)
        shell.array, shell.element_type = array, self.element
        return shell


register_model(NdarrayType)(models.ArrayModel)


def type_of(thing: Ndarray) -> NdarrayType:
    return NdarrayType(thing.element_type, numba.from_dtype(thing.array.dtype), thing.array.ndim)


@recorded("lend")
def array_of(thing: Ndarray) -> Any:
    if thing._memory.on_device:
        raise TypeError(
            "numba.njit runs on the CPU, and this ndarray is on the GPU; use sf.jit, or to_numpy()"
        )
    return thing.__array__()


@unbox(NdarrayType)
def _unbox(kind: NdarrayType, thing: Any, c: Any) -> NativeValue:
    python, builder = c.pyapi, c.builder
    fetch = python.unserialize(python.serialize_object(array_of))
    array = python.call_function_objargs(fetch, [thing])
    python.decref(fetch)
    value = cgutils.alloca_once_value(builder, c.context.get_constant_null(kind))
    has_failed = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with builder.if_then(cgutils.is_not_null(builder, array), likely=True):
        native = boxing.unbox_array(kind, array, c)
        builder.store(native.value, value)
        builder.store(native.is_error, has_failed)
        python.decref(array)
    return NativeValue(builder.load(value), is_error=builder.load(has_failed))


@lower_cast(NdarrayType, types.Array)
def _as_plain(context: Any, builder: Any, source: NdarrayType, target: types.Array, value: Any) -> Any:
    return value


@lower_constant(NdarrayType)
def _refuse_capture(context: Any, builder: Any, kind: NdarrayType, thing: Any) -> None:
    raise TypingError(f"numba.njit would freeze {thing!r} if it captured it; pass it as an argument")

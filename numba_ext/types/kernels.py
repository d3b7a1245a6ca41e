"""A kernel as something that Numba's code can call. `replaying` makes the calls."""

from __future__ import annotations

import ast
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.core.imputils import lower_builtin
from numba.core.typing.templates import fold_arguments, signature
from numba.extending import NativeValue, models, register_model, unbox
from numba.np.numpy_support import as_dtype

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.errors import CompileError
from sparsefield.frontend import results
from sparsefield.numba_ext.types import passing
from sparsefield.numba_ext.types.calling import words_of
from sparsefield.numba_ext.types.emitter import WORD, Emitter, Words
from sparsefield.numba_ext.types.handles import (
    Handle,
    dtype_of,
    leaf_types,
    record_type,
    scalar_type,
    value_type,
)
from sparsefield.numba_ext.types.ndarrays import NdarrayType
from sparsefield.numba_ext.types.replaying import DONE, MISSED, Site, replay
from sparsefield.runtime.arguments import MODEST, CompoundParameter, InferredParameter
from sparsefield.values.matrix import Matrix
from sparsefield.values.struct import Struct
from sparsefield.values.types import MatrixType

_PASSED = types.Boolean, types.Integer, types.Float, types.Array, types.NoneType, types.StringLiteral, Handle


class KernelType(types.Callable, types.Dummy):
    """`bound` holds the instance, for a method. `sites` keeps alive what compiled code points to."""

    def __init__(self, thing: Any) -> None:
        self.kernel = getattr(thing, "__func__", thing)
        self.bound = (thing.__self__,) if thing is not self.kernel else ()
        self.sites: list[Site] = []
        super().__init__(f"kernel {self.kernel.__qualname__}")

    @property
    def key(self) -> Any:
        return tuple(map(id, (self.kernel, *self.bound)))

    @property
    def parameters(self) -> list[Any]:
        return (self.kernel._parameters or self.kernel._describe_parameters())[len(self.bound) :]

    def get_call_type(self, context: Any, given: Any, keywords: Any) -> Any:
        whole = self.kernel.source.signature
        form = whole.replace(parameters=list(whole.parameters.values())[len(self.bound) :])
        kinds = fold_arguments(form, given, keywords, lambda *a: a[2], lambda *a: numba.typeof(a[2]), None)
        for parameter, kind in zip(self.parameters, kinds, strict=True):
            if not all(isinstance(leaf, _PASSED) for leaf in leaf_types(kind)):
                raise TypingError(f"{parameter.name} of a kernel cannot be {kind}")
            _dtypes_passed(parameter, kind)
        return signature(self._result(kinds), *kinds, recvr=self).replace(pysig=form)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, typed: Any) -> Any:
        return KernelType

    def _result(self, kinds: Any) -> Any:
        kernel = self.kernel
        if not any(
            isinstance(node, ast.Return) and node.value for node in ast.walk(kernel.source.definition)
        ):
            return types.none
        if (declared := results.value_type(kernel.source.annotations.get("return"))) is not None:
            return value_type(declared)
        _, call, arguments = kernel._bind((*self.bound, *map(_example, kinds, self.parameters)), {})
        try:
            result = kernel._trace(call, arguments, kernel.settings()).result
        except CompileError as error:
            raise TypingError(str(error)) from None
        return _outlined(result[0], iter(result[1])) if result else types.none


register_model(KernelType)(models.OpaqueModel)


@unbox(KernelType)
def _unbox(kind: KernelType, thing: Any, c: Any) -> NativeValue:
    return NativeValue(c.context.get_dummy_value())


def _outlined(outline: Any, dtypes: Any) -> Any:
    """The type of a kernel's result."""
    if isinstance(outline, tuple):
        return types.Tuple([_outlined(part, dtypes) for part in outline])
    if isinstance(outline, Struct):
        return record_type({name: _outlined(member, dtypes) for name, member in outline.members.items()})
    if isinstance(outline, Matrix):
        return value_type(MatrixType.of(outline.shape, [next(dtypes) for _ in outline.entries][0]))
    return scalar_type(next(dtypes))


def _example(kind: Any, parameter: Any) -> Any:
    """An argument to trace a kernel with, for the type of its result."""
    if isinstance(kind, types.BaseTuple):
        return _restored(kind, tuple(_example(part, parameter) for part in kind), parameter)
    if isinstance(kind, types.Array):
        element = getattr(
            getattr(kind, "element", None) or getattr(parameter, "element_type", None), "shape", ()
        )
        array = np.zeros((*[1] * (kind.ndim - len(element)), *element), as_dtype(kind.dtype))
        return _restored(kind, array, parameter)
    if isinstance(kind, Handle):
        return passing.example_of(kind)
    return None if kind == types.none else _restored(kind, getattr(kind, "literal_value", 1), parameter)


def _restored(kind: Any, value: Any, parameter: Any) -> Any:
    """Numba's numbers reach Python without their widths, which a parameter with no annotation goes by."""
    if isinstance(kind, types.BaseTuple):
        parts = [_restored(*pair, parameter) for pair in zip(kind, value, strict=True)]
        is_named = isinstance(kind, types.BaseNamedTuple)
        if is_named and isinstance(parameter, CompoundParameter):
            return dict(zip(kind.fields, parts, strict=True))
        return kind.instance_class(*parts) if is_named else tuple(parts)
    if isinstance(kind, NdarrayType):
        return kind.holding(value)
    dtype = dtype_of(kind)
    return dtype.dtype.type(value) if dtype and isinstance(parameter, InferredParameter) else value


def _restore_all(kernel: KernelType, kinds: Any, parameters: list[Any], given: Any) -> tuple[Any, ...]:
    return *kernel.bound, *map(_restored, kinds, given, parameters)


def _dtypes_passed(parameter: Any, kind: Any) -> list[DataType] | None:
    """The types that the argument's scalars have in the frame. None if it is anything else."""
    given: list[Any] = list(map(dtype_of, leaf_types(kind)))
    wanted: list[DataType] | None = None if None in given else parameter.dtypes_for(given)
    if wanted is None or len(given) != len(wanted):
        return None
    if any(source.is_float and not target.is_float for source, target in zip(given, wanted, strict=True)):
        raise TypingError(f"{parameter.name} takes integers, not {kind}; pass int(...)")
    return wanted


def _buffer(code: Emitter, parts: list[tuple[Any, Any]]) -> Words:
    words = Words(code, cgutils.alloca_once(code.builder, WORD, max(len(parts), 1)))
    for position, part in enumerate(parts):
        words.store(position, WORD(0))
        words.store(position, *part)
    return words


class _Arguments:
    """`scalars` change from call to call, and the `key` words choose a plan. `fit` says that no integer is
    too large for its parameter: where one is, Python makes the call, and raises.
    """

    def __init__(self, code: Emitter, kernel: KernelType, kinds: Any, values: Any) -> None:
        self.code, self.fit = code, cgutils.true_bit
        self.scalars, self.key, self.passed = list[Any](), list[Any](), list[int]()
        given = zip(kernel.parameters, kinds, values, strict=True)
        for position, (parameter, kind, value) in enumerate(given, len(kernel.bound)):
            if (dtypes := _dtypes_passed(parameter, kind)) is not None:
                self.passed.append(position)
                for leaf, dtype in zip(code.leaves(kind, value), dtypes, strict=True):
                    self.scalars.append(self._converted(*leaf, dtype))
                    self.key += [self._is_modest(self.scalars[-1][0])] if dtype is i64 else []
            else:
                parts = [
                    leaf for leaf in code.leaves(kind, value) if not isinstance(leaf[0], types.StringLiteral)
                ]
                self.key += [word for part in parts for word in words_of(code, *part)]

    def _is_modest(self, number: ir.Value) -> tuple[ir.Value, types.Type]:
        builder, (low, high) = self.code.builder, MODEST
        return builder.icmp_unsigned("<=", builder.sub(number, WORD(low)), WORD(high - low)), types.boolean

    def _converted(self, kind: Any, value: Any, dtype: DataType) -> tuple[Any, Any]:
        context, builder, target = self.code.context, self.code.builder, scalar_type(dtype)
        converted = context.cast(builder, value, kind, target)
        if isinstance(kind, types.Integer) and not dtype.is_float and dtype is not u1:
            is_kept = builder.icmp_signed(
                "==", context.cast(builder, converted, target, types.unliteral(kind)), value
            )
            if kind.signed != dtype.is_signed:
                signed = value if kind.signed else converted
                is_kept = builder.and_(is_kept, builder.icmp_signed(">=", signed, signed.type(0)))
            self.fit = builder.and_(self.fit, is_kept)
        return converted, target


def _through_python(code: Emitter, site: Any, key: Any, kind: Any, value: Any, out: Words) -> Any:
    """Whether the call succeeded."""
    context, builder, python = code.context, code.builder, code.context.get_python_api(code.builder)
    context.nrt.incref(builder, kind, value)
    given = python.from_native_value(kind, value, context.get_env_manager(builder))
    address, outcome = python.long_from_longlong(out.address), code.variable(python.get_null_object())
    with builder.if_then(cgutils.is_not_null(builder, given), likely=True):
        builder.store(
            python.call_function_objargs(python.tuple_getitem(site, 3), [key, given, address]), outcome
        )
    for reference in (given, address, builder.load(outcome)):
        python.decref(reference)
    return cgutils.is_not_null(builder, builder.load(outcome))


@lower_builtin(KernelType, KernelType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, typed: Any, values: Any) -> Any:
    code, python = Emitter(context, builder), context.get_python_api(builder)
    (kernel, *kinds), values = typed.args, values[1:]
    arguments, outputs = _Arguments(code, kernel, kinds, values), leaf_types(typed.return_type)
    dtypes = [dtype for dtype in map(dtype_of, outputs) if dtype]
    restore = partial(_restore_all, kernel, kinds, kernel.parameters)
    kernel.sites.append(record := Site(kernel.kernel, restore, arguments.passed, dtypes))
    site = context.add_dynamic_addr(builder, id(record.native), info="a call of a kernel")
    scalars, words = _buffer(code, arguments.scalars), _buffer(code, arguments.key)
    out, scratch = (Words(code, cgutils.alloca_once(builder, WORD, size)) for size in (len(outputs) + 1, 3))
    lock, outcome = python.gil_ensure(), code.variable(MISSED)
    start = builder.bitcast(words.pointer, cgutils.voidptr_t)
    key = python.bytes_from_string_and_size(start, WORD(8 * len(arguments.key)))
    with builder.if_then(builder.and_(arguments.fit, cgutils.is_not_null(builder, key)), likely=True):
        objects = [builder.ptrtoint(thing, WORD) for thing in (site, key)]
        builder.store(
            code.call(replay, None, *objects, scalars.address, out.address, scratch.address), outcome
        )
    has_missed = builder.icmp_signed("==", builder.load(outcome), WORD(MISSED))
    with builder.if_then(builder.and_(has_missed, cgutils.is_not_null(builder, key))):
        whole = types.Tuple(kinds)
        with builder.if_then(
            _through_python(code, site, key, whole, context.make_tuple(builder, whole, values), out)
        ):
            builder.store(WORD(DONE), outcome)
    python.decref(key)
    python.gil_release(lock)
    with builder.if_then(builder.icmp_signed("!=", builder.load(outcome), WORD(DONE)), likely=False):
        context.call_conv.return_exc(builder)
    return code.pack(typed.return_type, (out.load(k, scalar_type(dtype)) for k, dtype in enumerate(dtypes)))

"""A C entry point for a call that Numba compiles, so that a kernel can make it through an address.

The entry point takes the kernel's fault record, a token for the call site, where to put the results, and
then the arguments as 64-bit words. The first result word is 1 if the call succeeded. Otherwise all are 0.
After the result come the entries of each vector or matrix that the callee may have changed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from math import prod
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.errors import NumbaError
from numba.np.arrayobj import populate_array

from sparsefield.dtypes import DataType
from sparsefield.errors import CompileError
from sparsefield.numba_ext.lifting.mutation import may_write
from sparsefield.numba_ext.lifting.source import source_in
from sparsefield.numba_ext.types.descriptions import ArrayShape, SmallArray
from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.handles import Handle, dtype_of, leaf_types, scalar_type
from sparsefield.tracing.program import writing

_HEADER = 3
_ESCAPES = re.compile(r"\x1b\[[0-9;]*m")
_NOISE = re.compile(r"Failed in \w+ mode pipeline|During: |<source missing|File \"<|raised from ")
_MESSAGE_LINES = 16


def _argument_type(given: Any) -> Any:
    if isinstance(given, DataType):
        return scalar_type(given)
    if isinstance(given, SmallArray):
        return types.Array(scalar_type(given.dtype), len(given.shape), "C")
    if isinstance(given, ArrayShape):
        layout = "C" if given.is_contiguous else "A"
        return types.Array(numba.from_dtype(given.dtype), given.ndim, layout, readonly=not given.is_writable)
    return given


def _word_count(given: Any) -> int:
    if isinstance(given, ArrayShape):
        return 1 + given.ndim * (1 if given.is_contiguous else 2)
    return given.words if isinstance(given, Handle) else prod(getattr(given, "shape", ()))


def _outline(kind: Any) -> Any:
    """A result type in the front end's terms."""
    if isinstance(kind, types.BaseNamedTuple):
        return dict(zip(kind.fields, map(_outline, kind), strict=True))
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_outline, kind))
    if isinstance(kind, types.Array) and dtype_of(kind.dtype):
        return ArrayShape(dtype_of(kind.dtype).dtype, kind.ndim, False, False)  # type: ignore[union-attr]
    if kind == types.none or dtype_of(kind):
        return dtype_of(kind)
    raise CompileError(
        f"this returns {kind}; a kernel can take real numbers, small arrays, or tuples of them"
    )


def _explained(error: Exception) -> str:
    """Numba's reason, and the lines of the user's function that it points to."""
    lines = [line.rstrip() for line in _ESCAPES.sub("", str(error)).splitlines()]
    kept = list(dict.fromkeys(line for line in lines if line.strip() and not _NOISE.search(line)))
    if len(kept) > _MESSAGE_LINES:
        kept[_MESSAGE_LINES - 6 : -5] = ["..."]
    return "\n".join("    " + line for line in kept)


def _from_word(code: Emitter, dtype: DataType, word: Any) -> Any:
    kind = code.context.get_value_type(scalar_type(dtype))
    return code.builder.bitcast(code.builder.trunc(word, ir.IntType(dtype.bits)), kind)


def _to_word(code: Emitter, kind: Any, value: Any) -> Any:
    bits = ir.IntType(getattr(kind, "bitwidth", 1))
    return code.builder.zext(code.builder.bitcast(value, bits), WORD)


def _array(code: Emitter, kind: Any, data: Any, shape: list[Any], strides: list[Any]) -> Any:
    array, size = code.context.make_array(kind)(code.context, code.builder), code.context.get_abi_sizeof
    item = WORD(size(code.context.get_data_type(kind.dtype)))
    if not strides and shape:
        strides = [item]
        for extent in shape[:0:-1]:
            strides.insert(0, code.builder.mul(strides[0], extent))
    populate_array(array, code.builder.inttoptr(data, array.data.type), shape, strides, item, None)
    return array._getvalue()


def _argument(code: Emitter, given: Any, words: list[Any]) -> Any:
    """Nothing here has an owner: the kernel's launch keeps it all alive."""
    builder, kind = code.builder, _argument_type(given)
    if isinstance(given, DataType):
        return _from_word(code, given, words[0])
    if isinstance(given, ArrayShape):
        return _array(code, kind, words[0], words[1 : 1 + given.ndim], words[1 + given.ndim :])
    if isinstance(given, SmallArray):
        copy = cgutils.alloca_once(builder, code.context.get_data_type(kind.dtype), len(words))
        for position, word in enumerate(words):
            entry = _from_word(code, given.dtype, word)
            code.context.pack_value(builder, kind.dtype, entry, builder.gep(copy, [WORD(position)]))
        return _array(code, kind, builder.ptrtoint(copy, WORD), list(map(WORD, given.shape)), [])
    handle = code.struct(kind)
    handle.words = cgutils.pack_array(builder, words, WORD)
    return handle._getvalue()


def _entries(code: Emitter, kind: Any, value: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """The entries of an array in row order. It raises `ValueError` unless the array has this shape."""
    context, builder = code.context, code.builder
    array = context.make_array(kind)(context, builder, value)
    message = f"expected an array of shape {shape}; a kernel takes an array whose shape is always the same"
    for extent, wanted in zip(cgutils.unpack_tuple(builder, array.shape), shape, strict=True):
        with builder.if_then(builder.icmp_signed("!=", extent, WORD(wanted)), likely=False):
            context.call_conv.return_user_exc(builder, ValueError, (message,))
    for index in np.ndindex(*shape):
        place = cgutils.get_item_pointer(context, builder, kind, array, list(map(WORD, index)))
        yield context.unpack_value(builder, kind.dtype, place, align=1)


def _results(code: Emitter, kind: Any, value: Any, shapes: Sequence[Any]) -> Iterator[Any]:
    remaining = iter(shapes)
    for part, result in code.leaves(kind, value):
        if not isinstance(part, types.Array):
            yield _to_word(code, part, result)
        elif (shape := next(remaining)) is not None:
            for entry in _entries(code, part, result, shape):
                yield _to_word(code, part.dtype, entry)


def _hand_over(code: Emitter, status: Any, token: Any, catch: Callable[[int, BaseException], None]) -> None:
    """Turn a failed status into a Python exception, and give that to `catch`."""
    builder, python = code.builder, code.context.get_python_api(code.builder)
    lock = python.gil_ensure()
    code.context.call_conv.raise_error(builder, python, status)
    parts = [code.variable(python.get_null_object()) for _ in range(3)]
    python.err_fetch(*parts)
    normalise = ir.FunctionType(ir.VoidType(), [part.type for part in parts])
    builder.call(cgutils.get_or_insert_function(builder.module, normalise, "PyErr_NormalizeException"), parts)
    function, number = python.unserialize(python.serialize_object(catch)), python.long_from_longlong(token)
    outcome = python.call_function_objargs(function, [number, builder.load(parts[1])])
    for reference in (outcome, function, number, *map(builder.load, parts)):
        python.decref(reference)
    python.gil_release(lock)


class Callee:
    """`expression` compiled by Numba. In it `a0, a1, ...` are arguments and `c0, c1, ...` constants."""

    def __init__(self, expression: str, constants: Sequence[Any], arguments: tuple[Any, ...]) -> None:
        self.arguments = arguments
        self._entries: dict[Any, tuple[int, Any]] = {}
        parameters = ", ".join(f"a{k}" for k in range(len(arguments)))
        names = {"__name__": __name__, **{f"c{k}": constant for k, constant in enumerate(constants)}}
        function = numba.njit(eval(f"lambda {parameters}: {expression}", names), no_cfunc_wrapper=True)
        kinds = tuple(map(_argument_type, arguments))
        try:
            # Numba runs the user's overloads as Python, which must not write into the kernel being traced.
            with writing(None):
                function.compile(kinds)
        except NumbaError as error:
            raise CompileError(f"Numba cannot compile this call:\n{_explained(error)}") from None
        self.compiled = function.overloads[kinds]
        library = self.compiled.library
        if library.has_dynamic_globals and "sparsefield.replay." in library.get_llvm_str():
            raise CompileError(
                "this function launches a kernel, so a kernel cannot call it; call it from Python"
            )
        self.result = _outline(self.compiled.signature.return_type)
        self.source = source_in(self.compiled)
        small = [k for k, given in enumerate(arguments) if isinstance(given, SmallArray)]
        with writing(None):
            self.changed = [position for position in small if may_write(self.source, {position})]

    def result_words(self, shapes: Sequence[Any]) -> int:
        kinds = leaf_types(self.compiled.signature.return_type)
        shapes = [*shapes, *[self.arguments[position].shape for position in self.changed]]
        return 1 + sum(map(bool, map(dtype_of, kinds))) + sum(prod(s) for s in shapes if s is not None)

    def entry_point(self, shapes: tuple[Any, ...], catch: Callable[[int, BaseException], None]) -> int:
        """`shapes` has the shape that each array in the result must have, or None to drop it."""
        if shapes not in self._entries:
            context, name = (
                self.compiled.target_context,
                f"{self.compiled.fndesc.llvm_func_name}.{len(self._entries)}",
            )
            with global_compiler_lock:
                library = context.codegen().create_library(name)
                library.add_linking_library(self.compiled.library)
                module = context.create_module(name)
                with context.push_code_library(library):
                    self._define_entry(self._define_body(module, shapes), name, shapes, catch)
                library.add_ir_module(module)
                self._entries[shapes] = library.get_pointer_to_function(name), library
        return self._entries[shapes][0]

    def _define_body(self, module: Any, shapes: tuple[Any, ...]) -> Any:
        """In Numba's calling convention, so that it may raise. It takes the results' address, then words."""
        context, typed = self.compiled.target_context, self.compiled.signature
        kinds = [types.int64] * (1 + sum(map(_word_count, self.arguments)))
        body = ir.Function(module, context.call_conv.get_function_type(types.none, kinds), "body")
        body.linkage = "internal"
        builder = ir.IRBuilder(body.append_basic_block())
        code, words = Emitter(context, builder), iter(context.call_conv.get_arguments(body))
        out = builder.inttoptr(next(words), WORD.as_pointer())
        values = [_argument(code, a, [next(words) for _ in range(_word_count(a))]) for a in self.arguments]
        result = context.call_internal(builder, self.compiled.fndesc, typed, values)
        results = [WORD(1), *_results(code, typed.return_type, result, shapes)]
        for k in self.changed:
            results += _results(code, typed.args[k], values[k], [self.arguments[k].shape])
        for position, word in enumerate(results):
            builder.store(word, builder.gep(out, [WORD(position)]))
        context.nrt.decref(builder, typed.return_type, result)
        context.call_conv.return_native_none(builder)
        return body

    def _define_entry(self, body: Any, name: str, shapes: tuple[Any, ...], catch: Any) -> None:
        context, count = self.compiled.target_context, _HEADER + sum(map(_word_count, self.arguments))
        entry = ir.Function(body.module, ir.FunctionType(ir.VoidType(), [WORD] * count), name)
        builder = ir.IRBuilder(entry.append_basic_block())
        code, (record, token, *words) = Emitter(context, builder), entry.args
        cgutils.memset(
            builder, builder.inttoptr(words[0], cgutils.voidptr_t), WORD(8 * self.result_words(shapes)), 0
        )
        # After a fault the kernel's values are zeros that nobody computed, so no more calls are made.
        with builder.if_then(code.has_fault(record, ""), likely=True):
            kinds = [types.int64] * len(words)
            status, _ = context.call_conv.call_function(builder, body, types.none, kinds, words)
            with builder.if_then(status.is_error, likely=False):
                _hand_over(code, status, token, catch)
        builder.ret_void()


@lru_cache(maxsize=1024, typed=True)
def _remembered(expression: str, arguments: tuple[Any, ...], *constants: Any) -> Callee:
    return Callee(expression, constants, arguments)


def callee(expression: str, constants: Sequence[Any], arguments: tuple[Any, ...]) -> Callee:
    """Constants that can change, such as arrays, are frozen afresh for each kernel."""
    if any(type(constant).__hash__ is None for constant in constants):
        return Callee(expression, constants, arguments)
    return _remembered(expression, arguments, *constants)


@cache
def serial(function: Any) -> Any:
    """A twin whose `prange` is `range`. Not all of Numba's thread pools may be entered from many threads."""
    if not getattr(function, "targetoptions", {}).get("parallel") or not hasattr(function, "py_func"):
        return function
    options = function.targetoptions | {"parallel": False}
    fixed = None if function._can_compile else function.nopython_signatures
    return numba.jit(fixed, locals=function.locals, **options)(function.py_func)

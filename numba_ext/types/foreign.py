"""Calls from a kernel to `numba.njit` functions and to the NumPy functions that Numba supports.

Numba compiles the call behind a C entry point, whose address the kernel captures. So no code of Numba's
enters our cache, and an edited callee is never missed. On the device the callee's source is inlined instead.
"""

from __future__ import annotations

import itertools
import linecache
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NUMPY, DataType, f32, f64, i32, i64, u1
from sparsefield.fields.field import Field
from sparsefield.fields.nodes import SNode
from sparsefield.frontend import raw
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.func import hot
from sparsefield.frontend.inlining import inline
from sparsefield.frontend.source import Source
from sparsefield.frontend.variables import snapshot
from sparsefield.numba_ext.types import bridge, extension, handles, passing
from sparsefield.numba_ext.types.bridge import serial
from sparsefield.numba_ext.types.descriptions import ArrayShape, SmallArray
from sparsefield.numba_ext.types.handles import record_class
from sparsefield.routines import triplet_buffers
from sparsefield.routines.kernel_builder import Builder
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.memory import address_of, host
from sparsefield.tracing.operations import Effect, having
from sparsefield.tracing.program import active, writing
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import context, next_word, sequence, tree_operand
from sparsefield.values.scalar import NUMBERS, Scalar, bit_cast, dtype_of, report, typed
from sparsefield.values.struct import Struct

# An array result with more entries than this does not become a vector or a matrix.
SMALL_LIMIT = 256
# The rows of results are this far apart, so that no two threads share a cache line.
_LINE_WORDS = 16
_OUTPUT_PLACES: dict[Any, int] = {np.dot: 2, np.outer: 2, np.round: 2, np.around: 2, np.clip: 3}
_WRITES = having(Effect.WRITES | Effect.NESTS) - {"group"} | {"indirect", "call"}


class Deferred(Array):
    """An array that NumPy would make, of a size known only at run time. The call that takes it makes it."""

    def __init__(self, call: tuple[Any, list[Any], dict[str, Any]] | None) -> None:
        self.call, self.region = call, active().region
        self.start = len(self.region.operations)

    def take(self) -> tuple[Any, list[Any], dict[str, Any]]:
        """The call, as long as its arguments are as they were and nothing else has been called."""
        since = {operation[0] for operation in self.region.operations[self.start :]}
        if self.call is None or self.region is not active().region or since & _WRITES:
            raise self._misuse()
        return self.call

    def _misuse(self) -> TypeError:
        return TypeError(
            "a kernel cannot hold an array whose size is known only at run time. Pass a NumPy function's "
            "result straight to another call, as in np.sum(np.abs(a)); from @njit return numbers or tuples"
        )

    def __getattr__(self, name: str) -> Any:
        raise self._misuse()


def _to_word(value: Scalar) -> Scalar:
    return typed(bit_cast(value, i32 if value.dtype is f32 else i64) if value.dtype.is_float else value, i64)


def _from_word(word: Any, dtype: DataType) -> Any:
    return (
        bit_cast(typed(word, i32 if dtype is f32 else i64), dtype) if dtype.is_float else typed(word, dtype)
    )


def _is_numpy(function: Any) -> bool:
    return not type(function).__module__.startswith("numba")


class _Expression:
    """A call as source text for Numba, with the constants that it names and the words that it is passed."""

    def __init__(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> None:
        self.program = active()
        self.constants: list[Any] = []
        self.arguments: list[Any] = []
        self.words: list[Any] = []
        self.touches_memory = False
        self.text = self._call(function, arguments, keywords)

    def _call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> str:
        is_numpy = _is_numpy(function)
        parts = [self._value(value, is_numpy) for value in arguments]
        parts += [f"{name}={self._value(value, is_numpy)}" for name, value in keywords.items()]
        callee = serial(function) if self.program.iteration else function
        return f"{self._constant(callee)}({', '.join(parts)})"

    def _constant(self, value: Any) -> str:
        self.constants.append(value)
        return f"c{len(self.constants) - 1}"

    def _argument(self, description: Any, words: list[Any]) -> str:
        self.arguments.append(description)
        self.words += words
        return f"a{len(self.arguments) - 1}"

    def _value(self, value: Any, is_numpy: bool) -> str:
        """NumPy's options, such as `axis`, must be constants. A function's own numbers are passed."""
        if isinstance(value, NUMBERS) and not is_numpy:
            value = typed(value, BY_NUMPY[np.asarray(value).dtype])
        if isinstance(value, Scalar):
            return self._argument(value.dtype, [_to_word(value)])
        if isinstance(value, Matrix):
            entries = Matrix(value).entries
            dtype = dtype_of(entries[0])
            return self._argument(
                SmallArray(dtype, value.shape), [_to_word(typed(e, dtype)) for e in entries]
            )
        if isinstance(value, Struct | list) or type(value) is tuple:
            return self._group(value, is_numpy)
        if isinstance(value, Deferred):
            return self._call(*value.take())
        if isinstance(value, Array | Builder | Field | SNode):
            self.touches_memory = True
            return self._argument(*self._storage(value))
        return self._constant(value.dtype.type if isinstance(value, DataType) else value)

    def _group(self, value: Any, is_numpy: bool) -> str:
        maker = self._constant(record_class(tuple(value.members))) if isinstance(value, Struct) else ""
        return f"{maker}({''.join(self._value(part, is_numpy) + ', ' for part in value)})"

    def _storage(self, value: Any) -> tuple[Any, list[Any]]:
        if isinstance(value, Array):
            is_writable = bool(self.program.owners[value.operand].is_writable)
            shape = ArrayShape(value.record, len(value.extents), not value.strides, is_writable)
            return shape, [raw.address(value) if is_writable else value.data, *value.extents, *value.strides]
        if isinstance(value, Builder):
            raw.store(i64, value.address + triplet_buffers.NUMBA_SEQUENCE, sequence())
            return handles.BuilderType(handles.scalar_type(value.dtype)), [value.address, *value.shape]
        addresses = []
        for tree in passing.trees_of(value):
            operand, address = tree_operand(tree)
            addresses.append(address)
            with writing(None):
                passing.expose(tree)
            if tree.layout.pooled:
                self.program.deactivated.add(operand)
        return extension.type_of(value), addresses


class _Site:
    """One call in a kernel: its place in the source, and a row of results for each thread."""

    living: weakref.WeakValueDictionary[int, _Site] = weakref.WeakValueDictionary()
    numbers = itertools.count()

    def __init__(self, callee: Any, words: int) -> None:
        program = active()
        self.callee, self.token = callee, next(self.numbers)
        self.results = np.zeros((program.settings.threads, words + _LINE_WORDS), np.int64)
        filename, line = program.locate(program.site)
        source = linecache.getline(filename, line).strip()
        self.where = f'  File "{filename}", line {line}, in kernel {program.name}\n    {source}'
        self.living[self.token] = self
        program.subject("", detail=self)


def _catch(token: int, error: BaseException) -> None:
    """Keep a callee's exception for the launch to raise."""
    backend, where = backend_for("cpu"), _Site.living[token].where
    if hasattr(error, "kept_at"):
        host.store(i64, vars(error).pop("kept_at"), 0)
    if len(error.args) == 1 and isinstance(error.args[0], str) and not isinstance(error, KeyError):
        error.args = (f"{error.args[0]}\n{where}",)
    else:
        error.add_note(where)
    backend.print_error = backend.print_error or error


@hot
def _call_on_values(_: None, entry: int, *words: int) -> int:
    """To the passes an outlined routine touches no cell, and so loads and stores may move past it."""
    raw.call(entry, *words)
    return 0


@hot
def _result_word(_: None, address: int) -> int:
    return raw.load(i64, address)


def _arrays_in(result: Any) -> list[Any]:
    if isinstance(result, dict) or type(result) is tuple:
        return [
            a for part in (result.values() if isinstance(result, dict) else result) for a in _arrays_in(part)
        ]
    return [result] if isinstance(result, ArrayShape) else []


def _sample(description: Any, number: int) -> Any:
    if isinstance(description, DataType):
        return description.dtype.type(number)
    ones = np.ones(description.shape, description.dtype.dtype)
    return ones + np.eye(*ones.shape, dtype=ones.dtype) if ones.ndim == 2 else ones * number


def _shapes_from_numpy(expression: _Expression) -> tuple[Any, ...] | None:
    """The shapes of a NumPy call's arrays, if they follow from those of its vectors and matrices alone."""
    if expression.touches_memory:
        return None
    found = set()
    for number in (2, 3):
        names = {f"c{k}": constant for k, constant in enumerate(expression.constants)}
        names |= {f"a{k}": _sample(given, number) for k, given in enumerate(expression.arguments)}
        with warnings.catch_warnings(action="ignore"), writing(None):
            try:
                result = eval(expression.text, names)
            except (ValueError, IndexError, TypeError, ArithmeticError):
                return None
        parts = result if isinstance(result, tuple) else [result]
        found.add(tuple(part.shape for part in parts if isinstance(part, np.ndarray)))
    is_small = all(
        len(shape) <= 2 and 0 < np.prod(shape) <= SMALL_LIMIT for shapes in found for shape in shapes
    )
    return found.pop() if len(found) == 1 and is_small else None


def _shape_like_an_argument(expression: _Expression, result: ArrayShape) -> tuple[int, ...] | None:
    """A user's function is never run to find out. Its array is taken to match its first vector or matrix."""
    small = [given.shape for given in expression.arguments if isinstance(given, SmallArray)]
    return next((shape for shape in small if len(shape) == result.ndim), None)


def _rebuild(result: Any, words: Iterator[Any], shapes: Iterator[Any]) -> Any:
    if isinstance(result, ArrayShape):
        if (shape := next(shapes)) is None:
            return Deferred(None)
        entries = [_from_word(next(words), BY_NUMPY[result.dtype]) for _ in np.ndindex(*shape)]
        return Matrix.of(entries, shape) if shape else entries[0]
    if isinstance(result, dict):
        return Struct.of({name: _rebuild(part, words, shapes) for name, part in result.items()})
    if isinstance(result, tuple):
        return tuple(_rebuild(part, words, shapes) for part in result)
    return result and _from_word(next(words), result)


def _emit(expression: _Expression, callee: Any, shapes: tuple[Any, ...]) -> Any:
    iteration, count = expression.program.iteration, callee.result_words(shapes)
    site = _Site(callee, count)
    entry, token, out = (
        next_word(captured=word)
        for word in (callee.entry_point(shapes, _catch), site.token, address_of(site.results))
    )
    if iteration is not None:
        out = out + typed(iteration.worker, i64) * site.results.strides[0]
    if expression.touches_memory:
        raw.call(entry, context(), token, out, *expression.words)
    else:
        _call_on_values(None, entry, context(), token, out, *expression.words)
    succeeded, *words = (_result_word(None, out + 8 * position) for position in range(count))
    report(typed(succeeded, u1), "foreign", "a call from the kernel failed")
    return _rebuild(callee.result, iter(words), iter(shapes))


def _inline_on_device(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    program = active()
    if _is_numpy(function) or not hasattr(function, "py_func"):
        raise TypeError(
            f"{getattr(function, '__name__', function)} runs only in kernels on the CPU; "
            "on the GPU write a loop, or use the methods of Vector and Matrix"
        )
    settings = program.settings
    program.settings = settings._replace(default_fp=f64, default_ip=i64)
    # As after an early return, no loop from here on is parallel.
    program.may_have_left += 1
    try:
        return inline(Source(function.py_func), arguments, keywords)
    finally:
        program.settings, program.may_have_left = settings, program.may_have_left - 1


def _has_output(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """Whether a NumPy call is made for what it writes, so that it cannot wait for a use of its result."""
    place = function.nin if isinstance(function, np.ufunc) else _OUTPUT_PLACES.get(function, len(arguments))
    return "out" in keywords or len(arguments) > place


def call_foreign(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if active().on_device:
        return _inline_on_device(function, arguments, keywords)
    arguments, keywords = snapshot(arguments), {name: snapshot(value) for name, value in keywords.items()}
    expression = _Expression(function, arguments, keywords)
    callee = bridge.callee(expression.text, expression.constants, tuple(expression.arguments))
    arrays = _arrays_in(callee.result)
    if not arrays or not _is_numpy(function):
        return _emit(expression, callee, tuple(_shape_like_an_argument(expression, a) for a in arrays))
    if _has_output(function, arguments, keywords):
        if not expression.touches_memory:
            raise TypeError(
                "a vector or matrix is passed by value, so it cannot be an output; use the result"
            )
        return _emit(expression, callee, (None,) * len(arrays))
    shapes = _shapes_from_numpy(expression)
    if shapes is not None and len(shapes) == len(arrays):
        return _emit(expression, callee, shapes)
    return Deferred((function, arguments, keywords))

"""Calls from a kernel to `numba.njit` functions and to the NumPy functions that Numba supports.

Numba compiles the call. One on numbers alone is then traced into the kernel. Any other stays behind a C entry
point, whose address the kernel captures. So no code of Numba's enters our cache, and an edited callee is
never missed. On the device the callee's source is inlined instead.
"""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NUMPY, DataType, f16, f32, i8, i16, i32, i64, u1
from sparsefield.fields.field import Field
from sparsefield.fields.nodes import SNode
from sparsefield.frontend import raw
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.captures import recording
from sparsefield.frontend.func import hot
from sparsefield.frontend.source import Source
from sparsefield.frontend.storage import Storage
from sparsefield.frontend.variables import snapshot
from sparsefield.numba_ext.lifting.in_kernels import trace_in_place
from sparsefield.numba_ext.lifting.mutation import has_output
from sparsefield.numba_ext.lifting.shapes import made_up, result_shapes
from sparsefield.numba_ext.types import bridge, extension, handles, passing
from sparsefield.numba_ext.types.bridge import serial
from sparsefield.numba_ext.types.descriptions import ArrayShape, SmallArray
from sparsefield.numba_ext.types.frame import Unsupported
from sparsefield.numba_ext.types.handles import record_class
from sparsefield.numba_ext.types.on_device import inline_as_numba
from sparsefield.routines import faults, triplet_buffers
from sparsefield.routines.kernel_builder import Builder
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.memory import address_of, host
from sparsefield.tracing.operations import Effect, having
from sparsefield.tracing.program import active, writing
from sparsefield.values.control import when
from sparsefield.values.locals import Local
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import context, next_word, sequence, tree_operand
from sparsefield.values.scalar import NUMBERS, Reference, Scalar, bit_cast, dtype_of, report, select, typed
from sparsefield.values.struct import Struct

# The rows of results are this far apart, so that no two threads share a cache line.
_LINE_WORDS = 16
_BITS = {dtype.size: dtype for dtype in (i8, i16, i32, i64)}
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
            "result straight to another call, as in np.sum(np.abs(a)); "
            "from @njit return an array of a fixed shape"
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
    return not any(base.__module__.startswith("numba") for base in type(function).__mro__)


class _Expression:
    """A call as source text for Numba, with the constants that it names and the words that it is passed.

    `given` has what each argument stands for: a scalar, or a matrix's entries and the words that they held.
    """

    def __init__(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> None:
        self.program = active()
        self.constants: list[Any] = []
        self.arguments: list[Any] = []
        self.words: list[Any] = []
        self.given: list[Any] = []
        # The positions of the vectors and matrices that are Python's.
        self.captured: set[int] = set()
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

    def _argument(self, description: Any, words: list[Any], given: Any = None) -> str:
        self.arguments.append(description)
        self.given.append(given)
        self.words += words
        return f"a{len(self.arguments) - 1}"

    def _value(self, value: Any, is_numpy: bool) -> str:
        """NumPy's options, such as `axis`, must be constants. A function's own numbers are passed."""
        if isinstance(value, NUMBERS) and not is_numpy:
            value = typed(value, BY_NUMPY[np.asarray(value).dtype])
        if isinstance(value, Scalar):
            value = typed(value.read(), f32) if value.dtype is f16 else value.read()
            return self._argument(value.dtype, [_to_word(value)], value)
        if isinstance(value, Matrix):
            return self._matrix(value)
        if isinstance(value, Struct | list) or type(value) is tuple:
            return self._group(value, is_numpy)
        if isinstance(value, Deferred):
            return self._call(*value.take())
        if isinstance(value, Array | Builder | Field | SNode):
            self.touches_memory = True
            return self._argument(*self._storage(value))
        if isinstance(value, Storage) and hasattr(value, "indptr"):
            self.touches_memory = True
            return self._argument(*self._sparse(value))
        if hasattr(value, "_numbers") and hasattr(type(value), "_numba_type_"):
            self.touches_memory = True
            return self._argument(extension.type_of(value), [*self._storage(value._numbers)[1], len(value)])
        return self._constant(value.dtype.type if isinstance(value, DataType) else value)

    def _matrix(self, value: Matrix) -> str:
        """One variable that is passed twice is one array."""
        places = list(value.entries)
        for position, (description, given) in enumerate(zip(self.arguments, self.given, strict=True)):
            if isinstance(description, SmallArray) and description.shape == value.shape:
                if all(a is b and isinstance(a, Reference) for a, b in zip(given[0], places, strict=True)):
                    return f"a{position}"
        entries = Matrix(snapshot(value)).entries
        dtype = f32 if dtype_of(entries[0]) is f16 else dtype_of(entries[0])
        words = [_to_word(typed(entry, dtype)) for entry in entries]
        if recording.captures and recording.captures.is_constant(value):
            self.captured.add(len(self.arguments))
        return self._argument(SmallArray(dtype, value.shape), words, (places, words))

    def _sparse(self, matrix: Any) -> tuple[Any, list[Any]]:
        record = np.zeros(faults.WORDS, np.int64)
        self.program.subject("", detail=record)
        addresses = matrix.indptr.data, matrix.indices.data, raw.address(matrix.data)
        words = [next_word(captured=address_of(record)), *addresses, *matrix.shape, matrix.n + 1, matrix.nnz]
        return handles.SparseType(matrix.dtype), words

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
                tree.check()
                tree.stays_exposed = True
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


def _samples(expression: _Expression, number: int) -> list[Any]:
    """Arguments to find shapes with. What is known only at run time depends on `number`."""
    samples: list[Any] = []
    for about, given in zip(expression.arguments, expression.given, strict=True):
        if isinstance(about, DataType):
            samples.append(about.dtype.type(number if given.value is None else given.value))
        elif isinstance(about, SmallArray):
            samples.append(made_up(about.shape, about.dtype.dtype, number))
        else:
            samples.append(
                made_up((number,) * about.ndim, about.dtype, number)
                if isinstance(about, ArrayShape)
                else None
            )
    return samples


def _shape_like_an_argument(expression: _Expression, result: ArrayShape) -> tuple[int, ...] | None:
    """Where nothing else tells, a function's array is taken to match its first vector or matrix."""
    small = [given.shape for given in expression.arguments if isinstance(given, SmallArray)]
    return next((shape for shape in small if len(shape) == result.ndim), None)


def _rebuild(result: Any, take: Callable[[DataType], Any], shapes: Iterator[Any]) -> Any:
    if isinstance(result, ArrayShape):
        if (shape := next(shapes)) is None:
            return Deferred(None)
        entries = [take(BY_NUMPY[result.dtype]) for _ in np.ndindex(*shape)]
        return Matrix.of(entries, shape) if shape else entries[0]
    if isinstance(result, dict):
        return Struct.of({name: _rebuild(part, take, shapes) for name, part in result.items()})
    if isinstance(result, tuple):
        return tuple(_rebuild(part, take, shapes) for part in result)
    return result and take(result)


def _has_changed(before: Any, after: Any, dtype: DataType) -> Any:
    return _from_word(after, _BITS[dtype.size]) != _from_word(before, _BITS[dtype.size])


def _refuse_changes(old: list[Any], new: list[Any], dtype: DataType, succeeded: Any) -> None:
    text = "this call changes a captured vector or matrix, which is frozen; copy it into a variable first"
    for before, after in zip(old, new, strict=True):
        report((succeeded & _has_changed(before, after, dtype)) == 0, "foreign", text)


def _write_back(places: list[Any], old: list[Any], new: list[Any], dtype: DataType, succeeded: Any) -> None:
    """Other threads may be using a cell or a shared variable, so that is written only if it has changed."""
    program = active()
    if not any(isinstance(place, Scalar) for place in places):
        program.warn("this call may change a vector or matrix that is a constant here; pass it a variable")
    for place, before, after in zip(places, old, new, strict=True):
        if isinstance(place, Local) and not place.variable.is_shared:
            place.store(_from_word(select(succeeded, after, before), dtype))
        elif isinstance(place, Reference):
            has_changed = succeeded & _has_changed(before, after, dtype)
            if hasattr(place, "operand") and not getattr(program.owners[place.operand], "is_writable", True):
                report(has_changed == 0, "foreign", "this call changes an element of a read-only array")
                continue
            with when(has_changed):
                place.store(_from_word(after, dtype))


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
    words = iter([_result_word(None, out + 8 * position) for position in range(count)])
    succeeded = typed(next(words), u1)
    report(succeeded, "foreign", "a call from the kernel failed")
    result = _rebuild(callee.result, lambda dtype: _from_word(next(words), dtype), iter(shapes))
    for position in callee.changed:
        places, old = expression.given[position]
        new, dtype = [next(words) for _ in old], expression.arguments[position].dtype
        if position in expression.captured:
            _refuse_changes(old, new, dtype, succeeded)
        else:
            _write_back(places, old, new, dtype, succeeded)
    return result


def _on_numbers(expression: _Expression, callee: Any) -> Any:
    really_call, kind = partial(_emit, expression, callee, ()), callee.compiled.signature.return_type
    try:
        results = iter(trace_in_place(callee.source, kind, expression.given, really_call))
    except Unsupported as reason:
        expression.program.note(f"call is not inlined: it has {reason}")
        return really_call()
    expression.program.note("call is inlined")
    return _rebuild(callee.result, lambda _: next(results), iter(()))


def _inline_on_device(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if _is_numpy(function) or not hasattr(function, "py_func"):
        raise TypeError(
            f"{getattr(function, '__name__', function)} runs only in kernels on the CPU; "
            "on the GPU write a loop, or use the methods of Vector and Matrix"
        )
    return inline_as_numba(Source(function.py_func), arguments, keywords)


def call_foreign(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    if active().on_device:
        return _inline_on_device(function, arguments, keywords)
    expression = _Expression(function, arguments, keywords)
    callee = bridge.callee(expression.text, expression.constants, tuple(expression.arguments))
    arrays, is_numpy = _arrays_in(callee.result), _is_numpy(function)
    if not arrays and all(isinstance(given, DataType) for given in expression.arguments):
        return _on_numbers(expression, callee)
    shapes: tuple[Any, ...] = (None,) * len(arrays)
    if arrays and not (is_numpy and expression.touches_memory):
        with writing(None):
            shapes = result_shapes(callee.source, partial(_samples, expression), len(arrays))
    if not is_numpy:
        shapes = tuple(
            s or _shape_like_an_argument(expression, a) for s, a in zip(shapes, arrays, strict=True)
        )
    elif None in shapes and not has_output(function, len(arguments), keywords):
        return Deferred((function, snapshot(arguments), {name: snapshot(v) for name, v in keywords.items()}))
    return _emit(expression, callee, shapes)

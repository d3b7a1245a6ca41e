"""The shapes of the arrays that a function returns, which Numba's types leave out.

The user's function is never run. Only the NumPy expressions that lead to its result are, on made-up data,
once with 2 and once with 3 for every number that is not a constant. A shape that comes out the same both
times is taken to be fixed. Each call checks that it was.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import ir, types
from numba.core.ir_utils import build_definitions
from numba.core.typing.templates import fold_arguments
from numba.np.numpy_support import as_dtype

from sparsefield.numba_ext.lifting.source import Source, operator_of, source_of
from sparsefield.numba_ext.types.frame import Unsupported

# An array with more entries than this does not become a vector or a matrix.
SMALL_LIMIT = 1024
_BUILTINS = abs, float, int, len, max, min, slice
_FAILURES = Unsupported, ArithmeticError, AttributeError, LookupError, TypeError, ValueError


def made_up(shape: tuple[int, ...], dtype: Any, number: int) -> np.ndarray:
    """Integers can index anything, and a matrix of floats can be inverted."""
    array = np.full(shape, 0 if np.dtype(dtype).kind in "iu" else number, dtype)
    if array.ndim == 2 and array.dtype.kind == "f":
        array += np.eye(*shape, dtype=dtype)
    return array


class _Sampler:
    def __init__(self, source: Source, arguments: Any, number: int) -> None:
        self.source, self.arguments, self.number = source, arguments, number
        self.definitions = build_definitions(source.blocks)
        self.values: dict[str, Any] = {}
        self.pending: set[str] = set()

    def _first(self, candidates: list[Any]) -> Any:
        for candidate in candidates:
            try:
                return self.evaluate(candidate)
            except _FAILURES:
                continue
        raise Unsupported

    def result(self) -> Any:
        ends = [block.terminator for block in self.source.blocks.values()]
        return self._first([end.value for end in ends if isinstance(end, ir.Return)])

    def _variable(self, name: str) -> Any:
        kind, candidates = self.source.types[name], self.definitions[name]
        if isinstance(kind, types.NumberClass):
            return as_dtype(kind.instance_type).type
        is_number = isinstance(kind, types.Number | types.Boolean)
        try:
            value = self._first([] if is_number and len(candidates) > 1 else candidates)
        except Unsupported:
            if not is_number:
                raise
            return as_dtype(types.unliteral(kind)).type(self.number)
        return made_up(value.shape, value.dtype, self.number) if isinstance(value, np.ndarray) else value

    def evaluate(self, value: Any) -> Any:
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return value.value
        if isinstance(value, ir.Arg):
            return self.arguments[value.index]
        if not isinstance(value, ir.Var):
            return self._expression(value)
        if value.name in self.pending:
            raise Unsupported
        if value.name not in self.values:
            self.pending.add(value.name)
            try:
                self.values[value.name] = self._variable(value.name)
            finally:
                self.pending.remove(value.name)
        return self.values[value.name]

    def _expression(self, value: ir.Expr) -> Any:
        get = self.evaluate
        match value.op:
            case "cast" | "exhaust_iter":
                return get(value.value)
            case "getattr":
                return getattr(get(value.value), value.attr)
            case "build_tuple" | "build_list":
                return (tuple if value.op == "build_tuple" else list)(map(get, value.items))
            case "binop" | "inplace_binop":
                return operator_of(value)(get(value.lhs), get(value.rhs))
            case "unary":
                return value.fn(get(value.value))
            case "arrayexpr":
                shape = np.broadcast_shapes(*[np.shape(get(operand)) for operand in value.list_vars()])
                return np.empty(shape, as_dtype(value.ty.dtype))
            case "getitem" | "static_getitem":
                item = get(value.value)[get(value.index) if value.op == "getitem" else value.index]
                is_data = isinstance(get(value.value), np.ndarray) and np.ndim(item) == 0
                return type(item)(self.number) if is_data else item
            case "call" if not value.vararg:
                return self._call(value)
        raise Unsupported

    def _call(self, call: ir.Expr) -> Any:
        callee, keywords = self.source.types[call.func.name], dict(call.kws)
        if isinstance(callee, types.Dispatcher):
            typed = self.source.calltypes[call]
            handlers: list[Any] = [
                lambda _, __, v: v,
                lambda _, __, v: ir.Const(v, call.loc),
                lambda *_: None,
            ]
            given = _Lazily(self, fold_arguments(typed.pysig, list(call.args), keywords, *handlers))
            return _Sampler(source_of(callee.dispatcher, typed), given, self.number).result()
        function = self.evaluate(call.func)
        owner, home = getattr(function, "__self__", None), str(getattr(function, "__module__", ""))
        if isinstance(owner, np.random.RandomState):
            function = getattr(np.random.RandomState(0), function.__name__)
        elif home.startswith("numpy.random") or not (
            home.partition(".")[0] == "numpy"
            or isinstance(owner, np.ndarray)
            or isinstance(callee, types.NamedTupleClass)
            or function in _BUILTINS
        ):
            raise Unsupported
        return function(*map(self.evaluate, call.args), **{k: self.evaluate(v) for k, v in keywords.items()})


class _Lazily:
    """A callee's arguments. Only those that its result depends on need to be understood."""

    def __init__(self, caller: _Sampler, variables: Any) -> None:
        self.caller, self.variables = caller, variables

    def __getitem__(self, position: int) -> Any:
        return self.caller.evaluate(self.variables[position])


def _shapes_in(value: Any) -> tuple[tuple[int, ...], ...]:
    if isinstance(value, tuple):
        return tuple(shape for part in value for shape in _shapes_in(part))
    return (value.shape,) if isinstance(value, np.ndarray) else ()


def result_shapes(source: Source, arguments: Callable[[int], list[Any]], count: int) -> tuple[Any, ...]:
    """For each of the result's `count` arrays, its shape if that is fixed and small, and otherwise None."""
    try:
        with warnings.catch_warnings(action="ignore"):
            first, second = (_shapes_in(_Sampler(source, arguments(n), n).result()) for n in (2, 3))
    except Unsupported:
        return (None,) * count
    if not len(first) == len(second) == count:
        return (None,) * count
    pairs = zip(first, second, strict=True)
    return tuple(a if a == b and len(a) <= 2 and 0 < np.prod(a) <= SMALL_LIMIT else None for a, b in pairs)

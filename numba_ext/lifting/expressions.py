"""Numba's typed expressions as our statements.

Operands are cast as Numba's signature says. The simplest arithmetic, which the passes reason about, becomes
our own. For any other operation on scalars Numba lowers its own implementation, and the region calls that.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numba
import numpy as np
from numba.core import ir, types

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.lifting.accesses import Accesses
from sparsefield.numba_ext.lifting.frame import STARRED, Unsupported
from sparsefield.numba_ext.lifting.operands import ArrayView, FieldView
from sparsefield.numba_ext.types.emitter import symbol
from sparsefield.numba_ext.types.handles import dtype_of
from sparsefield.values.scalar import NUMBERS

_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_COMPARISONS = {getattr(operator, name): name for name in ("lt", "le", "gt", "ge", "eq", "ne")}
# Our name for each division, and what Numba says when integers and when floats are divided by zero.
_DIVISIONS = {
    operator.truediv: ("truediv", "division by zero", "division by zero"),
    operator.floordiv: ("floordiv", "integer division by zero", "division by zero"),
    operator.mod: ("mod", "integer modulo by zero", "modulo by zero"),
}
_NAMES = (
    "sqrt sin cos tan asin acos atan atan2 sinh cosh tanh exp expm1 log log2 log10 log1p hypot floor ceil"
)
_NAMES += " trunc fabs copysign isnan isinf isfinite"
_NEVER_RAISE = {getattr(module, name) for module in (math, np) for name in _NAMES.split()}
_NEVER_RAISE |= {abs, min, max, np.abs, np.minimum, np.maximum, *_COMPARISONS}
_NEVER_RAISE |= {operator.neg, operator.pos, operator.invert, operator.lshift, operator.rshift}
_POWER_LIMIT = 64


@dataclass(eq=False)
class Counting:
    """A range, or an iterator over it. `current` is its value while its loop's body is being lifted."""

    start: Value
    stop: Value
    step: int
    current: Value | None = None


def shaped(kind: Any, scalars: Iterator[Value]) -> Any:
    return (
        tuple(shaped(part, scalars) for part in kind) if isinstance(kind, types.BaseTuple) else next(scalars)
    )


class Expressions(Accesses):
    """A variable stands for a `Value`, a tuple, a view, a `Counting`, or None if only its type matters."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state, self.types = state, state.typemap

    def read(self, variable: ir.Var) -> Any:
        raise NotImplementedError

    def literal(self, value: Any, kind: Any) -> Any:
        if isinstance(value, NUMBERS) and (dtype := dtype_of(kind)):
            return constant(value, dtype)
        if type(value) is tuple and isinstance(kind, types.BaseTuple):
            return tuple(map(self.literal, value, kind))
        if isinstance(kind, types.Function | types.Module | types.NumberClass | types.NoneType):
            return None
        raise Unsupported

    def evaluate(self, value: Any, kind: Any) -> Any:
        if isinstance(value, ir.Var):
            return self.read(value)
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return self.literal(value.value, kind)
        if not isinstance(value, ir.Expr) or not hasattr(self, "on_" + value.op):
            raise Unsupported
        return getattr(self, "on_" + value.op)(value, kind)

    def _expecting(self, variable: ir.Var, expected: type) -> Any:
        if type(value := self.read(variable)) is not expected:
            raise Unsupported
        return value

    def on_null(self, expression: ir.Expr, kind: Any) -> Any:
        return self.literal(0, kind)

    on_undef = on_null

    def on_build_tuple(self, expression: ir.Expr, kind: Any) -> Any:
        return tuple(map(self.read, expression.items))

    def on_exhaust_iter(self, expression: ir.Expr, kind: Any) -> Any:
        if len(items := self._expecting(expression.value, tuple)) != expression.count:
            raise Unsupported
        return items

    def on_getiter(self, expression: ir.Expr, kind: Any) -> Any:
        if not isinstance(self.types[expression.value.name], types.RangeType):
            raise Unsupported
        return replace(self._expecting(expression.value, Counting))

    def on_iternext(self, expression: ir.Expr, kind: Any) -> Any:
        return self._expecting(expression.value, Counting)

    def on_pair_first(self, expression: ir.Expr, kind: Any) -> Any:
        return self._expecting(expression.value, Counting).current or constant(0)

    def on_pair_second(self, expression: ir.Expr, kind: Any) -> Any:
        return constant(self._expecting(expression.value, Counting).current is not None, u1)

    def _shape(self, owner: Any) -> tuple[Value, ...]:
        if isinstance(owner, ArrayView):
            return tuple(owner.operand.shape[len(owner.fixed) :])
        if isinstance(owner, FieldView):
            return tuple(map(constant, owner.kind.level.shape))
        raise Unsupported

    def on_getattr(self, expression: ir.Expr, kind: Any) -> Any:
        name, owner_type = expression.attr, self.types[expression.value.name]
        if isinstance(owner_type, types.Module):
            return self.literal(getattr(owner_type.pymod, name), kind)
        owner = self.read(expression.value)
        if isinstance(owner_type, types.BaseNamedTuple) and name in owner_type.fields:
            return owner[owner_type.fields.index(name)]
        if name == "shape":
            return self._shape(owner)
        if isinstance(owner, FieldView) and owner.kind.member(name) == kind:
            return owner._replace(kind=kind)
        if name != "size":
            raise Unsupported
        size = constant(1)
        for extent in self._shape(owner):
            size = self.emit("mul", i64, size, extent)
        return size

    def on_getitem(self, expression: ir.Expr, kind: Any) -> Any:
        return self._item(self.read(expression.value), self.read(expression.index), kind)

    def on_static_getitem(self, expression: ir.Expr, kind: Any) -> Any:
        return self._item(self.read(expression.value), self.fixed_index(expression.index), kind)

    def fixed_index(self, index: Any) -> Any:
        if type(index) is tuple:
            return tuple(map(self.fixed_index, index))
        if index is not None and type(index) is not int:
            raise Unsupported
        return None if index is None else constant(index)

    def _item(self, owner: Any, index: Any, kind: Any) -> Any:
        if isinstance(owner, FieldView):
            return shaped(kind, iter(self.field_access(owner, index)))
        if isinstance(owner, ArrayView):
            view = self.narrowed(owner, index)
            return view if isinstance(kind, types.Array) else self.array_access(view)
        position = getattr(index, "constant", None)
        if type(owner) is not tuple or position is None or not -len(owner) <= position < len(owner):
            raise Unsupported
        return owner[position]

    def counting(self, bounds: list[Any], kind: Any) -> Counting:
        if kind.dtype not in (types.int32, types.int64):
            raise Unsupported
        given = [self.cast(self.cast(bound, dtype_of(kind.dtype)), i64) for bound in bounds]
        start, stop, step = (
            [constant(0), *given, constant(1)] if len(given) == 1 else [*given, constant(1)][:3]
        )
        if not step.constant:
            raise Unsupported
        return Counting(start, stop, step.constant)

    def on_call(self, expression: ir.Expr, kind: Any) -> Any:
        callee, typed = self.types[expression.func.name], self.state.calltypes[expression]
        if expression.kws or expression.vararg or not isinstance(callee, types.Function | types.NumberClass):
            raise Unsupported
        function, given = getattr(callee, "typing_key", None), list(map(self.read, expression.args))
        if function in (range, numba.prange):
            return self.counting(given, typed.return_type)
        if function is len:
            return constant(len(given[0])) if type(given[0]) is tuple else self._shape(given[0])[0]
        if (isinstance(callee, types.NumberClass) or function in (int, float, bool)) and len(given) == 1:
            return self.cast(given[0], dtype_of(typed.return_type))
        return self._operation(function, typed, given)

    def on_unary(self, expression: ir.Expr, kind: Any) -> Any:
        if expression.fn is operator.not_:
            return self.negate(self.cast(self.read(expression.value), u1))
        return self._operation(expression.fn, self.state.calltypes[expression], [self.read(expression.value)])

    def on_binop(self, expression: ir.Expr, kind: Any) -> Any:
        function = expression.immutable_fn if expression.op == "inplace_binop" else expression.fn
        given = [self.read(expression.lhs), self.read(expression.rhs)]
        return self._operation(function, self.state.calltypes[expression], given)

    on_inplace_binop = on_binop

    def _operation(self, function: Any, typed: Any, given: list[Any]) -> Any:
        dtype = dtype_of(typed.return_type)
        if len(typed.args) == 1 and isinstance(typed.args[0], STARRED):
            typed = typed.replace(args=tuple(typed.args[0]))
        if dtype is None or len(given) != len(typed.args):
            raise Unsupported
        given = [self.cast(value, dtype_of(kind)) for value, kind in zip(given, typed.args, strict=True)]
        if function in _BITWISE or (function in _ARITHMETIC and dtype is not u1):
            code = _BITWISE.get(function) or _ARITHMETIC[function]
            return self.emit(code, dtype, *[self.cast(value, dtype) for value in given])
        if function in _COMPARISONS and given[0].dtype is given[1].dtype is not u1:
            return self.emit(_COMPARISONS[function], u1, *given)
        if function in _DIVISIONS:
            return self._divide(function, typed, given, dtype)
        if function is operator.pow and not given[1].dtype.is_float:
            return self._power(self.cast(given[0], dtype), given[1].constant)
        if function not in _NEVER_RAISE and function is not operator.pow:
            raise Unsupported
        return self._by_numba(function, typed, given)

    def _by_numba(self, function: Any, typed: Any, given: list[Value]) -> Any:
        flags = self.state.flags
        typed = typed.replace(args=tuple(map(types.unliteral, typed.args)))
        options = sorted(getattr(flags.fastmath, "flags", ())), flags.error_model
        name = symbol("operation", (function.__name__, getattr(function, "__module__", ""), typed, options))
        self.region.operations[name] = function, typed
        return self.emit("numba", dtype_of(typed.return_type), *given, attribute=name)

    def _divide(self, function: Any, typed: Any, given: list[Value], dtype: DataType) -> Any:
        code, *messages = _DIVISIONS[function]
        dividend, divisor = (self.cast(value, dtype) for value in given)
        if self.state.flags.error_model == "python" and not divisor.constant:
            # The passes know the ranges of integers, and an integer is zero exactly if its float is.
            tested = divisor
            while tested.dtype.is_float and tested.source and tested.source.code == "cast":
                if (
                    tested.source.args[0].dtype.bits > tested.dtype.bits
                    and tested.source.args[0].dtype.is_float
                ):
                    break
                tested = tested.source.args[0]
            self.fail_if(self.emit("eq", u1, tested, constant(0, tested.dtype)), messages[dtype.is_float])
        if code == "truediv" or (not dtype.is_float and (divisor.constant or 0) > 0):
            return self.emit(code, dtype, dividend, divisor)
        return self._by_numba(function, typed, given)

    def _power(self, base: Value, exponent: int | None) -> Value:
        """By squaring, with the products in Numba's order."""
        if exponent is None or not 0 <= exponent <= _POWER_LIMIT:
            raise Unsupported
        total = constant(1, base.dtype)
        for bit in range(exponent.bit_length()):
            total = self.emit("mul", base.dtype, total, base) if exponent >> bit & 1 else total
            base = self.emit("mul", base.dtype, base, base)
        return total

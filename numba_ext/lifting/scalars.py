"""Numba's operations on scalars as our statements.

Operands are cast as Numba's signature says. An operation becomes our own where that gives the same bits, so
that the passes can reason about it. For any other Numba lowers its own implementation, which a region calls.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numba.core import types
from numba.core.registry import cpu_target

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.lifting.source import Source
from sparsefield.numba_ext.types.accesses import Accesses, shaped
from sparsefield.numba_ext.types.emitter import symbol
from sparsefield.numba_ext.types.frame import STARRED, Passed, Unsupported
from sparsefield.numba_ext.types.handles import dtype_of, is_empty, leaf_types
from sparsefield.numba_ext.types.lowering import CODE, EXCEPTION, RESULTS
from sparsefield.values.numbers import in_numpy
from sparsefield.values.remainders import floored

_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_SHIFTS = {operator.lshift: "shl", operator.rshift: "shr"}
_COMPARISONS = {getattr(operator, name): name for name in ("lt", "le", "gt", "ge", "eq", "ne")}
# Our name for each division, and what Numba says when integers and when floats are divided by zero.
_DIVISIONS = {
    operator.truediv: ("truediv", "division by zero", "division by zero"),
    operator.floordiv: ("floordiv", "integer division by zero", "division by zero"),
    operator.mod: ("mod", "integer modulo by zero", "modulo by zero"),
}


def _in_both(names: str) -> dict[Any, str]:
    return {known: name for name in names.split() for known in (getattr(math, name), in_numpy(name))}


_EXACT = _in_both("sqrt floor ceil trunc copysign") | dict.fromkeys((abs, np.abs, math.fabs, np.fabs), "abs")
# Ours may be computed in vector lanes, and then differ from the C library's in the last place.
_CLOSE = _in_both("sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh hypot")
_CLOSE |= _in_both("exp expm1 log log2 log10 log1p") | {math.erf: "erf", math.erfc: "erfc", math.pow: "pow"}
_CLOSE |= {operator.pow: "pow", pow: "pow"}
_NEVER_RAISE = {*_CLOSE, *_COMPARISONS, *_SHIFTS, *_DIVISIONS, *_in_both("isnan isinf isfinite")}
_NEVER_RAISE |= {*_EXACT, np.minimum, np.maximum, operator.neg, operator.pos, operator.invert}
_LIBRARIES = "math", "numpy", "random", "builtins", "_operator"
_POWER_LIMIT = 64


class Scalars(Accesses):
    """In a kernel, whose code is cached apart from Numba's, nothing can be left for Numba to lower."""

    source: Source
    error_model: Any
    is_in_kernel = False

    def compute(self, code: str, dtype: DataType, *given: Value) -> Value:
        """A strict function stays strict inside one that has `fastmath`."""
        is_strict = dtype.is_float and not self.source.is_fast and self.region.fast_math
        return self.emit(
            code, dtype, *[self.cast(v, dtype) for v in given], attribute="exact" * is_strict or None
        )

    def operation(self, function: Any, typed: Any, given: list[Any]) -> Any:
        if len(typed.args) == 1 and isinstance(typed.args[0], STARRED):
            typed = typed.replace(args=tuple(typed.args[0]))
        if len(given) != len(typed.args) or not all(isinstance(value, Value) for value in given):
            raise Unsupported(f"{_name(function)} of more than real numbers")
        given = [self.cast(value, dtype_of(kind)) for value, kind in zip(given, typed.args, strict=True)]
        dtype = dtype_of(typed.return_type)
        if dtype and given and (own := self._own(function, dtype, *given)):
            return own
        home = (
            getattr(function, "__module__", None) or type(getattr(function, "__self__", function)).__module__
        )
        if home.split(".")[0] not in _LIBRARIES:
            raise Unsupported(f"a call of {_name(function)}")
        is_float_power = function in (operator.pow, pow) and given[1].dtype.is_float
        may_raise = not is_float_power and (function not in _NEVER_RAISE or function in (operator.pow, pow))
        callee = cpu_target.typing_context.resolve_value_type(function)
        return self.by_numba(callee, (home, _name(function)), typed, given, may_raise)

    def _own(self, function: Any, dtype: DataType, *given: Value) -> Value | None:
        first, last = given[0], given[-1]
        if function in _BITWISE or (function in _ARITHMETIC and dtype is not u1):
            return self.compute(_BITWISE.get(function) or _ARITHMETIC[function], dtype, *given)
        if function in _COMPARISONS and first.dtype is last.dtype is not u1:
            return self.emit(_COMPARISONS[function], u1, *given)
        if function in _DIVISIONS:
            return self._divide(function, dtype, first, last)
        if function in (math.isnan, np.isnan) and first.dtype.is_float:
            return self.emit("ne", u1, first, first)
        if dtype is u1 or first.dtype is u1:
            return None
        if function in (min, max):
            return self._extreme(function.__name__, dtype, *given)
        if function in _SHIFTS and last.constant in range(dtype.bits):
            return self.compute(_SHIFTS[function], dtype, *given)
        if function in (operator.pow, pow) and not last.dtype.is_float:
            return self._power(self.cast(first, dtype), last.constant)
        if function is operator.neg:
            return (
                self.compute("neg", dtype, first)
                if dtype.is_float
                else self.cast(self.negative(first), dtype)
            )
        return self._library(function, dtype, *given)

    def _library(self, function: Any, dtype: DataType, *given: Value) -> Value | None:
        first, code = given[0], _EXACT.get(function)
        if code is None and (self.is_in_kernel or self.source.is_fast):
            code = _CLOSE.get(function)
        if code is None or len(given) != 1 + (code in ("copysign", "atan2", "hypot", "pow")):
            return None
        if dtype.is_float or (code == "abs" and dtype is first.dtype and dtype.is_signed):
            return self.compute(code, dtype, *given)
        return self.cast(self.compute(code, first.dtype, first), dtype) if first.dtype.is_float else None

    def _extreme(self, code: str, dtype: DataType, *given: Value) -> Value:
        """As in Python, a NaN wins only if it comes first."""
        best, *others = (self.cast(value, dtype) for value in given)
        for other in others:
            if dtype.is_float:
                is_better = self.emit("lt" if code == "min" else "gt", u1, other, best)
                best = self.emit("select", dtype, is_better, other, best)
            else:
                best = self.emit(code, dtype, best, other)
        return best

    def by_numba(self, callee: Any, identity: Any, typed: Any, given: list[Value], may_raise: bool) -> Any:
        """Given only numbers, the function is taken to touch none of the nest's arrays and fields."""
        kinds = [kind for kind in leaf_types(typed.return_type) if not is_empty(kind)]
        if self.is_in_kernel or not all(map(dtype_of, kinds)):
            raise Unsupported(f"a call that gives {typed.return_type}")
        typed = typed.replace(args=tuple(map(types.unliteral, typed.args[: len(given)])), recvr=None)
        name = symbol("operation", (identity, typed, self.region.fast_math, type(self.error_model).__name__))
        self.region.operations[name] = callee, typed, self.error_model
        has_raised = self.emit("numba", u1, *given, attribute=(name, None))
        if may_raise:
            with self.when(has_raised):
                first = self.region.new_words(RESULTS)
                for word in (CODE, EXCEPTION):
                    self.emit(
                        "result",
                        None,
                        self.emit("numba", i64, attribute=(name, word)),
                        attribute=first + word,
                    )
                self.end(Passed(first))
        results = [self.emit("numba", dtype_of(k), attribute=(name, n)) for n, k in enumerate(kinds, RESULTS)]
        return shaped(typed.return_type, iter(results))

    def _divide(self, function: Any, dtype: DataType, *given: Value) -> Value | None:
        code, *messages = _DIVISIONS[function]
        dividend, divisor = (self.cast(value, dtype) for value in given)
        if (
            self.error_model.raise_on_fp_zero_division
            and not divisor.constant
            and not _is_above(divisor, True)
        ):
            # The passes know the ranges of integers, and an integer is zero exactly if its float is.
            tested = divisor
            while tested.dtype.is_float and tested.source and tested.source.code == "cast":
                original = tested.source.args[0]
                if original.dtype.bits > tested.dtype.bits and original.dtype.is_float:
                    break
                tested = original
            is_zero = self.emit("eq", u1, tested, constant(0, tested.dtype))
            self.fail_if(is_zero, ZeroDivisionError, messages[dtype.is_float])
        if code == "mod" and dtype.is_float:
            return self.traced(lambda a, b: [floored("mod", a, b)], dividend, divisor)[0]
        if code == "floordiv" and dtype.is_float:
            return None
        result = self.compute(code, dtype, dividend, divisor)
        if code != "floordiv" or not dtype.is_signed or (divisor.constant or 0) > 0:
            return result
        # In Numba the lowest integer over -1 is 0.
        pairs = (dividend, constant(dtype.min, dtype)), (divisor, constant(-1, dtype))
        overflows = self.both(*[self.emit("eq", u1, *pair) for pair in pairs])
        return self.emit("select", dtype, overflows, constant(0, dtype), result)

    def _power(self, base: Value, exponent: int | None) -> Value | None:
        """By squaring, with the products in Numba's order."""
        if exponent is None or not 0 <= exponent <= _POWER_LIMIT:
            return None
        total = None
        for bit in range(exponent.bit_length()):
            if exponent >> bit & 1:
                total = self.compute("mul", base.dtype, total, base) if total else base
            base = self.compute("mul", base.dtype, base, base)
        return total or constant(1, base.dtype)


def _is_above(value: Value, strictly: bool, depth: int = 8) -> bool:
    """Whether a float is NaN, or else above 0, or not below it. Softened divisors then need no test."""
    if value.constant is not None or not value.dtype.is_float or not depth:
        return value.constant is not None and (value.constant > 0 if strictly else value.constant >= 0)
    code, args = value.source.code, value.source.args
    if code == "add":
        return any(
            _is_above(a, strictly, depth - 1) and _is_above(b, False, depth - 1)
            for a, b in (args, args[::-1])
        )
    if code == "sqrt" or (code == "cast" and args[0].dtype.bits <= value.dtype.bits):
        return (code == "sqrt" and not strictly) or _is_above(args[0], strictly, depth - 1)
    if code == "mul" and not strictly:
        return args[0] is args[1] or all(_is_above(arg, False, depth - 1) for arg in args)
    return code in ("abs", "exp") and not strictly


def _name(function: Any) -> str:
    return str(getattr(function, "__qualname__", None) or getattr(function, "__name__", function))

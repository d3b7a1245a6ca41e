"""The scalar operations on plain Python numbers, with a kernel's results for NaN and rounding."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType, Traced, carried

Unary = Callable[[Any], Any]
Binary = Callable[[Any, Any], Any]
_FLOATS = (float, np.floating)
_ROUNDINGS = ("floor", "ceil", "round", "rint", "trunc")
# Between these bounds NumPy has nothing to warn of, except that an argument under `_TINY` may underflow.
# Silencing it takes several times as long as any of the functions.
_TINY, _HUGE = 1e-30, 1e300
_QUIET = dict.fromkeys(("sin", "cos", "tan", "atan", *_ROUNDINGS), (-_HUGE, _HUGE))
_QUIET |= {"sqrt": (0, _HUGE), "rsqrt": (_TINY, _HUGE), "log": (_TINY, _HUGE)}
_QUIET |= {"asin": (-1, 1), "acos": (-1, 1), "exp": (-700, 700), "tanh": (-300, 300)}


def alike(chosen: Any, a: Any, b: Any) -> Any:
    """One of two numbers, as a float if either is."""
    if type(chosen) is float or isinstance(chosen, Traced):
        return chosen
    return float(chosen) if isinstance(a, _FLOATS) or isinstance(b, _FLOATS) else chosen


def _round(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _raw_div(a: Any, b: Any) -> Any:
    if isinstance(a, _FLOATS) or isinstance(b, _FLOATS):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _raw_mod(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


def _power(a: float, b: float) -> float:
    try:
        result = a**b
    except (OverflowError, ZeroDivisionError):
        with np.errstate(all="ignore"):
            return float(np.float64(a) ** b)
    return math.nan if isinstance(result, complex) else result


def _carrying(name: str) -> Binary:
    function = getattr(math, name)
    return lambda a, b: carried(name, function(a, b), a, b)


_EXACT: dict[str, Unary] = {
    "neg": operator.neg,
    "abs": abs,
    "not": operator.not_,
    "invert": lambda x: not x if isinstance(x, bool) else ~x,
    "isnan": math.isnan,
    "isinf": math.isinf,
}
_REAL: dict[str, Unary] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": _round,
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": math.gamma,
    "lgamma": math.lgamma,
}
_BINARY: dict[str, Binary] = {
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": lambda a, b: alike(b if b < a or a != a else a, a, b),
    "max": lambda a, b: alike(b if b > a or a != a else a, a, b),
    "pow": _power,
    **{name: _carrying(name) for name in ("atan2", "copysign", "hypot")},
    "raw_div": _raw_div,
    "raw_mod": _raw_mod,
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
}


def in_numpy(name: str) -> Any:
    """NumPy's function for one of `math`. Before version 2 it has `asin` and its kin only as `arcsin`."""
    return getattr(np, "arc" + name[1:] if name.startswith(("asin", "acos", "atan")) else name)


@functools.cache
def unary_function(name: str) -> Unary:
    """The operation of this name, unless it depends on a type's width."""
    if name in _EXACT:
        return _EXACT[name]
    function, is_rounding = _REAL.get(name) or in_numpy(name), name in _ROUNDINGS
    low, high = _QUIET.get(name, (math.inf, -math.inf))

    def real(x: float) -> float:
        if type(x) is float and low <= x <= high and (x > _TINY or x < -_TINY or not x):
            return float(function(x))
        if is_rounding and not isinstance(x, _FLOATS):
            return x
        if type(x) is int:
            return real(float(x))
        with np.errstate(all="ignore"):
            return carried(name, float(function(np.float64(x))), x)

    return real


def binary_function(name: str) -> Binary:
    """The operation of this name, unless it depends on a type's width."""
    return _BINARY.get(name) or getattr(operator, name)


def unary(name: str, x: Any, dtype: DataType) -> Any:
    if name in ("popcnt", "clz"):
        bits = operator.index(x) % (1 << dtype.bits)
        return bits.bit_count() if name == "popcnt" else dtype.bits - bits.bit_length()
    return unary_function(name)(x)


def binary(name: str, a: Any, b: Any, dtype: DataType) -> Any:
    return dtype.convert(a % (1 << dtype.bits) >> b) if name == "lshr" else binary_function(name)(a, b)

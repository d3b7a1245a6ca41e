"""The scalar operations on plain Python numbers, with a kernel's results for NaN and rounding."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType, Traced, carried


def alike(chosen: Any, a: Any, b: Any) -> Any:
    """One of two numbers, as a float if either is."""
    if isinstance(chosen, Traced):
        return chosen
    return (
        float(chosen) if isinstance(a, float | np.floating) or isinstance(b, float | np.floating) else chosen
    )


def _round(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _raw_div(a: Any, b: Any) -> Any:
    if isinstance(a, float | np.floating) or isinstance(b, float | np.floating):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _raw_mod(a: Any, b: Any) -> Any:
    return abs(a) % abs(b) * (-1 if a < 0 else 1)


_EXACT: dict[str, Callable[[Any], Any]] = {
    "neg": operator.neg,
    "abs": abs,
    "not": operator.not_,
    "invert": lambda x: not x if isinstance(x, bool) else ~x,
    "isnan": math.isnan,
    "isinf": math.isinf,
}
_REAL: dict[str, Callable[[Any], Any]] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": _round,
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": math.gamma,
    "lgamma": math.lgamma,
}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "min": lambda a, b: alike(b if b < a or a != a else a, a, b),
    "max": lambda a, b: alike(b if b > a or a != a else a, a, b),
    "atan2": math.atan2,
    "copysign": math.copysign,
    "hypot": math.hypot,
    "raw_div": _raw_div,
    "raw_mod": _raw_mod,
    "logical_and": lambda a, b: bool(a and b),
    "logical_or": lambda a, b: bool(a or b),
}


def in_numpy(name: str) -> Any:
    """NumPy's function for one of `math`. Before version 2 it has `asin` and its kin only as `arcsin`."""
    return getattr(np, "arc" + name[1:] if name.startswith(("asin", "acos", "atan")) else name)


def unary(name: str, x: Any, dtype: DataType) -> Any:
    if name in _EXACT:
        return _EXACT[name](x)
    if name in ("popcnt", "clz"):
        bits = operator.index(x) % (1 << dtype.bits)
        return bits.bit_count() if name == "popcnt" else dtype.bits - bits.bit_length()
    if name in ("floor", "ceil", "round", "rint", "trunc") and not dtype.is_float:
        return x
    with np.errstate(all="ignore"):
        return carried(name, float((_REAL.get(name) or in_numpy(name))(np.float64(x))), x)


def binary(name: str, a: Any, b: Any, dtype: DataType) -> Any:
    if name == "lshr":
        return dtype.convert(a % (1 << dtype.bits) >> b)
    try:
        result = (_BINARY.get(name) or getattr(operator, name))(a, b)
    except (OverflowError, ZeroDivisionError):
        if name != "pow":
            raise
        with np.errstate(all="ignore"):
            return float(np.float64(a) ** b)
    if name in ("atan2", "copysign", "hypot"):
        return carried(name, result, a, b)
    return math.nan if isinstance(result, complex) else result

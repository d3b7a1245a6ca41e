"""Floored division of floats, with NumPy's results.

`a - b * floor(a / b)` rounds twice, and can land outside the period. Here the product is taken exactly, in
f64. That holds for quotients below `_LIMIT`; the rest, which are rare, go to `fmod`.
"""

from __future__ import annotations

import math
from typing import Any

from sparsefield.dtypes import f64, i64
from sparsefield.values.control import when
from sparsefield.values.locals import declare_entries
from sparsefield.values.scalar import Scalar, binary, bit_cast, emit, select, typed, unary

_LOW_BITS = 27
_LIMIT = 2.0**22, 2.0 ** (53 - _LOW_BITS)


def _exactly(code: str, a: Scalar, b: Scalar) -> Scalar:
    return emit(code, a.dtype, a, b, attribute="exact")


def _residual(a: Scalar, b: Scalar, whole: Scalar) -> Scalar:
    """`a - whole * b`. An f64 divisor is taken in two parts, each short enough for an exact product."""
    rest, divisor, factor = typed(a, f64), typed(b, f64), typed(whole, f64)
    parts = [divisor]
    if a.dtype is f64:
        high = bit_cast(bit_cast(b, i64) & -(1 << _LOW_BITS), f64)
        parts = [high, _exactly("sub", b, high)]
    for part in parts:
        rest = _exactly("sub", rest, _exactly("mul", factor, part))
    return typed(rest, a.dtype)


def _truncated(a: Scalar, b: Scalar, needs_rest: bool) -> tuple[Any, Any]:
    """A whole quotient that is at most one above the floor, and what it leaves."""
    whole = unary("trunc", _exactly("truediv", a, b))
    if b.value is not None and abs(b.value) >= 1 and abs(math.frexp(b.value)[0]) == 0.5:
        return select(abs(a) == math.inf, math.nan, whole), _exactly("sub", a, _exactly("mul", whole, b))
    rest = _residual(a, b, whole)
    if a.dtype is not f64 and not needs_rest:
        # The f64 product has room for every f32 quotient, so only infinities are left to handle.
        rest = select(whole == 0, a, rest)
        return select((abs(a) == math.inf) & (b != 0), math.nan, whole), select(abs(whole) < 2**24, rest, 0)
    quotient, remainder = declare_entries([whole, rest])
    with when(unary("not", (abs(whole) < _LIMIT[a.dtype is f64]) & (abs(rest) < abs(b)))):
        remainder.store(binary("raw_mod", a, b))
        if not needs_rest:
            nearest = unary("rint", _exactly("truediv", _exactly("sub", a, remainder.read()), b))
            quotient.store(select(b == 0, whole, nearest))
    return quotient.read(), remainder.read()


def floored(name: str, a: Scalar, b: Scalar) -> Scalar:
    """`a // b` or `a % b`, for floats of one type."""
    whole, rest = _truncated(a, b, needs_rest=name == "mod")
    is_over = _exactly("mul", rest, emit("copysign", b.dtype, typed(1, b.dtype), b)) < 0
    if name == "floordiv":
        return select(is_over, _exactly("sub", whole, typed(1, a.dtype)), whole)  # type: ignore[no-any-return]
    return emit("copysign", a.dtype, select(is_over, _exactly("add", rest, b), rest), b)

"""The scalar functions of the kernel language. All work entry by entry on vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sparsefield.dtypes import DataType, f32, i32, u32, u64
from sparsefield.errors import UsageTypeError
from sparsefield.values import algebra, randomness, scalar
from sparsefield.values.entries import as_scalar, flatten
from sparsefield.values.matrix import binary_elementwise, elementwise, unary_elementwise
from sparsefield.values.scalar import Reference, Scalar, dtype_of, resolve
from sparsefield.values.spelling import also_named
from sparsefield.values.struct import Struct
from sparsefield.values.types import CompoundType, as_element_type, conform, convert, leaves, rebuild

__all__ = [
    "abs", "acos", "asin", "atan2", "atomic_add", "atomic_and", "atomic_max", "atomic_min", "atomic_mul",
    "atomic_or", "atomic_sub", "atomic_xor", "bit_cast", "bit_shr", "cast", "ceil", "cos", "exp", "floor",
    "frexp", "log", "max", "min", "one", "pow", "randn", "random", "raw_div", "raw_mod", "round", "rsqrt",
    "select", "sin", "sqrt", "tan", "tanh", "zero",
]  # fmt: skip


def _named(function: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, doc: str) -> Callable[..., Any]:
    return _named(unary_elementwise(name), name, doc)


def _binary(name: str, operation: str, doc: str) -> Callable[..., Any]:
    apply = binary_elementwise(operation)

    def function(x1: Any, x2: Any) -> Any:
        return apply(x1, x2)

    return _named(function, name, doc)


def _rounding(name: str, doc: str) -> Callable[..., Any]:
    apply = unary_elementwise(name)

    def function(x: Any, dtype: Any = None) -> Any:
        return apply(x) if dtype is None else cast(apply(x), dtype)

    return _named(function, name, f"{doc} The result keeps the type of `x` unless `dtype` is given.")


def _extreme(name: str, doc: str) -> Callable[..., Any]:
    of_two = binary_elementwise(name)

    def function(*values: Any) -> Any:
        if len(values) == 2:
            return of_two(*values)
        if not values:
            raise TypeError(f"{name} takes at least one value")
        if len(values) == 1:
            return algebra.fold(name, flatten(values[0])[0])
        return elementwise(lambda *entries: algebra.fold(name, entries), *values)

    return _named(function, name, doc)


def _atomic(operation: str) -> Callable[..., Any]:
    name = f"atomic_{operation}"

    def function(x: Any, y: Any) -> Any:
        targets = leaves(x)
        if not all(isinstance(target, Reference) for target in targets):
            raise UsageTypeError(f"{name} works in a kernel, on a variable or on a cell of a field or array")
        operands = conform(y, x)
        return rebuild(x, [t.atomic(operation, v) for t, v in zip(targets, operands, strict=True)])

    return _named(function, name, f"Set `x` to {operation}(x, y) atomically, and return what it held before.")


abs = _unary("abs", "The absolute value.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "1 / sqrt(x).")
sin = _unary("sin", "The sine of an angle in radians.")
cos = _unary("cos", "The cosine of an angle in radians.")
tan = _unary("tan", "The tangent of an angle in radians.")
asin = _unary("asin", "The inverse sine, in radians.")
acos = _unary("acos", "The inverse cosine, in radians.")
tanh = _unary("tanh", "The hyperbolic tangent.")
exp = _unary("exp", "e to the power x.")
log = _unary("log", "The natural logarithm.")
floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
min = _extreme("min", "The least of the arguments, or of the entries of a single one.")
max = _extreme("max", "The greatest of the arguments, or of the entries of a single one.")
pow = also_named(base="x1", exponent="x2")(_binary("pow", "pow", "x1 to the power x2."))
atan2 = _binary("atan2", "atan2", "The angle of the point (x2, x1), from -pi to pi.")
raw_div = _binary("raw_div", "raw_div", "Division as in C: a quotient of integers is rounded towards zero.")
raw_mod = _binary("raw_mod", "raw_mod", "The remainder as in C: it has the sign of x1.")
bit_shr = _binary("bit_shr", "lshr", "x1 shifted right by x2 bits, with zeros shifted in.")
atomic_add = _atomic("add")
atomic_sub = _atomic("sub")
atomic_mul = _atomic("mul")
atomic_min = _atomic("min")
atomic_max = _atomic("max")
atomic_and = _atomic("and")
atomic_or = _atomic("or")
atomic_xor = _atomic("xor")
_round_away, _round_to_even = unary_elementwise("round"), unary_elementwise("rint")


def round(x: Any, dtype: Any = None) -> Any:
    """Round to the nearest whole number, keeping the type of `x` unless `dtype` is given.

    As in Taichi, a kernel rounds halves away from zero, but a plain Python number goes to the even neighbour.
    """
    rounded = _round_away(x) if scalar.tracing() and not isinstance(x, scalar.NUMBERS) else _round_to_even(x)
    return rounded if dtype is None else cast(rounded, dtype)


def cast(obj: Any, dtype: Any) -> Any:
    """`obj` converted to `dtype`. A float becomes an integer by dropping its fraction."""
    if isinstance(dtype, CompoundType):
        return convert(obj, as_element_type(dtype))
    target = resolve(dtype)
    return elementwise(lambda entry: scalar.cast(entry, target), obj)


DataType.cast = cast


def bit_cast(obj: Any, dtype: Any) -> Any:
    """The bits of `obj` read as `dtype`, which must have the same size."""
    target = resolve(dtype)
    return elementwise(lambda entry: scalar.bit_cast(entry, target), obj)


def select(cond: Any, x1: Any, x2: Any) -> Any:
    """`x1` where `cond` holds and `x2` elsewhere. Both are evaluated."""
    if isinstance(x1, Struct):
        condition, pairs = as_scalar(cond), zip(conform(x1, x1), conform(x2, x1), strict=True)
        return rebuild(x1, [scalar.select(condition, a, b) for a, b in pairs])
    return elementwise(scalar.select, cond, x1, x2)


def zero(x: Any) -> Any:
    """Zeros with the shape and type of `x`."""
    return _constant_like(x, 0)


def one(x: Any) -> Any:
    """Ones with the shape and type of `x`."""
    return _constant_like(x, 1)


def _constant_like(x: Any, number: int) -> Any:
    if isinstance(x, list | tuple):
        x = elementwise(lambda entry: entry, x)
    return rebuild(x, [scalar.cast(number, dtype_of(leaf)) for leaf in leaves(x)])


def random(dtype: Any = float) -> Any:
    """A uniform random number: in [0, 1) for a float type, over the whole range for an integer type."""
    return randomness.random(resolve(dtype))


def randn(dt: Any = None) -> Any:
    """A random number from the standard normal distribution, by the Box-Muller transform."""
    dtype = resolve(float if dt is None else dt)
    if not dtype.is_float:
        raise TypeError(f"randn gives a float, not {dtype}")
    radius = sqrt(-2 * log(1 - random(dtype)))
    return radius * cos(scalar.cast(math.tau, dtype) * random(dtype))


def frexp(x: Any) -> tuple[Any, Any]:
    """(m, e) with x = m * 2**e and 0.5 <= |m| < 1. Zero, infinity and NaN give (x, 0)."""
    value = as_scalar(x)
    if not isinstance(value, Scalar):
        return math.frexp(value)
    dtype = value.dtype
    if not dtype.is_float:
        raise TypeError(f"frexp takes a float, not {dtype}; cast it with float(...)")
    if dtype.bits == 16:
        fraction, exponent = frexp(cast(value, f32))
        return cast(fraction, dtype), exponent
    word, fraction_bits = (u32, 23) if dtype is f32 else (u64, 52)
    top = (1 << dtype.bits - 1 - fraction_bits) - 1
    mask, half = scalar.cast(top << fraction_bits, word), scalar.cast(top // 2 - 1 << fraction_bits, word)
    subnormal = (scalar.bit_cast(value, word) & mask) == 0
    bits = scalar.bit_cast(select(subnormal, value * scalar.cast(2.0**64, dtype), value), word)
    biased = scalar.cast((bits & mask) >> fraction_bits, i32)
    special = (biased == 0) | (biased == top)
    exponent = biased - (top // 2 - 1) - select(subnormal, 64, 0)
    return select(special, value, scalar.bit_cast(bits & ~mask | half, dtype)), select(special, 0, exponent)

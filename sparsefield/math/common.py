"""Functions of scalars: ramps, steps, angles and bits."""

from __future__ import annotations

import math
from typing import Any

from sparsefield.values.algebra import divide
from sparsefield.values.functions import cast, floor, log, max, min
from sparsefield.values.matrix import elementwise
from sparsefield.values.scalar import Scalar, dtype_of, unary


def clamp(x: Any, xmin: Any, xmax: Any) -> Any:
    """min(xmax, max(xmin, x))."""
    return min(xmax, max(xmin, x))


def mix(x: Any, y: Any, a: Any) -> Any:
    """The point a fraction `a` of the way from `x` to `y`."""
    return elementwise(lambda x, y, a: x * (1.0 - a) + y * a, x, y, a)


def step(edge: Any, x: Any) -> Any:
    """1.0 from `edge` upwards and 0.0 below it."""
    return cast(elementwise(lambda edge, x: x >= edge, edge, x), float)


def smoothstep(edge0: Any, edge1: Any, x: Any) -> Any:
    """A cubic ramp from 0 at `edge0` to 1 at `edge1`, flat at both ends."""

    def ramp(low: Any, high: Any, x: Any) -> Any:
        t = clamp(divide(x - low, high - low), 0.0, 1.0)
        return t * t * (3.0 - 2.0 * t)

    return elementwise(ramp, edge0, edge1, x)


def sign(x: Any) -> Any:
    """-1.0, 0.0 or 1.0."""
    return elementwise(lambda x: cast(x > 0, float) - cast(x < 0, float), x)


def fract(x: Any) -> Any:
    """x - floor(x)."""
    return elementwise(lambda x: x - floor(x), x)


def mod(x: Any, y: Any) -> Any:
    """x % y, as a float. It has the sign of `y`."""

    def rest(x: Any, y: Any) -> Any:
        if not dtype_of(x).is_float and not dtype_of(y).is_float:
            x = cast(x, float)
        return math.nan if not isinstance(y, Scalar) and y == 0 else x % y

    return elementwise(rest, x, y)


def log2(x: Any) -> Any:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


def degrees(x: Any) -> Any:
    """Radians to degrees."""
    return elementwise(lambda x: x * (180 / math.pi), x)


def radians(x: Any) -> Any:
    """Degrees to radians."""
    return elementwise(lambda x: x * (math.pi / 180), x)


def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return elementwise(lambda x: unary("isnan", x), x)


def isinf(x: Any) -> Any:
    """Whether `x` is either infinity."""
    return elementwise(lambda x: unary("isinf", x), x)


def popcnt(x: Any) -> Any:
    """The number of bits set in an integer."""
    return elementwise(lambda x: unary("popcnt", x), x)


def clz(x: Any) -> Any:
    """The number of zero bits above an integer's highest set bit."""
    return elementwise(lambda x: unary("clz", x), x)

"""The transcendental functions of kernels. Lanes and scalar code do the same steps, and so get the same bits.

Each reduces its argument exactly and sums a polynomial with fused multiply-adds. A lane whose argument is too
large for that, or is a special case that is rare in practice, gets the C library's own answer instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from math import factorial, inf
from typing import NamedTuple

from sparsefield.dtypes import DataType, f32, f64, i32
from sparsefield.numba_ext.codegen.exact_vectors import Operand, Vector

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")


# A result, and the lanes in which it is not to be trusted.
Outcome = tuple[Vector, Vector | None]


class _Tail(NamedTuple):
    """The later terms of a function's power series, and the range in which they are summed."""

    term: Callable[[int], Fraction]
    low: str
    high: str

    def at(self, x: Vector, count: int) -> Vector:
        return _series(x, _economised(self, count))


# Those of the odd and even functions are in the square of the argument.
_SINE = _Tail(lambda k: Fraction((-1) ** (k + 1), factorial(2 * k + 3)), "0", "0.625")
_COSINE = _Tail(lambda k: Fraction((-1) ** (k + 1), factorial(2 * k + 2)), "0", "0.625")
_ARC_TANGENT = _Tail(lambda k: Fraction((-1) ** (k + 1), 2 * k + 3), "0", "0.172")
_EXPONENTIAL = _Tail(lambda k: Fraction(1, factorial(k + 2)), "-0.347", "0.347")
_LOGARITHM = _Tail(lambda k: Fraction(2, 2 * k + 3), "0", "0.0295")


@cache
def _economised(tail: _Tail, count: int) -> list[float]:
    """A power series in so few coefficients, with its error spread evenly over its range.

    Each higher power in turn is taken out with the Chebyshev polynomial of its degree.
    """
    low, high, zero = Fraction(tail.low), Fraction(tail.high), Fraction(0)
    coefficients = [tail.term(k) for k in range(2 * count)]
    chebyshev = [[Fraction(1)], [-(high + low) / (high - low), 2 / (high - low)]]
    while len(chebyshev) < len(coefficients):
        (shift, scale), before, last = chebyshev[1], *chebyshev[-2:]
        powers = zip([*last, zero], [zero, *last], [*before, zero, zero], strict=True)
        chebyshev.append([2 * (shift * same + scale * lower) - older for same, lower, older in powers])
    while len(coefficients) > count:
        *others, top = chebyshev[len(coefficients) - 1]
        multiple = coefficients.pop() / top
        coefficients = [own - multiple * other for own, other in zip(coefficients, others, strict=True)]
    return list(map(float, coefficients))


def _series(x: Vector, coefficients: Sequence[float]) -> Vector:
    """Two chains, of even and of odd terms, halve the latency."""
    if len(coefficients) < 2:
        return x.like(coefficients[0])
    square, chains = x * x, []
    for terms in (coefficients[1::2], coefficients[::2]):
        chains.append(x.like(terms[-1]))
        for term in reversed(terms[:-1]):
            chains[-1] = chains[-1].fma(square, term)
    return chains[0].fma(x, chains[1])


def _parts(number: Fraction, dtype: DataType, count: int) -> list[float]:
    """Floats whose sum is the number, to `count` times the precision."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(dtype.convert(number - sum(map(Fraction, parts))))
    return parts


def _reduced(x: Vector, multiple: Vector, unit: Fraction, count: int) -> Vector:
    for part in _parts(unit, x.dtype, count):
        x = multiple.fma(-part, x)
    return x


def _nearest(x: Vector, factor: Operand) -> tuple[Vector, Vector]:
    """The whole number nearest to a product, as a float, and in the low bits of an integer."""
    shifted = x.fma(factor, 3 << x.digits - 1)
    return shifted - (3 << x.digits - 1), shifted.recast()


def _past_quarter(x: Vector, parts: int) -> tuple[Vector, Vector]:
    turns, bits = _nearest(x, 2 / _PI)
    return _reduced(x, turns, _PI / 2, parts), bits


def _past_quarter_in_f64(x: Vector) -> list[Vector]:
    """Shaders make their noise from the sines of large `f32`s."""
    r, bits = _past_quarter(x.to(f64), 2)
    return [r.to(f32), bits.to(i32)]


def _quarter_turns(x: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """The sine and cosine of what is left after whole quarter turns, their number, and where `x` is far.

    Each peak is then a cosine near 0, which is exactly 1 there and never above it.
    """
    r, bits = _past_quarter(x, 3)
    if x.dtype is f32:
        r, bits = (abs(x) > 6e4).seldom(lambda: _past_quarter_in_f64(x), [r, bits])
    square = r * r
    sine = (r * square).fma(_SINE.at(square, x.by_size(3, 6)), r)
    cosine = square.fma(_COSINE.at(square, x.by_size(4, 7)), 1)
    return sine, cosine, bits, abs(x) > 1e12


def _sine(x: Vector, is_cosine: bool) -> Outcome:
    sine, cosine, turns, is_far = _quarter_turns(x)
    turns = turns + 1 if is_cosine else turns
    size = cosine.unless((turns & 1).equals(0), sine if is_cosine else sine.unless(x.equals(0), x))
    return (size.recast() ^ (turns & 2) << x.dtype.bits - 2).recast(), is_far


def _tan(x: Vector) -> Outcome:
    sine, cosine, turns, is_far = _quarter_turns(x)
    is_even = (turns & 1).equals(0)
    return (-cosine).unless(is_even, sine.unless(x.equals(0), x)) / sine.unless(is_even, cosine), is_far


def _exponential(x: Vector, terms: int, low: Vector | None = None) -> tuple[Vector, Vector]:
    """`(p, k)` with exp(x + low) = (1 + p) * 2**k."""
    whole, bits = _nearest(x, 1 / _LN2)
    r = _reduced(x, whole, _LN2, 2)
    r = r if low is None else r + low
    p = (r * r).fma(_EXPONENTIAL.at(r, terms), r)
    return p, bits - x.like(3 << x.digits - 1).recast()


def _two_to(k: Vector) -> Vector:
    return (k + k.bias << k.digits).recast()


def _exp(x: Vector) -> Outcome:
    """An underflow is slow on some processors, so a result that would round to 0 is not computed."""
    limit, vanishes = x.by_size(110, 760), x < -x.by_size(104, 746)
    p, k = _exponential(x.unless(x > limit, limit).unless(vanishes, 0), x.by_size(5, 11))
    # In two steps, so that results near either end of the range are rounded once.
    return ((p + 1) * _two_to(k >> 1) * _two_to(k - (k >> 1))).unless(vanishes, 0), None


def _tanh(x: Vector) -> Outcome:
    twice = 2 * abs(x)
    p, k = _exponential(twice.unless(twice > 40, 40), x.by_size(6, 11))
    grown = _two_to(k).fma(p, _two_to(k) - 1)
    return (grown / (grown + 2)).call("copysign", x), None


def _logarithm(x: Vector, terms: int) -> tuple[Vector, Vector, Vector, Vector]:
    """`(e, f, s, tail)` for a normal x = (1 + f) * 2**e, with log(1 + f) = 2 * s + s * tail."""
    bits, least = x.recast(), x.like(0.5**0.5).recast()
    exponent = bits - least >> x.digits
    f = (bits - (exponent << x.digits)).recast() - 1
    s = f / (f + 2)
    square = s * s
    return exponent.to(i32).to(x.dtype), f, s, square * _LOGARITHM.at(square, terms)


def _is_abnormal(x: Vector) -> Vector:
    return ~((x > 2.0 ** (1 - x.bias)) & (x < inf))


def _log(x: Vector) -> Outcome:
    exponent, f, s, tail = _logarithm(x, x.by_size(3, 7))
    high, low = _parts(_LN2, x.dtype, 2)
    return exponent.fma(high, exponent.fma(low, s.fma(tail - f, f))), _is_abnormal(x)


def _pow(x: Vector, y: Vector) -> Outcome:
    if x.dtype is f32:
        exponent, _, s, tail = _logarithm(x.to(f64), 4)
        power = y.to(f64) * exponent.fma(_LN2, s * (tail + 2))
        p, k = _exponential(power.unless(abs(power) > 200, power.like(200).call("copysign", power)), 7)
        value, is_far = _two_to(k).fma(p, _two_to(k)).to(f32), ~(abs(y) < inf)
    else:
        exponent, f, s, tail = _logarithm(x, 8)
        # The logarithm is carried as two floats, since y magnifies its error.
        rest = (-s).fma(f, f - 2 * s) / (f + 2)
        high, low = _parts(_LN2, f64, 2)
        first = exponent * high
        total = first + 2 * s
        small = (
            (first - total + 2 * s) + exponent.fma(high, -first) + exponent.fma(low, s.fma(tail, 2 * rest))
        )
        whole = total + small
        power = y * whole
        p, k = _exponential(power, 11, y.fma(total - whole + small, y.fma(whole, -power)))
        value, is_far = (p + 1) * _two_to(k), ~(abs(power) < 100)
        # The power of two short numbers is often exact, as in 10.0 ** 2, and the C library's then is.
        is_far |= ((x.recast() | y.recast()) & (1 << 36) - 1).equals(0)
    vanishes = x.recast().equals(0) & (y > 0)
    return value.unless(vanishes, 0), (is_far | _is_abnormal(x)) & ~vanishes


def _atan2(y: Vector, x: Vector) -> Outcome:
    is_steep = abs(y) > abs(x)
    small, large = abs(y).unless(is_steep, abs(x)), abs(x).unless(is_steep, abs(y))
    is_past = small > large * (2**0.5 - 1)
    t = small.unless(is_past, small - large) / large.unless(is_past, small + large)
    square = t * t
    angle = (t * square).fma(_ARC_TANGENT.at(square, x.by_size(5, 12)), t)
    angle = angle.unless(is_past, angle + _PI / 4)
    angle = angle.unless(is_steep, _PI / 2 - angle)
    angle = angle.unless(x < 0, _PI - angle)
    return angle.call("copysign", y), _is_abnormal(2 * (small + large))


def _other_side(x: Vector) -> Vector:
    return (-x).fma(x, 1).call("sqrt")


FUNCTIONS: dict[str, Callable[..., Outcome]] = {
    "sin": lambda x: _sine(x, False),
    "cos": lambda x: _sine(x, True),
    "tan": _tan,
    "exp": _exp,
    "tanh": _tanh,
    "log": _log,
    "pow": _pow,
    "atan2": _atan2,
    "atan": lambda x: _atan2(x, x.like(1)),
    "asin": lambda x: _atan2(x, _other_side(x)),
    "acos": lambda x: _atan2(_other_side(x), x),
}

"""The transcendental functions of kernels. Lanes and scalar code do the same steps, and so get the same bits.

Each reduces its argument exactly and sums a Taylor series with fused multiply-adds. A lane whose argument is
too large for that, or is a special case that is rare in practice, gets the C library's own answer instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import factorial, inf
from typing import TypeVar, Union

from sparsefield.dtypes import DataType, f32, f64, i32, i64, u1
from sparsefield.numba_ext.codegen import scalars
from sparsefield.numba_ext.codegen.module import Module, Text, type_of

_Operand = Union["_Vector", float, Fraction]
_Number = TypeVar("_Number", int, float)
_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
# Further calls of one function stay calls: compiling so many copies takes longer than they save.
_MOST_INLINED = 8


def _operator(code: str, is_reflected: bool = False) -> Callable[[_Vector, _Operand], _Vector]:
    def method(self: _Vector, other: _Operand) -> _Vector:
        names = [self.name, self.like(other).name]
        name = scalars.arithmetic(self.text, code, self.dtype, names[::-1] if is_reflected else names)
        return _Vector(self.text, u1 if code in ("lt", "le", "gt", "eq") else self.dtype, name)

    return method


class _Vector:
    """A named vector whose operators write exact instructions."""

    def __init__(self, text: Text, dtype: DataType, name: str) -> None:
        self.text, self.dtype, self.name = text, dtype, name

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "truediv"))
    __radd__, __rsub__, __rmul__ = (_operator(code, True) for code in ("add", "sub", "mul"))
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("and", "or", "xor", "shl", "shr"))
    __lt__, __le__, __gt__, equals = map(_operator, ("lt", "le", "gt", "eq"))

    def like(self, other: _Operand) -> _Vector:
        if isinstance(other, _Vector):
            return other
        return _Vector(
            self.text,
            self.dtype,
            self.text.number(float(other) if self.dtype.is_float else int(other), self.dtype),
        )

    def call(self, name: str, *others: _Operand) -> _Vector:
        given = [(self.text.kind(self.dtype), self.like(x).name) for x in (self, *others)]
        return _Vector(self.text, self.dtype, self.text.intrinsic(name, self.dtype, *given))

    def __neg__(self) -> _Vector:
        return _Vector(self.text, self.dtype, scalars.arithmetic(self.text, "neg", self.dtype, [self.name]))

    def __invert__(self) -> _Vector:
        return self ^ 1

    def __abs__(self) -> _Vector:
        return self.call("fabs")

    def fma(self, factor: _Operand, term: _Operand) -> _Vector:
        return self.call("fma", factor, term)

    def unless(self, condition: _Vector, other: _Operand) -> _Vector:
        return _Vector(
            self.text,
            self.dtype,
            self.text.select(condition.name, self.dtype, self.like(other).name, self.name),
        )

    def to(self, dtype: DataType) -> _Vector:
        return _Vector(self.text, dtype, scalars.convert(self.text, self.name, self.dtype, dtype))

    def recast(self) -> _Vector:
        """A float's bits as an integer, or the other way."""
        dtype = {f32: i32, f64: i64, i32: f32, i64: f64}[self.dtype]
        return _Vector(
            self.text,
            dtype,
            self.text.put(f"bitcast {self.text.kind(self.dtype)} {self.name} to {self.text.kind(dtype)}"),
        )

    def by_size(self, single: _Number, double: _Number) -> _Number:
        return single if self.dtype.bits == 32 else double

    @property
    def digits(self) -> int:
        return int(self.by_size(23, 52))

    @property
    def bias(self) -> int:
        return int(self.by_size(127, 1023))


# A result, and the lanes in which it is not to be trusted.
Outcome = tuple[_Vector, _Vector | None]


def _series(x: _Vector, coefficients: Sequence[float]) -> _Vector:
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


def _reduced(x: _Vector, multiple: _Vector, unit: Fraction, count: int) -> _Vector:
    for part in _parts(unit, x.dtype, count):
        x = multiple.fma(-part, x)
    return x


def _nearest(x: _Vector, factor: _Operand) -> tuple[_Vector, _Vector]:
    """The whole number nearest to a product, as a float, and in the low bits of an integer."""
    shifted = x.fma(factor, 3 << x.digits - 1)
    return shifted - (3 << x.digits - 1), shifted.recast()


def _sine(x: _Vector, is_cosine: bool) -> Outcome:
    turns, parity = _nearest(x.fma(1 / _PI, 0.5), 1) if is_cosine else _nearest(x, 1 / _PI)
    r = _reduced(x, turns - 0.5 if is_cosine else turns, _PI, 3)
    square = r * r
    tail = _series(square, [(-1) ** k / factorial(2 * k + 1) for k in range(1, x.by_size(7, 11))])
    value = (r * square).fma(tail, r)
    value = value if is_cosine else value.unless(x.equals(0), x)
    return (value.recast() ^ parity << x.dtype.bits - 1).recast(), abs(x) > x.by_size(3e4, 1e9)


def _tan(x: _Vector) -> Outcome:
    sine, is_far = _sine(x, False)
    return sine / _sine(x, True)[0], is_far


def _exponential(x: _Vector, terms: int, low: _Vector | None = None) -> tuple[_Vector, _Vector]:
    """`(p, k)` with exp(x + low) = (1 + p) * 2**k."""
    whole, bits = _nearest(x, 1 / _LN2)
    r = _reduced(x, whole, _LN2, 2)
    r = r if low is None else r + low
    p = (r * r).fma(_series(r, [1 / factorial(k) for k in range(2, terms + 1)]), r)
    return p, bits - x.like(3 << x.digits - 1).recast()


def _two_to(k: _Vector) -> _Vector:
    return (k + k.bias << k.digits).recast()


def _exp(x: _Vector, terms: int = 0) -> Outcome:
    """An underflow is slow on some processors, so a result that would round to 0 is not computed."""
    limit, vanishes = x.by_size(110, 760), x < -x.by_size(104, 746)
    p, k = _exponential(x.unless(x > limit, limit).unless(vanishes, 0), terms or x.by_size(7, 13))
    # In two steps, so that results near either end of the range are rounded once.
    return ((p + 1) * _two_to(k >> 1) * _two_to(k - (k >> 1))).unless(vanishes, 0), None


def _tanh(x: _Vector) -> Outcome:
    twice = 2 * abs(x)
    p, k = _exponential(twice.unless(twice > 40, 40), x.by_size(8, 14))
    grown = _two_to(k).fma(p, _two_to(k) - 1)
    return (grown / (grown + 2)).call("copysign", x), None


def _logarithm(x: _Vector, terms: int) -> tuple[_Vector, _Vector, _Vector, _Vector]:
    """`(e, f, s, tail)` for a normal x = (1 + f) * 2**e, with log(1 + f) = 2 * s + s * tail."""
    bits, least = x.recast(), x.like(0.5**0.5).recast()
    exponent = bits - least >> x.digits
    f = (bits - (exponent << x.digits)).recast() - 1
    s = f / (f + 2)
    square = s * s
    return (
        exponent.to(i32).to(x.dtype),
        f,
        s,
        square * _series(square, [2 / (2 * k + 3) for k in range(terms)]),
    )


def _is_abnormal(x: _Vector) -> _Vector:
    return ~((x > 2.0 ** (1 - x.bias)) & (x < inf))


def _log(x: _Vector, terms: int = 0) -> Outcome:
    exponent, f, s, tail = _logarithm(x, terms or x.by_size(4, 10))
    high, low = _parts(_LN2, x.dtype, 2)
    return exponent.fma(high, exponent.fma(low, s.fma(tail - f, f))), _is_abnormal(x)


def _pow(x: _Vector, y: _Vector) -> Outcome:
    if x.dtype is f32:
        power = y.to(f64) * _log(x.to(f64), 6)[0]
        value, is_far = _exp(power, 8)[0].to(f32), ~(abs(y) < inf)
    else:
        exponent, f, s, tail = _logarithm(x, 11)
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
        p, k = _exponential(power, 13, y.fma(total - whole + small, y.fma(whole, -power)))
        value, is_far = (p + 1) * _two_to(k), ~(abs(power) < 100)
        # The power of two short numbers is often exact, as in 10.0 ** 2, and the C library's then is.
        is_far |= ((x.recast() | y.recast()) & (1 << 36) - 1).equals(0)
    vanishes = x.recast().equals(0) & (y > 0)
    return value.unless(vanishes, 0), (is_far | _is_abnormal(x)) & ~vanishes


def _atan2(y: _Vector, x: _Vector) -> Outcome:
    is_steep = abs(y) > abs(x)
    small, large = abs(y).unless(is_steep, abs(x)), abs(x).unless(is_steep, abs(y))
    is_past = small > large * (2**0.5 - 1)
    t = small.unless(is_past, small - large) / large.unless(is_past, small + large)
    square = t * t
    angle = (t * square).fma(
        _series(square, [(-1) ** k / (2 * k + 1) for k in range(1, x.by_size(9, 21))]), t
    )
    angle = angle.unless(is_past, angle + _PI / 4)
    angle = angle.unless(is_steep, _PI / 2 - angle)
    angle = angle.unless(x < 0, _PI - angle)
    return angle.call("copysign", y), _is_abnormal(2 * (small + large))


def _other_side(x: _Vector) -> _Vector:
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


def _define_fallback(module: Module, name: str, code: str, dtype: DataType, width: int, count: int) -> None:
    text, kind, result = Text(module), type_of(dtype, width), "poison"
    if not width:
        result = module.target.library_math(text, code, dtype, [(kind, f"%x{k}") for k in range(count)])
    for lane in range(width):
        given = [(type_of(dtype), text.put(f"extractelement {kind} %x{k}, i32 {lane}")) for k in range(count)]
        scalar = module.target.library_math(text, code, dtype, given)
        result = text.put(f"insertelement {kind} {result}, {type_of(dtype)} {scalar}, i32 {lane}")
    text.do(f"ret {kind} {result}")
    parameters = ", ".join(f"{kind} %x{k}" for k in range(count))
    text.finish(f"internal {kind} {name}({parameters}) nounwind cold noinline")


def _define(module: Module, name: str, code: str, dtype: DataType, width: int, count: int) -> None:
    text, kind = Text(module), type_of(dtype, width)
    parameters = ", ".join(f"{kind} %x{k}" for k in range(count))
    with text.widened(width):
        value, is_odd = FUNCTIONS[code](*[_Vector(text, dtype, f"%x{k}") for k in range(count)])
        if is_odd is not None:
            _define_fallback(module, name + ".odd", code, dtype, width, count)
            bits = text.put(f"bitcast {text.kind(u1)} {is_odd.name} to i{width or 1}")
            is_usual = text.put(f"icmp eq i{width or 1} {bits}, 0")
            text.do(f"br i1 {is_usual}, label %usual, label %odd{module.likely()}")
            text.begin("odd")
            exact = _Vector(text, dtype, text.put(f"call {kind} {name}.odd({parameters})"))
            text.do(f"ret {kind} {value.unless(is_odd, exact).name}")
            text.begin("usual")
    text.do(f"ret {kind} {value.name}")
    manner = "inlinehint" * bool(width)
    text.finish(f"internal {kind} {name}({parameters}) nounwind willreturn memory(none) {manner}")


def call_math(text: Text, code: str, dtype: DataType, width: int, arguments: list[str]) -> str:
    module, kind, name = text.module, type_of(dtype, width), f"@{code}.{dtype}x{width}"
    if name not in module.definitions:
        module.definitions[name] = name
        _define(module, name, code, dtype, width, len(arguments))
    module.calls[name] += 1
    given = ", ".join(f"{kind} {argument}" for argument in arguments)
    manner = " noinline" * (module.calls[name] > _MOST_INLINED)
    return text.put(f"call {kind} {name}({given}){manner}")

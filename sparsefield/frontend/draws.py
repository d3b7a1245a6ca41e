"""Python's `random` and `numpy.random` in a kernel: each call draws anew, from the stream of `sf.random`."""

from __future__ import annotations

import inspect
import math
import random
from collections.abc import Callable
from typing import Any

from sparsefield.dtypes import f64, i64, u64
from sparsefield.frontend.arrays import Array, captured
from sparsefield.frontend.func import func
from sparsefield.values import functions
from sparsefield.values.functions import cast, exp, log, randn, select, sqrt
from sparsefield.values.matrix import Matrix, elementwise
from sparsefield.values.picking import pick
from sparsefield.values.scalar import SCALARS, Scalar, binary, dtype_of, report, typed, unary

Draw = Callable[..., Any]
_INSTEAD = "use sf.random() or sf.randn(), or draw an array in Python and pass it"


def _require(holds: Any, what: str) -> None:
    if isinstance(holds, Scalar):
        report(holds, "value", f"a random draw needs {what}")
    elif not holds:
        raise ValueError(f"a random draw needs {what}")


def _open() -> Any:
    """Uniform on (0, 1), in f64, so that a logarithm of it is finite and has a long tail."""
    return (cast(functions.random(u64) >> 12, f64) + 0.5) * 2.0**-52


def _real(draw: Draw) -> Draw:
    """The result is `default_fp`, or the type of a wider parameter."""

    def narrowed(*given: Any, **named: Any) -> Any:
        kinds = [dtype_of(x) for x in (0.0, *given, *named.values()) if x is not None]
        return cast(draw(*given, **named), f64 if f64 in kinds else float)

    return narrowed


def _randrange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if any(dtype_of(bound).is_float for bound in (start, stop, step)):
        raise TypeError("the bounds of a random integer must be integers; write int(...)")
    _require(((step > 0) & (start < stop)) | ((step < 0) & (start > stop)), "a range that is not empty")
    is_wide = any(
        bound.dtype.max > dtype_of(0).max if isinstance(bound, Scalar) else abs(bound) > dtype_of(0).max + 1
        for bound in (start, stop)
    )
    start, stop, step = (typed(bound, i64) for bound in (start, stop, step))
    span, stride = typed(select(step > 0, stop - start, start - stop), u64), typed(abs(step), u64)
    count = binary("max", (span - 1) // binary("max", stride, 1) + 1, 1)
    return cast(start + typed(_below(count), i64) * step, i64 if is_wide else int)


@func
def _below(count: Any) -> Any:
    """Draws that would make low remainders likelier are made again."""
    bits, least = functions.random(u64), -count % count
    while bits < least:
        bits = functions.random(u64)
    return bits % count


def _numpy_randint(low: Any, high: Any = None) -> Any:
    return _randrange(low, high)


def _getrandbits(k: Any) -> Any:
    _require((k >= 0) & (k <= 64), "0 to 64 bits")
    bits = select(k > 0, functions.random(u64) >> 64 - k, 0)
    return bits if isinstance(k, Scalar) or k == 64 else cast(bits, int if k < 32 else i64)


@func
def _unit_gamma(shape: Any) -> Any:
    """Marsaglia and Tsang's method. A shape under 1 is drawn one higher and scaled down."""
    d = select(shape < 1, shape + 1, shape) - 1 / 3
    cube = cast(1, f64)
    while 0 < d < math.inf:
        x = randn(f64)
        cube = (1 + x / sqrt(9 * d)) ** 3
        if cube > 0 and log(_open()) < x * x / 2 + d * (1 - cube + log(cube)):
            break
    return d * cube * (_open() ** (1 / shape) if shape < 1 else 1)


def _gamma(shape: Any, scale: Any = 1.0) -> Any:
    _require((shape >= 0) & (scale >= 0), "a shape and a scale that are not negative")
    return _unit_gamma(cast(shape, f64)) * scale


def _beta(a: Any, b: Any) -> Any:
    _require((a > 0) & (b > 0), "positive parameters")
    first = _gamma(a)
    return select(first > 0, first / (first + _gamma(b)), 0)


def _triangular(low: Any = 0.0, high: Any = 1.0, mode: Any = None) -> Any:
    u, width = _open(), cast(high - low, f64)
    peak = 0.5 if mode is None else select(width == 0, 0.5, (mode - low) / width)
    return select(u < peak, low + width * sqrt(u * peak), high - width * sqrt((1 - u) * (1 - peak)))


@func
def _von_mises(mu: Any, kappa: Any, below: Any) -> Any:
    """Best and Fisher's method, on the turn that begins so far below 0."""
    angle = (2 * _open() - 1) * math.pi
    half = 0.5 / cast(kappa, f64)
    r = half + sqrt(1 + half * half)
    while kappa > 1e-6:
        z = functions.cos(_open() * math.pi)
        gap = z / (r + z)
        if _open() <= (1 - gap) * exp(gap):
            angle = select(angle < 0, -1, 1) * functions.acos((1 / r + z) / (1 + z / r))
            break
    return (mu + angle + below) % math.tau - below


def _choice(seq: Any) -> Any:
    if isinstance(seq, SCALARS):
        return _randrange(seq)
    if isinstance(seq, range):
        return _randrange(seq.start, seq.stop, seq.step)
    if isinstance(seq, Matrix | list | tuple):
        index = _randrange(len(seq))
        return elementwise(lambda *options: pick(options, index), *seq)
    array = seq if isinstance(seq, Array) else captured(seq)
    return array[_randrange(array.shape[0])]


def _uniform(low: Any = 0.0, high: Any = 1.0) -> Any:
    return low + (high - low) * functions.random(f64 if f64 in map(dtype_of, (low, high)) else float)


def _normal(loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + scale * randn(f64 if f64 in map(dtype_of, (loc, scale)) else float)


def _laplace(loc: Any = 0.0, scale: Any = 1.0) -> Any:
    return loc + scale * log(_open() / _open())


_PYTHON_REALS: dict[str, Draw] = {
    "random": lambda: functions.random(),
    "uniform": lambda a, b: _uniform(a, b),
    **dict.fromkeys(("gauss", "normalvariate"), lambda mu=0.0, sigma=1.0: _normal(mu, sigma)),
    "lognormvariate": lambda mu, sigma: exp(_normal(mu, sigma)),
    "expovariate": lambda lambd=1.0: -log(_open()) / lambd,
    "gammavariate": lambda alpha, beta: _gamma(alpha, beta),
    "betavariate": lambda alpha, beta: _beta(alpha, beta),
    "paretovariate": lambda alpha: exp(-log(_open()) / alpha),
    "weibullvariate": lambda alpha, beta: alpha * exp(log(-log(_open())) / beta),
    "vonmisesvariate": lambda mu, kappa: _von_mises(mu, kappa, 0.0),
    "triangular": _triangular,
}
_NUMPY_REALS: dict[str, Draw] = {
    **dict.fromkeys(("random", "random_sample", "ranf", "sample", "rand"), lambda: functions.random()),
    **dict.fromkeys(("randn", "standard_normal"), lambda: randn()),
    "uniform": _uniform,
    "normal": _normal,
    "lognormal": lambda mean=0.0, sigma=1.0: exp(_normal(mean, sigma)),
    "standard_exponential": lambda: -log(_open()),
    "exponential": lambda scale=1.0: -log(_open()) * scale,
    "standard_gamma": lambda shape: _gamma(shape),
    "gamma": _gamma,
    "beta": _beta,
    "chisquare": lambda df: _gamma(df / 2, 2),
    "f": lambda dfnum, dfden: _gamma(dfnum / 2) * dfden / (_gamma(dfden / 2) * dfnum),
    "standard_t": lambda df: randn() * sqrt(df / _gamma(df / 2, 2)),
    "standard_cauchy": lambda: functions.tan((_open() - 0.5) * math.pi),
    "gumbel": lambda loc=0.0, scale=1.0: loc - scale * log(-log(_open())),
    "laplace": _laplace,
    "logistic": lambda loc=0.0, scale=1.0: loc + scale * log(1 / _open() - 1),
    "pareto": lambda a: unary("expm1", -log(_open()) / a),
    "power": lambda a: exp(log(_open()) / a),
    "rayleigh": lambda scale=1.0: scale * sqrt(-2 * log(_open())),
    "weibull": lambda a: exp(log(-log(_open())) / a),
    "triangular": lambda left, mode, right: _triangular(left, right, mode),
    "vonmises": lambda mu, kappa: _von_mises(mu, kappa, cast(math.pi, f64)),
}
_PYTHON: dict[str, Draw] = {name: _real(draw) for name, draw in _PYTHON_REALS.items()} | {
    "randrange": _randrange,
    "randint": lambda a, b: _randrange(a, b + 1),
    "getrandbits": _getrandbits,
    "choice": _choice,
}
_NUMPY: dict[str, Draw] = {name: _real(draw) for name, draw in _NUMPY_REALS.items()} | {
    "randint": _numpy_randint,
    "choice": _choice,
}


def draw(function: Any, arguments: list[Any], keywords: dict[str, Any], through_numba: Draw) -> Any:
    """A call to a function of `random` or `numpy.random`, or to a method of one of their generators."""
    import numpy.random

    name = function.__name__
    if name == "seed":
        raise TypeError("a kernel cannot seed a generator; pass random_seed to sf.init")
    if function == getattr(random, name, None):
        if name not in _PYTHON:
            raise TypeError(f"random.{name} is not offered in a kernel; {_INSTEAD}")
        return _PYTHON[name](*arguments, **keywords)
    if function != getattr(numpy.random, name, None):
        raise TypeError(
            f"a generator object lives in Python, so a kernel would get one frozen number from it; {_INSTEAD}"
        )
    is_scalar = name == "choice" or all(isinstance(x, SCALARS) for x in (*arguments, *keywords.values()))
    if name in _NUMPY and is_scalar and _takes(_NUMPY_REALS.get(name) or _NUMPY[name], arguments, keywords):
        return _NUMPY[name](*arguments, **keywords)
    return through_numba(function, arguments, keywords)


def _takes(function: Draw, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True

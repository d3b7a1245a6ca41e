"""Each scalar operation against NumPy, with an operand that is constant, loop-invariant or varying.

The three take different paths: folding, hoisting and range analysis, and vector lanes. By default a seeded
sample of the constants is compiled; `SPARSEFIELD_LONG_TESTS=1` compiles them all.
"""

import math
import operator
import os
import random

import numpy as np
import pytest

import sparsefield as sf

IS_LONG = bool(os.environ.get("SPARSEFIELD_LONG_TESTS"))
INTEGERS = [sf.i8, sf.i16, sf.i32, sf.i64, sf.u8, sf.u16, sf.u32, sf.u64]
FLOATS = [sf.f16, sf.f32, sf.f64]


def edges(t):
    if not t.is_float:
        values = {0, 1, 2, 3, 7, 41, 64, t.max, t.max - 1, t.max // 2 + 1, t.min, t.min + 1}
        return np.array(sorted(values | ({-1, -2, -7} if t.is_signed else set())), t)
    about = np.finfo(t.dtype)
    sizes = [0.1, 0.5, 1, 2, 3, 7.25, 41, 2**about.nmant + 1, about.max, about.tiny, about.smallest_subnormal]
    return np.array([0, math.nan, math.inf, -math.inf, *sizes, *[-size for size in sizes]], t)


def same(function):
    return function, function


def count(b):
    return b & b.dtype.type(8 * b.itemsize - 1)


def unsigned(a):
    return a.view(f"u{a.itemsize}")


def by_nonzero(function):
    return lambda a, b: function(a, sf.select(b == 0, sf.one(b), b))


def numpy_by_nonzero(function):
    return lambda a, b: function(a, np.where(b == 0, 1, b).astype(b.dtype))


COMMON = {name: same(getattr(operator, name)) for name in "add sub mul lt le gt ge eq ne".split()} | {
    "min": (sf.min, np.fmin),
    "max": (sf.max, np.fmax),
    "neg": same(lambda a, b: -b),
    "abs": same(lambda a, b: abs(b)),
    "not": (lambda a, b: b == 0, lambda a, b: np.logical_not(b)),
    "select": (lambda a, b: sf.select(b, a, b), lambda a, b: np.where(b, a, b)),
}
OF_INTEGERS = {name: same(getattr(operator, name)) for name in "and_ or_ xor".split()} | {
    "invert": same(lambda a, b: ~b),
    "shl": (operator.lshift, lambda a, b: a << count(b)),
    "shr": (operator.rshift, lambda a, b: a >> count(b)),
    "bit_shr": (sf.bit_shr, lambda a, b: (unsigned(a) >> unsigned(count(b))).view(a.dtype)),
    "floordiv": (by_nonzero(operator.floordiv), numpy_by_nonzero(operator.floordiv)),
    "mod": (by_nonzero(operator.mod), numpy_by_nonzero(operator.mod)),
    "raw_mod": (by_nonzero(sf.raw_mod), numpy_by_nonzero(np.fmod)),
    "raw_div": (by_nonzero(sf.raw_div), numpy_by_nonzero(lambda a, b: (a - np.fmod(a, b)) // b)),
    "pow": (lambda a, b: a ** sf.max(b, sf.zero(b)), lambda a, b: a ** np.maximum(b, 0)),
    "popcnt": (lambda a, b: sf.math.popcnt(b), lambda a, b: np.bitwise_count(unsigned(b))),
    "clz": (
        lambda a, b: sf.math.clz(b),
        lambda a, b: np.array([8 * b.itemsize - int(x).bit_length() for x in unsigned(b)]),
    ),
    "narrowed": (lambda a, b: sf.i8(a + b) < sf.u8(b), lambda a, b: (a + b).astype("u1") < b.astype("u1")),
    "widened": (lambda a, b: sf.i64(a + b) >> 33, lambda a, b: (a + b).astype("i8") >> 33),
    "as_float": (lambda a, b: sf.f32(a) < sf.f64(b), lambda a, b: a.astype("f4") < b.astype("f8")),
}
OF_FLOATS = {name: same(getattr(operator, name)) for name in "truediv floordiv mod".split()} | {
    "raw_mod": (sf.raw_mod, np.fmod),
    "sqrt": (lambda a, b: sf.sqrt(b), lambda a, b: np.sqrt(b)),
    "floor": (lambda a, b: sf.floor(b), lambda a, b: np.floor(b)),
    "ceil": (lambda a, b: sf.ceil(b), lambda a, b: np.ceil(b)),
    "isnan": (lambda a, b: sf.math.isnan(b), lambda a, b: np.isnan(b)),
    "isinf": (lambda a, b: sf.math.isinf(b), lambda a, b: np.isinf(b)),
    "pow": (operator.pow, np.power),
    "atan2": (sf.atan2, np.atan2),
    **{
        name: (lambda a, b, name=name: getattr(sf, name)(b), lambda a, b, name=name: getattr(np, name)(b))
        for name in "sin cos tan asin acos tanh exp log".split()
    },
}
# These are right to a few units in the last place, and the others exactly.
ROUNDED = "pow atan2 sin cos tan asin acos tanh exp log".split()


def table(t):
    return COMMON | (OF_FLOATS if t.is_float else OF_INTEGERS)


@sf.func
def both_ways(t, out, i, a, b):
    for row, (ours, _) in sf.static(enumerate(table(t).values())):
        out[row, 0, i] = t(ours(a, b))
        out[row, 1, i] = t(ours(b, a))


@sf.jit
def varying(t: sf.template(), out, left, right):
    for i in left:
        both_ways(t, out, i, left[i], right[i])


@sf.jit
def invariant(t: sf.template(), out, left, right):
    for i in left:
        both_ways(t, out, i, left[i], right)


@sf.jit
def constant(t: sf.template(), out, left, right: sf.template()):
    for i in left:
        both_ways(t, out, i, left[i], t(right))


@sf.jit
def constants(t: sf.template(), out, left: sf.template(), right: sf.template()):
    for i in sf.static(range(len(left))):
        both_ways(t, out, i, t(left[i]), t(right))


def check(kernel, t, left, right):
    a, b = np.broadcast_arrays(np.asarray(left, t), np.asarray(right, t))
    out = np.zeros((len(table(t)), 2, len(a)), t)
    kernel(t, out, left, right)
    for (name, (_, numpys)), rows in zip(table(t).items(), out, strict=True):
        for found, (x, y) in zip(rows, ((a, b), (b, a)), strict=True):
            with np.errstate(all="ignore"):
                wanted = numpys(x.copy(), y.copy()).astype(t)
                is_right = (found == wanted) | (found != found) & (wanted != wanted)
                if t.is_float and name in ROUNDED:
                    is_right |= abs(found - wanted) <= 4 * np.spacing(abs(wanted))
            wrong = [(x[k], y[k], found[k], wanted[k]) for k in np.flatnonzero(~is_right)]
            assert not wrong, f"{name}: (a, b, found, wanted) are {wrong[:4]}"


@pytest.fixture(params=[True, False] if IS_LONG else [True], ids=["fast", "strict"][: 1 + IS_LONG])
def math_mode(request, init):
    init(fast_math=request.param)


def sample(items, count, seed):
    return items if IS_LONG else random.Random(str(seed)).sample(items, count)


@pytest.mark.parametrize("t", sample(INTEGERS, 1, 1) + FLOATS[: 3 if IS_LONG else 2], ids=str)
def test_varying_and_invariant_operands(math_mode, t):
    values = edges(t)
    check(varying, t, *[grid.ravel() for grid in np.meshgrid(values, values)])
    for value in values:
        check(invariant, t, np.tile(values, 3), value)


@pytest.mark.parametrize("t", sample(INTEGERS, 1, 2) + FLOATS[0 if IS_LONG else 2 :], ids=str)
def test_constant_operands(math_mode, t):
    values = edges(t).tolist()
    for value in sample(values, 1, t):
        check(constant, t, np.tile(edges(t), 3), value)
        check(constants, t, tuple(random.Random(repr(value)).sample(values, 3)), value)


@pytest.mark.parametrize("t", FLOATS[1:], ids=str)
def test_remainders_and_quotients_are_numpys_at_every_scale(t):
    @sf.jit
    def divide(a, b, out):
        for i in a:
            out[0, i], out[1, i] = a[i] % b[i], a[i] // b[i]
            out[2, i], out[3, i] = a[i] % 1, a[i] // -4
            out[4, i], out[5, i] = sf.math.mod(a[i], 0.1), a[i] // 0.1

    rng, n = np.random.default_rng(0), 20_000
    b = (rng.normal(size=n) * 2.0 ** rng.integers(-20, 20, n)).astype(t)
    quotients = rng.normal(size=n) * 2.0 ** rng.integers(-30, 60, n)
    # Half lie within a rounding of a whole multiple, where the rounded quotient misleads.
    a = (b * np.where(np.arange(n) % 2, quotients, np.rint(quotients))).astype(t)
    out = np.zeros((6, n), t)
    divide(a, b, out)
    tenth = t.dtype.type(0.1)
    np.testing.assert_array_equal(out[::2], [a % b, a % 1, a % tenth])
    wanted = np.array([a // b, a // -4, a // tenth])
    is_small = abs(wanted) < 2.0 ** (np.finfo(t.dtype).nmant - 2)
    np.testing.assert_array_equal(out[1::2][is_small], wanted[is_small])
    np.testing.assert_allclose(out[1::2], wanted, rtol=4 * np.finfo(t.dtype).eps)
    assert np.array_equal(np.signbit(out[0]), np.signbit(b))


def test_truth_values_and_overflowing_literals():
    @sf.jit
    def run(a: bool, b: bool):
        return a & b, a | b, a ^ b, ~a, a * b, a // b, a % b, a < b, a**b, b**a, 0.0**-1, -(10.0**400)

    assert run(False, True) == (0, 1, 1, 1, 0, 0, 0, 1, 0, 1, math.inf, -math.inf)
    assert run(True, True)[:10] == (1, 1, 0, 0, 1, 1, 0, 0, 1, 1)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32])
def test_dividing_by_a_constant_floors_at_both_ends(dtype, init):
    init(disabled_passes=["lanes"])
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    given, divisors = np.array([least, least + 1, -7, -6, -1, 0, 5, most - 1, most], dtype), (3, 7, most)

    @sf.jit
    def divide(a, out):
        for i in a:
            for k, divisor in sf.static(enumerate(divisors)):
                out[k, i, 0], out[k, i, 1] = a[i] // divisor, sf.i64(a[i]) % divisor

    divide(given, out := np.zeros((3, len(given), 2), np.int64))
    assert out.tolist() == [[list(divmod(int(a), int(b))) for a in given] for b in divisors]

import math

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf


@pytest.mark.parametrize("dtype, rtol", [(np.float32, 1e-6), (np.float64, 1e-14)])
def test_real_functions_match_numpy(evaluate, dtype, rtol):
    names = "abs sqrt sin cos tan asin acos tanh exp log floor ceil".split()
    x, y = np.array([0.1, 0.6, 0.9], dtype), np.array([-2, 0.5, 3], dtype)

    def every(module, x, y):
        return *(getattr(module, name)(x) for name in names), module.atan2(x, y), module.pow(x, y)

    got = evaluate(lambda x, y: (*every(sf, x, y), sf.rsqrt(x)), x, y)
    assert_allclose(got, (*every(np, x, y), x**-0.5), rtol=rtol)


def test_rounding_and_casts(evaluate):
    def rounded(x):
        return sf.floor(x, int), sf.ceil(x, dtype=sf.i64), sf.round(x * 1.1), sf.cast(x, int), sf.i8(x * 2)

    got = evaluate(rounded, [-2.5, 0.5, 1.25])
    assert [x.tolist() for x in got] == [[-3, 0, 1], [-2, 1, 2], [-3, 1, 1], [-2, 0, 1], [-5, 1, 2]]
    assert [x.dtype.kind for x in got] == list("iifii")


def test_halves_round_outwards_at_run_time_and_to_even_as_python_numbers(evaluate_in_kernel):
    assert evaluate_in_kernel(lambda x: (sf.round(x), sf.round(-x), sf.round(2.5)), 2.5) == (3, -3, 2)
    assert sf.round(sf.Vector([2.5, 3.5]), int).to_list() == [2, 4]


def test_integer_functions(evaluate):
    got = evaluate(lambda a: (sf.raw_div(a, 2), sf.raw_mod(a, 2), sf.bit_shr(a, 28)), [-7, 7])
    assert_array_equal(got, [[-3, 3], [-1, 1], [15, 0]])


def test_bit_cast(evaluate):
    assert evaluate(lambda x: sf.bit_cast(x, sf.u32), [1.0, -2.0]).tolist() == [0x3F800000, 0xC0000000]


def test_min_max_select_zero_and_one_broadcast(evaluate):
    def mixed(v, k):
        return sf.min(v, k, [9, 9, 0]), sf.max(k, v), sf.select(v > k, v, -1), sf.zero(v), sf.one(v)

    assert_array_equal(evaluate(mixed, [1, 5, 3], 2), [[1, 2, 0], [2, 5, 3], [-1, 5, 3], [0] * 3, [1] * 3])


def test_select_chooses_between_structs(evaluate):
    assert evaluate(lambda k: sf.select(k > 0, sf.Struct(a=1, b=2), sf.Struct(b=4, a=3)).a, -1) == 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_frexp(evaluate, dtype):
    limits = np.finfo(dtype)
    x = np.array([10, -0.3, 0.5, 0, np.inf, limits.max, limits.tiny, limits.smallest_subnormal * 3], dtype)
    got = evaluate(lambda x: tuple(part for entry in x for part in sf.frexp(entry)), x)
    assert list(got) == [part for entry in x.tolist() for part in math.frexp(entry)]


def test_atomics_update_each_entry_and_return_the_old_vector():
    names = "add sub mul min max and or xor".split()
    atomics = [getattr(sf, f"atomic_{name}") for name in names]
    x, old = sf.Vector.field(2, int, len(names)), sf.Vector.field(2, int, len(names))
    x.fill([12, 5])

    @sf.jit
    def run():
        for k in sf.static(range(len(atomics))):
            old[k] = atomics[k](x[k], 6)

    run()
    assert x.to_numpy().tolist() == [[18, 11], [6, -1], [72, 30], [6, 5], [12, 6], [4, 4], [14, 7], [10, 3]]
    assert old.to_numpy().tolist() == [[12, 5]] * len(names)


@pytest.mark.parametrize("dtype", [sf.f32, sf.f64])
def test_randn_is_standard_normal(dtype):
    x = sf.field(dtype, 20_000)

    @sf.jit
    def draw():
        for i in x:
            x[i] = sf.randn(dtype)

    draw()
    assert scipy.stats.kstest(x.to_numpy(), "norm").statistic < 0.02


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: sf.atomic_add(1, 2), "in a kernel"),
        (lambda: sf.max(), "at least one"),
        (lambda: sf.sqrt("4"), "not str"),
        (lambda: sf.min([1, 2], [1, 2, 3]), "2-vector with a 3-vector"),
        (lambda: sf.randn(int), "gives a float"),
        (lambda: sf.cast(1, str), "not a scalar type"),
    ],
)
def test_bad_input_says_what_is_wrong(action, message):
    with pytest.raises(TypeError, match=message):
        action()

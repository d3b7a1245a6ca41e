"""Loops whose clamped or wrapped indices are plain but for their first and last iterations."""

import numpy as np
import pytest
from optimised import Code, dense

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
SPLIT = "apart from its edges"


@sf.func
def clamped(i, n):
    return max(0, min(i, n - 1))


@sf.func
def periodic(i, n):
    return (i + n) % n


@sf.func
def wrapped(i, n):
    at = i
    if i < 0:
        at = n - 1
    elif i >= n:
        at = 0
    return at


MODELS = {
    clamped: lambda i, n: i.clip(0, n - 1),
    periodic: lambda i, n: (i + np.int32(n)) % n,
    wrapped: lambda i, n: np.where(i < 0, n - 1, np.where(i >= n, 0, i)),
}


@pytest.mark.parametrize("way", MODELS, ids=["clamped", "periodic", "wrapped"])
def test_any_length_and_any_shift_give_what_the_plain_loop_gives(way):
    shift = sf.field(sf.i32, ())

    @sf.jit
    def neighbours(x, out):
        for i in range(x.shape[0]):
            out[i] = x[way(i - 1, x.shape[0])] * 1000 + x[way(i + shift[None], x.shape[0])]

    for n in (0, 1, 2, 3, 41, 70_001):
        for shift[None] in (0, 2, -3, 40, 2**31 - 9, -(2**31)):
            x, out, i = np.arange(n, dtype=np.int32), np.zeros(n, np.int32), np.arange(n, dtype=np.int32)
            neighbours(x, out)
            below, beside = (MODELS[way](i + np.int32(step), max(n, 1)) for step in (-1, shift[None]))
            np.testing.assert_array_equal(out, below * 1000 + beside)
    assert SPLIT in neighbours.explain()


def test_the_interior_has_no_choice_left_and_the_order_stays():
    x = dense(range(50))

    @sf.jit
    def smear():
        sf.loop_config(serialize=True)
        for i in range(50):
            x[i] += x[wrapped(i - 1, 50)] - x[clamped(i + 2, 50)]

    smear()
    expected = list(range(50))
    for i in range(50):
        expected[i] += expected[i - 1] - expected[min(i + 2, 49)]
    assert x.to_numpy().tolist() == expected
    assert SPLIT in smear.explain() and not Code(smear).innermost() & {"select", "min", "max", "check"}


def test_an_index_that_is_outside_only_in_the_interior_still_raises():
    x, short = dense(range(50)), dense(range(30))

    @sf.jit
    def read():
        for i in x:
            x[i] = short[(i + 1) % 50]

    with pytest.raises(IndexError, match="30"):
        read()
    assert SPLIT in read.explain()


@pytest.mark.parametrize("hazard", ["the middle", "no index", "a break"])
def test_what_is_left_whole(hazard):
    x, out = dense(range(100)), dense([0] * 100)

    @sf.jit
    def run():
        sf.loop_config(serialize=True)
        for i in range(100):
            if sf.static(hazard == "the middle"):
                out[i] = x[min(i, 50)]
            elif sf.static(hazard == "no index"):
                out[i] = min(x[i], min(i + 1, 99), 50)
            else:
                if i == 100 + x[0]:
                    break
                out[i] = min(x[min(i + 1, 99)] - 1, 50)

    run()
    assert out.to_numpy().tolist() == np.minimum(range(100), 50).tolist()
    assert SPLIT not in run.explain()


@pytest.mark.parametrize("divisor", [1, 3, 7, 8, 100])
def test_a_divisor_too_small_to_cut_at_still_divides(divisor):
    x, out = dense(np.arange(500) ** 2), dense([0] * 500)

    @sf.jit
    def spread(m: int):
        for i in out:
            out[i] = x[i // m] + x[i % m]

    spread(divisor)
    assert out.to_numpy().tolist() == [(i // divisor) ** 2 + (i % divisor) ** 2 for i in range(500)]


def test_a_divisor_may_itself_be_a_quotient():
    x, out = dense(np.arange(500) ** 2), dense([0] * 500)

    @sf.jit
    def spread(m: int):
        for i in out:
            out[i] = x[i % (i // m + 1)]

    for m in (2, 40):
        spread(m)
        assert out.to_numpy().tolist() == [(i % (i // m + 1)) ** 2 for i in range(500)]

"""A sum takes the type of its terms, and is safe in a parallel loop however it is spelt."""

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.filterwarnings("error::sparsefield.CompileWarning")
TENTHS = np.full(1000, 0.1)


def operations(kernel):
    from sparsefield.tracing.program import nested

    return [operation[0] for operation in nested(kernel._last()[0].top.operations)]


@sf.func
def plus(a, b):
    return a + b


@sf.func
def add_into(total: sf.template(), term):
    total += term


@sf.func
def total_of(a):
    s = 0
    for i in range(a.shape[0]):
        s = s + a[i]
    return s


def test_a_literal_takes_the_type_of_the_sum():
    @sf.jit
    def run(a):
        s, t, low, product, lent = 0.0, 0, 1e9, 1, 0
        v, record = sf.Vector([0, 0]), sf.Struct(count=0, mass=0)
        for i in a:
            s += a[i]
            t = a[i] + t
            low = min(low, a[i])
            v[i % 2] -= a[i]
            record.count += 1
            sf.atomic_add(record.mass, a[i])
            add_into(lent, a[i])
        for _ in sf.static(range(3)):
            product *= 0.5
        return (s, t, -v.sum(), record.mass, lent), low, product, record.count

    sums, low, product, count = run(TENTHS)
    assert sums == pytest.approx([100] * 5, abs=1e-10)
    assert (low, product, count, type(count)) == (0.1, 0.125, 1000, int)


def test_integer_sums_widen():
    @sf.jit
    def run(big: sf.i64, unsigned: sf.u32):
        s, mask, up, down, hits = 0, 0, 0, 0, False
        for _ in range(4):
            s += big
            mask |= big
            up += unsigned
            down -= unsigned
            hits += big > 0
        return s, mask, up, down, hits

    assert run(2**40, 2**31) == (2**42, 2**40, 2**33, -(2**33), 4)


def test_each_call_and_each_unrolled_copy_has_its_own_type():
    @sf.jit
    def run(whole, real):
        for a in sf.static((whole, real, whole)):
            s = 0
            for i in range(a.shape[0]):
                s = s + a[i]
            sf.static_assert(s.dtype == a.dtype)
        return total_of(whole), total_of(real), total_of(whole)

    first, second, third = run(np.full(3, 2**24 + 1, np.int32), TENTHS)
    assert first == third == 3 * (2**24 + 1) and second == pytest.approx(100, abs=1e-10)


def test_code_before_the_sum_sees_the_wide_type(capsys):
    @sf.jit
    def run(step: sf.f64):
        sf.static_print("traced")
        t, lagging, last, rounds = 0, 0, sf.f64(0), 0
        while t < 1:
            last = t
            lagging += t
            t += step
            rounds += 1
        return rounds, last, lagging

    assert run(0.25) == (4, 0.75, 1.5)
    assert capsys.readouterr().out == "traced\n"


def test_a_sum_that_nothing_has_read_is_traced_once():
    traces = []

    @sf.jit
    def run(a):
        traces.append(1)
        s = 0
        for i in a:
            for _ in range(2):
                s += a[i]
        return s

    assert run(TENTHS) == pytest.approx(200, abs=1e-10) and len(traces) == 1


def test_what_is_typed_or_serves_as_an_index_stays_an_integer():
    start = 0

    @sf.jit
    def run(a, x: float):
        index, cast, named, halved = 0, int(0), start, 7  # noqa: UP018
        annotated: int = 0
        index += sf.floor(x)
        cast += x
        named += x
        annotated += x
        halved /= 2
        return a[index + 1], cast, named, annotated, halved

    with pytest.warns(sf.CompileWarning, match="drops the fraction"):
        assert run(np.arange(5), 2.5) == (3, 2, 2, 2, 3)


def test_every_spelling_of_an_update_is_atomic():
    @sf.jit
    def run(a):
        s, r, d, two, through, called = sf.i64(0), 0, 0, 0, 0, 0
        product, high, low, bits, parity, kept = 1, -1, 99, 0, 0, -1
        v, bins, record = sf.Vector([0, 0]), sf.Vector([0, 0, 0]), sf.Struct(n=0)
        for i in a:
            s = s + a[i]
            r, d = a[i] + r, d - a[i]
            two = two + a[i] - 2 * a[i]
            following = through + a[i]
            through = following
            called = plus(called, a[i])
            product = product * (1 - 2 * (a[i] == 1))
            high, low = max(high, a[i]), sf.min(a[i], low, 50)
            bits = bits | 1 << a[i]
            parity = parity ^ a[i]
            kept = ~(1 << a[i]) & kept
            v = v + sf.Vector([1, a[i]])
            bins[a[i]] = bins[a[i]] + 1
            record.n = record.n + 1
        return (
            (s, r, -d, -two, through, called, v[1], record.n),
            (product, high, low, bits, parity, kept),
            bins,
        )

    sums, others, bins = run(np.arange(3003, dtype=np.int32) % 3)
    assert (sums, others, bins.to_list()) == ((3003,) * 8, (-1, 2, 0, 7, 3, -8), [1001] * 3)
    assert "set" not in operations(run)


def test_what_only_resembles_an_update_is_an_assignment():
    @sf.jit
    def run(n: int):
        a, b, c, d, v = 1, 1, 1, 300, sf.Vector([1, 10])
        for i in range(1):
            a = n - a
            b = (b + n) * 2
            old = c
            c += 100
            c = old + n
            d = sf.u8(d) + n
            v[i] = v[i + 1] + n
        return a, b, c, d, v[0]

    assert run(5) == (4, 12, 6, 49, 15)


def test_an_update_through_other_types_computes_what_is_written():
    @sf.jit
    def run(big: sf.i64, x: float):
        down, wrapped, low = 5, 250, sf.i32(7)
        for _ in range(1):
            down = int(down - x)
            wrapped = sf.u8(wrapped + 10)
            low = min(low, big)
        return down, wrapped, low

    assert run(2**32, 0.75) == (4, 4, 7)


def test_a_serial_sum_widens_however_it_is_spelt():
    @sf.jit
    def run(a):
        called, through = 0, 0.0
        sf.loop_config(serialize=True)
        for i in a:
            called = plus(called, a[i])
            following = through + a[i]
            through = following
        return called, through

    assert run(TENTHS) == pytest.approx((100, 100), abs=1e-10)


def test_a_flag_is_stored_only_where_it_changes():
    @sf.jit
    def run(a):
        found, all_small = False, True
        for i in a:
            found = found or a[i] == 7
            all_small = all_small and a[i] < 7
        return found, all_small

    a = np.zeros(20_000, np.int32)
    assert run(a) == (False, True)
    a[9_000] = 7
    assert run(a) == (True, False)

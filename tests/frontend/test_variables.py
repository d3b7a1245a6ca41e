"""Variables, scopes, captures, laziness and atomics."""

import warnings

import numpy as np
import pytest

import sparsefield as sf

SCALE = 2


def test_a_variable_keeps_its_first_type_and_warns_with_the_line():
    @sf.jit
    def halve(x: float) -> float:
        total = 0
        total = x / 2
        return total

    with pytest.warns(sf.CompileWarning, match="drops the fraction") as caught:
        assert halve(5) == 2
    assert (caught[0].filename, caught[0].lineno) == (__file__, halve.__wrapped__.__code__.co_firstlineno + 3)


def test_stores_that_lose_nothing_do_not_warn():
    @sf.jit
    def fine(x: float) -> float:
        whole, real = 0, 0.0
        whole = int(x)
        whole = whole + 2
        real = whole
        return real

    with warnings.catch_warnings(action="error"):
        assert fine(1.5) == 3


def test_a_name_belongs_to_its_block():
    x = sf.field(sf.f32, shape=4)

    @sf.jit
    def reuse():
        for i in x:
            v = i
            x[i] = v
        for i in x:
            v = sf.Vector([3.0, 4.0])
            x[i] += v.norm()

    reuse()
    np.testing.assert_allclose(x.to_numpy(), [5, 6, 7, 8])


def test_tuple_assignment_reads_before_it_writes():
    x = sf.field(sf.i32, shape=2)
    x.from_numpy(np.array([1, 2]))

    @sf.jit
    def shuffle(n: int):
        x[0], x[1] = x[1], x[0]
        a, b = 0, 1
        if n > 0:
            for _ in range(n):
                a, b = b, a + b
        (c, d), e = sf.Vector([a, b]), 7
        f = g = c + 1
        g += 1
        first, *rest = c, d, e
        return a, d, e, f, g, first + sum(rest)

    assert shuffle(10) == (55, 89, 7, 56, 57, 151)
    assert x.to_numpy().tolist() == [2, 1]


def test_vectors_are_values_in_kernels_and_views_in_python():
    v = sf.Vector.field(2, sf.i32, shape=1)

    @sf.jit
    def change():
        copy = v[0]
        other = copy
        copy[0] = 5
        other.y = 6
        v[0] += 10
        return copy, other

    v[0][1] = 1
    assert [part.to_list() for part in change()] == [[5, 1], [0, 6]]
    assert v.to_numpy().tolist() == [[10, 11]]


def test_conditionals_are_lazy_and_select_is_not():
    calls = sf.field(sf.i32, shape=6)

    @sf.func
    def noted(k):
        calls[k] += 1
        return 1

    @sf.jit
    def choose(c: int):
        a = noted(0) if c else noted(1)
        return a, c and noted(2), c or noted(3), sf.select(c, noted(4), noted(5))

    choose(1)
    assert calls.to_numpy().tolist() == [1, 0, 1, 0, 1, 1]
    choose(0)
    assert calls.to_numpy().tolist() == [1, 1, 1, 1, 2, 2]


def test_a_guard_protects_what_follows_it():
    @sf.jit
    def guarded(a, i: int, d: int):
        return int(0 <= i < a.shape[0] and a[i] > 0), 10 // d if d != 0 else -1, int(d == 0 or 7 % d == 0)

    assert guarded(np.ones(2), 5, 0) == (0, -1, 1)
    assert guarded(np.ones(2), 1, 3) == (1, 3, 0)


def test_clamp_lets_the_upper_bound_win():
    @sf.jit
    def clamped(x: float):
        return sf.math.clamp(x, 0, 1), sf.math.clamp(x, 3, 2)

    assert clamped(-4) == (0, 2)


def test_captured_values_freeze_at_the_first_call(monkeypatch):
    offset = 1

    @sf.jit
    def affine(x: int) -> int:
        return SCALE * x + offset

    offset = 3
    assert affine(10) == 23
    offset = 100
    monkeypatch.setitem(globals(), "SCALE", 7)
    with pytest.warns(sf.CompileWarning, match="is now"):
        assert affine(10) == 23


def test_captured_containers_and_tables():
    options, table, corners = {"gain": 2.0}, np.array([5, 6, 7]), [(0, 1), (2, 3)]
    gravity = sf.Vector([0.0, -1.0])

    @sf.jit
    def look(i: int):
        return options["gain"] * table[i], corners[i][1], gravity[i], table[2]

    assert look(1) == (12, 3, -1, 7)


def test_fields_may_be_declared_after_kernels_have_run():
    @sf.jit
    def fill(f: sf.template()):
        for i in f:
            f[i] = i

    first = sf.field(sf.i32, shape=3)
    fill(first)
    second = sf.field(sf.f32, shape=2)
    fill(second)
    assert (first.to_numpy().tolist(), second.to_numpy().tolist()) == ([0, 1, 2], [0, 1])


@pytest.mark.parametrize("home", ["field", "array", "local"])
def test_augmented_assignment_is_atomic(init, home):
    init(cpu_max_num_threads=4)
    n, start = 200_000, [0, 0, 1, -1, 0, 0]
    field = sf.field(sf.i32, shape=6)
    field.from_numpy(np.array(start))

    @sf.func
    def update(x: sf.template()):
        for i in range(n):
            x[0] += 1
            x[1] -= 2
            x[2] *= 3
            x[3] &= ~(1 << i % 20)
            x[4] |= 1 << i % 20
            x[5] ^= i * i
        return [x[k] for k in sf.static(range(6))]

    @sf.jit
    def run(array):
        local = sf.Vector(start)
        return update(field if sf.static(home == "field") else array if sf.static(home == "array") else local)

    mixed = np.bitwise_xor.reduce(np.arange(n, dtype=np.int32) ** 2)
    expected = n, -2 * n, sf.i32.convert(pow(3, n, 2**32)), -(2**20), 2**20 - 1, mixed
    assert run(np.array(start, np.int32)) == expected


@pytest.mark.parametrize("t", [sf.i8, sf.u16, sf.i32, sf.u32, sf.i64, sf.u64, sf.f32, sf.f64], ids=str)
def test_atomics_return_the_old_value(t):
    names = ["add", "sub", "mul", "min", "max"] + ["and", "or", "xor"] * (not t.is_float)
    x, old = sf.field(t, shape=len(names)), sf.field(t, shape=len(names))
    x.fill(12)

    @sf.jit
    def update(operand: t):
        for _ in range(1):
            for k, name in sf.static(enumerate(names)):
                old[k] = getattr(sf, "atomic_" + name)(x[k], operand)

    update(10)
    assert x.to_numpy().tolist() == [22, 2, 120, 10, 12, 8, 14, 6][: len(names)]
    assert set(old.to_numpy().tolist()) == {12}


def test_atomic_add_hands_out_distinct_slots_and_extremes_reduce():
    values = np.random.default_rng(0).normal(size=50_000).astype(np.float32)
    slots = np.full(len(values), -1, np.int32)

    @sf.jit
    def compact(values, slots):
        count, low, high = 0, sf.math.inf, -sf.math.inf
        for i in values:
            sf.atomic_min(low, values[i])
            sf.atomic_max(high, values[i])
            if values[i] > 0:
                slots[sf.atomic_add(count, 1)] = i
        return count, low, high

    count, low, high = compact(values, slots)
    assert (low, high) == (values.min(), values.max())
    np.testing.assert_array_equal(np.sort(slots[:count]), np.flatnonzero(values > 0))


def test_other_augmented_operators_and_the_walrus():
    @sf.jit
    def chain(a: int, x: float):
        a //= 2
        a %= 7
        a <<= 3
        a >>= 1
        a **= 2
        x /= 4
        if (b := a + 1) > 5:
            x += b
        return a, x

    assert chain(25, 1) == (400, 401.25)


def test_an_integer_times_a_float_is_truncated_afterwards():
    x = sf.field(sf.i32, shape=())
    x[None] = 7

    @sf.jit
    def scale(n: int):
        v = sf.Vector([1, n])
        x[None] *= 0.5
        v *= 1.5
        return v

    with pytest.warns(sf.CompileWarning, match="drops the fraction"):
        assert (scale(2).to_list(), x[None]) == ([1, 3], 3)


def test_the_target_of_an_update_is_evaluated_first():
    x, tickets = sf.field(sf.i32, shape=2), sf.field(sf.i32, shape=())

    @sf.func
    def parallel_sum():
        total = 0
        for i in range(1000):
            total += i
        return total

    @sf.jit
    def run(at: int):
        x[sf.atomic_add(tickets[None], 1)] += sf.atomic_add(tickets[None], 1) + 10
        x[at] += parallel_sum()

    run(1)
    assert x.to_numpy().tolist() == [11, 499_500]


def test_lists_and_dicts_hold_copies():
    @sf.jit
    def collect(n: int):
        items, table = [], {"n": n}
        for _ in sf.static(range(2)):
            items.append(n)
            n += 1
        return items, table["n"]

    assert collect(5) == ((5, 6), 5)


def test_one_array_passed_twice_aliases():
    @sf.jit
    def both(a: sf.types.ndarray(), b: sf.types.ndarray()) -> int:
        a[0] = 1
        b[0] = 2
        return a[0]

    a = np.zeros(2, np.int32)
    assert [both(a, a.copy()), both(a, a), both(a, a[:1]), both(a, a[1:])] == [1, 2, 2, 1]

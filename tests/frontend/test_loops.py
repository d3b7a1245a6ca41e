"""Loop forms, and which of them run in parallel."""

import itertools

import numpy as np
import pytest

import sparsefield as sf


def verdicts(kernel):
    return [line.split()[2].strip(":") for line in kernel.explain().splitlines() if "  loop is " in line]


def test_outermost_loops_are_parallel_also_under_static_and_in_funcs():
    x = sf.field(sf.i32, shape=8)

    @sf.func
    def helper():
        for i in x:
            x[i] += 1

    @sf.jit
    def forms(n: int):
        helper()
        if sf.static(True):
            for i in x:
                x[i] += 1
        for _ in sf.static(range(2)):
            for i in range(8):
                x[i] += 1
        if n > 0:
            for i in x:
                x[i] += 1
        while n > 0:
            n -= 1
            for i in range(8):
                x[i] += 1

    forms(2)
    assert verdicts(forms) == ["parallel"] * 3 + ["serial"] * 2
    assert set(x.to_numpy().tolist()) == {7}


@pytest.mark.parametrize("config", [{"serialize": True}, {"parallelize": 1}])
def test_loop_config_makes_only_the_next_loop_serial(config):
    x = sf.field(sf.i32, shape=5000)

    @sf.jit
    def prefix():
        sf.loop_config(**config)
        for i in range(1, 5000):
            if i == 4000:
                break
            x[i] = x[i - 1] + 1
        sf.loop_config(block_dim=64)
        for i in x:
            x[i] *= 2

    prefix()
    assert verdicts(prefix) == ["serial", "parallel"]
    np.testing.assert_array_equal(x.to_numpy(), np.r_[0:8000:2, [0] * 1000])


@pytest.mark.parametrize("serialize", [False, True])
def test_ranges_with_run_time_bounds_and_steps(serialize):
    @sf.jit
    def walk(start: int, stop: int, step: int):
        count, total = 0, sf.i64(0)
        sf.loop_config(serialize=serialize)
        for i in range(start, stop, step):
            count += 1
            total += i
        return count, total

    top = 2**31 - 1
    cases = [(0, 10, 3), (10, 0, -3), (5, 5, 1), (7, 2, 1), (2, 7, -1), (-9, 9, 4), (0, 100_000, 7)]
    for case in [*cases, (top - 5, top, 2), (-top - 1, top, 2**30), (top, -top - 1, -top - 1)]:
        assert walk(*case) == (len(range(*case)), sum(range(*case))), case


def test_constant_ranges():
    cases = [(0,), (-3,), (4,), (-2, 3), (9, -1, -2), (1, 10, 4), (3, 3, -1), (2**40, 2**40 + 3)]

    @sf.jit
    def walk(out):
        for row, case in sf.static(enumerate(cases)):
            for i in range(*case):
                out[row] += sf.i64(i) + 100

    out = np.zeros(len(cases), np.int64)
    walk(out)
    assert out.tolist() == [sum(i + 100 for i in range(*case)) for case in cases]


def test_reversed_ranges_are_run_time_loops():
    @sf.jit
    def digits(n: int):
        number, count = 0, 0
        sf.loop_config(serialize=True)
        for i in reversed(range(1, n)):
            number = 10 * number + i
        for _ in reversed(range(0, 10**7, 2)):
            count += 1
        return number, count

    assert (digits(5), digits(0)[0]) == ((4321, 5 * 10**6), 0)


def test_a_range_past_32_bits():
    @sf.jit
    def last(n: sf.i64) -> sf.i64:
        found = sf.i64(0)
        for i in range(n):
            sf.atomic_max(found, i)
        return found

    assert last(2**31 + 5) == 2**31 + 4


def test_bounds_are_read_once_and_the_index_is_a_copy():
    @sf.jit
    def meddle(n: int) -> int:
        count = 0
        sf.loop_config(serialize=True)
        for i in range(n):
            n += 1
            i += 5
            count += 1
        return count

    assert meddle(4) == 4


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_ndrange_visits_each_index_once(init, threads):
    init(cpu_max_num_threads=threads)

    @sf.jit
    def visit(out, a: int, b: int, c: int):
        for i, j, k in sf.ndrange((-2, a), b, (3, c)):
            out[i + 2, j, k] += 1
        for I in sf.grouped(sf.ndrange((0, a + 2), 3, (1, 4))):
            out[I] += 10

    for a, b, c in [(38, 41, 43), (-1, 1, 4), (5, 0, 9), (-4, -3, 9), (30, 1, 50), (-1, 50, 50)]:
        out, expected = np.zeros((2, 40, 50, 50), np.int32)
        expected[: max(a + 2, 0), : max(b, 0), 3:c] += 1
        expected[: max(a + 2, 0), :3, 1:4] += 10
        visit(out, a, b, c)
        np.testing.assert_array_equal(out, expected)


def test_serial_ndrange_is_row_major_and_breaks_out_whole():
    @sf.jit
    def order(out) -> int:
        count = 0
        sf.loop_config(serialize=True)
        for i, j in sf.ndrange((1, 4), (-1, 2)):
            if j == 0:
                continue
            if i == 3:
                break
            out[count, 0], out[count, 1] = i, j
            count += 1
        return count

    out = np.zeros((9, 2), np.int32)
    assert out[: order(out)].tolist() == [[1, -1], [1, 1], [2, -1], [2, 1]]


def test_loops_over_arrays_and_grouped_fields():
    x, point = sf.field(sf.i32, shape=(3, 4), offset=(-1, 2)), sf.field(sf.i32, shape=())

    @sf.jit
    def number(a: sf.types.ndarray(ndim=2)):
        for I in sf.grouped(x):
            x[I] = 10 * I[0] + I[1]
        for i, j in a:
            a[i, j] = x[i - 1, j + 2]
        for I in sf.grouped(point):
            point[I] += 3

    a = np.zeros((3, 4), np.int32)
    number(a)
    np.testing.assert_array_equal(a, 10 * np.arange(-1, 2)[:, None] + np.arange(2, 6))
    assert point[None] == 3


def test_while_break_and_continue_match_python():
    @sf.func
    def steps(n):
        count = 0
        while True:
            if n <= 1:
                break
            count += 1
            if n % 2 == 0:
                n //= 2
                continue
            for k in range(5):
                if k == 3:
                    break
                if k == 1:
                    continue
                count += k
            n = 3 * n + 1
        return count

    @sf.jit
    def table(out):
        for i in out:
            if i % 5 == 0:
                continue
            out[i] = steps(i)

    out = np.zeros(60, np.int32)
    table(out)
    assert out.tolist() == [steps(i) if i % 5 else 0 for i in range(60)]


def test_static_loops_and_comprehensions():
    @sf.jit
    def unrolled(limit: int):
        total, early = 0, 0
        for i, j in sf.static(sf.ndrange(3, (1, 3))):
            if sf.static(i == 1):
                continue
            total += i * j
        for offset in sf.static(sf.grouped(sf.ndrange(2, 2))):
            total += 100 * offset.sum()
        for k, weight in sf.static(zip(range(4), [1, 10, 100, 1000], strict=True)):
            if k == limit:
                break
            early += weight
        return total, early, sf.Vector([limit * k for k in sf.static(range(5)) if k % 2]).sum()

    assert unrolled(2) == (406, 11, 8)
    assert unrolled(9) == (406, 1111, 36)


def test_a_struct_for_visits_the_cells_active_when_it_began():
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 64).bitmasked(sf.i, 4).place(x)
    for i in (0, 9, 100):
        x[i] = 1

    @sf.jit
    def grow() -> int:
        visits = 0
        for i in x:
            x[i + 1] = 1
            x[i + 40] = 1
            visits += 1
        return visits

    assert grow() == 3


def test_a_struct_for_inside_another_loop_runs_serially():
    x, sums = sf.field(sf.i32), sf.field(sf.i32, shape=3)
    sf.root.pointer(sf.i, 4).dense(sf.i, 2).place(x)
    x[1], x[6] = 2, 5

    @sf.jit
    def nested():
        for k in sums:
            for i in x:
                sums[k] += k * x[i]

    nested()
    assert sums.to_numpy().tolist() == [0, 7, 14]


def test_values_pass_between_loops_and_hints_are_accepted():
    x = sf.field(sf.f32, shape=(8, 8))

    @sf.jit
    def normalise():
        total = 0.0
        for i, j in x:
            x[i, j] = i + j
            total += i + j
        scale = 1 / total
        sf.block_local(x)
        sf.block_dim(32)
        for i, j in x:
            x[sf.assume_in_range(i, i, 0, 1), j] *= scale

    normalise()
    expected = [(i + j) / 448 for i, j in itertools.product(range(8), repeat=2)]
    np.testing.assert_allclose(x.to_numpy().ravel(), expected, rtol=1e-6)

"""What follows from "may these meet?": plain updates, separate spaces, fences and lanes."""

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import Code, dense

import sparsefield as sf

TESTED = "if a test shows that it may meet"
IN_LANES = "vector lanes"


@pytest.mark.parametrize(
    "index",
    [
        lambda i, j, n: i * n + j,
        lambda i, j, n: 60_000 - i * n - j,
        lambda i, j, n: j * n + i,
    ],
    ids=["rows", "backwards", "columns"],
)
def test_updates_at_a_run_time_stride_all_land(init, arch, index):
    init(out_of_bounds="zero", cpu_max_num_threads=4)

    @sf.jit
    def add(x, rows: int, width: int, n: int):
        for i, j in sf.ndrange(rows, width):
            x[index(i, j, n)] += 1

    for rows, width in [(2000, 30), (30, 2000), (0, 5), (5, -1)]:
        i, j = np.indices((rows, max(width, 0)), np.int32)
        for n in (30, 2000, 29, 1, 0, -1, -30, 2**30, -(2**31)):
            x, at = np.zeros(60_001, np.int32), index(i, j, np.int32(n)).ravel()
            add(x, rows, width, n)
            np.testing.assert_array_equal(x, np.bincount(at[(at >= 0) & (at < len(x))], minlength=len(x)))
    assert arch != "cpu" or (TESTED in add.explain() and Code(add).count("atomic") == 0)


@pytest.mark.parametrize(
    "index, is_plain",
    [
        (lambda k, m: (k // m, k % m), True),
        (lambda k, m: (k % 7, k // 7), True),
        (lambda k, m: (k // m, k % 7), False),
        (lambda k, m: (k // m, (k + k // 2) % m), False),
        (lambda k, m: (k // m // 2, k % m), False),
        (lambda k, m: (k * 2**24 // 2**24 // m, k * 2**24 // 2**24 % m), False),
    ],
)
def test_a_counter_is_known_by_both_its_digits(init, index, is_plain):
    init(out_of_bounds="zero", cpu_max_num_threads=4)

    @sf.jit
    def add(x, m: int):
        for k in range(-50, 2000):
            x[index(k, m)] += 1

    for m in (1, 7, 40, -3):
        x, expected = np.zeros((2, 300, 300), np.int32)
        at = np.array(index(np.arange(-50, 2000, dtype=np.int32), m))
        np.add.at(expected, tuple(at[:, ((at >= 0) & (at < 300)).all(axis=0)]), 1)
        add(x, m)
        np.testing.assert_array_equal(x, expected)
    assert (Code(add).count("atomic") == 0) == is_plain


@pytest.mark.parametrize(
    "is_due, reach",
    [
        (lambda i, c: i % 2 == c, 1),
        (lambda i, c: (i + c) & 1 != 0, 1),
        (lambda i, c: i % 2 == c, 2),
        (lambda i, c: i % 2 != c, 1),
        (lambda i, c: i % 4 != 1, 1),
        (lambda i, c: (2 * i) % 4 == c, 1),
        (lambda i, c: (i + i // 3) % 2 == c, 1),
        (lambda i, c: (i % 2 == c) | (i > 50), 1),
    ],
)
def test_a_sweep_of_one_colour_keeps_its_order(is_due, reach):
    def sweep(x, colour):
        for i in range(2, x.shape[0] - 2):
            if is_due(i, colour):
                x[i] = (x[i - reach] * 3 + x[i + reach]) & 1023

    body = sf.func(sweep)

    @sf.jit
    def run(x, colour: int):
        if colour >= 0:
            body(x, colour)

    for colour in (0, 1, 2):
        x, expected = np.arange(203, dtype=np.int32), np.arange(203)
        run(x, colour)
        sweep(expected, colour)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("reach", [1, 2])
def test_a_red_black_sweep_runs_in_lanes_only_if_it_reads_the_other_colour(reach):
    @sf.jit
    def sweep(x, colour: int):
        for i, j in sf.ndrange((2, x.shape[0] - 2), (2, x.shape[1] - 2)):
            if (i + j) % 2 == colour:
                x[i, j] = (x[i, j - reach] + x[i, j + reach] + x[i - 1, j] + x[i + 1, j]) * 0.25

    x = np.ones((40, 90), np.float32)
    with forced_lanes(8, innermost=True):
        sweep(x, 0)
    assert (x == 1).all() and IN_LANES in sweep.explain()
    assert ("lane by lane" in sweep.explain()) == (reach == 2)


@pytest.mark.cpu_only
def test_rows_that_are_chosen_at_run_time_are_tested_before_lanes():
    @sf.jit
    def step(u, now: int, then: int, shift: int):
        sf.loop_config(serialize=True)
        for i in range(20, u.shape[1] - 20):
            u[then, i] = u[now, i - 1] * 3 + u[now, i + shift]

    for now, then in [(0, 1), (1, 0), (1, 1)]:
        for shift in (1, 0, -2, -17):
            u = np.arange(400, dtype=np.int32).reshape(2, 200)
            expected = u.copy()
            step(u, now, then, shift)
            for i in range(20, 180):
                expected[then, i : i + 1] = expected[now, i - 1 : i] * 3 + expected[now, i + shift]
            np.testing.assert_array_equal(u, expected)
    assert IN_LANES in step.explain()


@pytest.mark.parametrize("step", [1, -1])
def test_the_next_row_is_a_space_of_its_own(step):
    u = dense(np.arange(300).reshape(3, 100))

    @sf.jit
    def advance(t: int) -> int:
        u[t, 0] = 7
        for i in range(1, 100):
            u[t + step, i] += u[t, 0] + i
        u[t, 0] = 0
        return u[t + step, 99]

    assert advance(1) == (1 + step) * 100 + 99 + 7 + 99
    assert "Part(" in advance.inspect_ir() and Code(advance).count("atomic") == 0


def test_scattered_sums_leave_the_stores_between_them(init):
    init(cpu_max_num_threads=4)
    count = 40_000
    ids, x = dense(np.arange(count) * 7919 % 5000), dense(np.zeros(2 * count))

    @sf.jit
    def run():
        for i in range(count):
            x[2 * ids[i]] += 1
            x[2 * i + 1] = i

    run()
    np.testing.assert_array_equal(x.to_numpy()[::2], np.bincount(ids.to_numpy(), minlength=count))
    np.testing.assert_array_equal(x.to_numpy()[1::2], np.arange(count))
    assert "Part(" in run.inspect_ir()


@pytest.mark.parametrize("count", [1, 8])
def test_the_test_before_a_loop_reads_what_was_just_stored(init, count):
    init(cpu_max_num_threads=4)
    x = dense(np.zeros((2, 80_000)))

    @sf.jit
    def run(stride: int):
        x[0, 0] = stride
        for i, j in sf.ndrange(10_000, 8):
            x[1, i * x[0, 0] + j] += 1
        x[0, 0] = 8

    for _ in range(2):
        run(count)
    assert x.to_numpy()[1].sum() == 160_000
    assert "Part(" not in run.inspect_ir().partition("parallel")[0]


def test_one_array_passed_twice_still_meets(init):
    init(cpu_max_num_threads=4)

    @sf.jit
    def add(a, b, n: int):
        for i, j in sf.ndrange(a.shape[0] // n, n):
            a[i * n + j] += 1
            b[i * n + j] += 2

    for views in (lambda x: (x[1:], x[:-1]), lambda x: (x, x[::-1]), lambda x: (x[::2], x[1::2])):
        x, expected = np.zeros((2, 60_001), np.int32)
        a, b = (view[:30_000] for view in views(x))
        add(a, b, 10)
        for view, term in zip(views(expected), (1, 2), strict=True):
            view[:30_000] += term
        np.testing.assert_array_equal(x, expected)


def test_stores_stay_inside_a_lock_that_is_only_tried():
    word, first, second = dense([0]), dense([-1]), dense([-2])

    @sf.jit
    def run():
        for i in range(100):
            if i % 3 == 0 and sf.atomic_or(word[0], 1) == 0:
                first[0] = i
                second[0] = i
                sf.atomic_and(word[0], 0)

    run()
    assert first[0] == second[0] and "may be a lock" in run.explain()


def test_an_index_of_high_degree_compiles():
    x = dense([0] * 8)

    @sf.jit
    def run():
        for i in range(2):
            power = i
            for _ in sf.static(range(7)):
                power *= power
            x[power] += 1

    run()
    assert x.to_numpy().tolist() == [1, 1, 0, 0, 0, 0, 0, 0]


def test_an_entry_past_the_end_of_a_row_is_not_the_next_row(init):
    init(out_of_bounds="zero")
    m, out = sf.Matrix.field(3, 3, sf.i32, 4), dense([0] * 4)

    @sf.jit
    def run():
        for i in m:
            m[i][1, 0] = 5
            for k in range(4):
                out[i] += m[i][0, k] + 100 * m[i][k, 0]

    run()
    assert out.to_numpy().tolist() == [500] * 4

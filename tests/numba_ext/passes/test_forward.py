"""Forwarding to loads, and removing dead stores."""

import numba
import numpy as np
import pytest
from optimised import Code, active, blocked, dense, listed

import sparsefield as sf
from sparsefield.frontend import raw


def test_a_store_reaches_a_load_through_a_func_and_past_a_neighbour():
    x = dense([0] * 8)

    @sf.func
    def twice(i):
        return x[i] + x[i]

    @sf.jit
    def run(i: int) -> int:
        x[i] = 3
        x[i + 1] = 5
        return twice(i) + x[i + 1]

    assert run(2) == 11
    assert Code(run).count("load") == 0


def test_entries_of_a_matrix_field_are_loaded_once():
    m = sf.Matrix.field(2, 2, sf.i32, shape=4)
    m.fill(2)

    @sf.jit
    def run():
        for i in range(4):
            m[i] = m[i] @ m[i] + m[i].transpose()

    run()
    assert (m.to_numpy() == 10).all()
    assert Code(run).count("load") == 4


def test_both_arms_of_a_branch_reach_the_load_after_it():
    x = dense([0] * 4)

    @sf.jit
    def run(i: int) -> int:
        if i > 1:
            x[i] = 7
        else:
            x[i] = 9
        return x[i]

    assert [run(0), run(3)] == [9, 7]
    assert Code(run).count("load") == 0


def test_a_store_reaches_into_a_loop_by_an_index_that_was_reassigned():
    x, y = dense([0] * 8), dense([0] * 8)

    @sf.jit
    def run(n: int):
        for i in range(4):
            at = i
            at *= 2
            x[at] = i
            for j in range(n):
                y[j] += x[at]

    run(2)
    assert y.to_numpy()[:3].tolist() == [6, 6, 0]
    assert Code(run).count("load") == 0


@pytest.mark.parametrize("shift, expected, loads", [(0, 2, 0), (1, 1, 1), (4, 1, 0)])
@pytest.mark.cpu_only
def test_overlapping_arguments_stop_it(shift, expected, loads):
    @sf.jit
    def run(a, b):
        a[0] = 1
        b[0] = 2
        return a[0]

    buffer = np.zeros(8, np.int32)
    assert run(buffer[:4], buffer[shift : shift + 4]) == expected
    assert Code(run).count("load") == loads


def test_a_second_index_expression_stops_it():
    x = dense([0] * 4)

    @sf.jit
    def run(i: int, j: int) -> int:
        x[i] = 1
        x[j] = 2
        return x[i]

    assert [run(1, 1), run(1, 2)] == [2, 1]


def test_indices_that_wrap_to_one_cell_are_not_taken_for_two():
    x, half = dense([0] * 4), 1 << 62

    @sf.jit
    def narrow(i: int) -> int:
        x[i] = 1
        x[i + 2147483647 + 2147483647 + 2] = 2
        return x[i]

    @sf.jit
    def wide(i: sf.i64) -> int:
        x[i] = 1
        x[i + half + half + half + half] = 2
        return x[i]

    assert (narrow(1), wide(1)) == (2, 2)


def test_a_loop_that_may_store_stops_it():
    x = dense([0] * 4)

    @sf.jit
    def run(n: int) -> int:
        x[0] = 1
        total = 0
        sf.loop_config(serialize=True)
        for j in range(n):
            total += x[0]
            x[j] = 5
        return total * 10 + x[0]

    assert [run(0), run(2)] == [1, 65]


def test_deactivation_stops_it():
    node, x = blocked()

    @sf.jit
    def run() -> int:
        x[5] = 5
        sf.deactivate(node, [1])
        return x[5]

    assert run() == 0


def test_an_append_stops_it():
    x = listed()

    @sf.jit
    def run() -> int:
        before = x[0]
        x.append(5)
        return 10 * before + x[0]

    assert run() == 5


@pytest.mark.cpu_only
def test_unknown_code_stops_it_and_keeps_a_store_alive():
    @sf.jit
    def run(a, address):
        a[0] = 1
        seen = raw.load(sf.i32, address)
        a[0] = 2
        raw.store(sf.i32, address, 7)
        return 10 * seen + a[0]

    a = np.zeros(2, np.int32)
    assert run(a, a.ctypes.data) == 17
    assert (Code(run).count("store"), Code(run).count("load")) == (2, 1)


@pytest.mark.cpu_only
def test_a_view_of_a_field_stops_it():
    x = dense([0] * 4)

    @sf.jit
    def run(view):
        x[1] = 1
        view[0] = 2
        return x[1]

    assert run(np.asarray(x)[1:]) == 2


@pytest.mark.cpu_only
def test_a_numba_function_that_takes_the_array_stops_it():
    @numba.njit
    def bump(a):
        a[0] += 10

    @sf.jit
    def run(a):
        sf.loop_config(serialize=True)
        for _ in range(3):
            a[0] *= 2
            bump(a)
        return a[0]

    assert run(np.ones(1, np.int64)) == 78


def test_a_dropped_store_is_not_forwarded(init):
    init(out_of_bounds="zero")
    x = dense([0] * 4)

    @sf.jit
    def run(i: int) -> int:
        x[i] = 3
        return x[i]

    assert [run(1), run(4), run(-1)] == [3, 0, 0]


def test_an_entry_outside_its_row_is_not_the_next_rows_entry(init):
    init(out_of_bounds="zero")

    @sf.jit
    def run(given: int) -> int:
        j = given % 4
        m = sf.Matrix([[1, 2], [3, 4]])
        m[0, j] = 9
        return m[1, j - 2]

    assert run(2) == 3


def test_an_overwritten_store_goes_but_its_activation_stays():
    node, x = blocked()

    @sf.func
    def reset(i):
        x[i] = 0

    @sf.jit
    def run(i: int):
        reset(i)
        if i > 2:
            x[i] = 1
        x[i] = 2

    run(5)
    assert active(x) == {4: 0, 5: 2, 6: 0, 7: 0}
    assert Code(run).count("store") == 1


def test_a_store_stays_before_an_early_return():
    x = dense([0] * 2)

    @sf.func
    def mark(i):
        x[i] = 1
        if i == 0:
            return
        x[i] = 2

    @sf.jit
    def run():
        for i in range(2):
            mark(i)

    run()
    assert x.to_numpy().tolist() == [1, 2]


def test_a_store_stays_before_a_loop_that_may_not_run_or_a_load_that_may_see_it():
    x = dense([0] * 4)

    @sf.jit
    def run(i: int, n: int) -> int:
        x[0] = 1
        seen = x[i]
        x[0] = 2
        sf.loop_config(serialize=True)
        for _ in range(n):
            x[0] = 3
        return seen

    assert (run(0, 0), x[0]) == (1, 2)

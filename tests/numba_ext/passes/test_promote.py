"""Keeping a cell in a register across a loop nest."""

import numpy as np
import pytest
from optimised import Code, active, blocked, dense

import sparsefield as sf


@pytest.mark.parametrize("storage", ["array", "dense", "pointer"])
def test_a_nest_ends_with_one_store_an_iteration(storage):
    @sf.jit
    def run(acc, n):
        for i in range(n):
            acc[i] = 1.0
            for j in range(8):
                acc[i] -= j
                for k in range(1, 4):
                    acc[i] %= k

    acc = np.ones(16, np.float32)
    if storage != "array":
        acc = dense(acc, sf.f32) if storage == "dense" else blocked(dtype=sf.f32)[1]
        acc[3] = acc[15] = 1
    run(acc, 15)
    assert (acc[3], acc[15]) == (0, 1)
    code = Code(run)
    # Over blocks, the iterations run as a loop of rows.
    depth = 2 if storage == "pointer" else 1
    assert (code.depths("store"), code.count("load"), code.count("atomic")) == ([depth], 0, 0)


def test_a_matrix_cell_is_promoted_through_funcs_in_a_class():
    @sf.data_oriented
    class Moments:
        def __init__(self):
            self.count, self.moment = dense([0, 2, 3]), sf.Matrix.field(2, 2, sf.i32, shape=3)

        @sf.func
        def weight(self, j):
            if j == 1:
                return 10
            return 1

        @sf.func
        def gather(self, i, j):
            self.moment[i] += self.weight(j) * sf.Matrix([[1, j], [j, 2]])

        @sf.jit
        def run(self):
            for i in self.moment:
                for j in range(self.count[i]):
                    self.gather(i, j)

    moments = Moments()
    moments.run()
    assert moments.moment.to_numpy()[:, 0].tolist() == [[0, 0], [11, 10], [12, 12]]
    code = Code(Moments.run)
    assert (code.depths("store"), code.count("atomic"), max(code.depths("load"))) == ([1] * 4, 0, 1)


def test_a_sparse_row_product_accumulates_in_a_register():
    @sf.jit
    def product(starts, columns, values, x, y):
        for i in range(y.shape[0]):
            y[i] = 0
            for k in range(starts[i], starts[i + 1]):
                y[i] += values[k] * x[columns[k]]

    y = np.ones(3)
    product(np.array([0, 2, 2, 3]), np.array([0, 2, 1]), np.array([1.0, 2, 3]), np.array([1.0, 10, 100]), y)
    assert y.tolist() == [201, 0, 30]
    assert (max(Code(product).depths("store")), Code(product).count("atomic")) == (1, 0)


def test_a_conditional_store_with_break_and_continue_is_promoted():
    x = dense([7, 7, 7])

    @sf.jit
    def run(n: int):
        for i in range(3):
            for j in range(n):
                if j == 1:
                    continue
                if j == 2 * i:
                    break
                x[i] += j + 1

    run(9)
    assert x.to_numpy().tolist() == [7, 8, 15]
    assert Code(run).depths("store") == [1]


def test_an_iteration_that_stores_nothing_does_not_write_back():
    flag = dense([0])

    @sf.jit
    def run(n: int):
        for i in range(n):
            if i == 0:
                flag[0] = 1

    run(300_000)
    assert flag[0] == 1
    assert Code(run).depths("store") == [0]


def test_a_conditional_store_activates_only_if_it_happens():
    _, x = blocked()

    @sf.jit
    def run(n: int):
        for i in range(2):
            for j in range(n):
                if i == 1:
                    x[4 * i] += j

    run(3)
    assert active(x) == {4: 3, 5: 0, 6: 0, 7: 0}


def test_a_second_index_expression_stops_it():
    x = dense([1, 1, 1, 1])

    @sf.jit
    def run(i: int):
        sf.loop_config(serialize=True)
        for j in range(4):
            x[i] += x[j]

    run(2)
    assert x[2] == 7


@pytest.mark.cpu_only
def test_an_overlapping_argument_stops_it():
    @sf.jit
    def run(a, b):
        sf.loop_config(serialize=True)
        for _ in range(3):
            a[1] += b[0]

    a = np.ones(4, np.int32)
    run(a, a[1:])
    assert a[1] == 8
    assert Code(run).depths("store") == [1]


def test_an_early_return_keeps_the_stores_before_it():
    x = dense([0, 0])

    @sf.func
    def count(i):
        for j in range(9):
            x[i] += 1
            if j == 2 + i:
                return

    @sf.jit
    def run():
        for i in range(2):
            count(i)

    run()
    assert x.to_numpy().tolist() == [3, 4]


def test_deactivation_stops_it():
    node, x = blocked()

    @sf.jit
    def run():
        sf.loop_config(serialize=True)
        for j in range(5):
            x[5] += 1
            if j == 2:
                sf.deactivate(node, [1])

    run()
    assert x[5] == 2


def test_the_old_value_of_a_plain_update_is_right_with_the_passes_between_off(init):
    init(disabled_passes=["forward", "lookups", "stencil", "hoist"])
    cursor, x = dense([0]), dense([0] * 4)

    @sf.jit
    def run():
        sf.loop_config(serialize=True)
        for j in range(4):
            x[sf.atomic_add(cursor[0], 1)] = j + 1

    run()
    assert x.to_numpy().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("turns", [0, 2])
def test_a_cell_keeps_its_value_when_the_inner_loop_that_writes_it_never_runs(turns):
    (_, x), seen = blocked(), dense([0, 0, 0])
    x[5] = 7

    @sf.jit
    def run(n: int):
        sf.loop_config(serialize=True)
        for i in range(3):
            seen[i] = x[5]
            for _ in range(n):
                x[5] += 1

    run(turns)
    assert seen.to_numpy().tolist() == [7, 7 + turns, 7 + 2 * turns] and x[5] == 7 + 3 * turns


@pytest.mark.parametrize("storage", ["field", "array"])
def test_branches_that_follow_each_other_store_their_cell_once(storage):
    @sf.jit
    def run(x, force):
        for i in range(x.shape[0]):
            for step in sf.static((-2, -1, 1)):
                if 0 <= i + step < x.shape[0] and x[i + step] > x[i]:
                    force[i] += x[i + step]

    x, force = np.array([1, 5, 2, 9], np.int32), np.full(4, 100, np.int32)
    if storage == "field":
        x, force = dense(x), dense(force)
    run(x, force)
    assert [force[i] for i in range(4)] == [105, 100, 114, 100]
    assert (Code(run).count("store"), Code(run).count("atomic")) == (1, 0)


def test_branches_keep_their_stores_if_another_index_may_reach_the_cell():
    x = dense([[1, 1], [1, 1]])

    @sf.jit
    def run(other: int):
        for i in range(2):
            for k in sf.static(range(3)):
                if i + k > 1:
                    x[i, 0] += x[i, other]

    run(0)
    assert x.to_numpy().tolist() == [[2, 1], [4, 1]]
    assert Code(run).count("store") == 2


def test_branches_that_are_not_taken_activate_nothing():
    _, x = blocked(size=1)

    @sf.jit
    def run(n: int):
        for i in range(4):
            for k in sf.static(range(3)):
                if i + k > n:
                    x[i] = x[i] + k

    run(3)
    assert active(x) == {2: 2, 3: 3}


def test_the_entries_of_a_vector_share_the_test_of_whether_they_were_stored():
    x = sf.Vector.field(3, sf.i32, shape=3)

    @sf.jit
    def run(n: int):
        for i in x:
            for j in range(n):
                if j < i:
                    x[i] += sf.Vector([1, 2, j])

    run(5)
    assert x.to_numpy().tolist() == [[0, 0, 0], [1, 2, 0], [2, 4, 1]]
    assert (Code(run).depths("store"), Code(run).depths("if").count(1)) == ([1, 1, 1], 1)

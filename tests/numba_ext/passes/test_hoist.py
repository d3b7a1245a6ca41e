"""Moving loads, lookups, checks and activations out of loops."""

import numpy as np
import pytest
from optimised import Code, active, blocked, dense, listed

import sparsefield as sf
from sparsefield.frontend import raw


def test_loads_leave_a_func_in_a_class_whose_bounds_are_in_a_field():
    @sf.data_oriented
    class Springs:
        def __init__(self):
            self.count, self.out = dense([0, 1, 3]), sf.Vector.field(2, sf.i32, shape=(3, 4))
            self.rest = sf.Vector.field(2, sf.i32, shape=3)
            self.rest.fill(2)

        @sf.func
        def pull(self, i, j):
            return self.rest[i] * j

        @sf.jit
        def run(self):
            for i in range(3):
                for j in range(self.count[i]):
                    self.out[i, j] = self.pull(i, j)

    springs = Springs()
    springs.run()
    assert springs.out.to_numpy()[2, :, 1].tolist() == [0, 2, 4, 0]
    assert Code(Springs.run).depths("load") == [1, 1, 1]


def test_a_load_leaves_when_its_index_was_assigned_under_a_condition():
    x, out = dense([5, 6, 7]), dense([[0] * 4] * 3)

    @sf.jit
    def run(n: int):
        for i in range(3):
            other = i + 1
            if other == 3:
                other = 0
            for j in range(n):
                out[i, j] = x[other]

    run(4)
    assert out.to_numpy()[:, 3].tolist() == [6, 7, 5]
    assert Code(run).depths("load") == [1]


def test_a_condition_that_protects_one_access_does_not_hold_back_the_others():
    x, scale, out = dense(range(4)), dense([3]), dense([0, 0])

    @sf.jit
    def run(n: int):
        for i in range(2):
            for j in range(n):
                if j < 4:
                    out[i] += x[j] * scale[0]
            k = 0
            while k < 4 and k >= 0:
                out[i] += x[k] * scale[0]
                k += 1

    run(9)
    assert out[1] == 36
    code = Code(run)
    assert (code.depths("load").count(2), max(code.depths("store")), code.count("check")) == (2, 1, 0)


def test_a_lookup_follows_the_activation_that_held_it_back():
    _, x, y = blocked(2)
    x[9] = 2

    @sf.jit
    def run(n: int, source: int):
        for i in range(2):
            for j in range(n):
                y[i] += x[source] * j

    run(4, 9)
    assert (y[0], y[1]) == (12, 12)
    assert not Code(run).innermost() & {"lookup", "activate", "load", "store"}


@pytest.mark.parametrize("leaf", ["dense", "bitmasked"])
def test_a_loop_that_does_not_run_neither_activates_nor_faults(leaf):
    _, x = blocked(leaf=leaf)

    @sf.jit
    def run(at: int, n: int):
        for _ in range(1):
            for j in range(n):
                x[at] += j + 1

    run(5, 0)
    run(99, 0)
    assert active(x) == {}
    run(5, 2)
    assert x[5] == 3
    assert not Code(run).innermost() & {"activate", "mark", "check"}
    with pytest.raises(IndexError):
        run(99, 1)
        sf.sync()


@pytest.mark.parametrize("mode", ["raise", "unchecked"])
def test_an_access_far_outside_is_not_run_early(init, mode):
    init(out_of_bounds=mode)

    @sf.jit
    def run(a, at, n):
        total = 0
        sf.loop_config(serialize=True)
        for j in range(n):
            if at < a.shape[0]:
                if at >= 0:
                    total += a[at] + j
        sf.loop_config(serialize=True)
        for _ in range(n - 3):
            total += a[at]
        return total

    a = np.ones(4, np.int32)
    assert [run(a, 1 << 44, 3), run(a, 1, 4)] == [0, 11]


def test_nothing_is_activated_ahead_of_a_break():
    _, x = blocked()

    @sf.jit
    def run(stop: int):
        sf.loop_config(serialize=True)
        for j in range(4):
            if j == stop:
                break
            x[5] = j + 1

    run(0)
    assert active(x) == {}
    run(2)
    assert x[5] == 2


def test_activation_stays_behind_a_question_about_it():
    node, x = blocked()

    @sf.jit
    def run(n: int) -> int:
        seen = 0
        sf.loop_config(serialize=True)
        for j in range(n):
            seen += sf.is_active(node, [1])
            x[5] = j
        return seen

    assert run(3) == 2


def test_a_load_stays_where_the_loop_deactivates():
    node, x = blocked()
    x[5] = 7

    @sf.jit
    def run(n: int) -> int:
        total = 0
        sf.loop_config(serialize=True)
        for j in range(n):
            total += x[5]
            sf.deactivate(node, [j])
        return total

    assert run(4) == 14


def test_a_load_and_a_length_stay_where_the_loop_appends():
    x = listed()

    @sf.jit
    def run(n: int) -> int:
        total = 0
        sf.loop_config(serialize=True)
        for _ in range(n):
            total += x[4] + x.length()
            x.append(100)
        return total

    assert run(7) == 200 + 21


@pytest.mark.cpu_only
def test_a_load_stays_where_an_overlapping_argument_or_unknown_code_writes():
    @sf.jit
    def overlapping(a, b):
        sf.loop_config(serialize=True)
        for j in range(4):
            b[j] = a[1] + 1

    @sf.jit
    def unknown(a, address):
        total = 0
        sf.loop_config(serialize=True)
        for j in range(3):
            total += a[0]
            raw.store(sf.i32, address, j + 5)
        return total

    a = np.zeros(4, np.int32)
    overlapping(a, a)
    assert a.tolist() == [1, 1, 2, 2]
    assert unknown(a, a.ctypes.data) == 1 + 5 + 6


def test_a_fault_does_not_cut_short_a_while_that_comes_before_it():
    x = dense([0] * 4)

    @sf.jit
    def run(n: int, at: int):
        for _ in range(1):
            for _ in range(n):
                k = 0
                while k < 4:
                    x[k] = 1
                    k += 1
                x[at] = 2

    with pytest.raises(IndexError):
        run(1, 9)
        sf.sync()
    assert x.to_numpy().tolist() == [1, 1, 1, 1]


@pytest.mark.cpu_only
def test_a_serial_struct_for_does_not_count_as_unknown_code():
    _, x = blocked()
    x[5], out = 3, dense([0, 0])

    @sf.jit
    def run():
        for i in range(2):
            for k in x:
                out[i] += x[k]

    run()
    assert out.to_numpy().tolist() == [3, 3]
    assert (Code(run).count("atomic"), Code(run).depths("store")) == (0, [1])

"""Faults in a running kernel raise with their place and values, and leave everything usable."""

import contextlib

import numpy as np
import pytest

import sparsefield as sf


@contextlib.contextmanager
def raises(kind, match):
    with pytest.raises(kind, match=match) as caught:
        yield caught
        sf.sync()


@pytest.mark.parametrize("index", [4, -1, 2**31 - 1])
def test_a_store_outside_a_field_is_skipped_and_reported(index):
    x, neighbour = sf.field(sf.i32, shape=4), sf.field(sf.i32, shape=4)

    @sf.func
    def put(i):
        x[i] = 9

    @sf.jit
    def store(i: int):
        x[0] = 1
        put(i)

    with raises(IndexError, rf"index \[{index}\] is outside x, of shape \(4,\)") as caught:
        store(index)
    line = put.__wrapped__.__code__.co_firstlineno + 2
    for part in (f'"{__file__}", line {line}', "store", "x[i] = 9", '"zero"', '"unchecked"'):
        assert part in str(caught.value)
    store(2)
    assert x.to_numpy().tolist() == [1, 0, 9, 0] and not neighbour.to_numpy().any()


@pytest.mark.parametrize("is_optimising", [True, False])
@pytest.mark.parametrize(
    "path",
    [
        [("pointer", sf.ij, (1, 1)), ("dense", sf.ij, (9, 8))],
        [("pointer", sf.ij, (3, 1)), ("dense", sf.ij, (3, 8))],
        [("pointer", sf.i, 3), ("bitmasked", sf.ij, (3, 8))],
        [("dense", sf.ij, (1, 2)), ("pointer", sf.ij, (1, 2)), ("bitmasked", sf.ij, (9, 2))],
        [("pointer", sf.ij, (1, 2)), ("pointer", sf.ij, (3, 1)), ("dense", sf.ij, (3, 4))],
        [("pointer", sf.i, 1), ("dense", sf.i, 9), ("dynamic", sf.j, 8)],
    ],
)
def test_an_index_far_outside_touches_nothing_however_the_axes_are_split(init, path, is_optimising):
    init(out_of_bounds="zero", advanced_optimization=is_optimising)
    x, node = sf.field(sf.i32), sf.root
    for kind, axes, sizes in path:
        node = getattr(node, kind)(axes, sizes)
    node.place(x)
    x.from_numpy(np.ones((9, 8), np.int32))

    @sf.jit
    def touch(i: int, j: int) -> int:
        seen = x[i, j] + sf.is_active(node, [i, j])
        for k in range(4):
            seen += x[i, j + k] + x[i + k, j]
        x[i, j] += 1
        return seen

    for far in (2**30 + 5, -(2**30), 2**24):
        assert touch(far, 0) == touch(0, far) == touch(far, far) == 0
    assert (x.to_numpy() == 1).all()
    assert touch(0, 0) == 10


def test_each_axis_of_an_array_is_checked_in_a_parallel_loop():
    @sf.jit
    def shifted(a, out):
        for i, j in out:
            out[i, j] = a[i, j + 1]

    with raises(IndexError, r"\d+, 50\] is outside a, of shape \(300, 50\)"):
        shifted(np.ones((300, 50)), np.zeros((300, 50)))


def test_a_wide_index_is_not_truncated():
    @sf.jit
    def read(a, i: sf.i64):
        return a[i]

    with raises(IndexError, str(2**32 + 1)):
        read(np.ones(4), 2**32 + 1)


def test_a_run_time_index_into_a_vector_is_checked():
    @sf.jit
    def entry(i: int):
        v = sf.Vector([1, 2, 3])
        v[i] += 10
        return v[i]

    with raises(IndexError, "index 3 .* length 3"):
        entry(3)
    assert entry(2) == 13


@pytest.mark.parametrize("mode", ["zero", "unchecked"])
def test_other_bounds_modes(init, mode):
    init(out_of_bounds=mode)
    x, y = sf.field(sf.i32, shape=5), sf.field(sf.i32, shape=5)
    x.fill(1)
    margin = int(mode == "unchecked")

    @sf.jit
    def stencil():
        for i in range(margin, 5 - margin):
            y[i + 1] = x[i - 1] + x[i + 1]

    stencil()
    assert y.to_numpy().tolist() == [0, 1 - margin, 2, 2, 2]


@pytest.mark.parametrize("divide", [lambda a, b: a // b, lambda a, b: a % b, sf.raw_div, sf.raw_mod])
def test_integer_division_by_zero_gives_zero_and_raises(divide):
    x = sf.field(sf.i32, shape=())

    @sf.jit
    def run(b: int):
        x[None] = divide(17, b) + 1

    with raises(ZeroDivisionError, "17 by zero"):
        run(0)
    assert x[None] == 1


def test_a_constant_fault_counts_only_where_it_is_reached():
    x = sf.field(sf.i32, shape=2)

    @sf.jit
    def maybe(which: int):
        if which == 1:
            x[0] = 1 // 0
        if which == 2:
            x[5] = 1

    maybe(0)
    with raises(ZeroDivisionError, "by zero"):
        maybe(1)
    with raises(IndexError, r"\[5\]"):
        maybe(2)


def test_a_step_of_zero_raises():
    @sf.jit
    def walk(step: int) -> int:
        total = 0
        for i in range(0, 5, step):
            total += i
        return total

    with raises(ValueError, "must not be zero"):
        walk(0)


def test_a_fault_ends_a_loop_that_waits_on_the_faulty_load():
    @sf.jit
    def search(a) -> int:
        i = 0
        while a[i] != 7:
            i += 1
        return i

    with raises(IndexError, "outside a"):
        search(np.ones(4))


def test_an_update_in_a_loop_that_never_runs_activates_nothing():
    x = sf.field(sf.i32)
    block = sf.root.pointer(sf.i, 4)
    block.dense(sf.i, 2).place(x)

    @sf.jit
    def run(n: int) -> int:
        for i in range(8):
            for _ in range(n):
                x[i] += 1
        active = 0
        for _ in block:
            active += 1
        return active

    assert (run(0), run(1)) == (0, 4)

"""What a kernel reads from Python is live, or is a constant that nobody could take for live."""

import collections
import functools
import itertools
import math
import random
import time
import types

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.filterwarnings("error::sparsefield.CompileWarning")


def test_an_ndarray_is_live_however_it_is_reached():
    array = sf.ndarray(int, 2)
    listed, named, holder = [array], {"a": array}, types.SimpleNamespace(array=array)

    def fetch():
        return array

    def first():
        return array[0]

    @sf.func
    def by_default(a=array):
        return a[0]

    @sf.func
    def by_template(a: sf.template()):
        return a[0]

    @sf.jit
    def run():
        total = 0
        for a in sf.static(listed):
            total += a[0]
        for _, a in sf.static(named.items()):
            for i in a:
                total += a[i]
        (unpacked,) = listed
        reached = fetch()[0], by_default(), by_template(*listed), holder.array[0], named.get("a")[0]
        return total, unpacked[0], sum([a[0] for a in listed]), first(), *reached

    for value in (1, 7):
        array[0] = value
        assert run() == (2 * value, *[value] * 8)


def test_a_helper_cannot_copy_a_field_while_a_kernel_compiles():
    x = sf.field(int, shape=2)

    def total():
        return x.to_numpy().sum()

    @sf.jit
    def run() -> int:
        return total()

    with pytest.raises(sf.CompileError, match="cannot be used in a kernel"):
        run()


@pytest.mark.cpu_only
def test_an_element_taken_in_python_warns():
    x = sf.Vector.field(2, int, shape=2)
    x[0] = [3, 4]
    element = x[0]

    @sf.jit
    def run() -> int:
        return element.x

    with pytest.warns(sf.CompileWarning, match="taken in Python"):
        assert run() == 3


def jitter():
    return 1 + np.random.rand()


class Tally:
    def __init__(self):
        self.count, self.rng = 0, random.Random(0)

    def bump(self):
        self.count += 1

    def indirectly(self):
        self.bump()

    def draw(self):
        return self.rng.random()

    def scale(self):
        return 2


calls = 0


def count_call():
    global calls
    calls += 1


def in_a_loop(action, *arguments):
    @sf.jit
    def run(n: int):
        for _ in range(n):
            action(*arguments)

    run(2)


@pytest.mark.parametrize(
    "action",
    [
        time.time,
        np.random.default_rng(0).random,
        jitter,
        Tally().draw,
        functools.partial(random.uniform, 0, 1),
    ],
)
def test_python_that_would_differ_at_each_call_is_refused(action):
    @sf.jit
    def run():
        action()

    with pytest.raises(sf.CompileError, match="one (frozen number|result)"):
        run()


def test_python_that_prints_warns():
    with pytest.warns(sf.CompileWarning, match="runs once"):
        in_a_loop(lambda: print(end=""))


@pytest.mark.parametrize(
    "call",
    [
        (count_call,),
        (Tally().bump,),
        (Tally().indirectly,),
        (set().add, 1),
        (collections.deque().append, 1),
        (next, itertools.count()),
        (lambda log=[]: log.append(1),),  # noqa: B006
        (np.zeros(2).fill, 1),
        (setattr, Tally(), "count", 5),
    ],
)
def test_changing_python_under_a_run_time_loop_warns(call):
    with pytest.warns(sf.CompileWarning, match="changes a Python object"):
        in_a_loop(*call)


def test_python_that_only_computes_is_quiet():
    tally = Tally()

    def helper(x):
        parts = []
        parts.append(sf.sin(x) * math.pi + sf.random() + np.sqrt(2.0))
        return parts[0] * tally.scale()

    @sf.jit
    def run(n: int) -> float:
        tally.bump()
        total = sf.static(random.random()) * 0
        for i in range(n):
            total += helper(i) * 0 + len(tally.__dict__) + abs(-1)
        return total

    assert run(2) == 6


def test_a_helper_that_gives_the_time_is_refused():
    def elapsed():
        return time.perf_counter() - 1

    with pytest.raises(sf.CompileError, match="would run once"):
        in_a_loop(elapsed)


def test_a_list_that_holds_itself():
    ring = [3]
    ring += [ring, ring]

    @sf.jit
    def run() -> int:
        return ring[1][0] + ring[2][1][0]

    assert run() == 6

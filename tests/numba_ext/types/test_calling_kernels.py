"""`njit` functions that call kernels."""

import gc
import sys
import weakref

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


def python_calls(function, *arguments):
    """The result, and how many Python functions ran on the way to it."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        result = function(*arguments)
    finally:
        sys.setprofile(None)
    return result, events.count("call")


@sf.jit
def spread(source, target, amount: sf.f32, shift: sf.i32 = 1):
    total = 0.0
    for i in source:
        target[i + shift] = source[i] + amount
        total += target[i + shift]
        sf.deactivate(source.parent(), i)
    return total, sf.Vector([shift, 2])


@numba.njit
def march(a, b, steps, shift):
    total = 0.0
    for step in range(steps):
        a[0] = 1
        total += spread(a, b, amount=step % 2)[0] + spread(b, a, 0, shift)[1][0]
    return total


def line():
    x = sf.field(sf.f32)
    sf.root.pointer(sf.i, 512).place(x)
    return x


def test_a_time_loop_runs_without_python_and_raises_the_kernels_faults():
    (a, b), (c, d) = (line(), line()), (line(), line())
    assert march(a, b, 20, 1) == march.py_func(c, d, 20, 1)
    assert np.array_equal(a.to_numpy(), c.to_numpy()) and len(a.to_sparse()[0]) == 20
    assert python_calls(march, a, b, 100, 1)[1] <= python_calls(march, a, b, 2, 1)[1] + 20
    with pytest.raises(IndexError, match=r"(?s)index \[51\d\].*in kernel spread"):
        march(a, b, 300, 1)
    with pytest.raises(OverflowError, match="cannot hold"):
        march(line(), line(), 1, 1 << 32)
    march(c, d, 3, 1)
    tree = weakref.ref(c.snode.tree)
    del c, d
    gc.collect()
    assert tree() is None


def test_arrays_templates_methods_and_a_new_init(init):
    @sf.data_oriented
    class Scaler:
        factor = 3

        @sf.jit
        def apply(self, source, target, power: sf.template(), offset) -> sf.f64:
            for i in source:
                target[i] = source[i] * self.factor**power + offset
            return target[0] / 3

    apply = Scaler().apply

    @numba.njit
    def run(a, b):
        last = 0.0
        for step in range(6):
            last = apply(a, b, step % 2, np.float32(step))
            a, b = b, a
        return last

    for _ in range(2):
        a, b = np.ones(4), np.zeros(4)
        assert run(a, b) == 80 / 3 and a.tolist() == [80] * 4
        init()


def test_a_destroyed_field_and_misuse_are_refused():
    builder, x = sf.FieldsBuilder(), sf.field(sf.i32)
    builder.dense(sf.i, 4).place(x)

    @sf.jit
    def bump(by: int):
        x[0] += by

    run = numba.njit(lambda by: bump(by))
    for _ in range(3):
        run(2)
    assert x[0] == 6
    with pytest.raises(TypingError, match="takes integers"):
        run(1.5)

    @sf.jit
    def outer():
        run(1)

    with pytest.raises(sf.CompileError, match="launches a kernel"):
        outer()
    builder.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        run(2)

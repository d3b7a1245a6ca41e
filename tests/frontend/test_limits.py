"""Absurd kernels are refused, with the limit."""

import numpy as np
import pytest
from processes import reported_by

import sparsefield as sf
from sparsefield.tracing import limits


@sf.func
def doubled(depth: sf.template(), x):
    if sf.static(depth == 0):
        return x + 1
    return doubled(depth - 1, doubled(depth - 1, x))


@sf.func
def idle(_):
    for _ in sf.static(range(900)):
        for _ in sf.static(range(900)):
            pass


@pytest.mark.parametrize(
    ("total", "action"),
    [
        ("calls of funcs", lambda x: doubled(40, x)),
        ("operations", lambda x: sf.Matrix.one(float, 300, 300) * x),
        ("statements", idle),
    ],
)
def test_totals(monkeypatch, total, action):
    monkeypatch.setitem(limits.TOTALS, total, 500)

    @sf.jit
    def run(x: float):
        action(x)

    with pytest.raises(sf.CompileError, match=f"over 500 {total}"):
        run(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sf.Vector.zero(float, 10**9),
        lambda: sf.Matrix.identity(float, 10**5),
        lambda: sf.Vector(range(10**10)),
        lambda: sf.Matrix([[0] * 9000] * 9000),
        lambda: sf.Vector(np.zeros(10**6)),
        lambda: sf.Vector.one(int, 9000).outer_product(sf.Vector.one(int, 9000)),
        lambda: sf.Matrix.one(int, 9000, 1) @ sf.Matrix.one(int, 1, 9000),
    ],
)
def test_entries(make):
    @sf.jit
    def run():
        make()

    with pytest.raises(sf.CompileError, match="at most 100,000 entries"):
        run()


def test_a_repeated_list():
    @sf.jit
    def run(x: int):
        return [x] * 10**10

    with pytest.raises(sf.CompileError, match="at most 100,000 entries"):
        run(1)


def test_nested_loops():
    @sf.func
    def nest(n, depth: sf.template()):
        for _ in range(n):
            nest(n, depth - 1)

    @sf.jit
    def run(n: int):
        nest(n, 99)

    with pytest.raises(sf.CompileError, match="32 loops inside each other"):
        run(1)


def test_runaway_python_under_a_kernel():
    def endless(x):
        return list(map(endless, [x]))

    @sf.jit
    def run(x: int):
        endless(x)

    with pytest.raises(sf.CompileError, match="recursion depth"):
        run(1)


LARGE_LOCALS = """
import threading

@sf.func
def counted(i, k):
    counts = sf.Vector.zero(sf.f64, 20_000)
    for j in range(3):
        counts[(i + k) * j] += i
    return counts[2 * (i + k)]

@sf.jit
def run(out):
    out[0] = counted(out.shape[0], 0)
    for i in range(1, out.shape[0]):
        out[i] = counted(i, 1) + counted(i, 2)

out = np.zeros(40)
run(out.copy())
threading.stack_size(128 << 10)
thread = threading.Thread(target=run, args=(out,))
thread.start()
thread.join()
report(out=out.tolist())
"""


@pytest.mark.cpu_only
def test_large_variables_fit_a_thread_with_a_small_stack(tmp_path):
    assert reported_by(LARGE_LOCALS, tmp_path)["out"] == [40, *range(2, 80, 2)]


def test_large_variables_are_refused_on_the_device(monkeypatch):
    monkeypatch.setattr("sparsefield.numba_ext.codegen.rooms.DEVICE_LOCAL_BYTES", 1024)

    @sf.jit
    def run(n: int):
        counts = sf.Vector.zero(int, 300)
        counts[n] = 1
        return counts[n // 2]

    with pytest.raises(sf.CompileError, match="1 KiB for each thread"):
        run.inspect_ptx(1)


@pytest.mark.cpu_only
def test_no_memory_for_large_variables(init, monkeypatch):
    init(offline_cache=False, out_of_bounds="unchecked")
    monkeypatch.setattr("sparsefield.numba_ext.codegen.rooms._LINE", 1 << 60)

    @sf.jit
    def run(out):
        for i in out:
            counts = sf.Vector.zero(sf.f64, 5000)
            counts[i] = 1
            out[i] = counts[i // 2]

    with pytest.raises(MemoryError, match="the kernel's variables"):
        run(np.zeros(8))

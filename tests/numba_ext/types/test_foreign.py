"""Kernels that call `numba.njit` functions and NumPy."""

import numba
import numpy as np
import pytest

import sparsefield as sf

cpu_only = pytest.mark.cpu_only


@numba.njit
def collatz(n, limit=1000):
    steps = 0
    while n != 1 and steps < limit:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps, steps % 2 == 1


@numba.njit(parallel=True)
def harmonic(n):
    total = 0.0
    for k in numba.prange(n):
        total += 1 / (k + 1)
    return total


@numba.njit
def checked_root(x):
    if x < 0:
        raise ValueError("negative")
    return x**0.5


def test_numbers_and_tuples_in_a_parallel_loop():
    @sf.jit
    def run(out):
        for i in range(len(out)):
            steps, is_odd = collatz(sf.i64(i + 1))
            out[i] = steps * 100 + int(is_odd) * 10 + collatz(27, limit=i % 7)[0]

    out = np.zeros(5000, np.int64)
    run(out)
    assert out.tolist() == [collatz(i + 1)[0] * 100 + collatz(i + 1)[1] * 10 + i % 7 for i in range(5000)]


def test_a_callee_keeps_64_bit_defaults_and_may_use_prange():
    @sf.jit
    def run(out):
        out[0] = harmonic(1000)
        for i in range(1, 4):
            out[i] = harmonic(i)

    out = np.zeros(4)
    run(out)
    assert out == pytest.approx([sum(1 / k for k in range(1, 1001)), 1, 1.5, 11 / 6], rel=1e-13)


@cpu_only
def test_an_exception_comes_out_of_the_kernel_with_its_line(init):
    @sf.jit
    def run(a):
        for i in a:
            a[i] = checked_root(a[i])

    for wrong in (0, 99_999):
        a = np.ones(100_000)
        a[wrong] = -1
        with pytest.raises(ValueError, match=r"(?s)negative.*test_foreign.py.*a\[i\] = checked_root"):
            run(a)
    a = np.full(4, 9.0)
    run(a)
    assert a.tolist() == [3] * 4


@cpu_only
def test_an_edited_callee_is_not_missed():
    def result_with(amount):
        shifted = numba.njit(lambda x: x + amount)

        @sf.jit
        def run(x):
            return shifted(x)

        return run(1)

    assert [result_with(1), result_with(2)] == [2, 3]


@cpu_only
def test_numpy_on_arrays():
    @sf.jit
    def run(a, b, frozen):
        before = a[0, 0]
        np.multiply(a, 2, a)
        return before, a[0, 0], np.sum(np.abs(a)), np.dot(b, frozen), np.max(np.sum(np.abs(a), axis=0))

    a, b, frozen = np.arange(-6, 6, dtype=np.int16).reshape(3, 4), np.arange(3.0), np.ones(3)
    frozen.flags.writeable = False
    assert run(a[:, ::2], b, frozen) == (-6, -12, 36, 3, 20)
    assert a[0].tolist() == [-12, -5, -8, -3]


@cpu_only
def test_vectors_matrices_and_structs():
    @numba.njit
    def push(particle, force):
        return particle.v + force / particle.mass

    @sf.jit
    def run(x: sf.f32):
        v, M = sf.Vector([3, x]), sf.Matrix([[2, 0], [0, x]])
        return np.linalg.norm(v), np.linalg.solve(M, v), push(sf.Struct(mass=x, v=v), v * 4)

    norm, solution, pushed = run(4)
    assert (norm, solution.to_list(), pushed.to_list()) == (5, [1.5, 1], [6, 8])


@cpu_only
def test_a_result_of_another_shape_raises():
    first = numba.njit(lambda v, n: v[:n])

    @sf.jit
    def run(x, n):
        return first(sf.Vector([x, x]), n), first(sf.Vector([x, x]), 1)

    assert [v.to_list() for v in run(1.0, 2)] == [[1, 1], [1]]
    with pytest.raises(ValueError, match=r"shape \(2,\); a kernel takes"):
        run(1.0, 1)


@cpu_only
def test_a_callee_writes_fields_and_builders_that_the_kernel_then_sees():
    @numba.njit
    def deposit(x, A, i):
        x[i] = 1
        A[i, i] += 2

    x, builder = sf.field(sf.i32), sf.linalg.SparseMatrixBuilder(64)
    sf.root.pointer(sf.i, 64).place(x)

    @sf.jit
    def run(A, n):
        before, after, old = 0, 0, x[3]
        for _ in x:
            before += 1
        for i in range(n):
            deposit(x, A, i)
        for _ in x:
            after += 1
        return before, after, old, x[3]

    assert run(builder, 10) == (0, 10, 0, 1)
    assert builder.build().to_scipy().diagonal().tolist() == [2] * 10 + [0] * 54
    with pytest.raises(IndexError, match=r"(?s)index \[6\d\].*deposit\(x, A, i\)"):
        run(builder, 66)
    assert x[3] == 1


@cpu_only
def test_only_a_call_that_is_given_memory_stops_hoisting():
    peek = numba.njit(lambda a: a[0])

    @sf.jit
    def on_values(a, out):
        for i in out:
            out[i] = checked_root(i) + a[0]

    @sf.jit
    def on_memory(a, out):
        for i in out:
            out[i] = peek(out) + a[0]

    for kernel in (on_values, on_memory):
        kernel(np.ones(1), np.zeros(4))
    assert "hoisted" in on_values.explain() and "may write anything" in on_memory.explain()


@cpu_only
def test_compile_errors_show_both_lines_and_no_numba_traceback():
    @numba.njit
    def broken(x):
        return x.missing

    @sf.jit
    def run(x):
        return broken(x)

    with pytest.raises(sf.CompileError, match=r"(?s)return x.missing.*return broken\(x\)") as caught:
        run(1)
    assert "pipeline" not in str(caught.value) and caught.value.__cause__ is None


@cpu_only
def test_results_that_a_kernel_cannot_hold_are_refused():
    name = numba.njit(lambda x: "text")

    @sf.jit
    def stale(a):
        copy = np.abs(a)
        a[0] = 5
        return np.sum(copy)

    @sf.jit
    def indexed(a):
        return np.cumsum(a)[0]

    @sf.jit
    def text(a):
        name(a[0])

    for kernel, message in ((stale, "cannot hold"), (indexed, "cannot hold"), (text, "returns")):
        with pytest.raises(sf.CompileError, match=message):
            kernel(np.ones(3))


def test_on_the_device_a_callee_is_inlined_and_numpy_is_refused():
    @sf.jit
    def inlined(out):
        for i in out:
            out[i] = harmonic(i)

    @sf.jit
    def refused(a):
        return np.sum(a)

    assert "f64" in inlined.inspect_ptx(np.zeros(4, np.float32))
    with pytest.raises(sf.CompileError, match="sum runs only in kernels on the CPU"):
        refused.inspect_ptx(np.zeros(4))


def test_a_callee_writes_to_a_vector_until_it_binds_the_name_anew():
    x = sf.Vector.field(2, sf.f32, 1)
    x.fill(1)

    @numba.njit
    def scale(v, by):
        v[0] *= by

    @numba.njit
    def twice(v, by):
        scale(v, by)
        v *= 2

    @numba.njit
    def doubled_first(v):
        v = v + v
        return v[0]

    @sf.jit
    def run(by: float) -> tuple[float, float, float]:
        v = sf.Vector([1.0, 2.0])
        twice(v, by)
        scale(x[0], by)
        first = doubled_first(v)
        return first, v[0], v[1]

    assert (run(3), x.to_numpy().tolist()) == ((12, 6, 4), [[3, 1]])


def test_a_change_to_a_captured_vector_raises(arch):
    captured = sf.Vector([1.0, 2.0])

    @numba.njit
    def scale(v, by):
        v[0] *= by

    @sf.jit
    def run(by: float):
        scale(captured, by)

    if arch == "cpu":
        run(1)
    with pytest.raises(Exception, match="changes a captured vector" if arch == "cpu" else "captured"):
        run(2)

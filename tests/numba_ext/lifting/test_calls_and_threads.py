"""Calls of other functions inside a lifted nest, and `prange`."""

import math

import numba
import numpy as np
import pytest
from both_pipelines import Both, numbers

import sparsefield as sf

pytestmark = pytest.mark.cpu_only

WEIGHTS = np.array([0.25, 0.5, 0.25])


@numba.njit
def blurred(a, i, scale=2.0):
    total = 0.0
    for k, weight in enumerate(WEIGHTS):
        total += weight * a[i + k]
    if total > 900:
        raise ValueError("too bright")
    return total * scale, total < 0


@numba.njit
def with_scratch(x):
    if x > 90:
        raise ValueError(f"{int(x)} is too large")
    return np.full(3, x).sum()


def test_a_called_function_is_written_in_place_or_called():
    def run(a, b, out):
        for x, y in zip(a[:-2], b):  # noqa: B905
            for i in range(len(a) - 2):
                value, is_dark = blurred(a, i) if x < y else blurred(a, i, scale=1.0)
                out[0] += value * b[0]
                out[1] += is_dark * out[0]
            out[2] += with_scratch(y) + math.gamma(abs(x) % 3 + 1)

    def make(which=0, value=1.0):
        arrays = [numbers(9), numbers(12, seed=1)]
        arrays[which][4] = value
        return *arrays, np.zeros(3)

    both = Both(run)
    assert both.agree(make) == "None"
    assert "too bright" in both.agree(lambda: make(0, 9e3))
    assert "95 is too large" in both.agree(lambda: make(1, 95))
    assert len(both.regions) == 1 and "numba" in repr(both.regions[0])


def test_a_callee_keeps_its_frozen_globals_and_its_error_model():
    scope = {"STEP": 1.0}
    ratio = numba.njit(eval("lambda x: STEP / x", scope), error_model="numpy")
    assert ratio(2.0) == 0.5
    scope["STEP"] = 5.0

    def run(a, out):
        for i in range(len(a)):
            out[0] += ratio(a[i])
            out[1] = out[0]

    both = Both(run)
    for last in (4.0, 0.0):
        both.agree(lambda: (np.array([2, last]), np.zeros(2)))
    assert both.regions and "numba" not in repr(both.regions[0])


def test_prange_stays_on_numbas_threads_and_reduces():
    def run(v, d, out, threads):
        total, top, product = 5, -1.0, 1.0
        for i in numba.prange(len(v)):
            for j in range(len(d)):
                out[i] += v[i] * d[j]
                total = total - j
            top = max(top, out[i])
            product *= 2.0 if i % 8 == 0 else 1.0
            threads[i] = thread()
        return total, top, product

    thread = numba.njit(lambda: np.full(1, numba.get_thread_id())[0])
    both = Both(run, parallel=True)
    for size in (0, 1, 101):
        both.agree(lambda: (numbers(size), numbers(7, seed=1), np.zeros(size), np.zeros(size, np.int8)[::-1]))
    assert both.regions[0].reductions and {found for found in both.accesses if found[1] == 2} == {("load", 2)}
    threads = np.zeros(2000, np.int8)[::-1]
    both.ours(numbers(2000), numbers(4000), np.zeros(2000), threads)
    assert numba.threading_layer() == "tbb" or len(set(threads)) == numba.get_num_threads()


def test_prange_loses_no_update_and_raises_its_fault():
    @sf.njit(parallel=True)
    def run(counts, lists, A, n, last):
        for _ in range(2):
            for k in numba.prange(n):
                sf.atomic_add(counts, k * 7 % 256 if k else last, 1)
                lists[k % 3].append(k)
                A[k % 2, 0] += 1

    counts, lists, n = sf.field(sf.i32), sf.field(sf.i32), 256 * 100
    sf.root.pointer(sf.i, 64).bitmasked(sf.i, 4).place(counts)
    sf.root.dense(sf.i, 3).dynamic(sf.j, 2 * n, chunk_size=4).place(lists)
    builder = sf.linalg.SparseMatrixBuilder(2, 1)
    run(counts, lists, builder, n, 0)
    assert (counts.to_numpy() == 200).all() and builder.build().to_numpy().tolist() == [[n], [n]]
    assert np.array_equal(np.sort(lists.to_sparse()[1]), np.repeat(np.arange(n), 2))
    assert "is lifted, and is parallel" in run.explain()
    with pytest.raises(IndexError, match=r"index \[256\] is outside counts"):
        run(counts, lists, builder, 1, 256)
    assert lists.lengths().sum() == 2 * n + 2 and (counts.to_numpy() == 200).all()


def test_a_prange_that_is_left_to_numba_raises_its_fault_too():
    @sf.njit(parallel=True)
    def run(pair, A, rows, cells):
        x, B = pair
        for i in numba.prange(2):
            x[cells * i] = np.ones(2)[i]
            B[rows * i, 0] += A[0, 0]
        if rows:
            return 1
        return 0

    x, builder, A = sf.field(sf.f32, 4), sf.linalg.SparseMatrixBuilder(2, 2), sf.linalg.SparseMatrix(1, 1)
    for rows, cells in (2, 0), (0, 4):
        with pytest.raises(IndexError, match=rf"index \[{rows + cells}"):
            run((x, builder), A, rows, cells)
    assert run((x, builder), A, 1, 1) == 1


def test_a_prange_that_is_not_understood_is_left_whole():
    def run(a, out):
        for i in numba.prange(len(out)):
            scratch = np.ones(2)
            for j in range(len(a)):
                out[i] += a[j] * scratch[0]

    both = Both(run, parallel=True)
    both.agree(lambda: (numbers(5), np.zeros(9)))
    assert not both.regions


def test_a_callee_that_launches_a_kernel_is_a_barrier():
    x = sf.field(sf.i32, 1)

    @sf.jit
    def double():
        x[0] *= 2

    step = numba.njit(lambda: double())

    @sf.njit
    def run(x):
        for _ in range(4):
            x[0] += 1
            step()

    run(x)
    assert x[0] == 30 and "may run Python or a kernel" in run.explain()

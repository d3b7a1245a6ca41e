"""`njit` helpers of a kernel: inlined when they take numbers, and filling or returning small matrices."""

import math

import numba
import numpy as np
import pytest
import scipy.sparse

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


@numba.njit
def kernel_weight(r, h=2.0):
    q, steps = r / h, 0
    while q > 1 and steps < 5:
        q, steps = q - 1, steps + 1
    if q < -50:
        raise ValueError("far")
    return max(1 - q, 0) ** 3 + math.sqrt(abs(q)) / r, steps * 3_000_000_000 // 7


def test_a_helper_of_numbers_is_inlined_with_numbas_bits_and_exceptions():
    helper = sf.njit(lambda r: kernel_weight(r, h=1.5))

    @sf.jit
    def run(r, weights, steps):
        for i in r:
            weights[i], steps[i] = helper(r[i])

    r, weights, steps = np.linspace(-9, 9, 100, dtype=np.float32), np.zeros(100), np.zeros(100, np.int64)
    run(r, weights, steps)
    assert list(zip(weights, steps, strict=True)) == list(map(helper, r))
    assert "call is inlined" in run.explain()
    for wrong, error in ((0, ZeroDivisionError), (-99, ValueError)):
        r[40] = wrong
        with pytest.raises(error, match=r"(?s)(by zero|far).*helper\(r\[i\]\)"):
            run(r, weights, steps)


@numba.njit
def fill_rows(value, out, other):
    for row in out:
        scale(row, value)
    other[0, 0] += 1


@numba.njit
def scale(row, value):
    row *= value


def test_a_helper_changes_variables_and_cells_and_only_those():
    cells = sf.Matrix.field(2, 2, sf.f32)
    sf.root.pointer(sf.i, 4).place(cells)
    cells[1] = [[1, 2], [3, 4]]
    trace = numba.njit(lambda m: np.trace(m.T))

    @sf.jit
    def run(a: sf.types.ndarray(dtype=sf.types.matrix(2, 2, sf.f32))):
        k, unused = sf.Matrix([[1.0, 2], [3, 4]]), sf.Matrix.zero(sf.f32, 2, 2)
        fill_rows(2, k, k)
        for i in range(4):
            fill_rows(3, cells[i], unused)
        return k, trace(a[0])

    frozen = np.ones((1, 2, 2), np.float32)
    frozen.flags.writeable = False
    k, total = run(frozen)
    assert (k.to_list(), total) == ([[3, 4], [6, 8]], 2)
    assert cells.to_sparse()[0].tolist() == [[1]] and cells[1].to_list() == [[3, 6], [9, 12]]


@numba.njit
def gradients(nodes):
    B = np.zeros((2, nodes))
    for k in range(nodes):
        B[k % 2, k] = k + 1
    return B


def test_a_helper_returns_arrays_of_shapes_of_its_own():
    @numba.njit
    def element(h, nodes):
        B = gradients(nodes)
        return h * (B.T @ B), np.array([h, h, 2 * h, 0])

    @sf.jit
    def run(h):
        k, load = element(h, 3)
        return k @ sf.Vector([1, 1, 1]), load

    product, load = run(0.5)
    assert (product.to_list(), load.to_list()) == ([2, 2, 6], [0.5, 0.5, 1, 0])


def test_an_array_whose_size_varies_is_refused():
    @sf.jit
    def run(n):
        return gradients(n)[0, 0]

    with pytest.raises(sf.CompileError, match="array of a fixed shape"):
        run(3)


def test_a_call_that_is_not_inlined_gives_each_iteration_its_own_result():
    scratch = numba.njit(lambda x: np.full(2, x)[1])

    @sf.jit
    def run(a, out):
        for i in a:
            x = scratch(a[i])
            for _ in range(40):
                x = sf.sqrt(x * x) if x > 0 else x
            out[i] = x

    a, out = np.arange(3000.0), np.zeros(3000)
    run(a, out)
    assert np.array_equal(a, out) and "call is not inlined" in run.explain()


def test_a_helper_takes_a_matrix_and_unknowns():
    x = sf.field(sf.f32)
    sf.root.pointer(sf.i, 8).place(x)
    x[3] = x[6] = 1
    unknowns, A = sf.linalg.Unknowns(x), sf.linalg.SparseMatrix.from_scipy(scipy.sparse.eye_array(2))

    @numba.njit
    def add(A, u, i, column):
        A[u[i], u[i] + column] += i

    @sf.jit
    def run(A, column):
        for i in x:
            add(A, unknowns, i, column)

    run(A, 0)
    assert A.to_numpy().tolist() == [[4, 0], [0, 7]]
    with pytest.raises(IndexError, match="stores no entry|is outside"):
        run(A, 1)

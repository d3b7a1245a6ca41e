"""Where linear algebra meets kernels, fields and `sf.ndarray`."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf

N = 16


def sparse_field(vector=False, offset=None):
    x = sf.Vector.field(2, sf.f64) if vector else sf.field(sf.f64)
    sf.root.pointer(sf.ij, N // 4).bitmasked(sf.ij, 4).place(x, offset=offset)
    return x


def disc():
    return np.argwhere(np.hypot(*(np.indices((N, N)) - 7.3)) < 6).astype(np.int32)


def test_a_kernel_fills_with_sums_differences_and_blocks():
    @sf.kernel
    def fill(A: sf.types.sparse_matrix_builder()):
        for i in range(500):
            A[i, i] += 3
            A[i, 499 - i] -= 1
            A.add_block(i % 7, 2, sf.Matrix([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]))

    builder, expected = sf.linalg.SparseMatrixBuilder(500, 500, 4000), 3 * np.eye(500) - np.eye(500)[::-1]
    for i in range(500):
        expected[i % 7 : i % 7 + 2, 2:5] += [[1, 2, 3], [4, 5, 6]]
    fill(builder)
    assert_array_equal(builder.build().to_numpy(), expected)


@pytest.mark.cpu_only
def test_a_parallel_fill_gives_the_bits_of_a_serial_sum(init, rng):
    rows, cols = rng.integers(0, 50, (2, 100_000), dtype=np.int32)
    values, expected = rng.standard_normal(100_000, np.float32), np.zeros((50, 50), np.float32)
    np.add.at(expected, (rows, cols), values)
    for threads in (1, 2, 5):
        init(cpu_max_num_threads=threads)

        @sf.jit
        def fill(A, rows, cols, values):
            for k in range(len(rows)):
                A[rows[k], cols[k]] += values[k]

        builder = sf.linalg.SparseMatrixBuilder(50, 50, 10)
        fill(builder, rows, cols, values)
        assert_array_equal(builder.build().to_numpy(), expected)


def test_building_and_multiplying_import_neither_scipy_nor_cupy_once_warm():
    script = """
import sys, numpy, sparsefield as sf
builder = sf.linalg.SparseMatrixBuilder(2, 2, 4)
builder.add_triplets([0, 1], [1, 1], [2.0, 3.0])
print(builder.build() @ numpy.ones(2), {"scipy", "cupy", "numba"} & set(sys.modules))
"""
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True, text=True) for _ in range(2)]
    assert runs[1].stdout == "[2. 3.] set()\n", runs[1].stderr


@pytest.mark.cpu_only
def test_a_small_system_waits_for_no_compile():
    script = """
import sys, scipy.sparse, sparsefield as sf
sf.init(arch=sf.cpu, offline_cache=False)
for kind in ("LLT", "LDLT", "LU"):
    solver = sf.linalg.SparseSolver(solver_type=kind)
    solver.compute(4 * scipy.sparse.eye_array(300))
    print(solver.solve([1] * 300).sum(), "numba" in sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "75.0 False\n" * 3, run.stderr


def test_fields_and_ndarrays_as_operands(systems):
    matrix, values = systems.poisson(6), np.arange(6.0, dtype=np.float32)
    A, solver = sf.linalg.SparseMatrix.from_scipy(matrix, sf.f32), sf.linalg.SparseSolver()
    solver.compute(A)
    for operand in (
        sf.field(sf.f32, 6),
        sf.field(sf.f32, (2, 3)),
        sf.Vector.field(3, sf.f32, 2),
        sf.ndarray(sf.f32, 6),
    ):
        operand.from_numpy(values.reshape(operand.to_numpy().shape))
        results = [A @ operand, solver.solve(operand), sf.linalg.cg(A, operand).x]
        if type(operand) is type(sf.ndarray(sf.f32, 1)):
            results = [result.to_numpy() for result in results]
        assert_allclose(results[0], matrix @ values)
        assert_allclose(matrix @ np.transpose(results[1:]), np.column_stack([values, values]), atol=1e-4)


def test_unknowns_number_gather_and_scatter(rng):
    x, cells = sparse_field(offset=(-8, -8)), disc() - 8
    values = rng.random(len(cells))
    x.from_sparse(cells, values)
    u, seen = sf.linalg.Unknowns(x), np.zeros((N, N), np.int32)
    x[-8, -8] = 1.0

    @sf.jit
    def read(u, seen):
        for i, j in sf.ndrange(N, N):
            seen[i, j] = max(u[i - 8, j - 8], u[sf.Vector([i, j]) - 8])

    read(u, seen)
    expected = np.full((N, N), -1)
    expected[tuple(disc().T)] = np.arange(len(cells))
    assert_array_equal(seen, expected)
    assert (len(u), u[-8, -8], u[0, 0]) == (len(cells), -1, expected[8, 8])
    assert_array_equal(u.gather(x), values)

    y = sparse_field(vector=True, offset=(-8, -8))
    pairs = rng.random((len(u), 2))
    for given in (pairs, pairs.ravel()):
        u.scatter(given, y)
        assert_array_equal(y.to_sparse()[0], cells)
        assert_array_equal(sf.linalg.Unknowns(y).gather(y), pairs)


def test_unknowns_of_an_empty_and_of_a_dense_field():
    x = sparse_field()
    assert sf.linalg.Unknowns(x).gather(x).shape == (0,)
    dense = sf.field(sf.f32, (3, 5))
    u = sf.linalg.Unknowns(dense)
    u.scatter(np.arange(15), dense)
    assert_array_equal(dense.to_numpy(), np.arange(15).reshape(3, 5))
    with pytest.raises(ValueError, match=r"shape \(14,\)"):
        u.scatter(np.arange(14), dense)
    with pytest.raises(ValueError, match=r"shape \(16, 16\)"):
        u.gather(x)
    with pytest.raises(TypeError, match="field"):
        sf.linalg.Unknowns(np.zeros(3))


def stencil(wind):
    @sf.kernel
    def apply(x: sf.template(), Ax: sf.template()):
        for i, j in x:
            if 0 < i < N - 1 and 0 < j < N - 1:
                Ax[i, j] = (
                    4 * x[i, j]
                    - (1 + wind) * x[i - 1, j]
                    - (1 - wind) * x[i + 1, j]
                    - x[i, j - 1]
                    - x[i, j + 1]
                )

    line = sp.diags_array([-1 - wind, 2, -1 + wind], offsets=[-1, 0, 1], shape=(N, N))
    return sf.linalg.LinearOperator(apply), sp.kronsum(
        sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(N, N)), line
    )


@pytest.mark.parametrize("layout", ["dense", "sparse", "vectors"])
@pytest.mark.parametrize(("solve", "wind"), [("MatrixFreeCG", 0.0), ("MatrixFreeBICGSTAB", 0.5)])
def test_matrix_free_solvers(layout, solve, wind, rng):
    cells = np.argwhere(np.ones((N - 2, N - 2))) + 1 if layout == "dense" else disc()
    x, b = (
        sf.field(sf.f64, (N, N)) if layout == "dense" else sparse_field(layout == "vectors") for _ in range(2)
    )
    values = rng.random((len(cells), 2) if layout == "vectors" else len(cells))
    b.from_sparse(cells, values)
    (operator, matrix), flat = stencil(wind), cells @ (N, 1)
    assert getattr(sf.linalg, solve)(operator, b, x, maxiter=2) is False
    assert getattr(sf.linalg, solve)(operator, b, x, tol=1e-10) is True
    expected = np.linalg.solve(matrix.toarray()[np.ix_(flat, flat)], values)
    assert_allclose(x.to_numpy()[tuple(cells.T)], expected, atol=1e-8)
    assert len(x.to_sparse()[0]) == (N * N if layout == "dense" else len(cells))


@pytest.mark.parametrize("method", ["cg", "minres"])
def test_krylov_functions_on_fields_with_a_preconditioner(method, rng):
    @sf.kernel
    def quarter(r: sf.template(), z: sf.template()):
        for I in sf.grouped(r):
            z[I] = r[I] / 4

    b, (operator, matrix), flat = sparse_field(), stencil(0.0), disc() @ (N, 1)
    b.from_sparse(disc(), rng.random(len(flat)))
    solve = getattr(sf.linalg, method)
    result = solve(operator, b, M=sf.linalg.LinearOperator(quarter))
    assert_allclose(
        matrix.toarray()[np.ix_(flat, flat)] @ result.x.to_sparse()[1], b.to_sparse()[1], atol=1e-7
    )
    assert result.converged and solve(operator, b, x0=result.x).iterations == 0


@pytest.mark.parametrize("solve", ["MatrixFreeCG", "MatrixFreeBICGSTAB"])
def test_what_an_operator_writes_outside_the_unknowns_is_ignored(solve):
    x, b = sf.field(sf.f64), sf.field(sf.f64)
    sf.root.pointer(sf.i, 8).dense(sf.i, 4).place(x, b)

    @sf.kernel
    def everywhere(v: sf.template(), out: sf.template()):
        for i in range(1, 31):
            out[i] = 3 * v[i] - v[i - 1] - v[i + 1]

    for i in range(8, 20):
        x[i], b[i] = 3, 1
    assert getattr(sf.linalg, solve)(sf.linalg.LinearOperator(everywhere), b, x, tol=1e-10)
    assert_allclose((3 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)) @ x.to_numpy()[8:20], 1)


def test_matrix_free_misuse():
    operator, b = stencil(0.0)[0], sf.field(sf.f32, (N, N))
    for x, error, message in [
        (sf.field(sf.f64, (N, N)), TypeError, "f32 and f64"),
        (sf.field(sf.f32, N), ValueError, "shape"),
        (sf.Vector.field(2, sf.f32, (N, N)), ValueError, "shape"),
        (np.zeros((N, N)), TypeError, "works on fields"),
        (b, ValueError, "different fields"),
    ]:
        with pytest.raises(error, match=message):
            sf.linalg.MatrixFreeCG(operator, b, x)
    with pytest.raises(TypeError, match="LinearOperator"):
        sf.linalg.cg(operator, b, M="jacobi")

"""Under `--arch=cuda` or `ptx`: that data stays on the device, and that its libraries are called rightly."""

import sys
from types import ModuleType

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import LinAlgWarning

import sparsefield as sf
from sparsefield.linalg.matrix import as_csr

pytestmark = pytest.mark.gpu
KINDS = ["LLT", "LDLT", "LU"]


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def device_direct(cupy):
    from sparsefield.linalg.direct import device_direct

    return device_direct


@pytest.fixture
def no_cpu_factorization(device_direct, monkeypatch):
    monkeypatch.setattr(
        device_direct.HostDirect, "factorize", lambda *_: pytest.fail("factorized on the CPU")
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(300, 200), (100_000, 2**31 - 1)])
def test_a_kernel_fills_and_build_keeps_the_matrix_on_the_device(cupy, dtype, shape, rng):
    @sf.jit
    def fill(A, rows, cols, values):
        for k in range(len(rows)):
            A[rows[k], cols[k]] += values[k]

    rows, cols = (np.tile(rng.integers(0, side, 10_000, dtype=np.int32), 3) for side in shape)
    values = rng.integers(1, 9, len(rows)).astype(dtype)
    builder = sf.linalg.SparseMatrixBuilder(*shape, len(rows), dtype)
    fill(builder, *map(cupy.asarray, (rows, cols, values)))
    A, expected = builder.build(), sp.coo_array((values, (rows, cols)), shape).tocsr()
    assert "CUDA" in repr(A) and A.nnz == expected.nnz
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(A.to_cupy(), part).get(), getattr(expected, part))


def test_to_cupy_shares_values_and_products_answer_in_kind(cupy, systems):
    matrix = systems.poisson(10)
    A = sf.linalg.SparseMatrix.from_scipy(matrix)
    A.to_cupy().data *= 2
    y = A @ cupy.arange(10.0)
    assert isinstance(y, cupy.ndarray) and isinstance(A @ np.arange(10.0), np.ndarray)
    np.testing.assert_allclose(y.get(), 2 * matrix @ np.arange(10.0))


@pytest.mark.parametrize("method", ["cg", "bicgstab", "minres"])
def test_krylov_on_device_vectors(cupy, systems, method):
    matrix, b = systems.poisson(9, 9), cupy.ones(81)
    ours = sf.linalg.SparseMatrix.from_scipy(matrix)
    for A, M in [(ours, "jacobi"), (ours.to_cupy(), None), (lambda v: ours @ v, None)]:
        result = getattr(sf.linalg, method)(A, b, M=M)
        assert result.converged and isinstance(result.x, cupy.ndarray)
        np.testing.assert_allclose(matrix @ result.x.get(), 1, atol=1e-6)


def assert_solves_on_device(cupy, systems, solver, matrix):
    solver.compute(matrix)
    for b in (np.ones(matrix.shape[0]), np.arange(3.0 * matrix.shape[0]).reshape(-1, 3)):
        x = solver.solve(cupy.asarray(b))
        assert isinstance(x, cupy.ndarray) and systems.backward_error(matrix, x.get(), b) < 50


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_small_systems_go_through_cusolver(cupy, systems, no_cpu_factorization, kind, dtype):
    matrix = systems.convection(30) if kind == "LU" else systems.poisson(30, 30)
    assert_solves_on_device(cupy, systems, sf.linalg.SparseSolver(dtype, kind), matrix)


@pytest.fixture
def cudss(arch, device_direct, monkeypatch):
    if arch == "ptx":
        from ptx_device.libraries import nvmath_sparse

        monkeypatch.setitem(sys.modules, "nvmath.sparse", nvmath_sparse)
        monkeypatch.setattr(device_direct, "has_cudss", lambda: True)
    if not device_direct.has_cudss():
        pytest.skip("needs the cudss12 or cudss13 extra")


@pytest.mark.parametrize("side", [9, 65])
def test_a_factor_solves_with_its_transpose_and_outlives_the_next(cupy, systems, device_direct, cudss, side):
    matrix, b, method = (
        systems.convection(side),
        np.arange(side**2.0),
        device_direct.DeviceDirect("LU", "AMD"),
    )
    factors = [method.factorize(as_csr(scale * matrix))[0] for scale in (1, 2)]
    for scale, factor in enumerate(factors, 1):
        for is_transposed, operator in ((False, matrix), (True, matrix.T)):
            x = factor.solve(cupy.asarray(b), is_transposed).get()
            np.testing.assert_allclose(scale * operator @ x, b, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_large_systems_go_through_cudss(cupy, systems, cudss, no_cpu_factorization, kind, dtype):
    solver = sf.linalg.SparseSolver(dtype, kind)
    matrix = systems.convection(80) if kind == "LU" else systems.poisson(80, 80)
    for given in (matrix, 3 * matrix, systems.poisson(64, 100)):
        assert_solves_on_device(cupy, systems, solver, given)


def test_without_cudss_the_cpu_factorizes_with_one_notice(cupy, systems, device_direct, monkeypatch):
    monkeypatch.setattr(device_direct, "has_cudss", lambda: False)
    device_direct._say_cpu_is_used.cache_clear()
    with pytest.warns(UserWarning, match="factorized on the CPU") as caught:
        for _ in range(2):
            assert_solves_on_device(cupy, systems, sf.linalg.SparseSolver(), systems.poisson(80, 80))
    assert sum("on the CPU" in str(warning.message) for warning in caught) == 1


def test_a_large_semi_definite_matrix_is_pinned_as_on_the_cpu(cupy, systems, rng):
    matrix, solver = systems.poisson(80, 80, neumann=True), sf.linalg.SparseSolver()
    with pytest.warns(LinAlgWarning, match="pinned"):
        solver.compute(matrix)
    b = matrix @ rng.random(6400)
    np.testing.assert_allclose(matrix @ solver.solve(cupy.asarray(b)).get(), b, atol=1e-9)


def test_nvmath_without_its_library_counts_as_absent(device_direct, monkeypatch):
    from cuda import pathfinder

    def absent(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setitem(sys.modules, "nvmath.sparse.advanced", ModuleType("advanced"))
    for load, is_there in ((absent, False), (str, True)):
        monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
        assert device_direct.has_cudss.__wrapped__() == is_there


@pytest.mark.parametrize("M", [None, "jacobi", "function"])
@pytest.mark.parametrize("method", ["cg", "bicgstab", "minres"])
def test_fused_methods_stop_where_the_cpu_does(systems, method, M):
    matrix, b = systems.graph(60, shift=2), np.arange(60.0)
    M = (lambda r: r / 3) if M == "function" else M
    ours = getattr(sf.linalg, method)(matrix, b, M=M, rtol=1e-5)
    sf.init(arch=sf.cpu)
    theirs = getattr(sf.linalg, method)(matrix, b, M=M, rtol=1e-5)
    assert ours.iterations == theirs.iterations
    np.testing.assert_allclose(ours.x, theirs.x, rtol=1e-9)


def test_long_rows_and_empty_matrices_multiply(rng):
    for matrix in (sp.csr_array(rng.random((3, 200))), sp.csr_array((3, 200))):
        x = rng.random(200)
        np.testing.assert_allclose(sf.linalg.SparseMatrix.from_scipy(matrix) @ x, matrix @ x)

"""Krylov methods on matrices and on operators of arrays."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import sparsefield as sf
from sparsefield.linalg import bicgstab, cg, gmres, minres
from sparsefield.linalg.iterative.stepper import Stepper
from sparsefield.linalg.matrix import as_csr

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_method = pytest.mark.parametrize("method", [cg, bicgstab, minres])


def relative_residual(matrix, x, b):
    return np.linalg.norm(b - matrix @ x) / np.linalg.norm(b)


@every_method
@pytest.mark.parametrize("M", [None, "jacobi", "ichol", "ilu", "amg"])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-4), (np.float64, 1e-8)])
def test_definite_systems(systems, method, M, dtype, rtol, rng):
    for matrix in (systems.poisson(20, 20), systems.elasticity(4), systems.graph(300)):
        b = rng.standard_normal(matrix.shape[0])
        result = method(sf.linalg.SparseMatrix.from_scipy(matrix, dtype), b, M=M)
        assert result.converged and result.x.dtype == dtype and result.residual <= rtol
        assert result.residual == pytest.approx(relative_residual(matrix, result.x, b), abs=rtol / 10)


@pytest.mark.parametrize("M", [None, "jacobi"])
def test_minres_on_indefinite_and_bicgstab_on_asymmetric_systems(systems, M, rng):
    shifted = systems.poisson(12, 12) - 1.37 * sp.eye_array(144)
    for method, matrix in [
        (minres, shifted),
        (minres, -shifted),
        (minres, systems.saddle(8)),
        (bicgstab, systems.convection(12)),
    ]:
        b = rng.random(matrix.shape[0])
        x = method(matrix, b, M=M, rtol=1e-11).x
        np.testing.assert_allclose(x, np.linalg.solve(matrix.toarray(), b), atol=1e-7)


def test_bicgstab_recovers_when_the_residual_is_orthogonal_to_its_shadow():
    matrix = sp.diags_array([-1.0, 2.0], offsets=[-1, 0], shape=(30, 30))
    assert bicgstab(matrix, np.eye(30)[0]).converged


def test_better_preconditioners_take_fewer_iterations(systems, rng):
    matrix, b = systems.badly_scaled(systems.poisson(40, 40), 0.5), rng.random(1600)
    counts = [cg(matrix, b, M=M).iterations for M in (None, "jacobi", "ichol")]
    assert counts[0] > 2 * counts[1] > 4 * counts[2]
    assert cg(systems.poisson(40, 40), b, M="amg").iterations < 15


def test_ichol_is_exact_without_fill_and_survives_a_breakdown(systems):
    assert cg(systems.poisson(100), np.ones(100), M="ichol").iterations == 1
    kershaw = sp.csr_array([[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]])
    assert cg(kershaw, np.ones(4), M="ichol").converged


def test_cg_takes_as_many_iterations_as_scipy(systems, rng):
    matrix, b, steps = systems.poisson(25, 25), rng.random(625), []
    scipy.sparse.linalg.cg(matrix, b, rtol=1e-8, callback=steps.append)
    assert abs(cg(matrix, b).iterations - len(steps)) <= 1


@every_method
def test_operators(systems, method, rng):
    matrix, b = systems.poisson(9, 9), rng.random(81)
    solver = sf.linalg.SparseSolver()
    solver.compute(matrix)
    for A in (matrix.toarray(), scipy.sparse.linalg.aslinearoperator(matrix), lambda v: matrix @ v):
        assert relative_residual(matrix, method(A, b).x, b) < 1e-8
    for M in (solver.solve, sp.csr_array(np.linalg.inv(matrix.toarray()))):
        assert method(matrix, b, M=M).iterations == 1


@every_method
def test_starting_points_and_trivial_systems(systems, method, rng):
    matrix, x = systems.poisson(9, 9), rng.random(81)
    assert method(matrix, matrix @ x, x0=x).iterations == 0
    start = np.ones(81)
    np.testing.assert_allclose(method(matrix, matrix @ x, x0=start).x, x, atol=1e-6)
    assert (start == 1).all()
    assert not method(matrix, np.zeros(81), x0=x).x.any()
    assert method(sp.eye_array(81), x).iterations == 1
    assert method(sf.linalg.SparseMatrix(0), np.zeros(0)).converged


@every_method
def test_not_converging_warns_with_the_cause(systems, method):
    matrix, b = systems.poisson(20, 20), np.ones(400)
    with pytest.warns(RuntimeWarning, match="in 3 iterations.*raise maxiter"):
        result = method(matrix, b, maxiter=3)
    assert not result.converged and result.residual == pytest.approx(relative_residual(matrix, result.x, b))
    with pytest.warns(RuntimeWarning, match="work in f64"):
        assert not method(matrix.astype(np.float32), b, rtol=1e-9).converged
    for bad in (np.nan, np.inf):
        with pytest.warns(RuntimeWarning, match="NaN or infinity"):
            assert not method(matrix, b * bad).converged


@pytest.mark.cpu_only
def test_the_same_bits_at_any_thread_count(init, systems):
    answers = []
    for threads in (1, 3):
        init(cpu_max_num_threads=threads)
        answers.append(cg(systems.graph(60_000, shift=1), np.arange(60_000.0)).x)
    np.testing.assert_array_equal(*answers)


@pytest.mark.cpu_only
def test_rows_that_move_along_are_multiplied_in_slices(systems, rng):
    kept = np.flatnonzero(rng.random(9000) > 0.02)[:8003]
    matrix = systems.poisson(90, 100)[kept][:, kept]
    matrix.data *= rng.random(matrix.nnz)
    times, (x, b, weights, out) = Stepper(as_csr(matrix)), rng.random((4, len(kept)))
    assert 0.2 < times._slices[0].mean() < 0.8
    np.testing.assert_allclose(times(x, out), matrix @ x, atol=1e-12)
    np.testing.assert_allclose(times.relax(x, b, out, weights), x + weights * (b - matrix @ x), atol=1e-12)


def test_misuse(systems):
    matrix, b = systems.poisson(3), np.ones(3)
    for call, error, message in [
        (lambda: cg(matrix[:2], b), ValueError, "square"),
        (lambda: cg(matrix, np.ones(4)), ValueError, "b has shape"),
        (lambda: cg(matrix, np.ones((3, 2))), ValueError, "one vector at a time"),
        (lambda: cg(matrix, b, x0=np.ones(2)), ValueError, "x0 has shape"),
        (lambda: cg(matrix, b, M="sor"), ValueError, "jacobi"),
        (lambda: cg(matrix, b, M=sp.eye_array(2)), ValueError, "M has shape"),
        (lambda: cg(matrix, b, rtol=-1), ValueError, "negative"),
        (lambda: cg(lambda v: v, b, M="jacobi"), TypeError, "must be a sparse matrix"),
        (lambda: cg(lambda v: v[:2], b), ValueError, "the result of A"),
        (lambda: cg("A", b), TypeError, "must be a matrix"),
        (lambda: cg(-matrix, b, M="ichol"), np.linalg.LinAlgError, "row 0"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_sparse_cg_starts_at_x0(systems, rng):
    A, x = sf.linalg.SparseMatrix.from_scipy(systems.poisson(20, 20)), rng.random(400)
    assert sf.linalg.SparseCG(A, A @ x, max_iter=2).solve()[1] is False
    assert sf.linalg.SparseCG(A, A @ x, x0=x, max_iter=2).solve()[1] is True
    answer, converged = sf.linalg.SparseCG(A, A @ x, max_iter=200, atol=1e-10).solve()
    assert converged and np.allclose(answer, x)


@pytest.mark.parametrize("method", [cg, bicgstab, minres, gmres])
@pytest.mark.parametrize(
    ("dtype", "scales"), [(np.float64, (1e-170, 1e-300, 1e200)), (np.float32, (1e-30, 1e30))]
)
def test_any_scale_of_b(systems, method, dtype, scales):
    matrix = systems.poisson(20).astype(dtype)
    expected = np.linalg.solve(matrix.toarray(), np.ones(20))
    for scale in scales:
        for x0 in (None, np.ones(20)):
            result = method(matrix, np.full(20, scale, dtype), x0=x0, maxiter=2000)
            assert result.converged
            np.testing.assert_allclose(result.x / dtype(scale), expected, rtol=1e-3)


def test_sparse_cg_judges_by_the_true_residual(systems, rng):
    b = rng.random(3000, np.float32)
    assert sf.linalg.SparseCG(systems.poisson(3000).astype(np.float32), b, max_iter=10**5).solve()[1] is False
    # The default tolerance is beyond f32, and only rounding stands in its way.
    assert sf.linalg.SparseCG(systems.poisson(30).astype(np.float32), b[:30]).solve()[1] is True
    x, converged = sf.linalg.SparseCG(systems.poisson(30), np.zeros(30), np.ones(30)).solve()
    assert converged and not x.any()


def test_a_lower_triangle_is_symmetric_where_the_method_is(systems, rng):
    matrix, b = systems.poisson(9, 9), rng.random(81)
    lower = sp.tril(matrix, format="csr")
    with_zeros = matrix.copy()
    with_zeros.data[matrix.indices > np.repeat(range(81), np.diff(matrix.indptr))] = 0
    for given in (lower, with_zeros):
        for x in (cg(given, b, M="ichol").x, minres(given, b).x, sf.linalg.SparseCG(given, b).solve()[0]):
            assert relative_residual(matrix, x, b) < 1e-6
        assert relative_residual(lower, bicgstab(given, b).x, b) < 1e-8

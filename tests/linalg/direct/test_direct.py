"""Direct solvers. Sides of 8 take the dense path, and sides of 30 the sparse one."""

import _thread
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from numpy.linalg import LinAlgError
from scipy.linalg import LinAlgWarning

import sparsefield as sf
from sparsefield.linalg import SparseSolver
from sparsefield.linalg.direct import schedule, substitution, supernodal

pytestmark = pytest.mark.filterwarnings("error::scipy.linalg.LinAlgWarning")
KINDS = ["LLT", "LDLT", "LU"]
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
both_paths = pytest.mark.parametrize("side", [8, 30])

DEFINITE = {
    "one unknown": lambda s: s.poisson(1),
    "small": lambda s: s.poisson(9, 9),
    "diagonal": lambda s: sp.diags_array(np.arange(1.0, 2000)).tocsr(),
    "line": lambda s: s.poisson(3000) + sp.eye_array(3000) / 100,
    "2D": lambda s: s.poisson(70, 60),
    "3D": lambda s: s.poisson(15, 14, 13),
    "elasticity": lambda s: s.elasticity(8),
    "graph": lambda s: s.graph(2000),
    "islands": lambda s: sp.block_diag([s.graph(5 + 9 * k, seed=k) for k in range(20)], format="csr"),
    "badly scaled": lambda s: s.badly_scaled(s.poisson(30, 30), 6),
    "small and badly scaled": lambda s: s.badly_scaled(s.poisson(9, 9), 6),
}


def computed(matrix, kind="LLT", dtype=None, ordering="AMD"):
    solver = SparseSolver(dtype, kind, ordering)
    solver.compute(matrix)
    return solver


@pytest.fixture
def error(systems, rng):
    """The backward error, in eps, of solving a consistent system."""

    def error(matrix, solver, columns=()):
        scale = np.sqrt(np.where(matrix.diagonal(), abs(matrix.diagonal()), 1))
        b = matrix @ (rng.standard_normal((*columns, matrix.shape[0])) / scale).T
        x = solver.solve(b)
        assert solver.info() and x.shape == b.shape
        return systems.backward_error(matrix, x, b)

    return error


@both_dtypes
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", DEFINITE)
def test_backward_error(systems, error, name, kind, dtype):
    matrix = DEFINITE[name](systems)
    solver = computed(matrix, kind, dtype)
    assert max(error(matrix, solver, columns) for columns in [(), (1,), (19,)]) < 20


def test_random_systems_against_dense(rng):
    for trial in range(24):
        n, kind = int(rng.integers(2, 900)), KINDS[trial % 3]
        matrix = sp.random_array((n, n), density=min(1, 10 ** rng.uniform(-0.5, 1.3) / n), rng=rng)
        matrix = matrix if kind == "LU" else matrix + matrix.T
        signs = rng.choice([1, 1 if kind == "LLT" else -1], n)
        matrix, b = matrix + sp.diags_array(signs * (2 * matrix.sum(axis=1) + 1)), rng.random(n)
        expected = np.linalg.solve(matrix.toarray(), b)
        np.testing.assert_allclose(computed(matrix, kind).solve(b), expected, atol=1e-12)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("sign", [1, -1])
def test_any_thread_count_and_length_of_round(init, systems, error, monkeypatch, threads, sign):
    init(cpu_max_num_threads=threads)
    monkeypatch.setattr(schedule, "ROUND_WORK", 1e6)
    monkeypatch.setattr(substitution, "SHARE", 500)
    for matrix in (sign * systems.poisson(17, 17, 17), sign * systems.graph(2500)):
        solver = computed(matrix, "LDLT")
        assert error(matrix, solver, (25,)) < 20
        assert error(matrix, solver) < 20 and error(matrix, solver, (1,)) < 20


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ordering", ["COLAMD", "METIS"])
def test_other_orderings(systems, error, kind, ordering):
    if ordering == "METIS":
        pytest.importorskip("pymetis")
    for matrix in (DEFINITE[name](systems) for name in ("3D", "islands", "diagonal")):
        assert error(matrix, computed(matrix, kind, ordering=ordering)) < 20


@both_dtypes
@both_paths
@pytest.mark.parametrize("kind", ["LDLT", "LU"])
def test_indefinite_systems(systems, error, side, kind, dtype):
    poisson = systems.poisson(side, side)
    unit = sp.eye_array(side**2)
    swap = sp.block_array([[None, unit], [unit, None]])
    quasi_definite = sp.block_array([[poisson, unit], [unit, -poisson]])
    for matrix in (-poisson, poisson - 1.37 * unit, quasi_definite, systems.saddle(side), swap):
        assert error(matrix.tocsr(), computed(matrix, kind, dtype)) < 500


@both_paths
def test_lu_pivots(systems, error, side, rng):
    matrix = systems.convection(side)
    for rows in (matrix, matrix[rng.permutation(side**2)]):
        assert error(rows, computed(rows, "LU")) < 20


@both_dtypes
@pytest.mark.parametrize("kind", ["LLT", "LDLT"])
@pytest.mark.parametrize(
    ("make", "free"),
    [
        (lambda s: s.poisson(3, neumann=True), 1),
        (lambda s: s.poisson(9, 9, neumann=True) / 3, 1),
        (lambda s: s.poisson(150, 150, neumann=True), 1),
        (lambda s: s.badly_scaled(s.poisson(12, 12, 12, neumann=True), 3), 1),
        (lambda s: sp.block_diag([s.graph(20, seed=k, shift=0) for k in range(4)], format="csr"), 4),
        (lambda s: sp.block_diag([s.graph(200, seed=k, shift=0) for k in range(5)], format="csr"), 5),
        (lambda s: s.elasticity(3, clamped=False), 6),
        (lambda s: s.elasticity(7, clamped=False), 6),
        (lambda s: sp.diags_array(np.arange(600.0) % 300).tocsr(), 2),
    ],
)
def test_a_semi_definite_matrix_is_pinned_with_a_warning(systems, rng, make, free, kind, dtype):
    matrix = make(systems)
    with pytest.warns(LinAlgWarning, match="pinned to 0") as caught:
        solver = computed(matrix, kind, dtype)
    pinned = [int(row) for row in str(caught.pop(LinAlgWarning).message).rpartition(": ")[2].split(", ")]
    b = matrix @ (rng.standard_normal(matrix.shape[0]) / np.sqrt(matrix.diagonal() + 1e-30))
    x = solver.solve(b)
    assert len(pinned) == free and not x[pinned].any()
    assert systems.backward_error(matrix, x, b) < 300


@both_paths
def test_a_nearly_singular_matrix_is_not_pinned(systems, error, side):
    matrix = systems.poisson(side, side, neumann=True) + 1e-12 * sp.eye_array(side**2)
    assert error(matrix, computed(matrix)) < 20


def assert_fails(matrix, kind, message):
    solver = computed(sp.eye_array(matrix.shape[0]), kind)
    solver.factorize(matrix)
    assert solver.info() is False
    with pytest.raises(LinAlgError, match=message):
        solver.solve(np.ones(matrix.shape[0]))
    solver.compute(2 * sp.eye_array(3))
    np.testing.assert_allclose(solver.solve([2, 4, 6]), [1, 2, 3])


def edited(matrix, *changes):
    matrix = matrix.tolil()
    for index, value in changes:
        matrix[index] = value
    return matrix.tocsr()


@both_paths
class TestFailures:
    def test_llt_of_an_indefinite_matrix(self, systems, side):
        assert_fails(edited(systems.poisson(side, side), ((17, 17), -4)), "LLT", "row 17; use .*LDLT")
        assert_fails(systems.saddle(side), "LLT", r"not positive definite.*row \d")
        swap = edited(sp.eye_array(side**2), ((3, 3), 0), ((4, 4), 0), ((3, 4), 1), ((4, 3), 1))
        assert_fails(swap, "LLT", "row [34];")

    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_values_that_are_not_finite(self, systems, side, kind, value):
        assert_fails(edited(systems.poisson(side, side), ((5, 6), value)), kind, f"{value}.*row 5, column 6")

    @pytest.mark.parametrize("kind", ["LLT", "LDLT"])
    def test_triangles_that_disagree(self, systems, side, kind):
        matrix = systems.poisson(side, side)
        assert_fails(
            edited(matrix, ((2, 3), -1.0001)), kind, r"A\[2, 3\] is -1.0001 but A\[3, 2\] is -1.0.*LU"
        )
        assert_fails(edited(matrix, ((40, 1), 0.5)), kind, r"A\[40, 1\] is 0.5")
        assert_fails(sp.triu(matrix), kind, "not symmetric")

    def test_lu_of_a_singular_matrix(self, systems, side):
        matrix = systems.convection(side)
        assert_fails(edited(matrix, (7, 0)), "LU", "row 7 is all zeros")
        assert_fails(edited(matrix, ((slice(None), 7), 0)), "LU", "column 7 is all zeros")
        assert_fails(edited(matrix, (7, matrix[[20]])), "LU", "row (7|20) depends")
        assert_fails(edited(sp.eye_array(side**2), ((3, 4), 1), ((4, 3), 1)), "LU", "row [34] depends")
        assert_fails(systems.poisson(side, side, neumann=True) / 3, "LU", r"singular.*row \d")


@both_paths
@pytest.mark.parametrize("kind", ["LLT", "LDLT"])
def test_rounding_and_a_lower_triangle_alone_are_accepted(systems, error, side, kind):
    matrix = systems.poisson(side, side)
    for given in (edited(matrix, ((2, 3), -1.00003)), sp.tril(matrix)):
        assert error(given if sp.triu(given, 1).count_nonzero() else matrix, computed(given, kind)) < 20


@both_paths
@pytest.mark.parametrize("kind", KINDS)
def test_solving_converts_b_and_touches_neither_input(systems, side, kind, rng):
    matrix, b = systems.poisson(side, side), rng.random((side**2, 3))
    expected, A = np.linalg.solve(matrix.toarray(), b), sf.linalg.SparseMatrix.from_scipy(matrix)
    for dtype in (np.float32, np.float64):
        solver = computed(A, kind, dtype)
        for given in (b, b[:, 0], b[:, 0].copy(), np.asfortranarray(b), b[:, :0]):
            before, x = given.copy(), solver.solve(given)
            assert x.dtype == dtype and np.array_equal(given, before)
            np.testing.assert_allclose(
                x, expected[:, 0] if x.ndim == 1 else expected[:, : x.shape[1]], rtol=1e-4
            )
    assert (A.to_scipy() != systems.poisson(side, side)).nnz == 0
    A[0, 0] = 100
    np.testing.assert_allclose(solver.solve(b), expected)


def test_an_empty_system():
    assert computed(sf.linalg.SparseMatrix(0)).solve(np.zeros(0)).shape == (0,)


def test_misuse():
    with pytest.raises(ValueError, match="LLT, LDLT, LU"):
        SparseSolver(solver_type="QR")
    with pytest.raises(ValueError, match="AMD, COLAMD, METIS"):
        SparseSolver(ordering="RCM")
    with pytest.raises(RuntimeError, match="call compute"):
        SparseSolver().solve(np.ones(2))
    with pytest.raises(ValueError, match="2 x 3.*least squares"):
        SparseSolver().compute(sf.linalg.SparseMatrix(2, 3))
    with pytest.raises(ValueError, match=r"b has shape \(3,\)"):
        computed(sp.eye_array(2)).solve(np.ones(3))


@pytest.mark.cpu_only
def test_ctrl_c_stops_a_factorization_between_rounds(systems, error, monkeypatch):
    matrix, run_tasks, rounds = systems.poisson(17, 17, 17), supernodal._run_tasks, []
    solver = computed(matrix)

    def interrupted(*arguments):
        rounds.append(run_tasks(*arguments))
        if len(rounds) == 3:
            _thread.interrupt_main()

    monkeypatch.setattr(schedule, "ROUND_WORK", 1e6)
    monkeypatch.setattr(supernodal, "_run_tasks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solver.factorize(2 * matrix)
    assert len(rounds) == 3 and not solver.info()
    solver.factorize(matrix)
    assert error(matrix, solver) < 20


@pytest.mark.cpu_only
def test_solvers_in_several_threads_leave_blas_as_it_was(systems):
    matrix, before = systems.poisson(40, 40), threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda k: k * computed(k * matrix).solve(np.ones(1600)), range(1, 13))
        assert all(np.allclose(matrix @ x, 1) for x in answers)
    assert threadpoolctl.threadpool_info() == before

"""Every solver on families whose condition is known, and on the edge of singularity.

Each family comes in two sizes, one for the dense path and one for the sparse.
"""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.linalg import LinAlgWarning

from sparsefield.linalg import SparseSolver
from sparsefield.linalg.direct import recent_patterns, schedule, substitution
from sparsefield.linalg.ordering.matching import largest_product, pairs

pytestmark = pytest.mark.filterwarnings("error::scipy.linalg.LinAlgWarning")
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
symmetric_kinds = pytest.mark.parametrize("kind", ["LLT", "LDLT"])


def computed(matrix, kind):
    solver = SparseSolver(solver_type=kind)
    solver.compute(matrix)
    return solver


def normwise_error(matrix, x, b):
    wide = matrix.astype(np.float64)
    size = abs(wide).sum(axis=1).max() * abs(x).max() + abs(b).max()
    return abs(wide @ x - b).max() / size / np.finfo(x.dtype).eps


def rotations(n, rng):
    """A sparse orthogonal matrix."""
    total = sp.eye_array(n, format="csr")
    for _ in range(2):
        blocks = [[[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]] for a in rng.uniform(0, 7, n // 2)]
        total = sp.block_diag(blocks, format="csr")[:, rng.permutation(n)] @ total
    return total


def chain(n, stiff, weak, dtype):
    diagonal = np.r_[stiff + weak, np.full(n - 2, 2.0 * stiff), stiff]
    side = np.full(n - 1, -float(stiff))
    return sp.diags_array([side, diagonal, side], offsets=[-1, 0, 1], format="csr").astype(dtype)


def stokes(n, systems):
    """Flow in a closed box, whose pressure is free up to a constant."""
    step, one = sp.eye_array(n - 1, n, k=1) - sp.eye_array(n - 1, n), sp.eye_array(n)
    gradient = sp.vstack([sp.kron(step, one), sp.kron(one, step)], "csr") / n
    viscosity = sp.block_diag([systems.poisson(n, n - 1), systems.poisson(n - 1, n)])
    return sp.block_array([[viscosity, gradient], [gradient.T, None]], format="csr")


def uses_our_panels(solver):
    return type(solver._factor.refined.factor).__name__ == "MatchedFactor"


@both_dtypes
@pytest.mark.parametrize("n", [100, 700])
@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_a_known_condition_number(kind, n, dtype, rng):
    eps = np.finfo(dtype).eps
    for condition in (10, eps**-0.5, 0.01 / eps):
        left = rotations(n, rng)
        values = np.geomspace(1, 1 / condition, n) * rng.choice([1, -1 if kind == "LDLT" else 1], n)
        matrix = left @ sp.diags_array(values) @ (rotations(n, rng) if kind == "LU" else left.T)
        matrix = (matrix if kind == "LU" else (matrix + matrix.T) / 2).astype(dtype)
        b = rng.standard_normal(n).astype(dtype)
        x, exact = computed(matrix, kind).solve(b), np.linalg.solve(matrix.toarray().astype(float), b)
        assert normwise_error(matrix, x, b) < 50
        assert np.linalg.norm(x - exact) < 50 * eps * condition * np.linalg.norm(exact)


@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
@pytest.mark.parametrize(
    ("n", "stiff", "weak"), [(6, 1e2, 1e-2), (50, 1e3, 1e-2), (2000, 1, 1e-3), (900, 8, 1e-5)]
)
def test_a_soft_support_is_solved_in_f32(kind, n, stiff, weak):
    matrix, load = chain(n, stiff, weak, np.float32), np.eye(n, dtype=np.float32)[-1]
    expected = 1 / (float(matrix[0, 0]) - stiff) + (n - 1) / stiff
    for sign in (1, -1) if kind == "LDLT" else (1,):
        x = computed(sign * matrix, kind).solve(load)
        assert x.dtype == np.float32 and sign * x[-1] == pytest.approx(expected, rel=0.05)


@symmetric_kinds
def test_a_support_within_the_entries_rounding_warns_and_still_gives_its_answer(kind):
    stiff = float(np.float32(1000 / 3))
    matrix, load = chain(600, stiff, 1e-2, np.float32), np.eye(600)[-1]
    with pytest.warns(LinAlgWarning, match="singular to float32"):
        x = computed(matrix, kind).solve(load)
    assert x[-1] == pytest.approx(1 / (float(matrix[0, 0]) - stiff) + 599 / stiff, rel=1e-3)


@symmetric_kinds
@pytest.mark.parametrize("n", [400, 2000])
def test_a_support_too_soft_for_f64_fails(kind, n):
    solver = computed(chain(n, 1, 1e-13, np.float64), kind)
    with pytest.raises(np.linalg.LinAlgError, match=r"too ill-conditioned for float64 at row \d"):
        solver.solve(np.ones(n))


def test_only_the_free_one_of_two_parts_is_pinned():
    matrix = sp.block_diag([chain(400, 1, 1e-5, np.float32), chain(400, 1, 0, np.float32)], format="csr")
    with pytest.warns(LinAlgWarning, match=r": [4-7]\d\d$"):
        solver = computed(matrix, "LLT")
    assert solver.solve(np.eye(800)[0])[0] == pytest.approx(1e5, rel=0.01)


@pytest.mark.parametrize("side", [20, 40])
@pytest.mark.parametrize("kind", ["LLT", "LDLT", "LU"])
def test_a_long_diffusion_step_in_f32(systems, side, kind, rng):
    matrix = sp.eye_array(side**2) + 1e6 * systems.poisson(side, side, neumann=True)
    b = rng.random(side**2)
    np.testing.assert_allclose(computed(matrix.astype(np.float32), kind).solve(b), b.mean(), rtol=1e-3)


@both_dtypes
@symmetric_kinds
@pytest.mark.parametrize("side", [8, 30])
def test_an_inconsistent_right_hand_side_warns(systems, side, kind, dtype, rng):
    matrix, b = systems.poisson(side, side, neumann=True).astype(dtype), rng.random(side**2)
    with pytest.warns(LinAlgWarning, match="pinned"):
        solver = computed(matrix, kind)
    np.testing.assert_allclose(matrix @ solver.solve(b - b.mean()), b - b.mean(), atol=1e-4)
    with pytest.warns(LinAlgWarning, match=f"has a residual of {b.sum():.3g}"):
        x = solver.solve(np.c_[0 * b, b])
    np.testing.assert_allclose(matrix @ x, np.c_[0 * b, b - b.mean()], atol=1e-4)


@symmetric_kinds
def test_free_bodies_get_the_least_squares_solution_and_its_transpose(systems, kind, rng):
    parts = systems.elasticity(3, clamped=False), systems.poisson(7, neumann=True), systems.poisson(4)
    matrix = sp.block_diag(parts, format="csr")
    b, c = rng.random((2, matrix.shape[0]))
    with pytest.warns(LinAlgWarning, match="pinned|least-squares"):
        solver = computed(matrix, kind)
        x = solver.solve(b)
    best = np.linalg.lstsq(matrix.toarray(), b, rcond=1e-10)[0]
    np.testing.assert_allclose(matrix @ x, matrix @ best, atol=1e-8)
    assert c @ x == pytest.approx(b @ solver.rmatvec(c))


@both_dtypes
@symmetric_kinds
@pytest.mark.parametrize("wind", [3e-7, 7e-6])
def test_triangles_that_differ_a_little_are_solved_as_given(kind, dtype, wind):
    matrix = sp.diags_array([wind - 1, 2, -1 - wind], offsets=[-1, 0, 1], shape=(2000, 2000)).astype(dtype)
    solver, b = computed(matrix, kind), np.ones(2000)
    for solve, given in ((solver.solve, matrix), (solver.rmatvec, matrix.T)):
        expected = scipy.sparse.linalg.spsolve(given.astype(float).tocsc(), b)
        np.testing.assert_allclose(solve(b), expected, rtol=1e-4 if dtype == np.float32 else 1e-8)


@pytest.mark.parametrize("form", ["twice", "cycles"])
def test_thousands_of_redundant_constraints_are_pinned(form, rng):
    link = sp.diags_array([1.0, -1], offsets=[0, 1], shape=(59, 60))
    grid = sp.vstack([sp.kron(link, sp.eye_array(60)), sp.kron(sp.eye_array(60), link)])
    C = grid if form == "cycles" else sp.vstack([grid.tocsr()[:3000], -0.5 * grid.tocsr()[:3000]])
    matrix = sp.block_array([[sp.eye_array(3600), C.T], [C, None]], format="csr")
    with pytest.warns(LinAlgWarning, match=f"and {(59**2 if form == 'cycles' else 3000) - 8} more"):
        solver = computed(matrix, "LDLT")
    for b in (matrix @ rng.random(matrix.shape[0]), matrix @ np.ones(matrix.shape[0])):
        np.testing.assert_allclose(matrix @ solver.solve(b), b, atol=1e-8)


@both_dtypes
@pytest.mark.parametrize(("n", "boxes"), [(6, 1), (16, 1), (30, 1), (4, 3), (7, 11)])
def test_enclosed_flow_has_its_pressure_pinned_at_any_size(systems, n, boxes, dtype, rng):
    matrix = sp.block_diag([stokes(n, systems)] * boxes, format="csr").astype(dtype)
    with pytest.warns(LinAlgWarning, match="pinned"):
        solver = computed(matrix, "LDLT")
    b = matrix @ rng.standard_normal(matrix.shape[0])
    x = solver.solve(b)
    assert normwise_error(matrix, x, b) < 50 and np.count_nonzero(x == 0) == boxes
    assert not computed(matrix, "LU").info()


@both_dtypes
@symmetric_kinds
def test_normal_equations_with_many_free_unknowns(kind, dtype, rng):
    wide = sp.random_array((400, 540), density=0.012, format="csr", rng=rng)
    matrix = sp.csr_array(wide.T @ wide).astype(dtype)
    with pytest.warns(LinAlgWarning, match="pinned"):
        solver = computed(matrix, kind)
    b = matrix @ rng.standard_normal(540)
    assert normwise_error(matrix, solver.solve(b), b) < 300


@both_dtypes
@pytest.mark.parametrize("kind", ["LDLT", "LU"])
def test_each_equation_of_a_badly_scaled_saddle_point_holds(systems, kind, dtype, rng):
    matrix = systems.badly_scaled(stokes(20, systems)[:-1, :-1], 3).astype(dtype)
    b = matrix @ rng.standard_normal(matrix.shape[0])
    x = computed(matrix, kind).solve(b).astype(float)
    assert (abs(matrix @ x - b) < 200 * np.finfo(dtype).eps * (abs(matrix) @ abs(x) + abs(b))).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 5])
@pytest.mark.parametrize("kind", ["LDLT", "LU"])
def test_pivots_inside_panels(init, systems, monkeypatch, kind, threads, rng):
    init(cpu_max_num_threads=threads)
    monkeypatch.setattr(schedule, "ROUND_WORK", 1e6)
    monkeypatch.setattr(substitution, "SHARE", 500)
    hollow = sp.random_array((900, 900), density=0.01, rng=rng, data_sampler=rng.standard_normal)
    hollow = sp.triu(hollow, 1) + (sp.triu(hollow, 1).T if kind == "LDLT" else sp.tril(hollow, -1))
    hollow = hollow + sp.eye_array(900, k=450) + sp.eye_array(900, k=-450)
    for matrix in (stokes(25, systems)[:-1, :-1], hollow.tocsr()):
        solver, b = computed(matrix, kind), rng.random((matrix.shape[0], 20))
        for given in (b, b[:, 0]):
            assert normwise_error(matrix, solver.solve(given), given) < 20
            assert normwise_error(matrix.T, solver._factor.solve(given, transposed=True), given) < 20
        assert uses_our_panels(solver)


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["LDLT", "LU"])
def test_new_values_reuse_the_analysis(systems, monkeypatch, kind, rng):
    matrix = stokes(20, systems)[:-1, :-1]
    solver, b = computed(matrix, kind), rng.random(matrix.shape[0])
    monkeypatch.setattr(recent_patterns, "analyse", None)
    scale = sp.diags_array(rng.uniform(0.7, 1.4, len(b)))
    solver.factorize(matrix := scale @ matrix @ scale)
    assert normwise_error(matrix, solver.solve(b), b) < 20 and uses_our_panels(solver)


@pytest.mark.cpu_only
def test_superlu_takes_over_where_refinement_fails(systems, rng):
    matrix, b = systems.convection(30), rng.random(900)
    solver = computed(matrix, "LU")
    solver._factor.refined.factor._panels._lower.values[:] *= 3
    assert normwise_error(matrix, solver.solve(b), b) < 20 and not uses_our_panels(solver)


def test_a_pattern_that_is_singular_whatever_its_values(systems):
    matrix = systems.convection(30).tolil()
    matrix[:3] = 0
    matrix[:3, 50] = 1
    matrix[100, :3] = 1
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        computed(matrix.tocsr(), "LU").solve(np.ones(900))


def test_the_matching_has_the_largest_product(rng):
    from scipy.optimize import linear_sum_assignment

    for n in rng.integers(2, 60, 20):
        dense = rng.random((n, n)) ** 5 * (rng.random((n, n)) < 0.1) + np.eye(n)[rng.permutation(n)] / 1e3
        columns, row_logs, column_logs = largest_product(sp.csr_array(dense))
        logs = np.log2(dense + 1e-300)
        assert logs[range(n), columns].sum() == pytest.approx(logs[linear_sum_assignment(-logs)].sum())
        assert (logs + row_logs[:, None] + column_logs).max() < 1e-6
        mates = pairs(columns, rng.random(n))
        assert (mates[mates] == range(n)).all()
        assert ((mates == range(n)) | (mates == columns) | (columns[mates] == range(n))).all()

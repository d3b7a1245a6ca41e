"""GMRES, callbacks, and preconditioners that are kept."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse as sp
import scipy.sparse.linalg as spla

import sparsefield as sf
from sparsefield.linalg import SparseMatrix, SparseSolver, amg, bicgstab, cg, gmres, ichol, ilu, minres
from sparsefield.linalg.iterative.hierarchy import hierarchy
from sparsefield.linalg.matrix import as_csr


def test_gmres_has_the_least_residual_at_every_step(systems, rng):
    matrix, b, seen = systems.convection(9), rng.random(81), []
    assert gmres(matrix, b, callback=seen.append, restart=81).iterations == len(seen)
    basis = b[:, None]
    for x in seen[:12]:
        best = basis @ np.linalg.lstsq(matrix @ basis, b)[0]
        np.testing.assert_allclose(x, best, atol=1e-9)
        basis = np.linalg.qr(np.c_[basis, matrix @ basis[:, -1]])[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("restart", [1, 7, 30])
def test_gmres_restarts_and_ilu_helps(systems, rng, restart, dtype):
    matrix, b = systems.convection(15).astype(dtype), rng.random(225)
    plain, helped = (gmres(matrix, b, restart=restart, M=M) for M in (None, "ilu"))
    assert plain.converged and helped.converged and 2 * helped.iterations < plain.iterations
    np.testing.assert_allclose(helped.x, spla.spsolve(matrix.astype(float), b), rtol=2e-3)


def test_gmres_through_a_stagnation_and_on_a_singular_matrix():
    shift = sp.eye_array(8, k=1) + sp.eye_array(8, k=-7)
    assert gmres(shift, np.eye(8)[0]).iterations == 8
    with pytest.warns(RuntimeWarning, match="gmres reached"):
        assert not gmres(sp.diags_array([1.0, 0]), np.ones(2)).converged
    with pytest.raises(ValueError, match="restart"):
        gmres(shift, np.ones(8), restart=0)


@pytest.mark.parametrize("method", [cg, bicgstab, minres, gmres])
def test_a_callback_sees_each_iterate(systems, method):
    seen = []
    result = method(systems.poisson(7, 7), np.ones(49), callback=seen.append)
    assert len(seen) == result.iterations and np.array_equal(seen[-1], result.x)
    assert not np.allclose(seen[0], result.x)


def test_ilu_matches_the_matrix_on_its_pattern(systems, rng):
    matrix = systems.convection(6)
    product = np.linalg.inv(ilu(matrix) @ np.eye(36))
    np.testing.assert_allclose(product[matrix.nonzero()], matrix[matrix.nonzero()])
    assert gmres(systems.saddle(6), rng.random(48), M="ilu", restart=48).converged
    with pytest.raises(np.linalg.LinAlgError, match="row 1"):
        ilu(sp.diags_array([1, np.nan]))


@pytest.mark.parametrize("make", [ichol, ilu])
@pytest.mark.parametrize("hub", [0, 150])
def test_a_dense_row_is_searched_to_the_same_effect(systems, make, hub):
    ties = sp.csr_array((np.full(300, -1e-3), (np.full(300, hub), np.arange(300))), (300, 300))
    matrix = sp.csr_array(systems.poisson(300) + sp.eye_array(300) + ties + ties.T)
    product = np.linalg.inv(make(matrix) @ np.eye(300))
    np.testing.assert_allclose(product[matrix.nonzero()], matrix[matrix.nonzero()])


def factorized(A):
    solver = SparseSolver()
    solver.compute(A)
    return solver


@pytest.mark.parametrize("make", [ichol, ilu, amg, factorized])
def test_a_kept_preconditioner_serves_us_and_scipy(systems, rng, make):
    matrix, b = systems.poisson(30, 30), rng.random(900)
    A = SparseMatrix.from_scipy(matrix).copy()
    M, steps = make(A), []
    A.fill(0)
    ours = cg(matrix, b, M=M)
    assert spla.cg(matrix, b, M=M, rtol=1e-8, callback=steps.append)[1] == 0
    assert abs(len(steps) - ours.iterations) <= 1 and ours.iterations < cg(matrix, b).iterations / 2
    assert cg(matrix.astype(np.float32), b, M=M).converged
    with pytest.raises(ValueError, match=r"M has shape \(900, 900\)"):
        cg(systems.poisson(5), np.ones(5), M=M)


def test_ichol_says_when_the_matrix_is_not_symmetric(systems):
    for call in (ichol, lambda A: bicgstab(A, np.ones(36), M="ichol")):
        with pytest.warns(RuntimeWarning, match='not symmetric.*"ilu"') as said:
            call(systems.convection(6))
        assert said[0].filename == __file__


class TestMultigrid:
    def test_iterations_do_not_grow_with_the_grid(self, systems, rng):
        for matrix in (systems.poisson(30, 30), systems.poisson(150, 150), -systems.poisson(20, 20, 20)):
            b = rng.random(matrix.shape[0])
            assert cg(matrix, b, M=amg(matrix)).iterations <= 12
            assert cg(matrix, b, M="amg", rtol=1e-4).iterations <= 16

    @pytest.mark.parametrize("rtol", [1e-5, 1e-8])
    def test_anisotropy_contrast_and_a_dense_row(self, systems, rng, rtol):
        n = 70
        step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
        G = sp.vstack([sp.kron(step, sp.eye_array(n)), sp.kron(sp.eye_array(n), step)]).tocsr()
        k = np.where(scipy.ndimage.gaussian_filter(rng.normal(size=(n, n)), 2) > 0, 1, 1e-9).ravel()
        contrast = G.T @ sp.diags_array(2 / (abs(G) @ (1 / k))) @ G + sp.diags_array(
            k * (np.arange(n * n) < n)
        )
        ties = sp.hstack([np.ones((n * n - 1, 1)), -sp.eye_array(n * n - 1)])
        for matrix in (
            contrast,
            sp.kronsum(systems.poisson(n), 1e-4 * systems.poisson(n)),
            systems.poisson(n, n) + 0.01 * ties.T @ ties,
        ):
            assert cg(matrix, matrix @ rng.random(n * n), M="amg", rtol=rtol).iterations <= 20

    def test_no_level_is_much_denser_than_the_matrix(self, systems):
        a = as_csr(systems.graph(8000)).moved(on_device=False)
        assert max(len(level.a.data) for level in hierarchy(a, None, True, None)[0]) <= 2 * len(a.data)

    def test_a_given_candidate_undoes_a_scaling(self, systems, rng):
        scale = 10 ** rng.uniform(-3, 3, 1600) * rng.choice([-1, 1], 1600)
        matrix = sp.diags_array(scale) @ systems.poisson(40, 40) @ sp.diags_array(scale)
        assert cg(matrix, scale, M=amg(matrix, 1 / scale)).iterations <= 16

    @pytest.mark.cpu_only
    def test_the_same_bits_at_any_thread_count(self, init, systems):
        answers = []
        for threads in (1, 3):
            init(cpu_max_num_threads=threads)
            answers.append(
                [cg(systems.poisson(130, 130), np.ones(130**2), M="amg", rtol=r).x for r in (1e-3, 1e-8)]
            )
        np.testing.assert_array_equal(*answers)

    def test_the_cycle_is_symmetric_and_definite(self, systems):
        inverse = amg(systems.graph(400)) @ np.eye(400)
        assert np.allclose(inverse, inverse.T) and np.linalg.eigvalsh(inverse).min() > 0

    def test_rigid_motions_make_elasticity_easy(self, systems, rng):
        matrix = systems.elasticity(11)
        points = np.indices((11, 11, 11)).reshape(3, -1).T[121:]
        motions = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
        motions += [np.cross(axis, points) for axis in np.eye(3)]
        b, M = rng.random(matrix.shape[0]), amg(matrix, np.reshape(motions, (6, -1)).T)
        assert cg(matrix, b, M=M).iterations <= 14 < cg(matrix, b, M="amg").iterations / 2

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_awkward_matrices(self, systems, rng, dtype):
        held = sf.linalg.dirichlet(systems.poisson(40, 40), np.zeros(1600), np.arange(0, 1600, 7))[0]
        for matrix in (
            systems.poisson(70, 70, neumann=True) / 3,
            sp.eye_array(999),
            held,
            systems.poisson(1),
            sp.block_diag([systems.poisson(3, 3, neumann=True) / 3] * 300),
        ):
            matrix = matrix.astype(dtype)
            assert cg(matrix, matrix @ rng.random(matrix.shape[0]).astype(dtype), M="amg").iterations <= 14

    def test_an_unsymmetric_matrix(self, systems, rng):
        assert gmres(systems.convection(40), rng.random(1600), M="amg").iterations < 25

    def test_bad_input(self, systems):
        with pytest.raises(ValueError, match=r"near_nullspace has shape \(3, 9\)"):
            amg(systems.poisson(9), np.ones((3, 9)))
        with pytest.raises(np.linalg.LinAlgError, match="row 1"):
            amg(sp.diags_array([1, np.inf]))

"""Gradients through assembly, matrix arithmetic and solves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf
from sparsefield import linalg

N = 5


@pytest.fixture
def system(loss, vector, slopes):
    """Checks `solve(assemble, b)` against differences, for the matrix's parameters and for b."""
    k, b = vector(1, 2, 3, 4, 5), sf.ndarray(float, N, needs_grad=True)
    b.from_numpy(np.cos(np.arange(N)))
    builder = linalg.SparseMatrixBuilder(N, N, 100, sf.f64)

    @sf.kernel
    def fill(A: sf.types.sparse_matrix_builder(), upper: float):
        for i in range(N):
            A[i, i] += k[i] ** 2 + 3
            if i > 0:
                A[i, i] += k[i - 1]
                A[i, i - 1] -= sf.sin(k[i])
                if upper:
                    A[i - 1, i] -= upper * sf.sin(k[i])

    @sf.kernel
    def measure(x: sf.types.ndarray()):
        for i in x:
            loss[None] += sf.sin(x[i] + i)

    def assemble(upper=1):
        fill(builder, upper)
        return builder.build()

    def check(solve):
        def run():
            measure(solve(assemble, b))

        expected = slopes(run, k), slopes(run, b)
        b.grad.fill(0)
        with sf.ad.Tape(loss):
            run()
        assert_allclose([k.grad.to_numpy(), b.grad.to_numpy()], expected, atol=2e-6, rtol=1e-6)
        assert np.abs(expected[0]).max() > 1e-3

    check.k = k
    return check


def solved(A, b, solver):
    solver.compute(A)
    return solver.solve(b)


def test_direct_solvers(system):
    for kind, upper in (("LLT", 1), ("LDLT", 1), ("LLT", 0), ("LU", 0.3), ("LU", 0)):
        solver = linalg.SparseSolver(solver_type=kind)
        system(lambda make, b, solver=solver, upper=upper: solved(make(upper), b, solver))
    system(lambda make, b: solved(make(0.2), solved(make(2), b, solver), solver))


def test_iterative_solvers(system):
    for method, upper in ((linalg.cg, 1), (linalg.minres, 1), (linalg.bicgstab, 0.3), (linalg.gmres, 0.3)):
        system(lambda make, b, f=method, upper=upper: f(make(upper), b=b, rtol=1e-12, M="jacobi").x)
    system(lambda make, b: linalg.SparseCG(make(), b, atol=1e-13).solve()[0])


def test_matrix_arithmetic(system):
    def combined(make, b):
        A, B = make(0.5), make(0)
        A += 0.1 * (A @ B.T) - (A * B) / 7
        return (-A.copy()) @ b

    system(combined)


def test_fixed_unknowns_and_assembly_in_place(system):
    @sf.kernel
    def add(A):
        for i in range(N):
            A[i, i] += system.k[i] ** 3 + 1
            if i > 0:
                A[i, i - 1] += system.k[i]

    def solve(make, b):
        A = make()
        A.fill(0.5)
        add(A)
        return solved(*linalg.dirichlet(A, b, [1, 3], [2.0, -1.0]), linalg.SparseSolver(solver_type="LU"))

    system(solve)
    system(lambda make, b: make() @ linalg.dirichlet(make(), b, range(N)[::-1], b)[1])


def test_vectors_may_be_numpy_arrays(system):
    system(lambda make, b: make() @ (b.to_numpy() * make().diagonal()))


def test_a_lower_triangle_may_store_zeros_above(system):
    def solve(make, b):
        return solved(make(0) + 0 * make(1), b, linalg.SparseSolver())

    system(solve)


def test_checkpointed_steps_may_solve(system):
    state, held = sf.ndarray(float, N, needs_grad=True), linalg.SparseSolver()

    def solve(make, b):
        def step(t):
            state.copy_from(
                held.solve(solved(make(t / 9), make() @ state, linalg.SparseSolver(solver_type="LU")))
            )

        held.compute(make() / 4)
        state.copy_from(b)
        sf.ad.checkpointed(step, 3)
        return state

    system(solve)
    kept = []

    def leak(make, b):
        sf.ad.checkpointed(lambda t: kept.append(make() @ b), 1)
        return kept[-1]

    with pytest.raises(sf.ad.GradientError, match="after that step"):
        system(leak)


def test_a_solution_scattered_to_a_sparse_field(system):
    grid, out = sf.field(float, needs_grad=True), sf.ndarray(float, N, needs_grad=True)
    sf.root.pointer(sf.i, 40).place(grid)
    grid.from_sparse(7 * np.arange(N)[:, None], np.ones(N))
    unknowns = linalg.Unknowns(grid)

    @sf.kernel
    def read():
        for i in grid:
            out[unknowns[i]] = grid[i] * i / 9

    def solve(make, b):
        unknowns.scatter(solved(make(), b, linalg.SparseSolver()), grid)
        read()
        return out

    system(solve)

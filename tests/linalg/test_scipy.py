"""What a SciPy user expects of a matrix, against the same on SciPy's own."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
import scipy.sparse.linalg as spla

from sparsefield.linalg import SparseMatrix, SparseSolver, bmat, dirichlet, eigsh
from sparsefield.linalg.csr import blocks

S = sp.random_array((9, 9), density=0.4, format="csr", rng=np.random.default_rng(0))
OTHER = sp.random_array((9, 9), density=0.3, format="csc", rng=np.random.default_rng(1))
CALLS = """
    A + OTHER; OTHER + A; A - OTHER; OTHER - A; A * OTHER; A @ OTHER; OTHER @ A; sp.coo_matrix(OTHER) @ A
    A[2]; A[:, 3]; A[1:5]; A[::-1, 2:]; A[[4, 1, 1]][:, [0, 8]]; A[np.arange(9) % 2 == 0]
    A[[1, 2], [3, 4]]; A.dot(np.ones(9)); abs(-A)
    A[np.ix_([5, 0], [2, 1])]; A[-1, -2]; A.sum(); A.sum(axis=0); np.sum(A, axis=1)
    A.toarray(); A.todense()
    A.tocsr(); A.tocsc(); A.tocoo(); A.tolil(); A.todok(); A.todia(); A.tobsr((3, 3))
"""


def dense(thing):
    return thing.toarray() if hasattr(thing, "toarray") else thing


@pytest.mark.parametrize("call", [call.strip() for call in CALLS.strip().replace("\n", ";").split(";")])
def test_as_on_scipys_matrix(call):
    ours, theirs = (eval(call, globals(), {"A": A}) for A in (SparseMatrix.from_scipy(S.copy()), S))
    np.testing.assert_allclose(dense(ours), dense(theirs), strict=True)


def test_a_slice_is_a_copy():
    A = SparseMatrix.from_scipy(S.copy())
    A[:, :].fill(0)
    assert np.array_equal(A.toarray(), S.toarray())


def test_bmat():
    A = SparseMatrix.from_scipy(S)
    expected = sp.bmat([[S, OTHER], [np.ones((2, 9)), None]]).toarray()
    assert np.array_equal(bmat([[A, OTHER], [np.ones((2, 9)), None]]).toarray(), expected)
    with pytest.raises(ValueError, match="as many blocks"):
        bmat([[A, A], [A]])


@pytest.mark.cpu_only
@pytest.mark.parametrize("side", [2, 3])
def test_a_matrix_of_blocks_is_multiplied_as_one(rng, side):
    pattern = sp.random_array((701, 805), density=0.012, format="csr", rng=rng)
    matrix = sp.csr_array(sp.kron(pattern, rng.random((side, side)), format="csr"))
    A, x = SparseMatrix.from_scipy(matrix).copy(), rng.random(matrix.shape[1])
    np.testing.assert_allclose(A @ x, matrix @ x)
    assert A._multiplier.block.side == side
    # A near miss, made behind the matrix's back: the last entry moves one column on.
    shared = A.to_scipy()
    shared.indices[shared.indptr[-1] - 1] = (
        shared.shape[1] - 1 if shared.indices[-1] < shared.shape[1] - 1 else 0
    )
    np.testing.assert_allclose(A @ x, shared @ x)
    assert blocks.find(A._csr) is None


@pytest.mark.parametrize("side", [6, 30])
def test_a_solver_is_an_operator(systems, rng, side):
    matrix, b = systems.convection(side), rng.random(side**2)
    solver = SparseSolver(solver_type="LU")
    solver.compute(matrix)
    inverse = spla.aslinearoperator(solver)
    np.testing.assert_allclose(matrix @ (inverse @ b), b)
    np.testing.assert_allclose(matrix.T @ (inverse.T @ b), b)


@pytest.mark.parametrize("columns", [(), (2,)])
def test_dirichlet(systems, rng, columns):
    matrix, b = systems.saddle(5), rng.random((34, *columns))
    fixed, values, before = [0, 32, -15, 0], np.array([1.0, 2, 3, 1]), b.copy()
    A, right = dirichlet(matrix, b, fixed, values)
    x, free = np.linalg.solve(A.toarray(), right), np.setdiff1d(range(34), [0, 32, 19])
    assert (
        np.array_equal(A.toarray(), A.toarray().T) and np.array_equal(b, before) and A.nnz == matrix.nnz + 1
    )
    assert np.allclose(x[fixed].T, values) and np.allclose((matrix @ x)[free], b[free])
    assert np.array_equal(
        dirichlet(matrix, b, np.arange(34) > 30)[1], dirichlet(matrix, b, [31, 32, 33], 0)[1]
    )
    assert np.array_equal(dirichlet(matrix, b, [])[0].toarray(), matrix.toarray())


@pytest.mark.parametrize(
    ("fixed", "values", "error", "message"),
    [
        ([9], 0, IndexError, "holds 9"),
        ([1.0], 0, TypeError, "indices or a mask"),
        ([True, False], 0, ValueError, "mask of 2"),
        ([1, 2], [1, 2, 3], ValueError, "one for each of 2"),
        ([1, 2, 1], [1, 2, 3], ValueError, "unknown 1 is fixed twice"),
    ],
)
def test_bad_boundary_conditions(fixed, values, error, message):
    with pytest.raises(error, match=message):
        dirichlet(S, np.ones(9), fixed, values)


@pytest.mark.parametrize("neumann", [False, True])
@pytest.mark.parametrize("sigma", [None, 0, 1.3])
@pytest.mark.parametrize("has_mass", [False, True])
def test_eigsh(systems, rng, has_mass, sigma, neumann):
    K, M = systems.poisson(25, 23, neumann=neumann), sp.diags_array(rng.uniform(1, 2, 575) ** has_mass)
    every = scipy.linalg.eigvalsh(K.toarray(), M.toarray())
    wanted = every[-4:] if sigma is None else np.sort(every[np.argsort(abs(every - sigma))[:4]])
    values, vectors = eigsh(SparseMatrix.from_scipy(K), 4, M if has_mass else None, sigma, v0=rng.random(575))
    np.testing.assert_allclose(values, wanted, atol=1e-8)
    np.testing.assert_allclose(K @ vectors, M @ vectors * values, atol=1e-6)


@pytest.mark.parametrize("offset", [0, 4e-15])
@pytest.mark.parametrize("penalty", [1e10, 1e30])
def test_eigsh_at_an_eigenvalue_whatever_the_supports(systems, penalty, offset):
    K = sp.block_diag([systems.poisson(201), penalty * sp.eye_array(400)])
    expected = 2 - 2 * np.cos(np.pi * np.arange(100, 103) / 202)
    np.testing.assert_allclose(np.sort(eigsh(K, 3, sigma=2 + offset)[0]), expected, rtol=1e-7)


def test_eigsh_takes_operators_arrays_and_triangles(systems):
    K, expected = systems.poisson(20), 2 - 2 * np.cos(np.pi * np.array([1, 2]) / 21)
    for given, M in ((spla.aslinearoperator(K), None), (K.toarray(), None), (sp.tril(K), np.eye(20))):
        np.testing.assert_allclose(np.sort(eigsh(given, 2, M, sigma=0)[0]), expected)


def test_dirichlet_takes_masks_of_integers_and_lower_triangles(systems):
    matrix, mask = systems.poisson(20), np.zeros(20, np.int32)
    mask[[0, 19]] = 1
    A, b = dirichlet(sp.tril(matrix), np.zeros(20), mask, [1.0, 2.0])
    solver = SparseSolver()
    solver.compute(A)
    np.testing.assert_allclose(solver.solve(b), np.linspace(1, 2, 20))
    for flags, message in ((mask * 255, "mask of 0 and 1"), (mask[:10], "mask of 10")):
        with pytest.raises(ValueError, match=message):
            dirichlet(matrix, b, flags)


@pytest.mark.cpu_only
def test_dirichlet_shares_a_pattern_that_nobody_can_edit(systems):
    A = SparseMatrix.from_scipy(systems.poisson(9)).copy()
    cut = dirichlet(A, np.ones(9), [4])[0]
    assert cut._csr.indices is A._csr.indices
    expected = cut.toarray()
    A.to_scipy().indices[:] = 0
    assert np.array_equal(cut.toarray(), expected)


def spoil(matrix, name, position, value):
    getattr(matrix, name)[position] = value
    return matrix


@pytest.mark.parametrize(
    "broken",
    [
        spoil(S.tocsc(), "indices", 3, 9),
        spoil(S.tocsc(), "indptr", 3, 900),
        spoil(S.copy(), "indptr", -1, 900),
        spoil(S.tocoo(copy=True), "row", 0, -1),
        spoil(S.tobsr((3, 3)), "indices", 0, 3),
        spoil(S.tolil(), "rows", 0, [10**6] * len(S[[0]].data)),
        spoil(S.tolil(), "data", 0, [1.0] * 99),
        spoil(S.todia(), "offsets", 0, S.todia().offsets[1]),
    ],
)
def test_a_broken_matrix_is_stopped_at_the_door(broken):
    A = SparseMatrix.from_scipy(S)
    for use in (SparseMatrix.from_scipy, A.__add__, SparseSolver().compute, lambda B: bmat([[A, B]])):
        with pytest.raises(ValueError, match="matrix is broken"):
            use(broken)


@pytest.mark.cpu_only
def test_a_product_too_large_to_hold_is_refused(monkeypatch):
    column = SparseMatrix.from_scipy(sp.csr_array(np.ones((10**5, 1))))
    with pytest.raises(OverflowError, match="10000000000 entries"):
        column @ column.T
    monkeypatch.setattr("sparsefield.linalg.csr.product.physical_memory", lambda: 12 * 10**6)
    with pytest.raises(MemoryError, match="room for 1000000"):
        SparseMatrix.from_scipy(sp.csr_array(np.ones((3000, 50)))) @ sp.kron(
            sp.eye_array(50), np.ones((1, 50))
        )


def test_eigsh_refuses_what_it_cannot_do():
    with pytest.raises(np.linalg.LinAlgError, match="symmetric K"):
        eigsh(S, 2)
    with pytest.raises(np.linalg.LinAlgError, match="M must be positive definite"):
        eigsh(S + S.T, 2, -sp.eye_array(9))
    with pytest.raises(ValueError, match="k is from 1 to 8"):
        eigsh(S + S.T, 9)

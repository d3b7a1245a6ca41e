"""Matrix arithmetic and interchange, against dense NumPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from numpy.testing import assert_array_equal

import sparsefield as sf
from sparsefield.linalg import SparseMatrix

SMALL = np.array([[1.5, 0, 2], [0, 0, 0], [0, -3, 1 / 3]])


def sparse(dense):
    return SparseMatrix.from_scipy(sp.csr_array(dense))


def random_dense(rng, shape, dtype=np.float64):
    """Small integers, so that every result is exact."""
    return (rng.integers(-4, 5, shape) * (rng.random(shape) < 10 ** rng.uniform(-2.5, 0))).astype(dtype)


def assert_is(matrix, dense):
    assert matrix.shape == dense.shape and matrix.dtype.dtype == dense.dtype
    assert_array_equal(matrix.to_numpy(), dense)
    assert sp.csr_array(matrix.to_scipy()).has_canonical_format


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic(dtype, rng):
    for _ in range(40):
        n, m, k = (int(side) - 1 for side in 10 ** rng.uniform(0, 2.6, 3))
        a, b, c = (random_dense(rng, shape, dtype) for shape in [(n, m), (n, m), (m, k)])
        A, B, C = sparse(a), sparse(b), sparse(c)
        for matrix, dense in [
            (A + B, a + b), (A - B, a - b), (A * B, a * b), (A + A, 2 * a), (A * A, a * a), (A @ C, a @ c),
            (A.T, a.T), (A * 2, a * 2), (np.float64(0.5) * A, a / 2), (A / 4, a / 4), (-A, -a),
        ]:  # fmt: skip
            assert_is(matrix, dense)
        x, y = rng.integers(-4, 5, m), rng.integers(-4, 5, n)
        assert_array_equal(A @ x, (a @ x).astype(dtype), strict=True)
        assert_array_equal(A @ c, a @ c)
        assert_array_equal(y @ A, y @ a)
        assert_array_equal(b.T @ A, b.T @ a)
        assert_array_equal(A.diagonal(), a.diagonal())


@pytest.mark.parametrize("threads", [1, 5])
def test_large_operations_at_any_thread_count(init, threads, rng):
    init(cpu_max_num_threads=threads)
    a, b = (sp.random_array((3000, 3000), density=0.007, rng=rng, format="csr") for _ in range(2))
    A, B, x = SparseMatrix.from_scipy(a), SparseMatrix.from_scipy(b), rng.random((3000, 3))
    for ours, theirs in [(A @ B, a @ b), (A - B, a - b), (A * B, a * b), (A.T @ A, a.T @ a)]:
        assert abs(ours.to_scipy() - theirs).max() < 1e-13
        assert sp.csr_array(ours.to_scipy()).has_canonical_format
    np.testing.assert_allclose((A @ B) @ x, a @ b @ x)
    np.testing.assert_allclose((A @ B) @ x[:, 0], a @ b @ x[:, 0])


@pytest.mark.cpu_only
def test_the_widest_matrix_needs_no_workspace_of_its_width():
    last = 2**31 - 2
    wide = SparseMatrix.from_scipy(
        sp.coo_array(([1.0, 2.0, 3.0], ([0, 1, 1], [last, 5, last])), (2, last + 1))
    )
    result = sparse(np.array([[1.0, 10.0]])) @ (wide + wide)
    assert (result.shape, result.nnz, result[0, 5], result[0, last]) == ((1, last + 1), 2, 40, 62)


def test_mixed_dtypes_give_the_wider():
    assert_is(sparse(np.eye(3, dtype=np.float32)) + sparse(SMALL), np.eye(3) + SMALL)


@pytest.mark.cpu_only
def test_a_sum_keeps_entries_that_cancel():
    assert (sparse(SMALL) - sparse(np.diag(SMALL.diagonal()))).nnz == 4


def test_in_place_sums_change_the_object():
    A = alias = sparse(SMALL)
    A += sparse(np.eye(3))
    A -= sparse(SMALL)
    assert_is(alias, SMALL + np.eye(3) - SMALL)


@pytest.mark.parametrize(
    "x",
    [
        [1, 2, 3],
        np.arange(6.0)[::2],
        np.arange(3, dtype=">f8"),
        np.broadcast_to(2.0, 3),
        np.asfortranarray(SMALL),
    ],
)
def test_vectors_as_users_have_them(x):
    np.testing.assert_allclose(sparse(SMALL) @ x, SMALL @ x)


def test_elements(rng):
    A, dense = SparseMatrix(4, 6, dtype=sf.f64), np.zeros((4, 6))
    for _ in range(40):
        index, value = (rng.integers(-4, 4), rng.integers(-6, 6)), rng.random()
        assert A[index] == dense[index]
        A[index] = dense[index] = value
        np.testing.assert_allclose(A @ np.arange(6), dense @ np.arange(6))
    assert_is(A, dense)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda A: A[3, 0], IndexError, r"\[3, 0\] is outside"),
        (lambda A: A[0.5, 0], TypeError, "two integers"),
        (lambda A: list(A), TypeError, "not iterable"),
        (lambda A: A + SparseMatrix(3, 4), ValueError, r"\(3, 3\) and \(3, 4\)"),
        (lambda A: A @ SparseMatrix(4, 3), ValueError, "do not match"),
        (lambda A: A @ np.ones(4), ValueError, r"shape \(4,\)"),
        (lambda A: np.ones(4) @ A, ValueError, "do not match"),
        (lambda A: A @ np.ones(3, complex), TypeError, "real numbers"),
        (lambda A: A * np.ones(3), TypeError, "@ is the matrix product"),
        (lambda A: A + 1, TypeError, "unsupported"),
        (lambda A: A / 0, ZeroDivisionError, "zero"),
        (lambda A: A.build_from_ndarray([0, 0.5, 1]), ValueError, "whole numbers"),
        (lambda A: A.build_from_ndarray([0, 1]), ValueError, "three for each"),
        (lambda A: SparseMatrix.from_scipy(SMALL), TypeError, "csr_array"),
        (lambda A: sparse(SMALL * 1j), TypeError, "complex"),
        (
            lambda A: SparseMatrix.from_scipy(sp.csr_array(([1.0], [7], [0, 1]), (1, 2))),
            ValueError,
            "indices",
        ),
    ],
)
def test_bad_input_is_named_and_changes_nothing(action, error, message):
    A = sparse(SMALL)
    with pytest.raises(error, match=message):
        action(A)
    assert_is(A, SMALL)


def test_build_from_ndarray():
    A = SparseMatrix(n=2, m=2, dtype=sf.f32)
    A.build_from_ndarray(np.array([[0, 1, 2.5], [1, 0, 1], [0, 1, 1]]))
    assert A.to_numpy().tolist() == [[0, 3.5], [1, 0]]


def test_printing():
    assert repr(sparse(SMALL)).startswith("<SparseMatrix 3 x 3, f64, 4 stored entries, on ")
    assert str(sparse(SMALL)).splitlines()[2] == "[     0,     -3, 0.3333]"
    assert str(SparseMatrix(10**6)) == repr(SparseMatrix(10**6))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dia", "bsr", "dok"])
def test_every_scipy_format(form):
    assert_is(SparseMatrix.from_scipy(sp.csr_matrix(SMALL).asformat(form)), SMALL)


def test_unsorted_integer_csr_is_converted_and_left_as_it_was():
    given = sp.csr_array((np.array([1, 2, 3]), np.array([2, 0, 2]), np.array([0, 3])), shape=(1, 3))
    assert_is(SparseMatrix.from_scipy(given), np.array([[2.0, 0, 4]]))
    assert given.indices.tolist() == [2, 0, 2]


@pytest.mark.cpu_only
def test_scipy_shares_memory_both_ways_and_may_edit_it():
    given = sp.csr_array(SMALL)
    A = SparseMatrix.from_scipy(given)
    doubled, view = A * 2, A.to_scipy()
    assert all(np.shares_memory(getattr(view, n), getattr(given, n)) for n in ("data", "indices", "indptr"))
    view.data[0] = 0
    view.eliminate_zeros()
    assert A.nnz == 3
    assert_is(A.T, view.toarray().T)
    assert_is(doubled, 2 * SMALL)


def test_aslinearoperator():
    operator = scipy.sparse.linalg.aslinearoperator(sparse(SMALL))
    assert operator.dtype == np.float64
    np.testing.assert_allclose(operator @ np.eye(3), SMALL)
    np.testing.assert_allclose(operator.T @ np.arange(3.0), SMALL.T @ np.arange(3.0))


def test_pickle_round_trip():
    A = sparse(SMALL.astype(np.float32))
    assert_is(pickle.loads(pickle.dumps(A)), SMALL.astype(np.float32))


def test_a_version_1_pickle_still_loads():
    assert_is(pickle.loads(Path(__file__).with_name("matrix_v1.pickle").read_bytes()), SMALL)


def test_a_newer_pickle_is_refused_by_name(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sparsefield.linalg.matrix.PICKLE_VERSION", 2)
        content = pickle.dumps(sparse(SMALL))
    with pytest.raises(ValueError, match="format version 2"):
        pickle.loads(content)

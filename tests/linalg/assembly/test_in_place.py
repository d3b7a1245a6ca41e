"""A matrix as a kernel's argument."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsefield as sf
from sparsefield.linalg import SparseMatrix, SparseMatrixBuilder

SMALL = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 5]])


def small():
    return SparseMatrix.from_scipy(sp.csr_array(SMALL))


@pytest.mark.parametrize("annotation", [None, sf.template(), sf.types.sparse_matrix_builder()])
def test_one_kernel_fills_a_builder_and_then_its_matrix(rng, annotation):
    def fill(A, nodes, values):
        for e in range(nodes.shape[0]):
            A[nodes[e, 0], nodes[e, 1]] += values[e]
            A[nodes[e, 1], nodes[e, 1]] -= 2 * values[e]

    fill.__annotations__ = {"A": annotation} if annotation else {}
    fill, nodes, values = sf.jit(fill), rng.integers(0, 60, (30_000, 2)), rng.integers(1, 9, 30_000) * 1.0
    builder = SparseMatrixBuilder(60, 70, 60_000, sf.f64)
    fill(builder, nodes, values)
    A = builder.build()
    expected, stored = A.to_numpy(), A.nnz
    A.fill(0)
    assert not A.to_numpy().any()
    fill(A, nodes, 3 * values)
    assert A.nnz == stored and np.array_equal(A.to_numpy(), 3 * expected)
    A[0, 69] = 1  # This replaces the arrays.
    fill(A, nodes, values)
    assert np.array_equal(A.to_numpy()[:, :69], 4 * expected[:, :69])


def test_reading_entries_and_rows():
    @sf.jit
    def read(A, dense, sums):
        for i, j in sf.ndrange(A.n, A.shape[1]):
            dense[i, j] = A[i, j]
        for i in range(A.n):
            for j, v in A.row(i):
                sums[i] += v * (j + 1)

    for matrix, expected in ((small(), SMALL), (SparseMatrix(3, 4, dtype=sf.f64), 0 * SMALL)):
        dense, sums = np.ones((3, 4)), np.zeros(3)
        read(matrix, dense, sums)
        assert np.array_equal(dense, expected) and np.array_equal(sums, expected @ [1, 2, 3, 4])


def test_storing_scaling_and_filling():
    @sf.jit
    def change(A):
        A.fill(2)
        A[0, 2] = 7
        for j, v in A.row(2):
            A[2, j] *= v + j

    change(A := small())
    assert A.to_numpy().tolist() == [[2, 0, 7, 0], [0, 0, 0, 0], [0, 6, 8, 10]]


@pytest.mark.parametrize("side", [2, 3])
def test_blocks_in_regular_and_ragged_rows(rng, side):
    @sf.jit
    def fill(A, corners):
        for e in range(corners.shape[0]):
            block = sf.Matrix([[e + 10 * i + j for j in range(side)] for i in range(side)])
            A.add_block(corners[e, 0], corners[e, 1], block)

    for corners in (side * rng.integers(0, 9, (50, 2)), rng.integers(0, 25, (50, 2))):
        builder = SparseMatrixBuilder(30, 30, 450)
        fill(builder, corners)
        A = builder.build()
        expected = 2 * A.to_numpy()
        fill(A, corners)
        assert np.array_equal(A.to_numpy(), expected)


def test_faults_change_nothing():
    @sf.jit
    def add(A, i, j):
        A[i, j] += 1

    @sf.jit
    def count(A, i) -> int:
        total = 0
        for _, _v in A.row(i):
            total += 1
        return total

    A = small()
    for i, j, message in [
        (0, 1, r"A stores no entry at \[0, 1\]"),
        (1, 0, "no entry"),
        (3, 0, "outside"),
        (0, -1, "outside"),
    ]:
        with pytest.raises(IndexError, match=message):
            add(A, i, j)
            sf.sync()
    with pytest.raises(IndexError, match="outside"):
        count(A, -1)
    assert np.array_equal(A.to_numpy(), SMALL) and count(A, 2) == 3


def test_a_captured_matrix_takes_any_index():
    A = small()

    @sf.jit
    def entries(i):
        return A[2, 1], A[i, 1]

    assert entries(2) == (3, 3)

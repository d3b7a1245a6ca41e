"""Blocks and whole elements, against the same triplets one by one."""

import numba
import numpy as np
import pytest

import sparsefield as sf
from sparsefield.fields.triplets import ROWS
from sparsefield.linalg import SparseMatrixBuilder

NODES = 300


@sf.jit
def by_blocks(A, dofs, H, lone):
    for e in range(dofs.shape[0]):
        for a, b in sf.ndrange(2, 2):
            block = sf.Matrix([[H[e, 3 * a + i, 3 * b + j] for j in range(3)] for i in range(3)])
            A.add_block(dofs[e, 3 * a], dofs[e, 3 * b], block)
        if e % lone == lone - 1:
            A[dofs[e, 0], dofs[e, 5]] += 0.1


@sf.jit
def by_elements(A, dofs, H, lone):
    for e in range(dofs.shape[0]):
        at = sf.Vector([dofs[e, k] for k in range(6)])
        A.add_block(at, at, sf.Matrix([[H[e, i, j] for j in range(6)] for i in range(6)]))
        if e % lone == lone - 1:
            A[dofs[e, 0], dofs[e, 5]] += 0.1


def one_by_one(builder, dofs, H, lone):
    """Leaves out the lone triplets that are not due."""
    rows, cols = np.c_[dofs.repeat(6, axis=1), dofs[:, 0]], np.c_[np.tile(dofs, 6), dofs[:, 5]]
    is_due = np.c_[np.ones((len(dofs), 36), bool), np.arange(len(dofs)) % lone == lone - 1]
    builder.add_triplets(rows[is_due], cols[is_due], np.c_[H.reshape(-1, 36), [0.1] * len(H)][is_due])


def pairs(rng, count, shift=0):
    nodes = (np.sort(rng.integers(0, NODES, count))[:, None] + rng.integers(0, 9, (count, 2))) % NODES
    return (3 * nodes[:, :, None] + shift + np.arange(3)).reshape(-1, 6).astype(np.int32)


def values(rng, count):
    return rng.standard_normal((count, 6, 6)) * 10.0 ** rng.integers(-4, 4, (count, 1, 1))


@pytest.mark.cpu_only
@pytest.mark.parametrize("fill", [by_blocks, by_elements])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["contacts", "with a diagonal", "unaligned", "mixed", "few", "all new"])
def test_the_bits_of_single_triplets(init, rng, fill, dtype, form):
    init(cpu_max_num_threads=3, default_fp=sf.f64)
    builder, lone = SparseMatrixBuilder(3 * NODES + 2, dtype=dtype), 7 if form == "mixed" else 10**6
    mesh = pairs(rng, 9 if form == "few" else 9000, shift=form == "unaligned")
    for step in range(14):
        if form == "all new":
            mesh = pairs(rng, 9000)
        elif step in (2, 3):
            mesh = np.delete(mesh, rng.integers(0, len(mesh), 2), axis=0)
        contacts = rng.permutation(pairs(rng, step % 5 * 9).reshape(-1, 3)).reshape(-1, 6)
        reference = SparseMatrixBuilder(3 * NODES + 2, dtype=dtype)
        for dofs in (mesh, contacts)[:: -1 if step % 3 else 1]:
            H = values(rng, len(dofs))
            fill(builder, dofs, H, lone)
            one_by_one(reference, dofs, H, lone)
            for each in (builder, reference) if form == "with a diagonal" else ():
                each.add_triplets(np.arange(3 * NODES + 2), np.arange(3 * NODES + 2)[::-1], 0.3)
        assert form in ("unaligned", "mixed") or (builder._run_table()[:, ROWS] == 3).any()
        for ours, expected in zip(builder.build()._csr[1:], reference.build()._csr[1:], strict=True):
            assert ours.tobytes() == expected.tobytes()


def test_an_element_with_any_indices_in_a_builder_and_in_place(rng):
    dofs, H = rng.integers(0, 20, (9, 6), dtype=np.int32), values(rng, 9)
    builder, expected = SparseMatrixBuilder(20, 20, 400, sf.f64), np.zeros((20, 20))
    np.add.at(expected, (dofs[:, :, None], dofs[:, None]), H)
    by_elements(builder, dofs, H, 99)
    A = builder.build()
    by_elements(A, dofs, H, 99)
    np.testing.assert_allclose(A.to_numpy(), 2 * expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("fill", [by_blocks, by_elements])
def test_a_block_that_reaches_outside_is_a_fault(fill):
    builder = SparseMatrixBuilder(5, dtype=sf.f64)
    with pytest.raises(IndexError, match=r"5\] is outside the matrix"):
        fill(builder, np.arange(6, dtype=np.int32)[None], np.ones((1, 6, 6)), 9)
    assert builder.build().sum() == (9 if fill is by_blocks else 0)


def test_indices_must_match_the_block():
    @sf.jit
    def fill(A):
        A.add_block(sf.Vector([0, 1, 2]), 0, sf.Matrix([[1, 2], [3, 4]]))

    with pytest.raises(sf.CompileError, match="3 indices for the 2 rows"):
        fill(SparseMatrixBuilder(5))


@pytest.mark.cpu_only
def test_elements_in_numba():
    @numba.njit
    def fill(A, at):
        A.add_block((2, 0), (1, 2), ((1, 2), (3, 4.0)))
        A.add_block(at, 1, np.ones((2, 2)))

    builder = SparseMatrixBuilder(3)
    fill(builder, np.array([1, 1]))
    assert builder.build().to_numpy().tolist() == [[0, 3, 4], [0, 2, 2], [0, 1, 2]]
    with pytest.raises(IndexError, match="length 1"):
        fill(builder, np.array([1]))

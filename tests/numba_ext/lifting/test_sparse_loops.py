"""Struct-fors, lists, atomics, builders and matrices are lifted, and give what stock Numba gives."""

import numpy as np
import pytest
import scipy.sparse
from both_pipelines import Both, numbers

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


def grid(*cells, is_shared=True):
    u, out = sf.field(sf.f64), sf.field(sf.f64)
    for fields in [(u, out)] if is_shared else [(u,), (out,)]:
        sf.root.pointer(sf.ij, 4).dense(sf.ij, 4).place(*fields, offset=(-2, 0))
    for number, cell in enumerate(cells):
        u[cell] = number + 1.5
    return u, out


def stencil(u, out):
    for i, j in u:
        out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]


def test_a_stencil_activates_nothing_and_stops_exactly_at_a_fault():
    both = Both(stencil)
    assert both.agree(lambda: grid((2, 4), (5, 7), (6, 8))) == "None"
    assert {code for code, _ in both.accesses} == {"load", "store"}
    assert "index [6, 16]" in both.agree(lambda: grid((2, 4), (6, 13), (9, 9)))
    both.agree(lambda: (grid((2, 4), (5, 7))[0],) * 2)
    both.agree(lambda: (grid((2, 4), (5, 7))[0], grid((9, 9))[1]))


def test_fields_of_separate_trees():
    both = Both(stencil)
    both.agree(lambda: grid((2, 4), (5, 7), is_shared=False))
    assert max(depth for code, depth in both.accesses if code == "activate") == 1


def test_lists_appends_and_a_list_that_fills():
    def gather(source, lists, limit):
        last = (0, 0)
        for k in source:
            if source[k] > limit:
                last = k, lists[k % 3].append((k, source[k]))
                lists[k % 3][0, 1] += lists[k % 3].length()
        return last

    def make(limit):
        source, lists = sf.field(sf.f32), sf.Vector.field(2, sf.f32)
        sf.root.dynamic(sf.i, 100, chunk_size=4).place(source)
        sf.root.pointer(sf.i, 3).dynamic(sf.j, 6, chunk_size=2).place(lists)
        source.from_sparse(np.arange(40)[:, None], numbers(40))
        return source, lists, limit

    both = Both(gather)
    assert "Error" not in both.agree(lambda: make(6.0))
    assert "is full at 6" in both.agree(lambda: make(-50.0))
    assert len(both.regions) == 1


def test_nested_walks_breaks_deactivation_atomics_and_entries():
    def mix(v, counts, k):
        found = -1
        for i in v:
            for j in v:
                if j > i:
                    break
                sf.atomic_add(counts, j % 4, v[j][k])
            for axis in range(3):
                v[i, axis] *= 2
            if sf.atomic_max(counts, 0, i) > 30:
                found = i
                break
            if sf.is_active(v, i + 1):
                sf.deactivate(v, i + 1)
            v[i, k] = i
        return found

    def make(k):
        v, counts = sf.Vector.field(3, sf.f32), sf.field(sf.f32, 4)
        sf.root.pointer(sf.i, 8).bitmasked(sf.i, 8).place(v)
        v.from_sparse(np.array([[1], [2], [9], [33], [40], [50]]), abs(numbers(6, 3)) / 9)
        return v, counts, k

    both = Both(mix)
    assert both.agree(lambda: make(1)) == "40"
    assert "tuple index" in both.agree(lambda: make(3))
    assert "index [1, -1]" in both.agree(lambda: make(-1))
    assert len(both.regions) == 1


def test_assembly_from_unknowns():
    def assemble(u, unknowns, A):
        for i, j in u:
            row = unknowns[i, j]
            A[row, row] += 4 + u[i, j]
            for step in range(-1, 2, 2):
                if unknowns[i + step, j] >= 0:
                    A.add_block(row, unknowns[i + step, j], ((-1.0,),))
        return len(unknowns)

    def make(size):
        u, _ = grid((2, 4), (6, 4))
        return u, sf.linalg.Unknowns(u), sf.linalg.SparseMatrixBuilder(size, size)

    both = Both(assemble)
    assert both.agree(lambda: make(32)) == "32"
    assert "outside the matrix" in both.agree(lambda: make(20))
    assert len(both.regions) == 1


def test_a_matrix_by_rows_and_entries():
    def sweep(A, x, shift):
        for i in range(A.n):
            for j, value in A.row(i):
                x[i] += value * x[j] + A[j, i]
            A[i, i + shift] += len(A.row(i))

    dense = np.array([[2.0, 1, 0], [0, 3, 4], [5, 0, 6]])

    def make(shift):
        return sf.linalg.SparseMatrix.from_scipy(scipy.sparse.csr_array(dense)), np.arange(3.0), shift

    both, (A, x, _) = Both(sweep), make(0)
    both.ours(A, x, 0)
    assert x.tolist() == [3, 15, 125] and A.to_numpy().diagonal().tolist() == [4, 5, 8]
    assert "stores no entry at [0, 2]" in both.agree(lambda: make(2))
    assert "index [2, 3] is outside" in both.agree(lambda: make(1))
    assert len(both.regions) == 1

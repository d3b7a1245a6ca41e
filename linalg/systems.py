"""Putting a linear system together: from blocks, and with some unknowns given."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields.field import Field
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.host_algebra import Multiplier, add
from sparsefield.linalg.csr.storage import Csr, from_scipy, move
from sparsefield.linalg.csr.triangles import as_symmetric
from sparsefield.linalg.matrix import SparseMatrix, as_csr, is_sparse
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.scalar import select

MOST_FLAGS = 4  # so few different numbers, one for each unknown, are kinds of boundary and not indices


@recorded("opaque")
def bmat(blocks: Any) -> SparseMatrix:
    """The matrix with these rows of blocks, as `scipy.sparse.bmat`. A block is a matrix, ours or SciPy's, a
    2-D array, or None for zeros."""
    import scipy.sparse

    if len({len(row) for row in blocks}) != 1:
        raise ValueError("blocks is a list of rows, each a list of as many blocks as the others")
    table = np.empty((len(blocks), len(blocks[0])), object)
    for i, j in np.ndindex(table.shape):
        block = blocks[i][j]
        if is_sparse(block):
            block = (block._csr if isinstance(block, SparseMatrix) else from_scipy(block)).to_scipy().copy()
        table[i, j] = block
    return SparseMatrix.from_scipy(scipy.sparse.bmat(table, "csr"))


@recorded("dirichlet")
def dirichlet(A: Any, b: Any, fixed: Any, values: Any = 0.0) -> tuple[SparseMatrix, Any]:
    """A new (A, b) whose solution has `values` at the indices `fixed`, or where that mask is true.

    The fixed rows and columns keep only their diagonal entry, which becomes 1 if it is 0. So the shape, any
    symmetry and the stored pattern stay, and a solver's analysis with them. A lower triangle alone stands for
    the symmetric matrix.
    """
    given = as_csr(A)
    a, n, dtype = given.moved(on_device=False), given.shape[0], given.data.dtype
    if a.shape[1] != n:
        raise ValueError(f"a system needs a square matrix, and this one is {n} x {a.shape[1]}")
    right, fixed = as_operand(b, n, dtype, False, "b"), _indices(fixed, n)
    known, is_fixed = _known(fixed, values, right), np.zeros(n, bool)
    is_fixed[fixed] = True
    right = right - Multiplier(as_symmetric(a), by_blocks=False)(known) if known.any() else right.copy()

    cut, pivots = a._replace(data=np.empty_like(a.data)), np.zeros(n, dtype)
    _cut(*a[1:], is_fixed.view(np.uint8), cut.data, pivots, chunk_count(len(a.data)))
    is_missing = is_fixed & (pivots == 0)
    right[fixed] = (np.where(is_missing[fixed], 1, pivots[fixed]) * known[fixed].T).T
    if is_missing.any():
        indptr, rows = np.append(0, np.cumsum(is_missing)), np.flatnonzero(is_missing)
        cut = add(
            cut, Csr(a.shape, indptr.astype(np.int32), rows.astype(np.int32), np.ones(len(rows), dtype)), 1
        )
    if is_missing.any() or given.on_device:
        matrix = SparseMatrix._of(cut.moved(given.on_device))
    else:
        matrix = (A if isinstance(A, SparseMatrix) else SparseMatrix._of(a, "shared"))._with_values(cut.data)
    return matrix, shaped_like(b, right)


@routine
def _cut(indptr: Any, indices: Any, data: Any, is_fixed: Any, kept: Any, pivots: Any, chunks: int) -> None:
    """A fixed row's pivot stays 0 if it stores no diagonal entry."""
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            is_free = is_fixed[row] == 0
            for p in range(indptr[row], indptr[row + 1]):
                kept[p] = select(is_free & (is_fixed[indices[p]] == 0), data[p], data.dtype(0))
            for p in range(indptr[row], indptr[row] if is_free else indptr[row + 1]):
                if indices[p] == row:
                    pivots[row] = data[p] if data[p] != 0 else data.dtype(1)
                    kept[p] = pivots[row]


def _is_mask(given: Any, array: np.ndarray, n: int) -> bool:
    """Kernels have no fields of bool, so zeros and ones count too, where they make no sense as indices."""
    if array.dtype == bool:
        return True
    if array.dtype.kind == "f" or not (len(array) > 2 or (len(array) == n and isinstance(given, Field))):
        return False
    if array.min() >= 0 and array.max() <= 1:
        return True
    if len(array) == n and len(kinds := np.unique(array)) <= min(MOST_FLAGS, n // 2):
        raise ValueError(
            f"fixed has one of {kinds.tolist()} for each unknown; give a mask of 0 and 1, or indices"
        )
    return False


def _indices(fixed: Any, n: int) -> np.ndarray:
    array = move(plain_array(fixed, "fixed"), on_device=False).ravel()
    if _is_mask(fixed, array, n):
        if len(array) != n:
            raise ValueError(f"fixed is a mask of {len(array)} values, and the system has {n} unknowns")
        return np.flatnonzero(array)
    if array.dtype.kind == "f" and len(array):
        raise TypeError(f"fixed holds indices or a mask, not {array.dtype}")
    if (outside := (array < -n) | (array >= n)).any():
        raise IndexError(f"fixed holds {array[outside][0]}, and the system has {n} unknowns")
    return array.astype(np.int64)


def _known(fixed: np.ndarray, values: Any, like: np.ndarray) -> np.ndarray:
    """An array like b, with the values in their places and zeros elsewhere."""
    array, known = (
        move(plain_array(values, "values"), on_device=False).astype(like.dtype),
        np.zeros_like(like),
    )
    if array.shape not in ((), (1,), fixed.shape, (*fixed.shape, *like.shape[1:])):
        raise ValueError(
            f"values has shape {array.shape}; give one number, or one for each of {len(fixed)} indices"
        )
    array = array[:, None] if array.ndim == 1 and like.ndim == 2 else array
    known[fixed] = array
    if len(differing := np.nonzero((known[fixed] != array) & (array == array))[0]):
        raise ValueError(f"unknown {fixed[differing[0]]} is fixed twice, to different values")
    return known

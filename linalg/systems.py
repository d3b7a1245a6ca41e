"""Putting a linear system together: from blocks, and with some unknowns given."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.host_algebra import Multiplier
from sparsefield.linalg.csr.storage import move
from sparsefield.linalg.matrix import SparseMatrix, as_csr
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like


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
        table[i, j] = as_csr(block).to_scipy().copy() if isinstance(block, SparseMatrix) else block
    return SparseMatrix.from_scipy(scipy.sparse.bmat(table, "csr"))


@recorded("dirichlet")
def dirichlet(A: Any, b: Any, fixed: Any, values: Any = 0.0) -> tuple[SparseMatrix, Any]:
    """A new (A, b) whose solution has `values` at the indices `fixed`, or where that mask is true.

    The fixed rows and columns keep only their diagonal entry, which becomes 1 if it is 0. So the shape, any
    symmetry and the stored pattern stay, and a solver's analysis with them.
    """
    given = as_csr(A)
    a, n, dtype = given.moved(on_device=False), given.shape[0], given.data.dtype
    if a.shape[1] != n:
        raise ValueError(f"a system needs a square matrix, and this one is {n} x {a.shape[1]}")
    right, fixed = as_operand(b, n, dtype, False, "b"), _indices(fixed, n)
    known, is_fixed = _known(fixed, values, right), np.zeros(n, bool)
    is_fixed[fixed] = True
    right = right - Multiplier(a, by_blocks=False)(known)

    diagonal = a.to_scipy().diagonal()
    is_cut = np.repeat(is_fixed, np.diff(a.indptr)) | is_fixed[a.indices]
    pivots = np.where(is_fixed, np.where(diagonal == 0, 1, diagonal), 0).astype(dtype)
    right[fixed] = (pivots[fixed] * known[fixed].T).T
    indptr = np.append(0, np.cumsum(is_fixed)).astype(np.int32)
    held = a._replace(indptr=indptr, indices=np.flatnonzero(is_fixed).astype(np.int32), data=pivots[is_fixed])
    matrix = SparseMatrix._of(a._replace(data=np.where(is_cut, 0, a.data))) + SparseMatrix._of(held)
    return SparseMatrix._of(matrix._csr.moved(given.on_device)), shaped_like(b, right)


def _indices(fixed: Any, n: int) -> np.ndarray:
    array = move(plain_array(fixed, "fixed"), on_device=False).ravel()
    if array.dtype == bool:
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

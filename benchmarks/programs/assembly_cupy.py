"""The assembly jobs through `cupyx.scipy.sparse`."""

from typing import Any

import cupy
import numpy as np
import scipy.sparse
from cupyx.scipy.sparse import coo_matrix


def prepare_build(row: Any, column: Any, value: Any, shape: tuple[int, int]) -> tuple:
    """Each round gets a new COO matrix, because one remembers that its duplicates were summed."""
    loaded = []
    return lambda: loaded.append(coo_matrix((value, (row, column)), shape)), lambda: loaded.pop().tocsr()


def prepare_least_squares(shape: tuple[int, int], per_row: int, values: np.ndarray) -> Any:
    """The normal equations are small and nearly full, so they go to the dense solver."""
    b, row = cupy.asarray(values), cupy.arange(shape[0], dtype=np.int32).repeat(per_row)

    def solve() -> tuple:
        column = cupy.random.randint(0, shape[1], len(row), dtype=np.int32)
        value = 10 * cupy.random.random(len(row), dtype=np.float32)
        A = coo_matrix((value, (row, column)), shape).tocsr()
        return A, cupy.linalg.solve((A.T @ A).toarray(), b)

    return solve


def to_scipy(A: Any) -> scipy.sparse.spmatrix:
    return A.get()

"""Sparse assembly from arrays, and a random least-squares problem from fill to solve."""

from typing import Any

import numpy as np
import scipy.sparse

import sparsefield as sf

Array, Builder = sf.types.ndarray(), sf.types.sparse_matrix_builder()


@sf.kernel
def fill(A: Builder, row: Array, column: Array, value: Array):
    for t in range(row.shape[0]):
        A[row[t], column[t]] += value[t]


@sf.kernel
def fill_at_random(A: Builder, rows: sf.i32, columns: sf.i32, per_row: sf.i32):
    for i in range(rows):
        for _ in range(per_row):
            A[i, sf.cast(sf.random() * columns, sf.i32) % columns] += 10 * sf.random()


def prepare_build(row: Any, column: Any, value: Any, shape: tuple[int, int]) -> tuple:
    """A function that loads the triplets, and a function that turns them into CSR."""
    builder = sf.linalg.SparseMatrixBuilder(*shape, max_num_triplets=len(row))
    return lambda: fill(builder, row, column, value), builder.build


def prepare_least_squares(shape: tuple[int, int], per_row: int, values: np.ndarray) -> Any:
    """A function that draws a matrix `A`, solves `AᵀA x = values` and returns both."""
    builder = sf.linalg.SparseMatrixBuilder(*shape, max_num_triplets=shape[0] * per_row)
    b = sf.ndarray(sf.f32, shape=len(values))
    b.from_numpy(values)

    def solve() -> tuple:
        fill_at_random(builder, *shape, per_row)
        A = builder.build()
        solver = sf.linalg.SparseSolver(solver_type="LLT")
        solver.compute(A.transpose() @ A)
        return A, solver.solve(b)

    return solve


def to_scipy(A: Any) -> scipy.sparse.sparray:
    return A.to_scipy()

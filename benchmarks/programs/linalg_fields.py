"""Kernels that fill a builder: row by row, and element by element."""

import sparsefield as sf

Array, Builder = sf.types.ndarray(), sf.types.sparse_matrix_builder()


@sf.kernel
def fill_rows(A: Builder, column: Array, value: Array):
    for i in range(column.shape[0]):
        for j in range(9):
            A[i, column[i, j]] += value[i, j]


@sf.kernel
def fill_elements(A: Builder, node: Array, stiffness: Array):
    for e in range(node.shape[0]):
        for a, b in sf.ndrange(8, 8):
            A[node[e, a], node[e, b]] += stiffness[a, b]

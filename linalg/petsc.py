"""Matrices to and from PETSc, which takes a system past one machine."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from sparsefield.linalg.csr.storage import Csr

try:
    from petsc4py import PETSc
except ImportError as error:
    raise ImportError("this needs PETSc: conda install -c conda-forge petsc4py mpi4py") from error


def assemble(triplets: tuple[Any, ...], shape: tuple[int, int], local_size: Any, comm: Any) -> Any:
    """PETSc sends each triplet to the rank that owns its row, so a rank's memory follows its own share."""
    rows, cols, values = triplets
    local = local_size if isinstance(local_size, tuple | list) else (local_size, local_size)
    matrix = PETSc.Mat().create(PETSc.COMM_WORLD if comm is None else comm)
    matrix.setSizes(tuple(zip(local, shape, strict=True)))
    matrix.setType(PETSc.Mat.Type.AIJ)
    matrix.setFromOptions()
    matrix.setPreallocationCOO(rows.astype(PETSc.IntType), cols.astype(PETSc.IntType))
    matrix.setValuesCOO(values.astype(PETSc.ScalarType), PETSc.InsertMode.INSERT_VALUES)
    return matrix


def sequential(a: Csr) -> Any:
    arrays = a.indptr.astype(PETSc.IntType), a.indices.astype(PETSc.IntType), a.data.astype(PETSc.ScalarType)
    matrix = PETSc.Mat().createAIJ(a.shape, csr=arrays, comm=PETSc.COMM_SELF)
    matrix.assemble()
    return matrix


def gathered(matrix: Any) -> Any:
    """The whole of a `Mat`, as a SciPy matrix on each of its ranks."""
    if not isinstance(matrix, PETSc.Mat):
        raise TypeError(f"expected a PETSc Mat, not {type(matrix).__name__}")
    if not matrix.isAssembled():
        raise ValueError("the PETSc Mat is not assembled; call its assemble() first")
    whole = matrix.convert(PETSc.Mat.Type.AIJ, PETSc.Mat())
    if whole.comm.size > 1:
        every = [PETSc.IS().createStride(size, comm=PETSc.COMM_SELF) for size in whole.getSize()]
        (whole,) = whole.createSubMatrices(*every)
    indptr, indices, data = whole.getValuesCSR()
    return scipy.sparse.csr_array((np.array(data), indices, indptr), shape=whole.getSize())

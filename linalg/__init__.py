"""Sparse matrices: assembly from kernels, arithmetic, and direct and iterative solvers."""

from sparsefield.linalg.assembly.builder import SparseMatrixBuilder
from sparsefield.linalg.assembly.unknowns import Unknowns
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.iterative.matrix_free import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from sparsefield.linalg.iterative.solvers import IterativeResult, SparseCG, bicgstab, cg, minres
from sparsefield.linalg.matrix import SparseMatrix, mmread

__all__ = [
    "IterativeResult",
    "LinearOperator",
    "MatrixFreeBICGSTAB",
    "MatrixFreeCG",
    "SparseCG",
    "SparseMatrix",
    "SparseMatrixBuilder",
    "SparseSolver",
    "Unknowns",
    "bicgstab",
    "cg",
    "minres",
    "mmread",
]

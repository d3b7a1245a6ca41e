"""Sparse matrices: assembly from kernels, arithmetic, and direct and iterative solvers."""

from sparsefield.linalg.builder import SparseMatrixBuilder
from sparsefield.linalg.iterative import IterativeResult, SparseCG, bicgstab, cg, minres
from sparsefield.linalg.matrix import SparseMatrix, mmread
from sparsefield.linalg.matrix_free import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from sparsefield.linalg.solver import SparseSolver
from sparsefield.linalg.unknowns import Unknowns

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

"""Sparse matrices: assembly from kernels, arithmetic, and direct and iterative solvers."""

from sparsefield.linalg.assembly.builder import SparseMatrixBuilder
from sparsefield.linalg.assembly.unknowns import Unknowns
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.eigen import eigsh
from sparsefield.linalg.iterative.matrix_free import LinearOperator, MatrixFreeBICGSTAB, MatrixFreeCG
from sparsefield.linalg.iterative.preconditioners import Preconditioner, amg, ichol, ilu
from sparsefield.linalg.iterative.solvers import IterativeResult, SparseCG, bicgstab, cg, gmres, minres
from sparsefield.linalg.matrix import SparseMatrix, mmread
from sparsefield.linalg.systems import bmat, dirichlet

__all__ = [
    "IterativeResult",
    "LinearOperator",
    "MatrixFreeBICGSTAB",
    "MatrixFreeCG",
    "Preconditioner",
    "SparseCG",
    "SparseMatrix",
    "SparseMatrixBuilder",
    "SparseSolver",
    "Unknowns",
    "amg",
    "bicgstab",
    "bmat",
    "cg",
    "dirichlet",
    "eigsh",
    "gmres",
    "ichol",
    "ilu",
    "minres",
    "mmread",
]

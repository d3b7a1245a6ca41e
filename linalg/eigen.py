"""Eigenvalues of symmetric matrices: SciPy's Lanczos iteration, on our products and factorizations."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.direct.symmetry import check_symmetric, mirrored
from sparsefield.linalg.matrix import SparseMatrix, as_csr

# How far a shift that is itself an eigenvalue is moved, as a share of the matrix's scale.
SIDESTEP = 1e-8


@recorded("opaque")
def eigsh(K: Any, k: int = 6, M: Any = None, sigma: float | None = None, **options: Any) -> Any:
    """k eigenvalues and eigenvectors of K x = λ M x, as `scipy.sparse.linalg.eigsh`, whose options it takes.

    With `sigma` they are those nearest to it, found by factorizing K - sigma M. The work is done in f64.
    """
    import scipy.sparse
    from scipy.sparse.linalg import eigsh as lanczos

    from sparsefield.linalg.blas import single_threaded

    stiffness, mass = _symmetric(K, "K"), None if M is None else _symmetric(M, "M")
    if mass is not None and mass.shape != stiffness.shape:
        raise ValueError(f"K has shape {stiffness.shape}, but M has {mass.shape}")
    if not 0 < k < stiffness.n:
        raise ValueError(f"k is from 1 to {stiffness.n - 1}, not {k}; for all, use scipy.linalg.eigh")
    if sigma is not None and "OPinv" not in options:
        unit = mass or SparseMatrix.from_scipy(scipy.sparse.eye_array(stiffness.n))
        options["OPinv"] = _inverse(stiffness - unit * float(sigma), "LDLT")
        if options["OPinv"] is None:
            sigma -= SIDESTEP * (abs(sigma) + abs(stiffness).sum() / abs(unit).sum())
            options["OPinv"] = _inverse(stiffness - unit * float(sigma), "LDLT")
        if options["OPinv"] is None:
            raise np.linalg.LinAlgError("K - sigma M is singular near sigma; K and M may share a null vector")
    elif sigma is None and mass is not None and "Minv" not in options:
        options["Minv"] = _inverse(mass, "LLT")
        if options["Minv"] is None:
            raise np.linalg.LinAlgError("without sigma, M must be positive definite")
    with single_threaded:
        return lanczos(_operator(stiffness), k, mass and _operator(mass), sigma, **options)


def _symmetric(given: Any, name: str) -> SparseMatrix:
    matrix = as_csr(given).to_scipy()
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, not {matrix.shape[0]} x {matrix.shape[1]}")
    check_symmetric(
        matrix, matrix.diagonal(), f"eigsh needs a symmetric {name}: use scipy.sparse.linalg.eigs"
    )
    return SparseMatrix.from_scipy(mirrored(matrix), np.float64)


def _operator(thing: SparseMatrix | SparseSolver) -> Any:
    from scipy.sparse.linalg import LinearOperator

    return LinearOperator(thing.shape, thing.matvec, dtype=np.float64)


def _inverse(matrix: SparseMatrix, solver_type: str) -> Any:
    """None for a matrix that is singular, or otherwise cannot be factorized."""
    from scipy.linalg import LinAlgWarning

    solver = SparseSolver(solver_type=solver_type)
    with warnings.catch_warnings():
        warnings.simplefilter("error", LinAlgWarning)
        try:
            solver.compute(matrix)
        except LinAlgWarning:
            return None
    return _operator(solver) if solver.info() else None

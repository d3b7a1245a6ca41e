"""Eigenvalues of symmetric matrices: SciPy's Lanczos iteration, on our products and factorizations."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.triangles import as_symmetric
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.direct.symmetry import check_symmetric
from sparsefield.linalg.matrix import SparseMatrix, as_csr, is_sparse

# How far a shift that is itself an eigenvalue is moved: first by a share of sigma or the diagonal, and
# then of the distance to the furthest eigenvalue found. A step beyond WIDEST of that may have found others,
# and an eigenvalue nearer than NEAREST of it drowns them in rounding.
SIDESTEP, WIDEST, NEAREST = 1e-8, 1e-5, 1e-10
GROWTH, TRIES = 100, 6  # of a step that leaves the matrix singular


@recorded("opaque")
def eigsh(K: Any, k: int = 6, M: Any = None, sigma: float | None = None, **options: Any) -> Any:
    """k eigenvalues and eigenvectors of K x = λ M x, as `scipy.sparse.linalg.eigsh`, whose options it takes.

    With `sigma` they are those nearest to it, found by factorizing K - sigma M. The work is done in f64.
    SciPy inverts an operator by iteration, unless `OPinv` or `Minv` is given.
    """
    import scipy.sparse
    from scipy.sparse.linalg import eigsh as lanczos

    from sparsefield.linalg.blas import single_threaded

    stiffness, mass = _symmetric(K, "K"), None if M is None else _symmetric(M, "M")
    if mass is not None and mass.shape != stiffness.shape:
        raise ValueError(f"K has shape {stiffness.shape}, but M has {mass.shape}")
    if not 0 < k < (n := stiffness.shape[0]):
        raise ValueError(f"k is from 1 to {n - 1}, not {k}; for all, use scipy.linalg.eigh")

    def run(shift: float | None, **inverse: Any) -> Any:
        with single_threaded:
            return lanczos(_operator(stiffness), k, _operator(mass), shift, **options, **inverse)

    if sigma is None and is_sparse(mass) and options.get("Minv") is None:
        options["Minv"] = _inverse(mass, "LLT")
        if options["Minv"] is None:
            raise np.linalg.LinAlgError("without sigma, M must be positive definite")
    unit = SparseMatrix.from_scipy(scipy.sparse.eye_array(n)) if mass is None else mass
    if sigma is None or options.get("OPinv") is not None or not (is_sparse(stiffness) and is_sparse(unit)):
        return run(sigma)
    options.pop("OPinv", None)
    return _near(stiffness, unit, float(sigma), run)


def _near(stiffness: SparseMatrix, mass: SparseMatrix, sigma: float, run: Callable[..., Any]) -> Any:
    def beside(step: float) -> tuple[float, np.ndarray, Any]:
        """The first step from this one on at which the matrix is regular, the distances, and the result."""
        for _ in range(TRIES):
            if (inverse := _inverse(stiffness - mass * (sigma - step), "LDLT")) is not None:
                found = run(sigma - step, OPinv=inverse)
                return step, abs((found[0] if isinstance(found, tuple) else found) - sigma), found
            step = step * GROWTH or SIDESTEP * scale
        raise np.linalg.LinAlgError("K - sigma M is singular near sigma; K and M may share a null vector")

    sizes, masses = abs(stiffness.diagonal()), abs(mass.diagonal())
    counts = (sizes > 0) & (masses > 0)
    typical = (
        np.quantile(sizes[counts] / masses[counts], 0.25) if counts.any() else abs(stiffness).sum() / mass.n
    )
    scale = abs(sigma) or float(typical) or 1.0
    step, distances, found = beside(0.0)
    reach = float(distances.max())
    # Where all that were found lie at sigma itself, there are none nearer.
    is_too_wide = WIDEST * reach < step < reach / WIDEST
    is_too_near = step == 0 and distances.min() < NEAREST * reach
    return beside(10 * SIDESTEP * reach)[2] if is_too_wide or is_too_near else found


def _symmetric(given: Any, name: str) -> Any:
    """A `SparseMatrix` of f64, or SciPy's operator."""
    import scipy.sparse.linalg

    if isinstance(given, np.ndarray):
        given = scipy.sparse.csr_array(given)
    if not is_sparse(given):
        return scipy.sparse.linalg.aslinearoperator(given)
    matrix = as_symmetric(as_csr(given)).astype(np.float64).to_scipy()
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square, not {matrix.shape[0]} x {matrix.shape[1]}")
    remedy = f"eigsh needs a symmetric {name}: use scipy.sparse.linalg.eigs"
    # The mean of the triangles has the matrix's eigenvalues to first order, which neither alone has.
    is_lopsided = check_symmetric(matrix, matrix.diagonal(), remedy) > 0
    return SparseMatrix.from_scipy((matrix + matrix.T) / 2 if is_lopsided else matrix)


def _operator(thing: Any) -> Any:
    from scipy.sparse.linalg import LinearOperator

    is_ours = isinstance(thing, SparseMatrix | SparseSolver)
    return LinearOperator(thing.shape, thing.matvec, dtype=np.float64) if is_ours else thing


def _inverse(matrix: Any, solver_type: str) -> Any:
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

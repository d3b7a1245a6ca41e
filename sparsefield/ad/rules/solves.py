"""Solves. For x = A⁻¹b, a change in x is A⁻¹ times the change in b - A x with x held fixed."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.rules.matrices import made
from sparsefield.ad.rules.operands import Entries, given_back, on_host, vector, without_tensors
from sparsefield.ad.rules.table import Call, rule, without_rule
from sparsefield.ad.slots import Slot, Term, picked, scaled
from sparsefield.ad.transform.activity import GradientError
from sparsefield.linalg import systems
from sparsefield.linalg.csr.storage import move
from sparsefield.linalg.iterative.solvers import DEFAULT_RTOL, cg
from sparsefield.linalg.matrix import SparseMatrix, is_sparse

Solve = Callable[[np.ndarray], Any]


def _solved(
    tape: Books, entries: Entries | None, source: Slot | None, x: Any, solves: tuple[Solve, Solve]
) -> Term:
    """`solves` are with the matrix and with its transpose."""
    values = on_host(x)

    def by(solve: Solve, change: np.ndarray) -> Any:
        """NaN stands for a derivative that is lost."""
        if not change.any() or np.isnan(change).any():
            return np.full(values.shape, change.sum())
        return on_host(solve(np.ascontiguousarray(change, values.dtype).reshape(values.shape)))

    terms = [Term(source)] + ([entries.times(values, -1)] if entries and entries.source else [])
    return Term(tape.temporary(values.shape, terms), *[partial(by, solve) for solve in solves])


@rule("factorize")
def _factorize(tape: Books, call: Call, solver: Any, matrix: Any) -> None:
    tape.solvers.pop(id(solver), None)
    call()
    if (entries := Entries(tape, matrix, solver.solver_type != "LU")).source:
        # The matrix may change before the solves, which use it as it is now.
        entries.source = tape.temporary((entries.keep().stored.nnz,), [Term(entries.source)])
        tape.solvers[id(solver)] = solver, entries


@rule("solve")
def _solve(tape: Books, call: Call, solver: Any, b: Any) -> Any:
    x, (rows, _, on_device) = without_tensors(call)(), solver._form()
    entries = tape.solvers.get(id(solver), (None, None))[1] if tape.is_following else None
    if not ((source := vector(tape, b, rows)) or entries):
        return given_back(tape, x, b, [])
    forwards, backwards = solver._factor_solve(), solver._transposed()
    solves = lambda t: forwards(move(t, on_device)), lambda g: backwards(move(g, on_device))
    return given_back(tape, x, b, [_solved(tape, entries, source, x, solves)])


def _is_solution(matrix: Any, b: np.ndarray, x: np.ndarray, rtol: float) -> bool:
    """Well enough for a derivative: near the tolerance, or down to rounding error."""
    b, x = b.ravel(), x.ravel()
    floor = 100 * np.finfo(x.dtype).eps * np.linalg.norm(abs(matrix) @ abs(x))
    return bool(np.linalg.norm(b - matrix @ x) <= 100 * rtol * np.linalg.norm(b) + floor)


def _iterated(tape: Books, method: Any, A: Any, b: Any, x: Any, options: dict[str, Any]) -> Any:
    """The further solves have the same tolerance, and as many iterations as they need."""
    is_symmetric = method.__name__ in ("cg", "minres")
    entries, source = Entries(tape, A, is_symmetric), vector(tape, b, A.shape[0])
    if not (entries.source or source):
        return given_back(tape, x, b, [])
    values = entries.keep().values
    rtol = DEFAULT_RTOL[values.dtype] if options.get("rtol") is None else options["rtol"]
    if not _is_solution(values, on_host(b, A.shape[0]), on_host(x), rtol):
        lost = tape.lost(f"{method.__name__} has not converged", "allow it more iterations")
        return given_back(tape, x, b, [Term(lost)])
    options = options | {"x0": None, "callback": None, "maxiter": None}

    def solve(matrix: Any, options: dict[str, Any], change: np.ndarray) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            found = on_host(method(SparseMatrix.from_scipy(matrix), change, **options).x)
        if not _is_solution(matrix, change, found, rtol):
            raise GradientError(f"the solve for the derivative of {method.__name__} has not converged")
        return found

    # A preconditioner that is an object cannot be transposed.
    other = options if is_symmetric or isinstance(options.get("M"), str | None) else options | {"M": "ilu"}
    solves = partial(solve, values, options), partial(solve, values.T, other)
    return given_back(tape, x, b, [_solved(tape, entries, source, x, solves)])


@rule("krylov")
def _krylov(tape: Books, call: Call, A: Any, b: Any, **options: Any) -> Any:
    if not is_sparse(A):
        return without_rule(tape, call, A, b)
    result, _ = without_tensors(call).with_kernels(tape)
    return dataclasses.replace(result, x=_iterated(tape, call.function, A, b, result.x, options))


@rule("sparse_cg")
def _sparse_cg(tape: Books, call: Call, solver: Any) -> Any:
    if not is_sparse(solver.matrix):
        return without_rule(tape, call, solver.matrix, solver.b)
    given = solver.matrix, solver.b, solver.x0, solver.max_iter, solver.atol
    x, is_solved = without_tensors(Call(type(solver), given, {}))().solve()
    return _iterated(tape, cg, solver.matrix, solver.b, x, {"rtol": solver.atol, "M": "jacobi"}), is_solved


@rule("dirichlet")
def _dirichlet(tape: Books, call: Call, A: Any, b: Any, fixed: Any, values: Any = 0.0) -> Any:
    """A fixed row keeps its diagonal entry, unless that was 0, and its right side is that times the value."""
    (matrix, right), count = without_tensors(call)(), A.shape[0]
    given, sources = Entries(tape, A, is_symmetric=True), (vector(tape, b, count), vector(tape, values))
    if not (given.source or any(sources)):
        return matrix, given_back(tape, right, b, [])
    indices = systems._indices(without_tensors(Call(int, (fixed,), {})).arguments[0], count)
    known = systems._known(indices, on_host(values), on_host(right).reshape(count, -1))
    is_free, whole = np.ones((count, 1), bool), Entries(tape, matrix).keep()
    is_free[indices] = False
    is_pivot = ~is_free[:, 0] & (given.keep().stored.diagonal() != 0)
    rows, columns, nnz = whole.rows, whole.columns, given.stored.nnz
    is_kept = (rows == columns) & is_pivot[rows] | is_free[rows, 0] & is_free[columns, 0]
    made(tape, matrix, [picked(given.source, np.where(is_kept, given.places(rows, columns), -1), nnz)])

    numbers = np.arange(np.size(on_host(values))).reshape(np.shape(on_host(values)))
    origins = np.full(known.shape, -1)
    origins[indices] = numbers[:, None] if numbers.ndim == 1 else numbers
    held = tape.temporary(known.shape, [picked(sources[1], origins, numbers.size)])
    diagonal = np.where(is_pivot, given.places(np.arange(count), np.arange(count)), -1)
    pivots = tape.temporary((count, 1), [picked(given.source, diagonal, nnz)])
    terms = [
        scaled(tape.temporary(known.shape, [Term(sources[0])]), is_free),
        given.times(known, -1.0 * is_free),
        given.applied(held, known.shape, -1.0 * is_free),
        scaled(held, whole.stored.diagonal()[:, None] * ~is_free),
        scaled(pivots, known),
    ]
    return matrix, given_back(tape, right, b, [Term(tape.temporary(known.shape, terms))])

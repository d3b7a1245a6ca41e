"""The iterative solvers that users call."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsefield.callers import warn
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.storage import Csr, Vector, device_is_current, move
from sparsefield.linalg.csr.triangles import as_symmetric
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.iterative import krylov, preconditioners
from sparsefield.linalg.iterative.matrix_free import LinearOperator, field_problem
from sparsefield.linalg.iterative.problem import Outcome, Problem
from sparsefield.linalg.iterative.space import Launch, Operator, Space
from sparsefield.linalg.iterative.stepper import Stepper
from sparsefield.linalg.matrix import algebra, as_csr, is_sparse
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like

DEFAULT_RTOL = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-8}
SYMMETRIC_METHODS = krylov.conjugate_gradients, krylov.minimum_residual


@dataclass(frozen=True)
class IterativeResult:
    """`residual` is |b - A x| / |b|, computed afresh from `x`; `converged` says that it is within `rtol`."""

    x: Any
    converged: bool
    iterations: int
    residual: float


@recorded("krylov")
def cg(
    A: Any,
    b: Any,
    *,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> IterativeResult:
    """Solve A x = b by conjugate gradients, for a symmetric positive definite A.

    `A` is a sparse matrix, ours or SciPy's; a function of a vector, or an object with `@`; or a
    `LinearOperator`, with fields for `b` and `x0`. `M` approximates its inverse: any of the same, a
    `SparseSolver`, a `Preconditioner`, or for a matrix "jacobi", "ichol", "ilu" or "amg". `rtol` is 1e-4 in
    f32 and 1e-8 in f64 unless given, and `maxiter` ten times the number of unknowns. `callback(x)` is called
    after each iteration. Not converging warns.
    """
    return _solve("cg", krylov.conjugate_gradients, A, b, x0, rtol, maxiter, M, callback)


@recorded("krylov")
def bicgstab(
    A: Any,
    b: Any,
    *,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> IterativeResult:
    """Solve A x = b by BiCGSTAB, for any square A. The arguments are those of `cg`."""
    return _solve("bicgstab", krylov.stabilised_biconjugate_gradients, A, b, x0, rtol, maxiter, M, callback)


@recorded("krylov")
def minres(
    A: Any,
    b: Any,
    *,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
) -> IterativeResult:
    """Solve A x = b by MINRES, for a symmetric A and a positive definite M. Arguments as for `cg`."""
    return _solve("minres", krylov.minimum_residual, A, b, x0, rtol, maxiter, M, callback)


@recorded("krylov")
def gmres(
    A: Any,
    b: Any,
    *,
    x0: Any = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], Any] | None = None,
    restart: int = 30,
) -> IterativeResult:
    """Solve A x = b by GMRES, for any square A. It starts afresh after every `restart` iterations, and keeps
    twice that many vectors. The other arguments are those of `cg`; `maxiter` counts single iterations."""
    if operator.index(restart) < 1:
        raise ValueError(f"restart is at least 1, not {restart}")
    method = functools.partial(krylov.generalised_minimum_residual, restart=restart)
    return _solve("gmres", method, A, b, x0, rtol, maxiter, M, callback)


class SparseCG:
    """Conjugate gradients with a Jacobi preconditioner. As in Taichi, `atol` is relative to |b|."""

    def __init__(self, A: Any, b: Any, x0: Any = None, max_iter: int = 50, atol: float = 1e-6) -> None:
        self.matrix, self.b, self.x0, self.max_iter, self.atol = A, b, x0, max_iter, atol

    @recorded("sparse_cg")
    def solve(self) -> tuple[Any, bool]:
        """The solution, and whether its residual is within the tolerance, or down to rounding error."""
        problem = _array_problem(
            krylov.conjugate_gradients, self.matrix, self.b, self.x0, "jacobi", self.atol
        )
        outcome, scale = _solve_relative(problem, krylov.conjugate_gradients, self.atol, self.max_iter)
        is_solved = problem.is_solved_for_taichi(outcome, self.atol * scale, scale)
        return shaped_like(self.b, problem.x) if device_is_current() else problem.x, is_solved


def _solve_relative(
    problem: Problem, method: krylov.Method, rtol: float, limit: int, callback: Launch | None = None
) -> tuple[Outcome, float]:
    """Also returns |b|."""
    if rtol < 0:
        raise ValueError(f"the tolerance cannot be negative, and is {rtol}")
    scale = problem.space.norm(problem.b)
    if scale == 0:
        problem.x.fill(0)
    return problem.solve(method, rtol * scale, limit, callback), scale


def _solve(
    name: str,
    method: krylov.Method,
    A: Any,
    b: Any,
    x0: Any,
    rtol: float | None,
    maxiter: int | None,
    M: Any,
    callback: Any,
) -> IterativeResult:
    if isinstance(A, LinearOperator):
        problem, solution = field_problem(A, b, x0, M, in_place=False)
    else:
        problem = _array_problem(method, A, b, x0, M, rtol)

        def solution() -> Any:
            return shaped_like(b, problem.x if callback is None else problem.x.copy())

    rtol = DEFAULT_RTOL[problem.space.dtype] if rtol is None else rtol
    limit = max(100, 10 * problem.space.size) if maxiter is None else maxiter
    watch = None if callback is None else lambda: callback(solution())
    (iterations, norm, _, _), scale = _solve_relative(problem, method, rtol, limit, watch)
    residual = norm / scale if scale else norm
    converged = norm <= rtol * scale and math.isfinite(norm + scale)
    if not converged:
        message = (
            f"{name} reached a relative residual of {residual:.3g} in {iterations} iterations, not {rtol:g}"
        )
        warn(f"{message}; {_advice(norm, iterations == limit)}", RuntimeWarning)
    return IterativeResult(solution(), converged, iterations, residual)


def _advice(norm: float, ran_out: bool) -> str:
    if not math.isfinite(norm):
        return "look for NaN or infinity in A, b and x0, and check that A and M suit the method"
    if ran_out:
        return "raise maxiter, give a preconditioner M, or check that A suits the method"
    return "it has stopped improving: loosen rtol, or work in f64"


def _array_problem(method: krylov.Method, A: Any, b: Any, x0: Any, M: Any, rtol: float | None) -> Problem:
    a = _stored(A, method)
    if a is None:
        sample = plain_array(b, "b")
        size, on_device = sample.size, not isinstance(sample, np.ndarray)
        dtype = np.dtype(np.float32 if sample.dtype == np.float32 else np.float64)
    elif a.shape[0] != a.shape[1]:
        raise ValueError(f"a solver needs a square matrix, and this one is {a.shape[0]} x {a.shape[1]}")
    else:
        size, dtype, on_device = a.shape[0], a.data.dtype, a.on_device
    form = size, dtype, on_device
    space = Space(*form)
    x = space.zeros() if x0 is None else _vector(x0, form, "x0").copy()

    if M is None:
        inverse: Operator | None = None
    elif isinstance(M, preconditioners.Preconditioner) and M._form == form:
        inverse = M._apply
    elif not isinstance(M, str):
        if isinstance(M, SparseSolver | preconditioners.Preconditioner):
            if M.shape[0] != size:
                raise ValueError(f"M has shape {M.shape}, and the system has {size} unknowns")
            M = M.matvec
        inverse = _operator(M, _stored(M, method), form, "M")
    elif a is None:
        raise TypeError(f"M={M!r} is built from the matrix's entries, so A must be a sparse matrix")
    else:
        needs = method is krylov.minimum_residual, method in SYMMETRIC_METHODS
        inverse = preconditioners.named(M, a, *needs, DEFAULT_RTOL[dtype] if rtol is None else rtol)
    times = getattr(inverse, "times", None) if isinstance(M, str) else None
    return Problem(space, times or _operator(A, a, form, "A"), inverse, _vector(b, form, "b"), x)


def _stored(given: Any, method: krylov.Method) -> Csr | None:
    """The entries of a sparse matrix, ours or SciPy's; None for an operator."""
    if not is_sparse(given):
        return None
    return as_symmetric(as_csr(given)) if method in SYMMETRIC_METHODS else as_csr(given)


def _is_host_only(given: Any) -> bool:
    """SciPy's operators and NumPy's arrays cannot take a device vector."""
    return any(kind.__module__.startswith(("scipy", "numpy")) for kind in type(given).__mro__)


def _vector(given: Any, form: tuple[int, np.dtype, bool], name: str) -> Any:
    array = as_operand(given, *form, name)
    if array.size != form[0]:
        raise ValueError(f"{name} has shape {array.shape}; an iterative solver takes one vector at a time")
    return array.reshape(form[0])


def _operator(given: Any, a: Csr | None, form: tuple[int, np.dtype, bool], name: str) -> Operator:
    size, dtype, on_device = form
    if a is not None:
        if a.shape != (size, size):
            raise ValueError(f"{name} has shape {a.shape}, and the system has {size} unknowns")
        return (algebra(True).Multiplier if on_device else Stepper)(a.moved(on_device).astype(dtype))
    if not callable(given) and not hasattr(given, "__matmul__"):
        raise TypeError(
            f"{name} must be a matrix, a function of a vector or have @, not {type(given).__name__}"
        )
    host_only = _is_host_only(given)

    def apply(x: Vector, out: Vector) -> None:
        x = move(x, on_device=False) if host_only else x
        out[...] = _vector(given(x) if callable(given) else given @ x, form, f"the result of {name}")

    return apply

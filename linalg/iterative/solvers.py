"""The iterative solvers that users call."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.storage import Csr, array_module, device_is_current, move
from sparsefield.linalg.direct.solver import SparseSolver
from sparsefield.linalg.iterative import krylov, preconditioners
from sparsefield.linalg.iterative.matrix_free import LinearOperator, field_problem
from sparsefield.linalg.iterative.problem import Problem
from sparsefield.linalg.iterative.spaces import HostSpace
from sparsefield.linalg.matrix import SparseMatrix, algebra, as_csr
from sparsefield.linalg.operands import as_operand, plain_array, shaped_like

DEFAULT_RTOL = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-8}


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
        """The solution, and whether the iteration's own residual met the tolerance."""
        problem = _array_problem(self.matrix, self.b, self.x0, "jacobi", positive=False)
        goal = self.atol * problem.norm_of_b()
        _, norm = problem.solve(krylov.conjugate_gradients, goal, self.max_iter, verify=False)
        return shaped_like(self.b, problem.x) if device_is_current() else problem.x, norm <= goal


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
    on_fields = isinstance(A, LinearOperator)
    if on_fields:
        problem = field_problem(A, b, x0, M, in_place=False)
    else:
        problem = _array_problem(A, b, x0, M, positive=method is krylov.minimum_residual)
    rtol = DEFAULT_RTOL[problem.dtype] if rtol is None else rtol
    scale = problem.norm_of_b()
    limit = max(100, 10 * problem.size) if maxiter is None else maxiter
    if scale == 0:
        problem.x = problem.space.zeros()
    watch = callback if on_fields or callback is None else lambda x: callback(shaped_like(b, x.copy()))
    iterations, norm = problem.solve(method, rtol * scale, limit, verify=True, callback=watch)
    residual = norm / scale if scale else norm
    converged = norm <= rtol * scale and math.isfinite(norm)
    if not converged:
        message = (
            f"{name} reached a relative residual of {residual:.3g} in {iterations} iterations, not {rtol:g}"
        )
        warnings.warn(f"{message}; {_advice(norm, iterations == limit)}", RuntimeWarning, stacklevel=4)
    return IterativeResult(
        problem.x if on_fields else shaped_like(b, problem.x), converged, iterations, residual
    )


def _advice(norm: float, ran_out: bool) -> str:
    if not math.isfinite(norm):
        return "look for NaN or infinity in A, b and x0, and check that A and M suit the method"
    if ran_out:
        return "raise maxiter, give a preconditioner M, or check that A suits the method"
    return "it has stopped improving: loosen rtol, or work in f64"


def _array_problem(A: Any, b: Any, x0: Any, M: Any, positive: bool) -> Problem:
    a = _stored(A)
    if a is None:
        sample = plain_array(b, "b")
        size, on_device = sample.size, not isinstance(sample, np.ndarray)
        dtype = np.dtype(np.float32 if sample.dtype == np.float32 else np.float64)
    elif a.shape[0] != a.shape[1]:
        raise ValueError(f"a solver needs a square matrix, and this one is {a.shape[0]} x {a.shape[1]}")
    else:
        size, dtype, on_device = a.shape[0], a.data.dtype, a.on_device
    form = size, dtype, on_device
    space = _device_space(size, dtype) if on_device else HostSpace(size, dtype)
    x = space.zeros() if x0 is None else _vector(x0, form, "x0").copy()

    if M is None:
        inverse: krylov.Operator = krylov.identity
    elif isinstance(M, preconditioners.Preconditioner) and M._form == form:
        inverse = M._apply
    elif not isinstance(M, str):
        if isinstance(M, SparseSolver | preconditioners.Preconditioner):
            if M.shape[0] != size:
                raise ValueError(f"M has shape {M.shape}, and the system has {size} unknowns")
            M = M.matvec
        inverse = _operator(M, _stored(M), form, "M")
    elif a is None:
        raise TypeError(f"M={M!r} is built from the matrix's entries, so A must be a sparse matrix")
    else:
        inverse = preconditioners.named(M, a, positive)
    return Problem(space, _operator(A, a, form, "A"), inverse, _vector(b, form, "b"), x, size, dtype)


def _device_space(size: int, dtype: np.dtype) -> Any:
    from sparsefield.linalg.iterative.device_krylov import FusedSpace

    return FusedSpace(array_module(True), size, dtype)


def _stored(given: Any) -> Csr | None:
    """The entries of a sparse matrix, ours or SciPy's; None for an operator."""
    is_sparse = isinstance(given, SparseMatrix) or (hasattr(given, "tocsr") and _is_host_only(given))
    return as_csr(given) if is_sparse else None


def _is_host_only(given: Any) -> bool:
    """SciPy's operators and NumPy's arrays cannot take a device vector."""
    return any(kind.__module__.startswith(("scipy", "numpy")) for kind in type(given).__mro__)


def _vector(given: Any, form: tuple[int, np.dtype, bool], name: str) -> Any:
    array = as_operand(given, *form, name)
    if array.size != form[0]:
        raise ValueError(f"{name} has shape {array.shape}; an iterative solver takes one vector at a time")
    return array.reshape(form[0])


def _operator(given: Any, a: Csr | None, form: tuple[int, np.dtype, bool], name: str) -> krylov.Operator:
    size, dtype, on_device = form
    if a is not None:
        if a.shape != (size, size):
            raise ValueError(f"{name} has shape {a.shape}, and the system has {size} unknowns")
        return algebra(on_device).Multiplier(a.moved(on_device).astype(dtype))
    if not callable(given) and not hasattr(given, "__matmul__"):
        raise TypeError(
            f"{name} must be a matrix, a function of a vector or have @, not {type(given).__name__}"
        )
    host_only = _is_host_only(given)

    def apply(x: Any, out: Any) -> Any:
        x = move(x, on_device=False) if host_only else x
        out[...] = _vector(given(x) if callable(given) else given @ x, form, f"the result of {name}")
        return out

    return apply

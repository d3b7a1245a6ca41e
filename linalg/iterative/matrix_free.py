"""Solving on fields, with the matrix given as a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from sparsefield.errors import ArgumentValueError, UsageTypeError
from sparsefield.fields.field import Field
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.iterative import krylov
from sparsefield.linalg.iterative.field_space import FieldSpace, activate_like
from sparsefield.linalg.iterative.problem import Problem
from sparsefield.linalg.operands import element_shape


class LinearOperator:
    """A matrix known by its action: `matvec_kernel(x, Ax)` writes A x into the field `Ax`."""

    def __init__(self, matvec_kernel: Callable[[Any, Any], Any]) -> None:
        if not callable(matvec_kernel):
            raise TypeError(f"LinearOperator takes a kernel of (x, Ax), not {type(matvec_kernel).__name__}")
        self._kernel = matvec_kernel

    def matvec(self, x: Any, Ax: Any) -> None:
        """Write A x into `Ax`, a field of the shape of `x`."""
        if x.shape != Ax.shape:
            raise ValueError(f"x has shape {x.shape} but Ax has {Ax.shape}")
        self._kernel(x, Ax)


@recorded("opaque")
def MatrixFreeCG(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """Solve A x = b by conjugate gradients, in the field `x` and starting from it.

    Returns whether the iteration's own residual fell to `tol`, which is absolute. The unknowns are
    the cells that are active in `x` or `b`.
    """
    return _solve_in_place(krylov.conjugate_gradients, A, b, x, tol, maxiter, quiet)


@recorded("opaque")
def MatrixFreeBICGSTAB(
    A: LinearOperator, b: Any, x: Any, tol: float = 1e-6, maxiter: int = 5000, quiet: bool = True
) -> bool:
    """As `MatrixFreeCG`, by BiCGSTAB, for an operator that need not be symmetric."""
    return _solve_in_place(krylov.stabilised_biconjugate_gradients, A, b, x, tol, maxiter, quiet)


def _solve_in_place(
    method: krylov.Method, A: Any, b: Any, x: Any, tol: float, maxiter: int, quiet: bool
) -> bool:
    iterations, norm = field_problem(A, b, x, None, in_place=True).solve(method, tol, maxiter, verify=False)
    if not quiet:
        print(f"residual {norm:e} after {iterations} iterations, for a tolerance of {tol:e}")
    return norm <= tol


def field_problem(A: Any, b: Any, x: Any, M: Any, in_place: bool) -> Problem:
    """The system on the cells active in `b` or `x`. It is solved in `x` or in a copy of it."""
    _check_fields(b, b if x is None and not in_place else x)
    if in_place and x is b:
        raise ValueError("x and b must be different fields, since x is overwritten")
    solution = x if in_place else b.like()
    if x is not None and not in_place:
        activate_like(solution, x)
    activate_like(solution, b)
    space = FieldSpace(solution)
    if x is not None and not in_place:
        space.combine(solution, 1.0, x, 0.0, x)
    inverse = krylov.identity if M is None else _on_fields(M, "M")
    size = math.prod(b.shape + element_shape(b))
    return Problem(space, _on_fields(A, "A"), inverse, b, solution, size, b.dtype.dtype)


def _check_fields(b: Any, x: Any) -> None:
    if not isinstance(b, Field) or not isinstance(x, Field):
        raise TypeError(
            f"a LinearOperator works on fields, but b and x are {type(b).__name__} and {type(x).__name__}"
        )
    if b.dtype != x.dtype or not b.dtype.is_float:
        raise UsageTypeError(f"b and x must both be f32 or both f64, not {b.dtype} and {x.dtype}")
    forms = [f"shape {field.shape + element_shape(field)} and offset {field.offset}" for field in (b, x)]
    if forms[0] != forms[1]:
        raise ArgumentValueError(f"b has {forms[0]}, but x has {forms[1]}")


def _on_fields(operator: Any, name: str) -> krylov.Operator:
    if not isinstance(operator, LinearOperator):
        raise TypeError(f"on fields, {name} must be an sf.linalg.LinearOperator, not {operator!r}")

    def apply(x: Any, out: Any) -> Any:
        # A kernel may skip cells, such as a boundary's, or add to what is there.
        out.fill(0)
        operator.matvec(x, out)
        return out

    return apply

"""Solving on fields, with the matrix given as a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sparsefield.errors import ArgumentValueError, UsageTypeError
from sparsefield.fields.field import Field
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.storage import Vector
from sparsefield.linalg.iterative import krylov
from sparsefield.linalg.iterative.cells import Cells, activate_like
from sparsefield.linalg.iterative.problem import Problem
from sparsefield.linalg.iterative.space import Operator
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

    Returns whether the residual fell to `tol`, which is absolute, or to rounding error. The unknowns are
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
    problem, publish = field_problem(A, b, x, None, in_place=True)
    try:
        outcome = problem.solve(method, tol, maxiter)
    finally:
        publish()
    if not quiet:
        print(f"residual {outcome.norm:e} after {outcome.iterations} iterations, for a tolerance of {tol:e}")
    return problem.is_solved_for_taichi(outcome, tol, problem.space.norm(problem.b) or outcome.first_norm)


def field_problem(A: Any, b: Any, x: Any, M: Any, in_place: bool) -> tuple[Problem, Callable[[], Field]]:
    """The system on the cells active in `b` or `x`, and a function that gives its solution so far as a field:
    `x` itself, or a new one."""
    _check_fields(b, b if x is None and not in_place else x)
    if in_place and x is b:
        raise ValueError("x and b must be different fields, since x is overwritten")
    solution = x if in_place else b.like(background=0)
    if x is not None and not in_place:
        activate_like(solution, x)
    activate_like(solution, b)
    cells = Cells(solution)
    given, product = cells.new_field(), cells.new_field()

    def flat(operator: Any, name: str) -> Operator:
        if not isinstance(operator, LinearOperator):
            raise TypeError(f"on fields, {name} must be an sf.linalg.LinearOperator, not {operator!r}")

        def apply(vector: Vector, out: Vector) -> None:
            cells.scatter(vector, given)
            # A kernel may skip cells, such as a boundary's, or add to what is there.
            product.fill(0)
            operator.matvec(given, product)
            cells.gather(product, out)

        return apply

    start = cells.space.zeros() if x is None else cells.gather(x)
    problem = Problem(cells.space, flat(A, "A"), None if M is None else flat(M, "M"), cells.gather(b), start)

    def publish() -> Field:
        cells.scatter(problem.x, solution)
        return solution

    return problem, publish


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

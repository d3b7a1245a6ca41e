"""Approximate inverses, by name or to keep: Jacobi, incomplete factorizations and algebraic multigrid."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.callers import warn
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.csr.storage import Csr, array_module, move
from sparsefield.linalg.csr.triangles import as_symmetric
from sparsefield.linalg.direct.symmetry import check_symmetric
from sparsefield.linalg.iterative.incomplete_cholesky import incomplete_cholesky
from sparsefield.linalg.iterative.incomplete_lu import incomplete_lu
from sparsefield.linalg.iterative.space import Operator
from sparsefield.linalg.matrix import algebra, as_csr
from sparsefield.linalg.operands import as_operand, shaped_like


class Preconditioner:
    """An approximate inverse from `ichol`, `ilu` or `amg`: `M @ r`. Pass it as `M`, here or to SciPy.

    It keeps what it needs of the matrix, and does not follow later changes to that.
    """

    def __init__(self, name: str, a: Csr, apply: Operator) -> None:
        self.shape, self.dtype = a.shape, a.data.dtype
        self._name, self._form, self._apply = name, (a.shape[0], a.data.dtype, a.on_device), apply

    @recorded("opaque")
    def matvec(self, r: Any) -> Any:
        """The approximate x of A x = r, for a vector or for each column of a 2-D array."""
        array, xp = as_operand(r, *self._form, "r"), array_module(self._form[2])
        columns = xp.ascontiguousarray(array.T if array.ndim == 2 else array[None])
        results = xp.empty_like(columns)
        for k in range(len(columns)):
            self._apply(columns[k], results[k])
        return shaped_like(r, xp.ascontiguousarray(results.T).reshape(array.shape))

    __matmul__ = matvec

    def __repr__(self) -> str:
        return f"<Preconditioner {self._name}, {self.shape[0]} x {self.shape[1]}, {self.dtype}>"


@recorded("show")
def ichol(A: Any) -> Preconditioner:
    """Incomplete Cholesky without fill, for a symmetric positive definite matrix."""
    a = _square(A)
    return Preconditioner("ichol", a, _ichol(a))


@recorded("show")
def ilu(A: Any) -> Preconditioner:
    """Incomplete LU without fill, for any square matrix; for `gmres` and `bicgstab`."""
    a = _square(A)
    return Preconditioner("ilu", a, named("ilu", a))


@recorded("show")
def amg(A: Any, near_nullspace: Any = None) -> Preconditioner:
    """A cycle of algebraic multigrid, by smoothed aggregation.

    The columns of `near_nullspace` are the motions that cost A little energy; by default, the constant. For
    elasticity give the rigid motions, and number the unknowns point by point.
    """
    a = _square(A)
    if near_nullspace is not None:
        near_nullspace = as_operand(near_nullspace, a.shape[0], a.data.dtype, False, "near_nullspace")
        if not near_nullspace.size or not np.isfinite(near_nullspace).all():
            raise ValueError("near_nullspace must have at least one column, and hold finite numbers")
        near_nullspace = near_nullspace.reshape(a.shape[0], -1)
    own = as_symmetric(a.with_values(a.data.copy()))
    return Preconditioner("amg", a, _multigrid(own, near_nullspace, False, None))


def named(name: str, a: Csr, positive: bool = False, symmetric: bool = False, rtol: float = 0.0) -> Operator:
    """For one solve to `rtol`. `positive` says that the method needs a positive definite preconditioner,
    whatever the matrix, and `symmetric` that it takes the matrix for symmetric."""
    if name == "jacobi":
        return Jacobi(a, positive)
    if name == "ichol":
        return _ichol(a)
    if name == "ilu":
        return _from_host(a, incomplete_lu(a.moved(on_device=False)).solve)
    if name == "amg":
        return _multigrid(a, None, symmetric, rtol)
    raise ValueError(f'M is "jacobi", "ichol", "ilu", "amg", a matrix, a solver or an operator, not {name!r}')


def _square(A: Any) -> Csr:
    a = as_csr(A)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"a preconditioner needs a square matrix, not {a.shape[0]} x {a.shape[1]}")
    return a


def _from_host(a: Csr, solve: Operator) -> Operator:
    """An operator on a's side, from one on the host."""

    def through_host(r: Any, out: Any) -> Any:
        on_host = r.get()
        out[...] = move(solve(on_host, np.empty_like(on_host)), on_device=True)
        return out

    return through_host if a.on_device else solve


def _ichol(a: Csr) -> Operator:
    host = a.moved(on_device=False)
    matrix = host.to_scipy()
    try:
        check_symmetric(matrix, matrix.diagonal(), 'ichol reads only the lower triangle: use "ilu"')
    except np.linalg.LinAlgError as error:
        warn(str(error), RuntimeWarning)
    return _from_host(a, incomplete_cholesky(host).solve)


class Jacobi:
    def __init__(self, a: Csr, positive: bool) -> None:
        self._xp = array_module(a.on_device)
        diagonal = algebra(a.on_device).diagonal(a)
        diagonal[diagonal == 0] = 1
        self.inverse_diagonal = 1 / (abs(diagonal) if positive else diagonal)

    def __call__(self, r: Any, out: Any) -> Any:
        return self._xp.multiply(self.inverse_diagonal, r, out=out)


def _multigrid(
    a: Csr, candidates: np.ndarray | None, is_known_symmetric: bool, rtol: float | None
) -> Operator:
    from sparsefield.linalg.iterative.hierarchy import hierarchy, is_symmetric
    from sparsefield.linalg.iterative.multigrid import Cycle

    host = a.moved(on_device=False)
    if is_known_symmetric or is_symmetric(host):
        return Cycle(*hierarchy(host, candidates, True, rtol), a.on_device)
    return _from_host(a, Cycle(*hierarchy(host, candidates, False, rtol), False))

"""Approximate inverses by name: Jacobi, incomplete Cholesky and algebraic multigrid."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.storage import Csr, array_module, move
from sparsefield.linalg.iterative.incomplete_cholesky import IncompleteCholesky
from sparsefield.linalg.iterative.krylov import Operator
from sparsefield.linalg.matrix import algebra


def named(name: str, a: Csr, positive: bool) -> Operator:
    """`positive` says that the method needs a positive definite preconditioner, whatever the matrix."""
    if name == "jacobi":
        return Jacobi(a, positive)
    if name not in ("ichol", "amg"):
        raise ValueError(f'M is "jacobi", "ichol", "amg", a matrix or an operator, not {name!r}')
    host = a.moved(on_device=False)
    solve = IncompleteCholesky(host).solve if name == "ichol" else _multigrid(host)
    if not a.on_device:
        return solve

    def through_host(r: Any, out: Any) -> Any:
        on_host = r.get()
        out[...] = move(solve(on_host, np.empty_like(on_host)), on_device=True)
        return out

    return through_host


class Jacobi:
    def __init__(self, a: Csr, positive: bool) -> None:
        self._xp = array_module(a.on_device)
        diagonal = algebra(a.on_device).diagonal(a)
        diagonal[diagonal == 0] = 1
        self.inverse_diagonal = 1 / (abs(diagonal) if positive else diagonal)

    def __call__(self, r: Any, out: Any) -> Any:
        return self._xp.multiply(self.inverse_diagonal, r, out=out)


def _multigrid(a: Csr) -> Operator:
    try:
        import pyamg
    except ImportError as error:
        raise ImportError('M="amg" needs pyamg: pip install "sparsefield[amg]"') from error
    from sparsefield.linalg.blas import single_threaded

    with single_threaded:
        cycle = pyamg.smoothed_aggregation_solver(a.to_scipy().copy()).aspreconditioner()

    def solve(r: np.ndarray, out: np.ndarray) -> np.ndarray:
        with single_threaded:
            out[...] = cycle @ r
        return out

    return solve

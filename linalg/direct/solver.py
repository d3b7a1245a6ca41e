"""The direct solver that users hold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from sparsefield.callers import warn
from sparsefield.errors import ArgumentValueError
from sparsefield.fields.recorded import recorded
from sparsefield.linalg.answers import InKind, OnHost
from sparsefield.linalg.csr.storage import Csr, float_type
from sparsefield.linalg.matrix import as_csr
from sparsefield.linalg.operands import as_operand, shaped_like
from sparsefield.linalg.ordering.choice import ORDERINGS

SOLVER_TYPES = ("LLT", "LDLT", "LU")


class SparseSolver:
    """Factorizes a square matrix once and solves with it for any number of right-hand sides.

    `solver_type` is "LLT" (symmetric positive definite), "LDLT" (symmetric) or "LU" (any).
    `dtype` is the precision of the factor and the solutions; by default it is the matrix's.
    """

    def __init__(self, dtype: Any = None, solver_type: str = "LLT", ordering: str = "AMD") -> None:
        if solver_type not in SOLVER_TYPES:
            raise ArgumentValueError(f"solver_type is one of {', '.join(SOLVER_TYPES)}, not {solver_type!r}")
        if ordering not in ORDERINGS:
            raise ArgumentValueError(f"ordering is one of {', '.join(ORDERINGS)}, not {ordering!r}")
        self.dtype = None if dtype is None else float_type(dtype)
        self.solver_type, self.ordering = solver_type, ordering
        self._methods: dict[bool, Any] = {}
        self._factor: Any = None
        self._failure: str | None = None
        # The rows, the dtype and the side (True for the device) that right-hand sides must have.
        self._operand: tuple[int, np.dtype, bool] | None = None

    @recorded("show")
    def analyze_pattern(self, sparse_matrix: Any) -> None:
        """Order the unknowns and lay out the factor. Optional: `factorize` does it where it is due."""
        a = self._converted(sparse_matrix)
        self._method(a).analyse(a)

    @recorded("factorize")
    def factorize(self, sparse_matrix: Any) -> None:
        """Factorize. If the values do not allow it, `info()` is False and `solve` raises with the reason."""
        self._factorize(self._converted(sparse_matrix))

    @recorded("factorize")
    def compute(self, sparse_matrix: Any) -> None:
        """`analyze_pattern`, then `factorize`."""
        self._factorize(self._converted(sparse_matrix))

    def info(self) -> bool:
        """Whether the latest factorization succeeded."""
        return self._operand is not None

    @overload
    def solve(self, b: OnHost) -> np.ndarray: ...
    @overload
    def solve(self, b: InKind) -> InKind: ...
    @recorded("solve")
    def solve(self, b: Any) -> Any:
        """The x of A x = b, with one solution for each column of a 2-D b.

        An `sf.ndarray` or a CuPy array gets its like; a NumPy array, a list or a field gets a NumPy array.
        """
        return self._solve(b, self._factor_solve())

    @recorded("solve")
    def matvec(self, b: Any) -> Any:
        """`solve(b)`, so that SciPy takes a solver as a preconditioner or as an inverse."""
        return self._solve(b, self._factor_solve())

    @recorded("opaque")
    def rmatvec(self, b: Any) -> Any:
        """The x of Aᵀ x = b, with the same factor."""
        return self._solve(b, self._transposed())

    @property
    def shape(self) -> tuple[int, int]:
        """That of the matrix that was factorized."""
        rows = self._form()[0]
        return rows, rows

    def _solve(self, b: Any, solve: Callable[[Any], Any]) -> Any:
        array = as_operand(b, *self._form(), "b")
        return shaped_like(b, solve(array) if array.size else array.copy())

    def _factor_solve(self) -> Callable[[Any], Any]:
        return self._factor.solve if self._form()[0] else lambda b: b

    def _transposed(self) -> Callable[[Any], Any]:
        """Solves with the transpose, on plain arrays. It outlives a later factorization."""
        solve: Any = self._factor_solve()
        if self.solver_type == "LU" and self._factor is not None:
            return lambda b: solve(b, True)
        return getattr(self._factor, "solve_transposed", solve)

    def _form(self) -> tuple[int, np.dtype, bool]:
        if self._failure is not None:
            raise np.linalg.LinAlgError(f"the {self.solver_type} factorization failed: {self._failure}")
        if self._operand is None:
            raise RuntimeError(
                "there is no factorization to solve with; call compute(A) or factorize(A) first"
            )
        return self._operand

    def _converted(self, matrix: Any) -> Csr:
        a = as_csr(matrix)
        if a.shape[0] != a.shape[1]:
            raise ValueError(
                f"a solver needs a square matrix, and this one is {a.shape[0]} x {a.shape[1]}; "
                "for least squares, solve (A.T @ A) x = A.T @ b"
            )
        if self.dtype is None or self.dtype.dtype == a.data.dtype:
            return a
        with np.errstate(over="ignore"):
            return a.astype(self.dtype.dtype)

    def _method(self, a: Csr) -> Any:
        if a.on_device not in self._methods:
            if a.on_device:
                from sparsefield.linalg.direct.device_direct import DeviceDirect

                self._methods[True] = DeviceDirect(self.solver_type, self.ordering)
            else:
                from sparsefield.linalg.direct.host_direct import HostDirect

                self._methods[False] = HostDirect(self.solver_type, self.ordering)
        return self._methods[a.on_device]

    def _factorize(self, a: Csr) -> None:
        # Whatever stops this one, nobody must get answers from the factor of the matrix before.
        self._factor = self._failure = self._operand = None
        try:
            self._factor, pinned = self._method(a).factorize(a) if a.shape[0] else (None, [])
        except np.linalg.LinAlgError as error:
            self._failure = str(error)
            return
        self._operand = a.shape[0], a.data.dtype, a.on_device
        if pinned:
            from scipy.linalg import LinAlgWarning

            listed = ", ".join(map(str, pinned[:8])) + (f" and {len(pinned) - 8} more" if pinned[8:] else "")
            message = (
                f"the matrix is singular to {a.data.dtype} precision. Free unknowns are pinned to 0 "
                f"and their equations dropped, which is exact for a consistent right-hand side: {listed}"
            )
            warn(message, LinAlgWarning)

"""Sparse factorizations on the device, by NVIDIA's cuDSS through nvmath-python."""

from __future__ import annotations

import logging
import weakref
from typing import Any

import cupy
from nvmath.sparse import advanced

from sparsefield.linalg.csr.device_algebra import to_cupy, transpose
from sparsefield.linalg.csr.storage import Csr

MATRIX_TYPES = {"LLT": "SPD", "LDLT": "SYMMETRIC", "LU": "GENERAL"}

# nvmath gives tuning advice through the root logger unless it is handed another.
_LOGGER = logging.getLogger("sparsefield.cudss")
_LOGGER.addHandler(logging.NullHandler())


class CudssPlan:
    """A plan for one pattern. cuDSS keeps pointers, so values and right-hand sides go through our buffers."""

    def __init__(self, a: Csr, solver_type: str) -> None:
        self.pattern = a.with_values(a.data.copy())
        self._matrix = to_cupy(self.pattern)
        self._b = cupy.zeros(a.shape[0], a.data.dtype)
        options = advanced.DirectSolverOptions(
            sparse_system_type=advanced.DirectSolverMatrixType[MATRIX_TYPES[solver_type]],
            sparse_system_view=advanced.DirectSolverMatrixViewType[
                "FULL" if solver_type == "LU" else "LOWER"
            ],
            logger=_LOGGER,
        )
        self._solver = advanced.DirectSolver(self._matrix, self._b, options=options)
        weakref.finalize(self, self._solver.free)
        self._solver.plan()
        self._factorized: Any = None
        self.of_transpose: CudssPlan | None = None

    def is_planned_for(self, a: Csr) -> bool:
        return a.data.dtype == self._b.dtype and self.pattern.same_pattern(a)

    def factorize(self, values: Any) -> bool:
        """Whether cuDSS met no bad pivot."""
        self._factorized = None
        self._matrix.data[...] = values
        is_regular: bool = self._solver.factorize().info == 0
        self._factorized = values
        return is_regular

    def solve(self, values: Any, b: Any) -> Any:
        """With the matrix that has these values, which is factorized unless it was the last to be."""
        if values is not self._factorized:
            self.factorize(values)
        if b.ndim == 2:
            return cupy.stack([self.solve(values, column) for column in b.T], axis=1)
        self._b[...] = b
        return self._solver.solve()


class CudssFactor:
    """One matrix in a plan. It stays right after the plan has gone on to others, as gradients need."""

    def __init__(self, plan: CudssPlan, a: Csr) -> None:
        self._plan, self._a = plan, plan.pattern._replace(data=a.data.copy())
        self._transpose: Csr | None = None
        self.is_regular = plan.factorize(self._a.data)

    def solve(self, b: Any, transposed: bool = False) -> Any:
        if not transposed:
            return self._plan.solve(self._a.data, b)
        if self._transpose is None:
            self._transpose = transpose(self._a)
        if self._plan.of_transpose is None:
            self._plan.of_transpose = CudssPlan(self._transpose, "LU")
        return self._plan.of_transpose.solve(self._transpose.data, b)

"""Sparse factorizations on the device, by NVIDIA's cuDSS through nvmath-python."""

from __future__ import annotations

import logging
import weakref
from typing import Any

import cupy
from nvmath.sparse import advanced

from sparsefield.linalg.csr.device_algebra import to_cupy
from sparsefield.linalg.csr.storage import Csr

MATRIX_TYPES = {"LLT": "SPD", "LDLT": "SYMMETRIC", "LU": "GENERAL"}

# nvmath gives tuning advice through the root logger unless it is handed another.
_LOGGER = logging.getLogger("sparsefield.cudss")
_LOGGER.addHandler(logging.NullHandler())


class CudssFactor:
    """A plan for one pattern. cuDSS keeps pointers, so values and right-hand sides go through our buffers."""

    def __init__(self, a: Csr, solver_type: str) -> None:
        self._a = a.with_values(a.data.copy())
        self._matrix = to_cupy(self._a)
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

    def is_planned_for(self, a: Csr) -> bool:
        return a.data.dtype == self._b.dtype and self._a.same_pattern(a)

    def factorize(self, a: Csr) -> bool:
        """Whether cuDSS met no bad pivot."""
        self._matrix.data[...] = a.data
        return self._solver.factorize().info == 0

    def solve(self, b: Any) -> Any:
        if b.ndim == 2:
            return cupy.stack([self.solve(column) for column in b.T], axis=1)
        self._b[...] = b
        return self._solver.solve()

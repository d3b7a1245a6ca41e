"""P A Pᵀ = L S Lᵀ by the left-looking supernodal method, with S a diagonal of signs.

A positive definite matrix has S = I, which is LLT; otherwise this is LDLT with the square root of
|D| kept in L. A sign of 0 marks a pinned unknown, whose column of L is that of the identity.
Each panel gathers the updates of earlier panels, factorizes its diagonal block, and divides
the rows below by it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.blas import CALL_BYTES, stay_on_this_thread
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct import substitution
from sparsefield.linalg.direct.panel_updates import allocate, divide, gather, load, run_rounds
from sparsefield.linalg.direct.schedule import DIVIDE, GATHER, PIVOT
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, VALUES, WIDTH, Analysis
from sparsefield.linalg.direct.turns import Triangle, no_turns
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.functions import sqrt


class SupernodalFactor:
    """The sparse form of `symmetric.SignedFactor`."""

    def __init__(self, a: Csr, diagonal: np.ndarray, analysis: Analysis) -> None:
        self._data, self._analysis = a.data, analysis
        self._substitute = substitution.Substitution(analysis)
        self.order = analysis.order
        self.diagonal = diagonal[self.order]
        self.signs = np.ones_like(self.diagonal)
        self._lower = Triangle(allocate(analysis.size, a.data.dtype), no_turns(a.data.dtype))
        self._factorize()

    def _factorize(self) -> None:
        dtype, values = self.signs.dtype, self._lower.values
        eps = float(np.finfo(dtype).eps)
        run_rounds(_run_tasks, self._analysis, dtype, self._data, self.diagonal, eps, values, self.signs)

    def release(self, columns: np.ndarray) -> None:
        self.signs[columns] = 1
        self._factorize()

    def pin(self, columns: np.ndarray) -> None:
        self.signs[columns] = 0
        panels = self._analysis.panels
        root_panels = np.flatnonzero(self._analysis.parent == len(panels) - 1)
        # Nothing was computed from the last column of a tree, so pinning it changes nothing else.
        if not np.isin(columns, panels[root_panels + 1, FIRST] - 1).all():
            self._factorize()

    def forward(self, b: np.ndarray) -> np.ndarray:
        return self._substitute.forward(self._lower, self.signs, b)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._substitute(self._lower, self.signs, self._lower, b)


@func
def _pivot(panels: Any, diagonal: Any, eps: Any, values: Any, signs: Any, s: Any, depth: Any) -> None:
    """Factorize the first `depth` rows of panel s. A pivot lost to rounding pins its unknown."""
    height = panels[s, HEIGHT]
    first = panels[s, FIRST]
    for j in range(panels[s, WIDTH]):
        column = panels[s, VALUES] + j * height
        for k in range(j):
            earlier = panels[s, VALUES] + k * height
            scale = values[earlier + j] * signs[first + k]
            for i in range(j, depth):
                values[column + i] -= values[earlier + i] * scale
        pivot = values[column + j]
        root = values.dtype(1)
        sign = values.dtype(0)
        if signs[first + j] != 0 and not abs(pivot) <= eps * abs(diagonal[first + j]):
            root = sqrt(abs(pivot))
            sign = values.dtype(1 if pivot > 0 else -1)
        signs[first + j] = sign
        values[column + j] = root
        inverse = sign / root
        for i in range(j + 1, depth):
            values[column + i] *= inverse


@routine(reassociate=True)
def _run_tasks(
    tasks: Any, sequence: Any, panels: Any, rows: Any, updates: Any, entries: Any, data: Any,
    diagonal: Any, eps: float, values: Any, signs: Any, where: Any, buffer: Any, calls: Any, blas: Any,
) -> None:  # fmt: skip
    for task in parallel(tasks.shape[0]):
        t = i64(task)
        call = raw.address(calls) + t * CALL_BYTES
        stay_on_this_thread(blas)
        steps = tasks[t, 4]
        for position in range(tasks[t, 0], tasks[t, 1]):
            s = sequence[position]
            width = panels[s, WIDTH]
            low = tasks[t, 2]
            high = min(tasks[t, 3], panels[s, HEIGHT])
            if (steps & GATHER) != 0:
                load(panels, entries, data, diagonal, values, s, low, high, 0, 0)
                gather(panels, rows, updates, values, signs, where, buffer, blas, call, t, s, low, high, 0, 0)
            if (steps & PIVOT) != 0:
                # A narrow panel is divided on the way, without BLAS.
                low = high if (steps & DIVIDE) != 0 and width <= 8 else width
                _pivot(panels, diagonal, eps, values, signs, s, low)
            if (steps & DIVIDE) != 0 and low < high:
                divide(panels, values, signs, blas, call, s, low, high, 0, 0)

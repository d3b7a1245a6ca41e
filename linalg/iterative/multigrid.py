"""A V-cycle whose smoother is a Chebyshev polynomial in D⁻¹A.

Every step is a product with a matrix, so it runs on all threads or on the device. The same polynomial is
applied before and after the coarse correction, which makes the cycle symmetric, as `cg` needs.
"""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.host_algebra import row_times
from sparsefield.linalg.csr.storage import Csr, array_module, move
from sparsefield.linalg.matrix import algebra
from sparsefield.runtime.routine import parallel, routine

DEGREE = 2
LOWEST = 1 / 8  # the share of the largest eigenvalue from which the smoother damps
# The inverses of the polynomial's roots, each of which is the weight of one Jacobi sweep.
SWEEPS = tuple(
    2 / (1 + LOWEST + (1 - LOWEST) * math.cos(math.pi * (k + 0.5) / DEGREE)) for k in range(DEGREE)
)
RESIDUAL, RELAX, CORRECT = range(3)


class Level(NamedTuple):
    a: Csr
    weights: np.ndarray  # D⁻¹ over the largest eigenvalue of D⁻¹A
    prolong: Csr
    restrict: Csr


class Stepper:
    """One matrix's products, each with the vector arithmetic that follows it."""

    def __init__(self, a: Csr, weights: np.ndarray, on_device: bool) -> None:
        self._a, self.weights = a.moved(on_device), move(weights, on_device)
        self._times = algebra(on_device).Multiplier(self._a)
        self._is_fused = not on_device and self._times.block is None

    def __call__(self, step: int, x: Any, b: Any, out: Any, weight: float = 0.0) -> Any:
        """Into `out`, which is neither x nor b: b - A x; x plus that, weighted; or b + A x."""
        a = self._a
        if self._is_fused:
            _step(*a[1:], self.weights, step, weight, x, b, out, chunk_count(len(a.data)))
            return out
        self._times(x, out)
        if step == CORRECT:
            out += b
            return out
        array_module(a.on_device).subtract(b, out, out=out)
        if step == RELAX:
            out *= self.weights
            out *= weight
            out += x
        return out


@routine
def _step(
    indptr: Any, indices: Any, data: Any, weights: Any, step: int, weight: float,
    x: Any, b: Any, out: Any, chunks: int,
) -> None:  # fmt: skip
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            product = row_times(indptr, indices, data, x, row)
            if step == RELAX:
                out[row] = x[row] + data.dtype(weight) * weights[row] * (b[row] - product)
            else:
                out[row] = b[row] + product if step == CORRECT else b[row] - product


class _Stage:
    """A level on the side where it runs, with its vectors."""

    def __init__(self, level: Level, on_device: bool) -> None:
        self.a = Stepper(level.a, level.weights, on_device)
        self.prolong = Stepper(level.prolong, level.weights[:0], on_device)
        self.restrict = algebra(on_device).Multiplier(level.restrict.moved(on_device))
        self.first_weights = self.a.weights * SWEEPS[0]
        fine, coarse = level.prolong.shape
        self.x, self.spare, self.coarse_b, self.coarse_x = (
            array_module(on_device).empty(size, level.weights.dtype) for size in (fine, fine, coarse, coarse)
        )


class Cycle:
    """An operator for `krylov`. `last` is the inverse of the coarsest matrix."""

    def __init__(self, levels: list[Level], last: Csr, on_device: bool) -> None:
        self._xp, self._lock = array_module(on_device), threading.Lock()
        self._stages = [_Stage(level, on_device) for level in levels]
        self._last = algebra(on_device).Multiplier(last.moved(on_device))

    def __call__(self, r: Any, out: Any) -> Any:
        with self._lock:
            return self._descend(0, r, out)

    def _descend(self, depth: int, b: Any, out: Any) -> Any:
        if depth == len(self._stages):
            return self._last(b, out)
        stage = self._stages[depth]
        x, spare = self._xp.multiply(stage.first_weights, b, out=stage.x), stage.spare
        for weight in SWEEPS[1:]:
            x, spare = stage.a(RELAX, x, b, spare, weight), x
        stage.restrict(stage.a(RESIDUAL, x, b, spare), stage.coarse_b)
        x, spare = (
            stage.prolong(CORRECT, self._descend(depth + 1, stage.coarse_b, stage.coarse_x), x, spare),
            x,
        )
        for weight in SWEEPS[:-1]:
            x, spare = stage.a(RELAX, x, b, spare, weight), x
        return stage.a(RELAX, x, b, out, SWEEPS[-1])

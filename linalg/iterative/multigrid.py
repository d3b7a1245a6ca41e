"""A cycle of multigrid.

The smoother of a symmetric matrix is a Chebyshev polynomial in D⁻¹A. Every step is then a product with a
matrix, so it runs on all threads or on the device. The same polynomial is applied before and after the coarse
correction, which makes the cycle symmetric, as `cg` needs. A polynomial needs real eigenvalues, so any other
matrix is smoothed by its incomplete LU factors.
"""

from __future__ import annotations

import math
import threading
from typing import Any, NamedTuple

import numpy as np

from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.host_algebra import row_times
from sparsefield.linalg.csr.storage import Csr, Vector, array_module, move
from sparsefield.linalg.iterative.incomplete_lu import incomplete_lu
from sparsefield.linalg.matrix import algebra
from sparsefield.runtime.routine import parallel, routine

# The smoother's degree, and the share of the largest eigenvalue from which it damps: above a smoothed level,
# and above a softened one.
SMOOTHER, SMOOTHER_IF_SOFTENED = (2, 1 / 8), (1, 1 / 7)
RESIDUAL, RELAX, CORRECT = range(3)


class Level(NamedTuple):
    a: Csr
    weights: np.ndarray  # D⁻¹ over the largest eigenvalue of D⁻¹A; empty if A is not symmetric
    prolong: Csr
    restrict: Csr
    is_softened: bool  # the next level, which is then visited twice


def _sweeps(degree: int, lowest: float) -> list[float]:
    """The inverses of the polynomial's roots, each of which is the weight of one Jacobi sweep."""
    return [2 / (1 + lowest + (1 - lowest) * math.cos(math.pi * (k + 0.5) / degree)) for k in range(degree)]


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
        self._xp, dtype = array_module(on_device), level.a.data.dtype
        self.a = Stepper(level.a, level.weights, on_device)
        self.prolong = Stepper(level.prolong, level.weights[:0], on_device)
        self.restrict = algebra(on_device).Multiplier(level.restrict.moved(on_device))
        self._sweeps = _sweeps(*(SMOOTHER_IF_SOFTENED if level.is_softened else SMOOTHER))
        self._first_weights = self.a.weights * self._sweeps[0]
        self._factors = None if len(level.weights) else incomplete_lu(level.a)
        fine, coarse = level.prolong.shape
        self.x, self.spare = (self._xp.empty(fine, dtype) for _ in range(2))
        self.coarse_b, self.coarse_x, self.coarse_left, self.coarse_more = (
            self._xp.empty(coarse, dtype) for _ in range(4)
        )

    def smooth_from_zero(self, b: Vector) -> tuple[Vector, Vector]:
        """The one of `x` and `spare` that has the result, and the other."""
        if self._factors is not None:
            return self._factors.solve(b, self.x), self.spare
        x, spare = self._xp.multiply(self._first_weights, b, out=self.x), self.spare
        for weight in self._sweeps[1:]:
            x, spare = self.a(RELAX, x, b, spare, weight), x
        return x, spare

    def smooth(self, x: Vector, spare: Vector, b: Vector, out: Vector) -> Vector:
        if self._factors is not None:
            return np.add(x, self._factors.solve(self.a(RESIDUAL, x, b, spare), out), out=out)
        for weight in self._sweeps[:-1]:
            x, spare = self.a(RELAX, x, b, spare, weight), x
        return self.a(RELAX, x, b, out, self._sweeps[-1])


class Cycle:
    """An operator for `krylov`. `last` is the inverse of the coarsest matrix."""

    def __init__(self, levels: list[Level], last: Csr, on_device: bool) -> None:
        self._lock, self._stages = threading.Lock(), [_Stage(level, on_device) for level in levels]
        self._last = algebra(on_device).Multiplier(last.moved(on_device))
        self._returns = [level.is_softened for level in levels[:-1]] + [False]

    def __call__(self, r: Vector, out: Vector) -> Vector:
        with self._lock:
            return self._descend(0, r, out)

    def _descend(self, depth: int, b: Vector, out: Vector) -> Vector:
        if depth == len(self._stages):
            return self._last(b, out)
        stage = self._stages[depth]
        x, spare = stage.smooth_from_zero(b)
        stage.restrict(stage.a(RESIDUAL, x, b, spare), stage.coarse_b)
        correction = self._descend(depth + 1, stage.coarse_b, stage.coarse_x)
        if self._returns[depth]:
            left = self._stages[depth + 1].a(RESIDUAL, correction, stage.coarse_b, stage.coarse_left)
            correction += self._descend(depth + 1, left, stage.coarse_more)
        return stage.smooth(stage.prolong(CORRECT, correction, x, spare), x, b, out)

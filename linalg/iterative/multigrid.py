"""A cycle of multigrid.

The smoother of a symmetric matrix is a Chebyshev polynomial in D⁻¹A. Every step is then a product with a
matrix, so it runs on all threads or on the device. The same polynomial is applied before and after the coarse
correction, which makes the cycle symmetric, as `cg` needs. A polynomial needs real eigenvalues, so any other
matrix is smoothed by its incomplete LU factors.
"""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import numpy as np

from sparsefield.linalg.csr.storage import Csr, Vector, array_module, move
from sparsefield.linalg.iterative.incomplete_lu import incomplete_lu
from sparsefield.linalg.iterative.stepper import Stepper
from sparsefield.linalg.matrix import algebra

# The smoother's degree, and the share of the largest eigenvalue from which it damps: above a smoothed level,
# and above a softened one.
SMOOTHER, SMOOTHER_IF_SOFTENED = (2, 1 / 8), (1, 1 / 7)


class Level(NamedTuple):
    a: Csr
    weights: np.ndarray  # D⁻¹ over the largest eigenvalue of D⁻¹A; empty if A is not symmetric
    prolong: Csr
    restrict: Csr
    is_softened: bool  # the next level, which is then visited twice


def _sweeps(degree: int, lowest: float) -> list[float]:
    """The inverses of the polynomial's roots, each of which is the weight of one Jacobi sweep."""
    return [2 / (1 + lowest + (1 - lowest) * math.cos(math.pi * (k + 0.5) / degree)) for k in range(degree)]


class _Stage:
    """A level on the side where it runs, with its vectors."""

    def __init__(self, level: Level, on_device: bool) -> None:
        self._xp, dtype = array_module(on_device), level.a.data.dtype
        self.a, self.prolong = Stepper(level.a.moved(on_device)), Stepper(level.prolong.moved(on_device))
        self.restrict = algebra(on_device).Multiplier(level.restrict.moved(on_device))
        sweeps = _sweeps(*(SMOOTHER_IF_SOFTENED if level.is_softened else SMOOTHER))
        self._weights = [move(level.weights * weight, on_device) for weight in sweeps]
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
        x, spare = self._xp.multiply(self._weights[0], b, out=self.x), self.spare
        for weights in self._weights[1:]:
            x, spare = self.a.relax(x, b, spare, weights), x
        return x, spare

    def smooth(self, x: Vector, spare: Vector, b: Vector, out: Vector) -> Vector:
        if self._factors is not None:
            return np.add(x, self._factors.solve(self.a.residual(x, b, spare), out), out=out)
        for weights in self._weights[:-1]:
            x, spare = self.a.relax(x, b, spare, weights), x
        return self.a.relax(x, b, out, self._weights[-1])


class Cycle:
    """An operator for `krylov`. `last` is the inverse of the coarsest matrix."""

    def __init__(self, levels: list[Level], last: Csr, on_device: bool) -> None:
        self._lock, self._stages = threading.Lock(), [_Stage(level, on_device) for level in levels]
        self._last = algebra(on_device).Multiplier(last.moved(on_device))
        self._returns = [level.is_softened for level in levels[:-1]] + [False]
        # The finest matrix's product, for a solver to share.
        self.times = self._stages[0].a if levels and not on_device else None

    def __call__(self, r: Vector, out: Vector) -> Vector:
        with self._lock:
            return self._descend(0, r, out)

    def _descend(self, depth: int, b: Vector, out: Vector) -> Vector:
        if depth == len(self._stages):
            return self._last(b, out)
        stage = self._stages[depth]
        x, spare = stage.smooth_from_zero(b)
        stage.restrict(stage.a.residual(x, b, spare), stage.coarse_b)
        correction = self._descend(depth + 1, stage.coarse_b, stage.coarse_x)
        if self._returns[depth]:
            left = self._stages[depth + 1].a.residual(correction, stage.coarse_b, stage.coarse_left)
            correction += self._descend(depth + 1, left, stage.coarse_more)
        return stage.smooth(stage.prolong.correct(correction, x, spare), x, b, out)

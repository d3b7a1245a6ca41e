"""A linear system made ready for a Krylov method, whatever its vectors are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsefield.linalg.iterative import krylov
from sparsefield.linalg.iterative.spaces import Space


@dataclass
class Problem:
    space: Space
    A: krylov.Operator
    M: krylov.Operator
    b: Any
    x: Any
    size: int
    dtype: np.dtype

    def norm_of_b(self) -> float:
        return math.sqrt(float(self.space.dot(self.b, self.b)))

    def solve(
        self, method: krylov.Method, goal: float, maxiter: int, verify: bool, callback: Any = None
    ) -> tuple[int, float]:
        """Improve `x` in place; see `krylov.run`."""
        if goal < 0 or maxiter < 0:
            raise ValueError("the tolerance and the limit on iterations cannot be negative")
        return krylov.run(
            method, self.space, self.A, self.M, self.b, self.x, float(goal), int(maxiter), verify, callback
        )

"""A linear system on flat vectors, and the loop that runs a Krylov method on it and judges the answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsefield.linalg.csr.storage import Vector, move
from sparsefield.linalg.iterative import krylov, steps
from sparsefield.linalg.iterative.space import Launch, Operator, Space
from sparsefield.runtime.graphs import as_graph

ITERATIONS_A_WAIT = 16
# A residual whose norm is further than this from 1 is rescaled, so that no square overflows or underflows.
WIDEST_SCALE = 2.0**30
# The true residual, in units of eps and of the problem's scale, that Taichi's forms put down to rounding.
ROUNDING = 4096


class Outcome(NamedTuple):
    iterations: int
    norm: float  # of the true residual
    first_norm: float
    has_met_aim: bool  # by the method's own residual


@dataclass
class Problem:
    space: Space
    A: Operator
    M: Operator | None
    b: Vector
    x: Vector

    def solve(
        self, method: krylov.Method, goal: float, maxiter: int, callback: Launch | None = None
    ) -> Outcome:
        """Improve `x` in place, until the true residual's norm is at most `goal`.

        A method's own residual drifts from the true one, so it starts again from that while that helps.
        """
        if goal < 0 or maxiter < 0:
            raise ValueError("the tolerance and the limit on iterations cannot be negative")
        r, iterations, has_met_aim = self.space.zeros(), 0, False
        first_norm = norm = self._true_residual(r)
        while goal < norm < math.inf and iterations < maxiter:
            aim = max(goal / 2 if iterations else goal, norm * float(np.finfo(r.dtype).eps))
            taken, is_met = self._run(method, r, norm, aim, int(maxiter) - iterations, callback)
            iterations, has_met_aim = iterations + taken, has_met_aim or is_met
            before, norm = norm, self._true_residual(r)
            if not norm < 0.9 * before:
                break
        return Outcome(iterations, norm, first_norm, has_met_aim)

    def is_solved_for_taichi(self, outcome: Outcome, goal: float, scale: float) -> bool:
        """Taichi's default tolerances are beyond f32. So an iteration that has met its own may be off by
        rounding, in proportion to `scale`."""
        rounding = ROUNDING * float(np.finfo(self.space.dtype).eps) * scale * outcome.has_met_aim
        return bool(outcome.norm <= max(goal, rounding) and math.isfinite(outcome.norm))

    def _true_residual(self, r: Vector) -> float:
        self.A(self.x, r)
        self.space.launch(steps.subtract_from, r, self.b)()
        return self.space.norm(r)

    def _run(
        self, method: krylov.Method, r: Vector, norm: float, aim: float, limit: int, callback: Launch | None
    ) -> tuple[int, bool]:
        """The iterations taken, and whether the method's own residual fell to `aim`."""
        unit, widest = 1.0, np.finfo(r.dtype).maxexp - 4
        if not 1 / WIDEST_SCALE < norm < WIDEST_SCALE:
            unit = 2.0 ** max(-widest, min(math.frexp(norm)[1], widest))
            r *= 1 / unit
        work, goal = krylov.Workspace(self.space, self.A, self.M, self.x, r), (aim / unit) ** 2
        work.records[0, steps.GOAL : steps.UNIT + 1] = self.space.xp.asarray([goal, float(limit), unit])

        def look() -> tuple[int, float]:
            state, now = move(work.records, on_device=False)[:2]
            return int(state[steps.TAKEN]), float(now[steps.SQUARE])

        between_looks = ITERATIONS_A_WAIT if self.space.on_device and callback is None else 1
        taken, square = _iterate(method(work), look, between_looks, goal, limit, callback)
        return taken, square <= goal


def _iterate(
    plan: krylov.Plan,
    look: Callable[[], tuple[int, float]],
    between_looks: int,
    goal: float,
    limit: int,
    callback: Launch | None,
) -> tuple[int, float]:
    """The steps stop by themselves, so the answer and the count do not depend on how often we look."""
    for launch in plan.start:
        launch()
    taken, graph = 0, None
    while True:
        count = min(between_looks, limit - taken)
        # A solve that ends in its first round would not repay a graph.
        if taken == count == ITERATIONS_A_WAIT:
            graph = as_graph(plan.iteration * count)
        for launch in [graph] if graph and count == between_looks else plan.iteration * count:
            launch()
        taken, square = look()
        if callback is not None:
            callback()
        if taken == limit or not goal < square < math.inf:
            return taken, square

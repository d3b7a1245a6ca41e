"""Conjugate gradients, BiCGSTAB and MINRES on the device, in 4, 7 and 4 launches an iteration.

They are the methods of `krylov`, with the work between two sums fused into one kernel of `device_steps`. The
counts include the matrix products and a Jacobi preconditioner. The host looks at the residual once in
ITERATIONS_A_WAIT, and the answer and the count are those of a run that stopped at once.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsefield.linalg.iterative import device_steps as steps
from sparsefield.linalg.iterative import krylov
from sparsefield.linalg.iterative.krylov import Operator
from sparsefield.linalg.iterative.spaces import ITERATIONS_A_WAIT, DeviceSpace
from sparsefield.runtime.backend import backend_for

_RECORDS_AT_ONCE = 256


class _Preconditioner:
    """`fused` is what the kernels take as `inverse`."""

    def __init__(self, space: FusedSpace, M: Operator) -> None:
        self._M, self._out = M, None if M is krylov.identity else space.zeros()
        diagonal = getattr(M, "inverse_diagonal", None)
        self.fused = None if self._out is None else steps.APART if diagonal is None else (diagonal, self._out)

    def of(self, vector: Any, record: Any = None) -> Any:
        """Of a vector that a kernel has just made with `fused`. `record` gets the product of the two."""
        if self.fused is not steps.APART:
            return vector if self.fused is None else self._out
        result = self._M(vector, self._out)
        if record is not None:
            steps.dot(vector, result, record)
        return result


class FusedSpace(DeviceSpace):
    def __init__(self, xp: Any, size: int, dtype: np.dtype) -> None:
        super().__init__(xp, size, dtype)
        self._records = (row for _ in itertools.count() for row in xp.zeros((_RECORDS_AT_ONCE, steps.RECORD)))

    def summed(self, kernel: Any, *arguments: Any) -> Any:
        """The record that a kernel fills, given as its last argument."""
        record = self.record()
        kernel(*arguments, record)
        return record

    def record(self) -> Any:
        return next(self._records)

    def dot(self, x: Any, y: Any) -> Any:
        return self.summed(steps.dot, x, y)[steps.PRODUCT]

    def combine(self, out: Any, a: Any, x: Any, b: Any, y: Any) -> None:
        a, b = (float(scalar) if np.isscalar(scalar) else scalar.reshape(1) for scalar in (a, b))  # type: ignore[arg-type]
        steps.combine(out, a, x, b, y)

    def run(
        self, method: krylov.Method, A: Operator, M: Operator, x: Any, r: Any, goal: float, limit: int
    ) -> tuple[int, float]:
        if method not in _FUSED:
            return super().run(method, A, M, x, r, goal, limit)
        records = _FUSED[method](self, A, _Preconditioner(self, M), x, r, float(goal))
        for launched, record in enumerate(records, 1):
            if launched == limit or launched % ITERATIONS_A_WAIT == 0:
                square, taken = backend_for("cuda").memory.download(record)[: steps.PRODUCT].tolist()
                if launched == limit or not goal < square < math.inf:
                    break
        return int(taken), square


def _cg(space: FusedSpace, A: Operator, M: _Preconditioner, x: Any, r: Any, goal: float) -> Iterator[Any]:
    before = space.summed(steps.start, r, M.fused)
    p, q = M.of(r, before).copy(), space.zeros()
    while True:
        pq, now = space.summed(steps.dot, p, A(p, q)), space.record()
        steps.cg_step(x, r, p, q, M.fused, before, pq, now, goal)
        yield now
        steps.cg_turn(p, M.of(r, now), before, now)
        before = now


def _bicgstab(
    space: FusedSpace, A: Operator, M: _Preconditioner, x: Any, r: Any, goal: float
) -> Iterator[Any]:
    shadow, p, v, t = r.copy(), r.copy(), space.zeros(), space.zeros()
    before = space.summed(steps.start, r, M.fused)
    before[steps.PRODUCT : steps.SHADOW + 1] = before[steps.SQUARE]
    while True:
        direction = M.of(p)
        sv = space.summed(steps.dot, shadow, A(direction, v))
        steps.bicgstab_half(x, r, direction, v, M.fused, before, sv, goal)
        direction = M.of(r)
        tr, now = space.summed(steps.square_and_dot, A(direction, t), r), space.record()
        steps.bicgstab_step(x, r, direction, t, shadow, before, tr, now, goal)
        yield now
        steps.bicgstab_turn(p, r, v, shadow, M.fused, before, sv, tr, now)
        before = now


def _minres(space: FusedSpace, A: Operator, M: _Preconditioner, x: Any, r: Any, goal: float) -> Iterator[Any]:
    v, older, after, w, w_before = (space.zeros() for _ in range(5))
    sums = space.summed(steps.start, r, M.fused)
    before = space.summed(steps.minres_start, v, M.of(r, sums), sums)
    while True:
        alpha = space.summed(steps.minres_project, A(v, after), older, v, before)
        sums, now = space.summed(steps.minres_extend, after, r, M.fused, before, alpha), space.record()
        older, r, after = r, after, older
        steps.minres_step(x, v, M.of(r, sums), w, w_before, before, alpha, sums, now, goal)
        w, w_before, before = w_before, w, now
        yield now


_FUSED = {
    krylov.conjugate_gradients: _cg,
    krylov.stabilised_biconjugate_gradients: _bicgstab,
    krylov.minimum_residual: _minres,
}

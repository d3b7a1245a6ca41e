"""Conjugate gradients, BiCGSTAB, MINRES and GMRES, as lists of launches for the CPU and the device alike.

A method improves `x`, whose residual it is given in `r`. With no preconditioner or Jacobi's, an iteration of
the first three is 4, 7 and 4 launches, products included. Their arithmetic is in `steps`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sparsefield.linalg.csr.storage import Vector
from sparsefield.linalg.iterative import steps
from sparsefield.linalg.iterative.space import Launch, Operator, Space, dot
from sparsefield.linalg.iterative.steps import PRODUCT


class Plan(NamedTuple):
    """`start` runs once, on cleared records. `is_fixed` says that no iteration differs from another."""

    start: list[Launch]
    iteration: list[Launch]
    is_fixed: bool = True


def applied(operator: Operator, x: Vector, out: Vector) -> Launch:
    """A product. An operator may offer it with its arguments bound."""
    return operator.bound(x, out) if hasattr(operator, "bound") else partial(operator, x, out)


class Workspace:
    """What a method is given. `records` has `state`, `now`, and two more records for its sums."""

    def __init__(self, space: Space, A: Operator, M: Operator | None, x: Vector, r: Vector) -> None:
        self.space, self.A, self.M, self.x, self.r = space, A, M, x, r
        self.records = space.xp.zeros((4, steps.RECORD))
        self._z = None if M is None else space.zeros()
        diagonal = getattr(M, "inverse_diagonal", None)
        self.inverse = None if M is None else steps.APART if diagonal is None else (diagonal, self._z)

    def preconditioned(self, vector: Vector, record: Vector | None = None) -> tuple[Vector, list[Launch]]:
        """M times a vector that a step has made with `inverse`, and the launches that this still takes.

        They add the product of the two to `record`, as the step would have.
        """
        if self.M is None or self._z is None or self.inverse is not steps.APART:
            return vector if self._z is None else self._z, []
        launches: list[Launch] = [applied(self.M, vector, self._z)]
        if record is not None:
            launches.append(self.space.launch(dot, vector, self._z, into=record[PRODUCT:]))
        return self._z, launches


Method = Callable[[Workspace], Plan]


def conjugate_gradients(work: Workspace) -> Plan:
    launch, x, r, (state, now, pq, _) = work.space.launch, work.x, work.r, work.records
    p, q = work.space.zeros(), work.space.zeros()
    z, preconditioning = work.preconditioned(r, now)
    iteration: list[Launch] = [
        *preconditioning,
        launch(steps.cg_turn, p, z, state, now, pq),
        applied(work.A, p, q),
        launch(steps.cg_curvature, p, q, state, now, into=pq),
        launch(steps.cg_advance, x, r, p, q, work.inverse, state, pq, into=now),
    ]
    return Plan([launch(steps.measure, r, work.inverse, into=now)], iteration)


def stabilised_biconjugate_gradients(work: Workspace) -> Plan:
    launch, x, r, (state, now, sv, tr) = work.space.launch, work.x, work.r, work.records
    shadow, p, v, t = (work.space.zeros() for _ in range(4))
    (first, of_p), (second, of_r) = work.preconditioned(p), work.preconditioned(r)
    iteration: list[Launch] = [
        launch(steps.bicgstab_turn, p, r, v, shadow, work.inverse, state, now, sv, tr),
        *of_p,
        applied(work.A, first, v),
        launch(steps.bicgstab_project, shadow, v, state, now, into=sv),
        launch(steps.bicgstab_half, x, r, first, v, work.inverse, state, sv),
        *of_r,
        applied(work.A, second, t),
        launch(steps.square_and_dot, t, r, into=tr),
        launch(steps.bicgstab_advance, x, r, second, t, shadow, state, tr, into=now),
    ]
    return Plan([launch(dot, r, r, into=now)], iteration)


def minimum_residual(work: Workspace) -> Plan:
    """Lanczos with Givens rotations, after Paige and Saunders.

    It minimises the residual in M's norm; its square is that norm's fall, applied to the first residual.
    """
    launch, x, r, (state, now, alpha, sums) = work.space.launch, work.x, work.r, work.records
    v, older, after, w, w_before = (work.space.zeros() for _ in range(5))
    z, preconditioning = work.preconditioned(r, sums)
    start = [
        launch(steps.measure, r, work.inverse, into=sums),
        *preconditioning,
        launch(steps.minres_start, v, z, sums, now),
    ]
    iteration: list[Launch] = [
        applied(work.A, v, after),
        launch(steps.minres_project, after, older, v, state, now, sums, into=alpha),
        launch(steps.minres_extend, after, r, older, work.inverse, state, alpha, into=sums[PRODUCT:]),
        *preconditioning,
        launch(steps.minres_advance, x, v, z, w, w_before, state, sums, now, alpha),
    ]
    return Plan(start, iteration)


def generalised_minimum_residual(work: Workspace, restart: int) -> Plan:
    start = work.space.launch(dot, work.r, work.r, into=work.records[1])
    return Plan([start], [_Arnoldi(work, min(restart, max(1, work.space.size)))], is_fixed=False)


class _Arnoldi:
    """One iteration a call, with Givens rotations, after Saad and Schultz, preconditioned on the right.

    x moves at every step, along the columns of M V R⁻¹. So M may differ from one step to the next.
    """

    def __init__(self, work: Workspace, restart: int) -> None:
        self._work, self._restart, self._taken = work, restart, 0
        self._turns, self._column = work.space.xp.zeros(2 * restart), work.space.xp.zeros(restart + 1)
        self._basis, self._directions = [work.space.zeros()], list[Vector]()
        self._entries = [self._column[:1]]

    def __call__(self) -> None:
        work, k, basis, entries = self._work, self._taken % self._restart, self._basis, self._entries
        launch, (state, now, square, unused) = work.space.launch, work.records
        if k == 0:
            square.fill(0)
            launch(dot, work.r, work.r, into=square)()
            launch(steps.gmres_start, basis[0], work.r, square, state)()
        if k == len(self._directions):
            basis.append(work.space.zeros())
            self._directions.append(work.space.zeros())
            entries.append(self._column[k + 1 : k + 2])
        w, p = basis[k + 1], self._directions[k]
        if work.M is None:
            p[...] = basis[k]
        else:
            work.M(basis[k], p)
        work.A(p, w)
        self._column[: k + 2].fill(0)
        launch(dot, w, basis[0], into=entries[0])()
        for j in range(k + 1):
            launch(steps.lessen, w, entries[j], basis[j], basis[j + 1], into=entries[j + 1])()
        launch(steps.gmres_rotate, k, self._column, self._turns, state, now, is_scalar=True)()
        for j in range(k):
            launch(steps.lessen, p, entries[j], self._directions[j], None, into=unused)()
        launch(steps.gmres_advance, work.x, work.r, w, p, state)()
        self._taken += 1

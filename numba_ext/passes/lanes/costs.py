"""Rough costs, in instructions, of a loop as scalar code and in lanes.

A branch that differs between iterations is mispredicted now and then in scalar code, and in lanes often runs
both arms. A loop whose length differs runs as long as its longest lane.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from sparsefield.numba_ext.ir.lanes import Batch, Lanes, Rows, Step, displacement, is_narrow
from sparsefield.numba_ext.ir.statements import Statement, Value, walk
from sparsefield.numba_ext.passes.trips import ancestry, has_fixed_trips, trips
from sparsefield.tracing.operations import LOOPS, MATH, PURE

_MISPREDICTION = 30
_DIVERGENCE = 1.4
# Without mask registers, a mask made from 64-bit lanes is repacked, and the next round waits for it.
_WIDE_MASK, _HIDING = 70, 8
_VECTOR_MATH, _SCALAR_MATH, _DOUBLE_MATH = 28, 50, 80
_TWICE_AS_DEAR = frozenset("tan pow tanh atan atan2 asin acos".split())
# Scalar code gets some of its arithmetic packed by LLVM.
_PACKED = 0.75
# An arm that costs less than this runs even if no lane takes it.
_FLAT_LIMIT = 48
# The share of iterations that take the dearer arm. Neighbours tend to agree, so a round of lanes takes an arm
# about as often as one of so many separate iterations would.
_DEARER, _SEPARATE = 0.7, 2.5
# These hold up their unit, and what depends on them. By the bits of a float.
_SLOW = {("truediv", 32): 7, ("sqrt", 32): 10, ("truediv", 64): 12, ("sqrt", 64): 18}
_BROKEN_TRIPS, _NEAR = 12, 8
# A turn of an inner loop waits for the sum of the turn before, however little it does.
_LEAST_TURN = 12
# The addresses of more than eight lanes do not fit in the registers.
_SPILLED_ROWS = 1.4


def _plain_cost(statement: Statement) -> float:
    bits = statement.result.dtype.bits if statement.result else 0
    return _SLOW.get((statement.code, bits), statement.operation.cost)


def _turns(loop: Statement) -> float:
    """A loop that can `break` seldom runs to its end."""
    count = trips(loop)
    if count > _BROKEN_TRIPS and any(
        s.code == "leave" and s.attribute == loop.attribute for s in walk([loop])
    ):
        return _BROKEN_TRIPS
    return count


def _reached(share: float) -> float:
    """How often a round has a lane that is on, where this share of the iterations is."""
    return float(1 - (1 - share) ** _SEPARATE)


def _misprediction(branch: Statement, arms: list[float]) -> float:
    """A test of a length before much work, as of a contact or a yield, is hard to guess and is known late."""
    sources = itertools.islice(ancestry(branch.args[0]), _NEAR)
    is_late = max(arms) > _FLAT_LIMIT and any(s.code == "sqrt" or s.code in MATH for s in sources)
    return _MISPREDICTION * (1 if is_late else 0.2)


def _either(arms: list[float]) -> float:
    return _DEARER * max(arms) + (1 - _DEARER) * min(arms)


def _of_scalar(statement: Statement) -> float:
    code, cost = statement.code, _plain_cost(statement)
    if code == "invoke":
        return float(statement.attribute[0].size / len(statement.attribute[0].results))
    if code in MATH:
        return (_DOUBLE_MATH if statement.result.dtype.bits == 64 else _SCALAR_MATH) * (
            1 + (code in _TWICE_AS_DEAR)
        )
    if code in ("get", "set", "bounded") or statement.flag == "for lanes":
        return 0
    if code == "atomic" and statement.attribute.is_private:
        return 4 if statement.attribute.method == "private" else 2
    if code in ("lookup", "activate"):
        return 12 * sum(level.kind.is_holder for level in statement.attribute.level.path)
    return cost * _PACKED if code in PURE else cost


def scalar_cost(body: list[Statement], chosen: Mapping[Statement, float]) -> float:
    """`chosen` has the costs of the loops that are settled already."""
    total = 0.0
    for statement in body:
        if statement in chosen:
            total += chosen[statement]
        elif not statement.bodies:
            total += _of_scalar(statement)
        elif statement.code in LOOPS:
            is_fixed = statement.code == "for" and has_fixed_trips(statement)
            total += _turns(statement) * (scalar_cost(statement.bodies[0], chosen) + 1)
            total += 0 if is_fixed else _MISPREDICTION
        elif statement.code == "if" and statement.attribute != "versions":
            arms = [scalar_cost(arm, chosen) for arm in statement.bodies]
            is_exit = statement.effects.leaves and sum(arms) < 4
            total += 1 + (0 if is_exit else _misprediction(statement, arms)) + _either(arms)
        else:
            total += scalar_cost(statement.bodies[0], chosen)
    return total


class VectorCost:
    """Of one round of all lanes. It also decides which branches are flat."""

    def __init__(self, lanes: Lanes, width: int, vector_bits: int) -> None:
        self.lanes, self.width, self.vector_bits = lanes, width, vector_bits
        self.flat: set[Statement] = set()
        # The inner loops that are cheaper for one lane after the other. Only getting to them is counted.
        self.by_lane: list[Statement] = []
        # The share of the iterations that is guessed to come this way.
        self.share = 1.0

    @property
    def _lanes_on(self) -> float:
        return self.width * self.share / _reached(self.share)

    def _registers(self, value: Value) -> float:
        bits = self.width * (32 if is_narrow(value) else max(value.dtype.bits, 32))
        # The widest registers are split in two on some processors, and slow the clock on others.
        return -(-bits // self.vector_bits) * (1.5 if min(bits, self.vector_bits) > 256 else 1)

    def _rows(self, accesses: list[Statement]) -> float:
        first, lanes = accesses[0], self.lanes
        pieces = len({displacement(access) // 16 for access in accesses})
        is_regular = (
            first.code == "load" and first.attribute.margin and lanes.varying.isdisjoint(first.args[:2])
        )
        each = (1.5 * pieces if is_regular else 2.5 * pieces + 3) + len(accesses) / 4
        return self.width * each * (_SPILLED_ROWS if self.width > 8 else 1)

    def _batch(self, statements: list[Statement], is_counted: bool = True) -> float:
        own = {statement.result for statement in walk(statements)}
        inputs = {
            arg for s in walk(statements) for arg in s.args if arg not in own and self.lanes.differs(arg)
        }
        return (
            self._lanes_on * (is_counted * scalar_cost(statements, {}) + 4 + 0.5 * len(inputs))
            + 2 * len(inputs)
            + 20
        )

    def _may_run_empty(self, step: Step) -> bool:
        if isinstance(step, Batch):
            return False
        statement = step.accesses[0] if isinstance(step, Rows) else step
        if statement.code == "load":
            return bool(statement.attribute.is_checked and not statement.attribute.is_settled)
        if statement.code == "if":
            return statement in self.flat
        return statement.code in ("get", "set", "leave", "check", "prefetch", "enlist") or (
            statement.code in PURE and statement.code not in ("item", "invoke")
        )

    def _branch(self, branch: Statement) -> float:
        if branch.attribute == "versions":
            return 2 + self.body(branch, 0)
        if not self.lanes.differs(branch.args[0]):
            return 1 + _either([self.body(branch, arm) for arm in range(2)])
        before, arms, total = self.share, [], 3.0
        sizes = [scalar_cost(arm, {}) for arm in branch.bodies]
        for arm in range(2):
            self.share = max(before * (_DEARER if sizes[arm] >= sizes[1 - arm] else 1 - _DEARER), 1e-6)
            arms.append(self.body(branch, arm))
            total += arms[-1] * _reached(self.share) / _reached(before)
        self.share = before
        steps = [step for arm in range(2) for step in self.lanes.steps[branch, arm]]
        if max(arms) <= _FLAT_LIMIT and all(map(self._may_run_empty, steps)):
            self.flat.add(branch)
        return 3 + sum(arms) if branch in self.flat else total

    def _wide_masks(self, loop: Statement) -> int:
        """How many comparisons of 64-bit lanes hold each round up. Work on floats hides those of floats."""
        inner, varying = list(walk(loop.bodies[0])), self.lanes.varying
        work = sum(s.code in PURE and s.code != "cast" and s.result.dtype.is_float for s in inner)
        return sum(
            any(
                arg in varying
                and arg.dtype.bits == 64
                and (work < _HIDING if arg.dtype.is_float else not is_narrow(arg))
                for arg in statement.args
            )
            for statement in inner
            if statement.code in ("eq", "ne", "lt", "le", "gt", "ge")
        )

    def _loop(self, loop: Statement) -> float:
        lanes, known = self.lanes, len(self.by_lane)
        is_divergent = any(map(lanes.differs, loop.args)) or loop.attribute in lanes.labels
        each = max(self.body(loop, 0) + 2 + 3 * is_divergent, _LEAST_TURN)
        if loop.code == "while" and self.vector_bits <= 256:
            each += _WIDE_MASK * self._wide_masks(loop)
        together = _turns(loop) * (_DIVERGENCE if is_divergent else 1) * each + _MISPREDICTION * is_divergent
        entry = self._batch([loop], is_counted=False)
        if together <= entry + self._lanes_on * scalar_cost([loop], dict.fromkeys(self.by_lane[known:], 0)):
            return together
        self.by_lane[known:] = [loop]
        return entry

    def _statement(self, statement: Statement) -> float:
        code, lanes = statement.code, self.lanes
        if code == "if":
            return self._branch(statement)
        if code in LOOPS:
            return self._loop(statement)
        if statement.bodies:
            return self.body(statement, 0)
        if code == "set":
            return self._registers(statement.args[0]) * (statement in lanes.masked)
        if code == "prefetch":
            return 0 if statement.flag == "for lanes" else 2 * self.width
        if code == "check":
            return 3
        if statement.result not in lanes.varying:
            return 3 if code == "store" else _of_scalar(statement)
        cost = (
            1.5 * _of_scalar(statement)
            if code == "invoke"
            else _VECTOR_MATH * (1 + (code in _TWICE_AS_DEAR))
            if code in MATH
            else _plain_cost(statement) * (code != "get")
        )
        if (
            code in ("floordiv", "mod", "raw_div", "raw_mod")
            and (statement.args[1].constant or 0).bit_count() != 1
        ):
            cost = 8 if statement.args[1].constant and is_narrow(statement.args[0]) else 4 * self.width
        elif code == "affine":
            return 2 * sum(map(lanes.differs, statement.args))
        return cost * max(map(self._registers, [statement.result, *statement.args[-1:]]))

    def body(self, owner: Statement, arm: int) -> float:
        total = 0.0
        for step in self.lanes.steps[owner, arm]:
            if isinstance(step, Rows):
                total += self._rows(step.accesses)
            elif isinstance(step, Batch):
                total += self._batch(step.statements)
            else:
                total += self._statement(step)
        return total

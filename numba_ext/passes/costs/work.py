"""What scalar code costs: a guess that knows about branches, and a plain tally."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from itertools import islice

from sparsefield.frontend.output import send
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import may_leave
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.latency import recurrence
from sparsefield.numba_ext.passes.costs.trips import (
    ONCE,
    ancestry,
    has_fixed_trips,
    is_steady,
    most_trips,
    trips,
)
from sparsefield.tracing.operations import ACCESSES, DIVISIONS, LOOPS, MATH, PURE
from sparsefield.tracing.program import SHARE_LOOP


def plain_cost(statement: Statement) -> float:
    if statement.code in DIVISIONS and statement.args[1].constant is None:
        return table.DIVISION
    if statement.code in DIVISIONS and not statement.result.dtype.is_float:
        return (
            statement.operation.cost if statement.args[1].constant.bit_count() == 1 else table.FIXED_DIVISION
        )
    bits = statement.result.dtype.bits if statement.result else 0
    return table.SLOW.get((statement.code, bits), statement.operation.cost)


def breaks(loop: Statement) -> bool:
    """Whether a jump ends this loop and no more."""
    return any(inner.code == "leave" and inner.label == loop.label for inner in walk(loop.bodies[0]))


def guessed_turns(loop: Statement) -> float:
    """A loop that can `break` seldom runs to its end."""
    count = trips(loop)
    return table.BROKEN_TURNS if count > table.BROKEN_TURNS and breaks(loop) else count


def prints(statement: Statement) -> bool:
    return statement.code == "call" and statement.callee[0] is send


def is_rare(branch: Statement, arm: int) -> bool:
    """An arm that prints is taken to warn."""
    if any(map(prints, branch.bodies[arm])):
        return not any(map(prints, branch.bodies[1 - arm]))
    return branch.is_rare and arm == 0


def shares_of(branch: Statement, costs: list[float]) -> tuple[float, float]:
    """Of the iterations that take each arm."""
    likely, share = int(costs[1] > costs[0]), table.DEARER_ARM_SHARE
    for arm in range(2):
        if is_rare(branch, arm):
            likely, share = 1 - arm, 1 - table.RARE_ARM_SHARE
    return (1 - share, share) if likely else (share, 1 - share)


def either(branch: Statement, costs: list[float]) -> float:
    return sum(share * cost for share, cost in zip(shares_of(branch, costs), costs, strict=True))


def _misprediction(branch: Statement, arms: list[float]) -> float:
    """A test of a length before much work, as of a contact or a yield, is hard to guess and is known late."""
    sources = islice(ancestry(branch.args[0]), table.LATE_TEST)
    is_late = max(arms) > table.FLAT_ARM and any(s.code == "sqrt" or s.code in MATH for s in sources)
    return table.MISPREDICTION * (1 if is_late else 0.2)


def _has_guessed_end(loop: Statement) -> bool:
    if loop.code != "for":
        return False
    return (
        has_fixed_trips(loop) or loop.turns is ONCE or (all(map(is_steady, loop.args)) and not breaks(loop))
    )


def statement_cost(statement: Statement) -> float:
    """Of one that has no bodies."""
    code, cost = statement.code, plain_cost(statement)
    if code == "invoke":
        return statement.invoked[0].size / len(statement.invoked[0].results)
    if code in MATH:
        each = table.DOUBLE_MATH if statement.result.dtype.bits == 64 else table.SCALAR_MATH
        return each * (1 + (code in table.TWICE_AS_DEAR))
    if code in ("get", "set", "bounded") or statement.is_only_for_lanes:
        return 0
    if code == "atomic" and statement.access.is_private:
        return 4 if statement.access.method == "private" else 2
    if code in ("lookup", "activate", "is_active"):
        return 12 * sum(level.kind.is_holder for level in statement.node.level.path)
    if code == "affine":
        return table.SCALAR_SUM
    return cost * table.PACKED if code in PURE else cost


def scalar_cost(body: list[Statement], chosen: Mapping[Statement, float]) -> float:
    """`chosen` has the costs of the loops that are settled already."""
    total = 0.0
    for statement in body:
        if statement in chosen:
            total += chosen[statement]
        elif not statement.bodies:
            total += statement_cost(statement)
        elif statement.code in LOOPS:
            turns, each = guessed_turns(statement), scalar_cost(statement.bodies[0], chosen) + 1
            is_overlapped = turns < table.LONG_LOOP and statement.code == "for"
            total += turns * (each if is_overlapped else max(each, recurrence(statement)))
            total += 0 if _has_guessed_end(statement) else table.MISPREDICTION
        elif statement.code == "if" and not statement.has_fallback:
            arms = [scalar_cost(arm, chosen) for arm in statement.bodies]
            is_guessed = (may_leave(statement) and sum(arms) < 4) or min(shares_of(statement, arms)) < 0.1
            total += 1 + (0 if is_guessed else _misprediction(statement, arms)) + either(statement, arms)
        else:
            total += scalar_cost(statement.bodies[0], chosen)
    return total


def tally(
    body: list[Statement], each: Callable[[Statement], float], turns: Callable[[Statement], float]
) -> float:
    """The sum of `each` along the dearest way through a body, with every loop running so many turns."""
    total = 0.0
    for statement in body:
        inner = max((tally(arm, each, turns) for arm in statement.bodies), default=0)
        total += each(statement) + inner * (max(turns(statement), 1) if statement.code in LOOPS else 1)
    return total


def cold_cost(statement: Statement) -> float:
    """As if an access missed the nearest cache, and an update were plain."""
    return table.COLD_ACCESS if statement.code in ACCESSES else statement.operation.cost


def per_iteration(
    loop: Statement, each: Callable[[Statement], float], turns: Callable[[Statement], float] = trips
) -> float:
    """The tally for one iteration of a parallel loop."""
    return tally(
        loop.bodies[0], each, lambda inner: inner.turns_each if inner.label == SHARE_LOOP else turns(inner)
    )


def grain_of(loop: Statement) -> int:
    """How many iterations of a parallel loop are worth a share, in whole rounds of lanes or bands of rows.

    An inner loop of unknown length makes one enough.
    """
    cost = table.SHARE if loop.is_heavy else per_iteration(loop, lambda s: s.operation.cost, most_trips)
    rounds = [
        (s.lanes.width * s.lanes.in_flight if s.lanes else s.args[2].constant or 1, s.turns_each)
        for s in walk([loop])
        if s.code == "for" and s.label == SHARE_LOOP
    ]
    unit = max((width // math.gcd(width, each) for width, each in rounds), default=1)
    return math.ceil(max(table.SHARE // max(cost, 1), 1) / unit) * unit

"""Run a light loop on one thread if every iteration draws from one counter, as a prefix sum by atomics does.

Sound because the serial order is one that the parallel loop may take. Threads would only queue for the
counter's cache line, and on one thread the counter stays in a register.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Statement, Value, walk
from sparsefield.numba_ext.passes.dead_code import live_values
from sparsefield.tracing.operations import ACCESSES, CALLS, LOOPS, PURE

# One contended atomic takes about as long as so many accesses, or so many other statements.
_MOST_ACCESSES, _MOST_STATEMENTS = 10, 150


def _is_light(inner: list[Statement]) -> bool:
    if len(inner) > _MOST_STATEMENTS or any(s.code in LOOPS or s.code in CALLS for s in inner):
        return False
    return sum(s.code in ACCESSES or s.operation.cost > 6 for s in inner) <= _MOST_ACCESSES


def _draws_from_counter(body: list[Statement]) -> bool:
    """Whether every iteration updates a fixed cell, and uses its old value."""
    varying, live = set[Value](), live_values(body)
    for statement in body:
        if statement.code == "atomic" and statement.result in live and varying.isdisjoint(statement.args[:3]):
            return True
        if any(inner.code == "leave" for inner in walk([statement])):
            break
        if statement.code not in PURE or not varying.isdisjoint(statement.args):
            varying.add(statement.result)
    return False


def serialise_counters(region: Region) -> None:
    for loop in () if region.on_device else region.body:
        if loop.code == "box" and loop.attribute.is_parallel and _is_light(list(walk(loop.bodies[0]))):
            if _draws_from_counter(loop.bodies[0]):
                region.note(loop, "but it runs on one thread: each iteration draws from one counter")
                loop.attribute = loop.attribute._replace(is_parallel=False)

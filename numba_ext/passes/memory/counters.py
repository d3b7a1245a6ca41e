"""Run a light loop on one thread if every iteration draws from one counter, as a prefix sum by atomics does.

Sound because the serial order is one that the parallel loop may take. Threads would only queue for the
counter's cache line, and on one thread the counter stays in a register.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Statement, Value, walk
from sparsefield.numba_ext.passes.costs.work import is_light
from sparsefield.numba_ext.passes.normal.dead_code import live_values
from sparsefield.tracing.operations import PURE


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
        is_dense = loop.code == "box" or (loop.code == "cells" and loop.cells.node.level.anchor.is_root)
        if is_dense and loop.box.is_parallel and is_light(loop):
            if _draws_from_counter(loop.bodies[0]):
                region.note(loop, "but it runs on one thread: each iteration draws from one counter")
                loop.box = loop.box._replace(is_parallel=False)

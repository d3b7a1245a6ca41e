"""Mark the loops that look for Ctrl-C after each iteration. One that finds it ends, as after a fault.

The look is one load, so it goes only into loops that can run long and whose iterations cost far more. A
light loop of over 2**32 iterations is run in strips instead, with a look after each. The loops that
drain queues of appends always finish.
"""

from __future__ import annotations

import math

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.bodies import substitute, walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import has_loaded_end, most_trips
from sparsefield.numba_ext.passes.costs.work import scalar_cost, tally
from sparsefield.tracing.operations import CALLS, OPAQUE, STAGES

_STRIP = 1 << 24
_UNBOUNDED = OPAQUE | STAGES | {"while", "call", "numba", "invoke"}


def _in_strips(loop: Statement) -> list[Statement]:
    """The turns are counted, since stepping past the end could wrap."""
    (begin, end, step), before = loop.args, Writer([], loop.site)
    span = before.choose(before.emit("lt", u1, begin, end), before.emit("sub", i64, end, begin), constant(0))
    whole = before.emit("lshr", i64, span, constant(_STRIP.bit_length() - 1))
    strips, inner = before.loop(constant(0), before.emit("add", i64, whole, step), label=loop.label)
    strips.is_polled, strips.partials, strips.ends_at_fault = True, loop.partials, loop.ends_at_fault
    first = inner.sum([(begin, 1), (strips.result, _STRIP)])
    last = inner.choose(inner.emit("eq", u1, strips.result, whole), end, inner.sum([(first, 1)], _STRIP))
    loop.args[:2], loop.label, loop.partials = (first, last), min(loop.label, 0), ()
    inner.out.append(loop)
    summarise(before.out)
    return before.out


def _visit(body: list[Statement], is_in_lanes: bool) -> None:
    for loop in [statement for statement in body if statement.bodies and not statement.is_heavy]:
        has_lanes = is_in_lanes or bool(loop.lanes)
        for inner in loop.bodies:
            _visit(inner, has_lanes)
        if loop.code == "while":
            loop.is_polled = True
        elif loop.code == "for" and most_trips(loop) > table.POLLED_TURNS:
            calls = any(s.code in CALLS or s.code in OPAQUE or s.code == "call" for s in walk(loop.bodies[0]))
            loop.is_polled = calls or scalar_cost(loop.bodies[0], {}) > table.POLLED_COST
            is_endless = (
                most_trips(loop) > 1 << 32 and not has_loaded_end(loop) and loop.args[2].constant == 1
            )
            if is_endless and not (loop.is_polled or has_lanes):
                substitute(body, loop, _in_strips(loop))
            loop.is_polled |= is_endless and has_lanes


def _most_cost(statement: Statement) -> float:
    return math.inf if statement.code in _UNBOUNDED else statement.operation.cost


def poll_for_interrupts(region: Region) -> None:
    if region.is_interruptible:
        summarise(region.body)
        _visit(region.body, False)
        region.is_brief = tally(region.body, _most_cost, most_trips) < table.BRIEF_KERNEL

"""Make a failed check end a serial nest at once, as an exception does in Numba.

In a kernel a check records its fault and carries on, so the passes may move stores across it. Here loops
first get their copies without checks, and then each check that is left jumps out of the nest, which no pass
moves anything across. In a `prange` checks stay as they are: there a fault is kept, and the loop goes on.
"""

from __future__ import annotations

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import FALSE, TRUE, Slot, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.passes.ranges.split import version_loops
from sparsefield.numba_ext.types.frame import NEST, STATUS, Fault, LiftedRegion
from sparsefield.tracing.operations import CALLS, PURE


class _Stopper:
    def __init__(self, region: LiftedRegion, has_ended: Slot) -> None:
        self.status, self.has_ended = region.status_of(Fault()), has_ended

    def _stop(self, check: Statement, listings: list[Value]) -> list[Statement]:
        outer, inner = Writer([], check.site), Writer([check], check.site)
        has_failed, check.args[0] = outer.emit("xor", u1, check.args[0], TRUE), FALSE
        inner.emit("result", None, self.status, attribute=STATUS)
        inner.emit("set", None, TRUE, attribute=self.has_ended)
        for listing in listings:
            inner.emit("release", None, listing)
        inner.emit("leave", None, attribute=NEST)
        return [*outer.out, Statement("if", None, [has_failed], None, check.site).holding(inner.out, [])]

    def body(self, statements: list[Statement], listings: list[Value]) -> list[Statement]:
        """`listings` are those that a jump out of the nest must free."""
        released = {statement.args[0] for statement in statements if statement.code == "release"}
        held, out = list(listings), []
        for statement in statements:
            if statement.code == "check":
                out += self._stop(statement, held)
                continue
            inside = [] if statement.attribute == NEST else held
            statement.bodies = tuple(self.body(inner, inside) for inner in statement.bodies)
            if statement.result in released:
                held.append(statement.result)
            elif statement.code == "release" and statement.args[0] in held:
                held.remove(statement.args[0])
            out.append(statement)
        return out


def _hoist_arithmetic(body: list[Statement]) -> list[Statement]:
    """So that a block's coordinates are known before the loops over its cells. Nothing else may move yet."""
    out: list[Statement] = []
    for statement in body:
        statement.bodies = tuple(map(_hoist_arithmetic, statement.bodies))
        if statement.code == "for":
            varying, kept = {statement.result}, list[Statement]()
            for inner in statement.bodies[0]:
                is_fixed = inner.code in PURE and inner.code not in CALLS and varying.isdisjoint(inner.args)
                (out if is_fixed else kept).append(inner)
                varying.update(() if is_fixed else [inner.result])
            statement.bodies = (kept,)
        out.append(statement)
    return out


def stop_at_faults(region: LiftedRegion, has_ended: Slot) -> None:
    if region.reductions is None and any(statement.code == "check" for statement in walk(region.body)):
        schedule_loops(region)
        simplify(region)
        region.body = _hoist_arithmetic(region.body)
        version_loops(region)
        region.body = _Stopper(region, has_ended).body(region.body, [])

"""On the device, let all the threads of a parallel loop share the listing of a struct-for nested in it.

Sound where nothing in the parallel loop activates or deactivates cells of that tree: every listing that its
iterations would take is then the same. Otherwise each thread keeps its own, and the runtime gives the loop
few threads.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import rewrite, substitute, walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.passes.common.cloning import copy_of
from sparsefield.routines import listing
from sparsefield.tracing.operations import PURE


def takes_snapshot(statement: Statement) -> bool:
    return statement.code == "call" and statement.callee[0] is listing.snapshot


def _is_known_before(value: Value) -> bool:
    source = value.source
    return source is None or (source.code in PURE and all(map(_is_known_before, source.args)))


def _computed(value: Value, out: list[Statement]) -> Value:
    if value.source is None:
        return value
    out.append(copy_of(value.source, {arg: _computed(arg, out) for arg in value.source.args}))
    return out[-1].result


def _shareable(loop: Statement) -> list[Statement]:
    effects, observed, found = loop.effects, None, []
    for statement in walk(loop.bodies[0]):
        if statement.code == "observe":
            observed = statement.storage.group
        elif takes_snapshot(statement) and all(map(_is_known_before, statement.args)):
            if observed is not None and observed not in effects.activates and not effects.clears(observed):
                found.append(statement)
    return found


def _shared(region: Region, loop: Statement) -> list[Statement]:
    before: list[Statement] = []
    calls = _shareable(loop)
    listings = {call.result for call in calls}
    for call in calls:
        region.note(call, "the nested loop's cells are listed once, for all threads")
        call.args = [_computed(arg, before) for arg in call.args]
        before.append(call)
    gone = {*calls, *[s for s in walk([loop]) if s.code == "release" and s.args[0] in listings]}
    rewrite([loop], lambda statement: [] if statement in gone else None)
    return [*before, loop, *[Statement("release", None, [call.result], None, call.site) for call in calls]]


def share_snapshots(region: Region) -> None:
    summarise(region.body)
    for loop in region.parallel_loops:
        substitute(region.body, loop, _shared(region, loop))

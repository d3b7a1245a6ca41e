"""Put fences round the atomics of a parallel loop that may be locks or flags. This only forbids motion.

An atomic whose result is used may acquire, and any write to the same space may release. A fence lists the
spaces through which threads could talk: written and read in the loop, in cells that no iteration owns.
Moving an access to any other space across it cannot be observed.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, walk
from sparsefield.numba_ext.passes.dead_code import live_values
from sparsefield.numba_ext.passes.ownership import accesses_by_space, owned_spaces


def _fence(loop: Statement, live: set[Value]) -> None:
    spaces = accesses_by_space(loop.bodies[0])
    signals = {
        space
        for space, group in spaces.items()
        if any(s.code == "atomic" and s.result in live for s in group)
    }
    shared = {
        space: group
        for space, group in spaces.items()
        if space in loop.effects.writes and any(s.result in live for s in group)
    }
    if not signals:
        return
    listed = frozenset(shared) - owned_spaces(loop, shared)
    if all(s.code == "atomic" for space in listed for s in spaces[space]) and len(listed) < 2:
        return
    for body in [body for statement in walk([loop]) for body in statement.bodies]:
        for access in [s for s in body if s.code in ("atomic", "store") and s.attribute.space in signals]:
            at = body.index(access)
            before, after = (Statement("fence", None, [], listed, access.site) for _ in range(2))
            body[at : at + 1] = before, access, after


def place_fences(region: Region) -> None:
    loops = [statement for statement in region.body if statement.code == "parallel"]
    if any(statement.code == "atomic" for statement in walk(loops)):
        summarise(region.body)
        live = live_values(region.body)
        for loop in loops:
            _fence(loop, live)

"""Find the trees of which each iteration of a parallel loop touches only a list of its own.

Its appends then need no atomic, and lanes need keep no order among those iterations, whatever they append,
read or empty. Sound because the list's coordinates include all of the iteration's, in every use of the tree.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Access, Region, Statement, Structure, Value

_ON_A_LIST = frozenset("lookup activate mark append length is_active deactivate".split())


def _are_on_own_list(uses: list[Statement], coordinates: set[Value]) -> bool:
    steps = [statement for statement in uses if statement.code in _ON_A_LIST]
    if not steps or not (level := steps[0].node.level).kind.is_list:
        return False
    blocks, above = {step.result for step in steps}, steps[0].args[2:][: len(level.parent.shape)]
    return (
        coordinates.issubset(above)
        and all(step.node.level is level and step.args[2:][: len(above)] == above for step in steps)
        and all(isinstance(s.attribute, Access) and s.args[0] in blocks for s in {*uses}.difference(steps))
    )


def _find(region: Region, loop: Statement) -> None:
    inner = list(walk(loop.bodies[0]))
    for owns in (statement for statement in inner if statement.code == "owns"):
        coordinates = {at for at, _, _ in owns.owned_axes if at.constant is None}
        for group in loop.effects.activates | loop.effects.deactivates:
            uses = [
                s for s in inner if isinstance(s.attribute, Access | Structure) and s.storage.group == group
            ]
            if _are_on_own_list(uses, coordinates):
                owns.own_lists |= {group}
                for append in (statement for statement in uses if statement.code == "append"):
                    region.note(append, "append to {} is plain: each iteration has a list of its own")
                    append.has_no_rival = True


def find_own_lists(region: Region) -> None:
    """Before any pass has copied a loop's body."""
    summarise(region.body)
    for loop in region.parallel_loops:
        if not loop.effects.is_opaque:
            _find(region, loop)

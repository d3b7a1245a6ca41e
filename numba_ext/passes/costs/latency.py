"""How long results wait for each other, in the time of so many simple instructions."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import displacement, main_path
from sparsefield.numba_ext.ir.statements import Slot, Statement
from sparsefield.numba_ext.passes.costs import table
from sparsefield.tracing.operations import ACCESSES, LOOPS, MATH


def _place_of(statement: Statement, loop: Statement) -> Hashable:
    """A variable, or a cell as the turn that stores it names it: for a load, that is the turn before."""
    if statement.code not in ACCESSES:
        return statement.slot if statement.code in ("get", "set") else None
    if statement.access.space[0] == "variable":
        return statement.access.space
    terms = form_of(statement.args[1])[0]
    step = dict(terms).get(loop.result, 0) * (statement.code == "load")
    return statement.args[0], terms, displacement(statement) + step


def latency(statement: Statement) -> float:
    code, result = statement.code, statement.result
    if code in MATH:
        return table.MATH_LATENCY
    if code in ("get", "set", "bounded", "copy") or (code == "cast" and not statement.args[0].dtype.is_float):
        return 0
    is_float = result is not None and result.dtype.is_float
    return table.LATENCIES.get(code, table.FLOAT_LATENCY if is_float else table.INTEGER_LATENCY)


def recurrence(loop: Statement, left_out: Collection[Slot] = ()) -> float:
    """The longest way from what a turn takes over, in a variable or in a cell, to what it hands on.

    Branches are taken to be guessed, so nothing waits for a test. Beside an inner loop the wait is small.
    """
    inner = [statement for statement, _ in main_path(loop.bodies[0])]
    if any(statement.code in LOOPS for statement in inner):
        return 0
    fresh = loop.independence.fresh if loop.independence else frozenset()
    written = {_place_of(statement, loop) for statement in inner if statement.code in ("set", "store")}
    ready: dict[Hashable, float] = dict.fromkeys(written.difference(fresh, left_out), 0)
    taken, longest = set[Hashable](), 0.0
    for statement in inner if ready else ():
        code, place = statement.code, _place_of(statement, loop)
        read = [place] if code in ("get", "load") and place in ready else []
        taken.update(read)
        times = [ready[name] + latency(statement) for name in (*statement.args, *read) if name in ready]
        if code in ("set", "store") and place in taken:
            longest = max([longest, *times])
        elif code in ("set", "store") and not times:
            ready.pop(place, None)
        elif times:
            ready[place if code in ("set", "store") else statement.result] = max(times)
    return longest

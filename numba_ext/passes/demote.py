"""Turn an atomic update into a load and a store where no other thread can touch the cell.

That is so outside parallel loops. Inside one, `ownership` has to show that two iterations never meet.
Masks and lengths are not affected; they stay atomic.
"""

from __future__ import annotations

from typing import Any

from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, Writer
from sparsefield.numba_ext.passes.notes import note
from sparsefield.numba_ext.passes.ownership import accesses_by_space, owned_spaces


def _owned_spaces(loop: Statement) -> set[Any]:
    spaces = accesses_by_space(loop.bodies[0]).items()
    return owned_spaces(
        loop, {space: group for space, group in spaces if any(s.code == "atomic" for s in group)}
    )


def _split(atomic: Statement, out: list[Statement]) -> None:
    """The atomic itself becomes the load, so that its result keeps its users."""
    operator, value = atomic.attribute.operator, atomic.args.pop()
    atomic.code, atomic.attribute = "load", atomic.attribute._replace(operator="")
    atomic.result = atomic.result or Value(value.dtype, atomic)
    out.append(atomic)
    writer = Writer(out, atomic.site)
    new = writer.emit(operator, value.dtype, atomic.result, value)
    writer.emit("store", None, *atomic.args, new, attribute=atomic.attribute)


def _rewrite(region: Region, body: list[Statement], owned: set[Any] | None) -> list[Statement]:
    out: list[Statement] = []
    for statement in body:
        if statement.code == "parallel":
            statement.bodies = (_rewrite(region, statement.bodies[0], _owned_spaces(statement)),)
        elif statement.bodies:
            statement.bodies = tuple(_rewrite(region, inner, owned) for inner in statement.bodies)
        elif statement.code == "append" and owned is None:
            statement.flag = "alone"
        elif statement.code == "atomic" and (owned is None or statement.attribute.space in owned):
            note(region, statement, "update of {} is plain: no other thread touches its cell")
            _split(statement, out)
            continue
        out.append(statement)
    return out


def demote_atomics(region: Region) -> None:
    summarise(region.body)
    region.body = _rewrite(region, region.body, None)

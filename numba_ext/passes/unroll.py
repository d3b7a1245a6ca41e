"""Write out short loops of fixed length, as if they had been marked `static`.

Sound because the copies run in the loop's order, each with its own value of the counter, and a `break` leaves
a block round them all. Their indices are then constants, so other passes can share and move the accesses, and
a small matrix can live in registers. Loops that hold other loops, that stand outside any loop or that walk a
struct-for's block are left alone.
"""

from __future__ import annotations

from typing import Any

from sparsefield.numba_ext.ir.lanes import dtype_moved
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, constant, walk
from sparsefield.numba_ext.passes.cloning import copy_of
from sparsefield.numba_ext.passes.simplify import simplify
from sparsefield.tracing.operations import ACCESSES, CALLS, LOOPS
from sparsefield.tracing.program import SHARE_LOOP

# A loop is written out, up to this size, if it has so few turns or indexes a variable of so few entries.
_FEW, _ENTRIES, _SIZE_LIMIT = 4, 36, 700
_CALL_SIZE = 30
_KEEPING = LOOPS | {"owns", "given", "call", "numba"}


def _is_small_variable(access: Statement) -> bool:
    room = access.args[0].source
    return (
        room is not None and room.code == "stack" and room.attribute[1] <= _ENTRIES * dtype_moved(access).size
    )


def _turns(loop: Statement) -> range | None:
    begin, end, step = (arg.constant for arg in loop.args)
    if None in (begin, end, step) or loop.attribute == SHARE_LOOP or end - begin > _SIZE_LIMIT:
        return None
    turns, size, gains, moving = range(begin, end, step), 0, False, {loop.result}
    for statement in walk(loop.bodies[0]):
        size += _CALL_SIZE if statement.code in CALLS else 1
        if statement.code in _KEEPING or size * len(turns) > _SIZE_LIMIT:
            return None
        if not moving.isdisjoint(statement.index if statement.code in ACCESSES else statement.args):
            moving.add(statement.result)
            gains |= statement.code in ACCESSES and (len(turns) <= _FEW or _is_small_variable(statement))
    return turns if gains else None


def _written_out(loop: Statement, turns: range) -> list[Statement]:
    copies = []
    for turn in turns:
        replaced: dict[Any, Value] = {loop.result: constant(turn)}
        copies += [copy_of(statement, replaced) for statement in loop.bodies[0]]
    if any(s.code == "leave" and s.attribute == loop.attribute for s in walk(copies)):
        return [Statement("block", None, [], loop.attribute, loop.site).holding(copies)]
    return copies


def _visit(region: Region, body: list[Statement], is_in_loop: bool, done: list[Statement]) -> list[Statement]:
    out = []
    for statement in body:
        is_within = is_in_loop or statement.code in LOOPS
        statement.bodies = tuple(_visit(region, inner, is_within, done) for inner in statement.bodies)
        if statement.code == "for" and is_in_loop and (turns := _turns(statement)):
            region.note(statement, "loop is written out")
            done.append(statement)
            out += _written_out(statement, turns)
        else:
            out.append(statement)
    return out


def unroll(region: Region) -> None:
    if not region.on_device:
        done: list[Statement] = []
        region.body = _visit(region, region.body, False, done)
        if done:
            simplify(region)

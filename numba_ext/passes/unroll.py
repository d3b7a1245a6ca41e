"""Write out short loops of fixed length, as if they had been marked `static`.

Sound because the copies run in the loop's order, each with its own value of the counter, and a `break` leaves
a block round them all. Their indices are then constants, so other passes can share and move the accesses, and
a small matrix can live in registers. Loops that hold other loops, that stand outside any loop or that walk a
struct-for's block are left alone.
"""

from __future__ import annotations

from itertools import islice
from typing import Any

from sparsefield.numba_ext.ir.lanes import dtype_moved
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, constant, walk
from sparsefield.numba_ext.passes.cloning import copy_of
from sparsefield.numba_ext.passes.simplify import simplify
from sparsefield.tracing.operations import ACCESSES, CALLS, LOOPS
from sparsefield.tracing.program import SHARE_LOOP

# A loop is written out if it has so few turns, indexes a variable of so few entries, or takes an index from a
# table of so few bytes, as of a lattice's directions.
_FEW, _ENTRIES, _TABLE = 4, 36, 2048
_SIZE_LIMIT, _CALL_SIZE = 1100, 30
_KEEPING = LOOPS | {"owns", "given", "call", "numba"}


def _is_small_variable(access: Statement) -> bool:
    room = access.args[0].source
    return (
        room is not None and room.code == "stack" and room.attribute[1] <= _ENTRIES * dtype_moved(access).size
    )


def _gains(loop: Statement, inner: list[Statement], turns: int) -> bool:
    """Whether the counter is an index, and the loop is short or the index is of a kind worth knowing."""
    moving, from_table = {loop.result}, set[Value]()
    for statement in inner:
        is_access = statement.code in ACCESSES
        given = statement.index if is_access else statement.args
        if is_access and not moving.isdisjoint(given):
            if turns <= _FEW or _is_small_variable(statement) or not from_table.isdisjoint(given):
                return True
            if statement.code == "load" and len(given) == 1 and 0 < statement.attribute.extent <= _TABLE:
                from_table.add(statement.result)
        for values in (moving, from_table):
            if not values.isdisjoint(given):
                values.add(statement.result)
    return False


def _turns(loop: Statement) -> range | None:
    begin, end, step = (arg.constant for arg in loop.args)
    if None in (begin, end, step) or loop.attribute == SHARE_LOOP or not 0 < end - begin <= _ENTRIES:
        return None
    turns, inner = range(begin, end, step), list(islice(walk(loop.bodies[0]), _SIZE_LIMIT + 1))
    size = sum(_CALL_SIZE if statement.code in CALLS else 1 for statement in inner)
    if size * len(turns) > _SIZE_LIMIT or any(statement.code in _KEEPING for statement in inner):
        return None
    return turns if _gains(loop, inner, len(turns)) else None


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

"""Run the inner loops of four rows as one loop, where each only reads and accumulates.

What the rows read in common is then loaded once, and their sums no longer wait for each other. Sound where
the outer loop's iterations meet in no cell and share no variable, and the inner loop's bounds are the same
for all: each row does what it did, in its own order. Loops that have lanes, that can end early, or that do
more than compute, load and store are left alone.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Slot, Statement, Writer, constant, walk
from sparsefield.numba_ext.passes.cloning import copy_of
from sparsefield.numba_ext.passes.lanes.variables import Variables
from sparsefield.numba_ext.passes.trips import trips
from sparsefield.tracing.operations import CALLS, LOOPS, PURE

ROWS = 4
_FEWEST_TRIPS, _SIZE_LIMIT = 32, 24
_READING = PURE - CALLS - {"stack"} | {"load", "get", "set"}
_PLAIN = PURE - {"stack"} | {"load", "store", "get", "set", "if"}


def _inner_loop(outer: Statement) -> Statement | None:
    """The loop to run for several rows at once, if there is one and that would pay."""
    body, independence = outer.bodies[0], outer.independence
    others = [statement for statement in walk(body) if statement.code not in _PLAIN]
    if len(others) != 1 or (inner := others[0]).code != "for" or inner not in body:
        return None
    if independence is None or not outer.effects.writes <= independence.apart or outer.args[2].constant != 1:
        return None
    if outer.lanes or inner.lanes or outer.flag or min(trips(outer) * ROWS, trips(inner)) < _FEWEST_TRIPS:
        return None
    of_row, steps = {outer.result}, inner.bodies[0]
    for statement in walk(body):
        if statement is not inner and (statement.code == "get" or not of_row.isdisjoint(statement.args)):
            of_row.add(statement.result)
    is_simple = len(steps) <= _SIZE_LIMIT and all(statement.code in _READING for statement in steps)
    is_shared = any(statement.code == "load" and statement.result not in of_row for statement in steps)
    return inner if is_simple and is_shared and of_row.isdisjoint(inner.args) else None


def _jammed(outer: Statement, inner: Statement) -> list[Statement]:
    """The loop over whole groups of rows. The original is left with the rest."""
    before, rows, (begin, end, _) = Writer([], outer.site), Writer([], outer.site), outer.args
    count = before.emit("max", i64, before.emit("sub", i64, end, begin), constant(0))
    split = before.emit("add", i64, begin, before.emit("and", i64, count, constant(-ROWS)))
    first = before.emit("for", i64, begin, split, constant(ROWS), attribute=outer.attribute)
    before.out[-1].holding(rows.out).flag = "jammed"
    at, steps, after = outer.bodies[0].index(inner), list[Statement](), list[Statement]()
    loop = Statement("for", i64, [], inner.attribute, inner.site).holding(steps)
    loop.flag = "jammed rows"
    for row in range(ROWS):
        replaced: dict[Any, Any] = {outer.result: rows.emit("add", i64, first, constant(row))}
        replaced[inner.result], slots = loop.result, {slot: Slot(slot.dtype) for slot in outer.effects.sets}
        parts = outer.bodies[0][:at], inner.bodies[0], outer.bodies[0][at + 1 :]
        for target, part in zip((rows.out, steps, after), parts, strict=True):
            target += (copies := [copy_of(statement, replaced) for statement in part])
            for statement in walk(copies):
                if statement.code in ("get", "set"):
                    statement.attribute = slots.get(statement.attribute, statement.attribute)
        loop.args = [replaced.get(arg, arg) for arg in inner.args]
    rows.out += [loop, *after]
    outer.args[0], outer.flag = split, "jammed"
    return before.out


def jam_rows(region: Region) -> None:
    if region.on_device:
        return
    summarise(region.body)
    variables = Variables(region.body)

    def visit(body: list[Statement], enclosing: list[Statement]) -> list[Statement]:
        out = []
        for statement in body:
            inner = _inner_loop(statement) if statement.code == "for" else None
            if inner and not variables.shared(statement, enclosing):
                region.note(statement, f"the inner loops of {ROWS} rows run as one")
                region.has_gained = True
                out += _jammed(statement, inner)
            elif not statement.lanes:
                within = [*enclosing, statement] if statement.code in LOOPS else enclosing
                statement.bodies = tuple(visit(nested, within) for nested in statement.bodies)
            out.append(statement)
        return out

    region.body = visit(region.body, [])

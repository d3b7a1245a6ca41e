"""Collect the neighbours that pass a loop's test first, and then do the heavy work for those alone.

Most candidates in a cell list are too far away, so a vector of them does its heavy work for one or two lanes.
Sound where that work depends on the nest only through the candidate, through loads that the nest cannot
change, and only accumulates: it can then be done in any order, later. If the list is full, the checked
copy of the loop does the work at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sparsefield.dtypes import i32, i64, u1
from sparsefield.numba_ext.ir.effects import effects_of, summarise
from sparsefield.numba_ext.ir.lanes import Independence, is_fallback, is_narrow, main_path
from sparsefield.numba_ext.ir.statements import (
    TRUE,
    Access,
    Region,
    Slot,
    Statement,
    Value,
    Writer,
    constant,
    walk,
)
from sparsefield.numba_ext.passes.cloning import copy_with_ranges
from sparsefield.numba_ext.passes.dead_code import remove_dead_code
from sparsefield.numba_ext.passes.lanes.costs import scalar_cost
from sparsefield.numba_ext.passes.lanes.variables import Variables, accumulations
from sparsefield.numba_ext.passes.ownership import accesses_by_space
from sparsefield.numba_ext.passes.reduce import only_accumulates
from sparsefield.numba_ext.passes.trips import has_fixed_trips, is_loaded, trips
from sparsefield.tracing.operations import PURE

_ROOM, _SPARE = 1024, 16
# The scalar cost from which the work is worth a list.
HEAVY = 50
_REPEATABLE = PURE | {"load"}
_ACCUMULATING = _REPEATABLE | {"get", "set", "atomic", "if", "block", "leave", "check", "lookup"}


class _Search(NamedTuple):
    """`loop` runs over the candidates, in the main arm of `choice`; `tests` lead down to the work."""

    choice: Statement
    loop: Statement
    tests: list[Statement]


def _only(body: list[Statement]) -> Statement | None:
    """The last statement, if those before it only compute, load and check."""
    is_plain = all(s.code in _REPEATABLE or s.code in ("check", "prefetch") for s in body[:-1])
    return body[-1] if body and is_plain else None


def _tests(loop: Statement) -> list[Statement]:
    """Nested `if`s without an `else`, as far as the first whose condition depends on a float."""
    tests, inner = [], _only(loop.bodies[0])
    while inner is not None and inner.code == "if" and not inner.bodies[1] and inner.attribute is None:
        tests.append(inner)
        if any(s.result and s.result.dtype.is_float for test in [loop, *tests[:-1]] for s in test.bodies[0]):
            return tests
        inner = _only(inner.bodies[0])
    return []


def _searches(body: list[Statement]) -> Iterator[_Search]:
    for statement, _ in main_path(body):
        loop = _only(statement.bodies[0]) if statement.attribute == "versions" else None
        if loop and loop.code == "for" and is_loaded(loop.args[1]) and loop.args[2].constant == 1:
            if is_narrow(loop.args[0]) and is_narrow(loop.args[1]) and (tests := _tests(loop)):
                yield _Search(statement, loop, tests)


def _slice(work: list[Statement], nest: list[Statement], counter: Value) -> list[Statement] | None:
    """What the work needs of the nest, if it can all be computed again from the counter."""
    inner = set(walk(work))
    wanted, found = {arg for statement in inner for arg in statement.args} - {counter}, []
    for statement in reversed(nest):
        if statement.result in wanted and statement not in inner:
            if statement.code not in _REPEATABLE:
                return None
            wanted |= set(statement.args) - {counter}
            found.append(statement)
    return found[::-1]


def _can_wait(region: Region, top: Statement, work: list[Statement], again: list[Statement]) -> bool:
    inner, everything, effects = list(walk(work)), list(walk([top])), effects_of(work)
    if top.effects.leaves or top.effects.is_opaque or top.effects.activates or top.effects.deactivates:
        return False
    if effects.leaves or top.effects.fenced or any(s.code not in _ACCUMULATING for s in inner):
        return False
    if any(s.code == "load" and s.attribute.space in top.effects.writes for s in inner + again):
        return False
    spaces = accesses_by_space([top])
    # A variable is either the work's own, or one that the whole nest only accumulates into.
    touched = {s.attribute for s in inner if s.code in ("get", "set")} & top.effects.sets
    members, variables = set(inner), Variables(work)
    elsewhere = {s.attribute for s, _ in main_path(region.body) if s.code == "get" and s not in members}
    shared = {slot for slot in touched if slot in elsewhere or variables.is_carried(slot, None)}
    is_summed = set(accumulations(everything, shared)) == shared
    return is_summed and all(only_accumulates(spaces[space]) for space in effects.writes)


def _compact(region: Region, top: Statement, search: _Search, again: list[Statement]) -> list[Statement]:
    (choice, loop, tests), count = search, Slot(i64)
    before, after, body = (Writer([], loop.site) for _ in range(3))
    room = before.emit("stack", i64, attribute=(count, 4 * (_ROOM + _SPARE)))
    before.emit("set", None, constant(0), attribute=count)
    entry = after.emit(
        "for", i64, constant(0), after.emit("get", i64, attribute=count), constant(1), attribute=0
    )
    entry.low, entry.high = 0, _ROOM
    after.out[-1].holding(body.out).independence = Independence(frozenset(), {}, frozenset())
    after.out[-1].flag = "listed"
    access = Access((count,), count, None, 0, -1, True, margin=4 * _SPARE)
    offset = body.emit("affine", i64, entry, attribute=((4,), 0))
    offset.form = ((entry, 4),), 0
    listed = body.emit("cast", i64, body.emit("load", i32, room, offset, TRUE, attribute=access))
    listed.low, listed.high = loop.result.low, loop.result.high
    replaced = {loop.result: listed}
    body.out += [copy_with_ranges(statement, replaced) for statement in again + tests[-1].bodies[0]]
    tests[-1].bodies = [Statement("enlist", None, [room, loop.result], count, loop.site)], []
    guard = Writer([], loop.site)
    ends = [guard.emit("get", i64, attribute=count), *loop.args[:2]]
    needed = guard.emit("affine", i64, *ends, attribute=((1, -1, 1), 0))
    choice.args[0] = guard.both(choice.args[0], guard.emit("le", u1, needed, constant(_ROOM)))
    home = next(inner for statement in walk([top]) for inner in statement.bodies if choice in inner)
    home[home.index(choice) : home.index(choice)] = guard.out
    region.note(tests[-1], "the candidates that pass this test are listed first, and worked on together")
    return [*before.out, top, *after.out]


def _visit(region: Region, body: list[Statement]) -> None:
    for top in [statement for statement in body if statement.bodies]:
        is_nest = top.code == "for" and has_fixed_trips(top) and trips(top) <= 8
        searches = list(_searches(top.bodies[0])) if is_nest else []
        if len(searches) == 1 and _try(region, body, top, searches[0]):
            continue
        for arm, inner in enumerate(top.bodies):
            if not is_fallback(top, arm):
                _visit(region, inner)


def _try(region: Region, body: list[Statement], top: Statement, search: _Search) -> bool:
    work = search.tests[-1].bodies[0]
    if scalar_cost(work, {}) < HEAVY or any(
        arg.source in search.choice.bodies[0] for arg in search.loop.args
    ):
        return False
    again = _slice(work, list(walk([top])), search.loop.result)
    if again is None or not _can_wait(region, top, work, again):
        return False
    body[body.index(top) : body.index(top) + 1] = _compact(region, top, search, again)
    return True


def compact_searches(region: Region) -> None:
    if region.vector_bits and region.fast_math and any(_searches(region.body)):
        summarise(region.body)
        _visit(region, region.body)
        remove_dead_code(region)

"""Collect the neighbours that pass a loop's test first, and then do the heavy work for those alone.

Most candidates in a cell list are too far away, so a vector of them does its heavy work for one or two lanes.
Sound where that work depends on the nest only through the candidate and through loads that the nest
cannot change, and only accumulates: it can then be done in any order, later. The candidate is the loop's
counter, or an index that it loads. If the list is full, a plain copy of the loop does the work at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sparsefield.dtypes import i32
from sparsefield.numba_ext.ir.effects import effects_of, summarise
from sparsefield.numba_ext.ir.lanes import is_fallback, is_narrow, main_path
from sparsefield.numba_ext.ir.statements import (
    TRUE,
    Region,
    Statement,
    Value,
    Writer,
    walk,
)
from sparsefield.numba_ext.passes.cloning import copy_with_ranges
from sparsefield.numba_ext.passes.dead_code import remove_dead_code
from sparsefield.numba_ext.passes.lanes.costs import scalar_cost
from sparsefield.numba_ext.passes.lanes.variables import Variables, accumulations
from sparsefield.numba_ext.passes.ownership import accesses_by_space
from sparsefield.numba_ext.passes.reduce import only_accumulates
from sparsefield.numba_ext.passes.version import choice_of
from sparsefield.numba_ext.passes.work_lists import REPEATABLE, WorkList, is_over_candidates, needed_by
from sparsefield.tracing.program import SHARE_LOOP

# The scalar cost from which the work is worth a list.
HEAVY = 22
_ACCUMULATING = REPEATABLE | {"get", "set", "atomic", "if", "block", "leave", "check", "lookup"}


class _Search(NamedTuple):
    """`loop` runs over the candidates, and `tests` lead down to the work."""

    loop: Statement
    tests: list[Statement]

    def keys(self) -> list[Value]:
        """What could stand for a candidate in the list."""
        counters = [self.loop.result] * all(map(is_narrow, self.loop.args[:2]))
        before = [s for owner in (self.loop, *self.tests[:-1]) for s in owner.bodies[0]]
        loaded = [s.result for s in before if s.code == "load" and s.result.dtype is i32][:1]
        return loaded if self.loop.flag == "listed" else counters + loaded


def _only(body: list[Statement]) -> Statement | None:
    """The last statement, if those before it only compute, load and check."""
    is_plain = all(s.code in REPEATABLE or s.code in ("check", "prefetch") for s in body[:-1])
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
    for loop, _ in main_path(body):
        if is_over_candidates(loop) and (tests := _tests(loop)):
            yield _Search(loop, tests)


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
    sums = [slot.dtype for slot in shared] + [s.args[-1].dtype for s in inner if s.code == "atomic"]
    if not region.fast_math and any(dtype.is_float for dtype in sums):
        return False
    return is_summed and all(only_accumulates(spaces[space]) for space in effects.writes)


def _unless_full(top: Statement, loop: Statement, plain: Statement, passed: WorkList) -> None:
    """Where the list may have no room, run the loop's checked copy, or `plain` if it has none."""
    owners = {s: (owner, body) for owner in walk([top]) for body in owner.bodies for s in body}
    (choice, home), guard = owners[loop], Writer([], loop.site)
    is_shared = choice.attribute == "versions" and _only(home) is loop
    if is_shared and not any(arg.source in home for arg in loop.args):
        home = owners[choice][1]
    else:
        home[home.index(loop)] = choice = choice_of(TRUE, [loop], [plain])
    choice.args[0] = guard.both(choice.args[0], passed.has_room(guard, loop))
    home[home.index(choice) : home.index(choice)] = guard.out


def _compact(top: Statement, search: _Search, key: Value, again: list[Statement]) -> list[Statement]:
    (loop, tests), passed = search, WorkList(search.loop.site)
    plain, after = copy_with_ranges(loop, {}), passed.worked_on(key, again + tests[-1].bodies[0])
    plain.flag, tests[-1].bodies = "rolled", ([passed.enlist(key)], [])
    if loop is not top:
        _unless_full(top, loop, plain, passed)
    return [*passed.opening, top, *after]


def _visit(region: Region, body: list[Statement]) -> None:
    for top in [statement for statement in body if statement.bodies]:
        is_nest = top.code == "for" and top.attribute != SHARE_LOOP
        searches = list(_searches([top] if top.flag == "listed" else top.bodies[0])) if is_nest else []
        if len(searches) == 1 and _try(region, body, top, searches[0]):
            continue
        for arm, inner in enumerate(top.bodies):
            if not is_fallback(top, arm):
                _visit(region, inner)


def _try(region: Region, body: list[Statement], top: Statement, search: _Search) -> bool:
    work, nest = search.tests[-1].bodies[0], list(walk([top]))
    for key in search.keys() if scalar_cost(work, {}) >= HEAVY else ():
        again = needed_by(work, nest, key)
        if again is not None and _can_wait(region, top, work, again):
            body[body.index(top) : body.index(top) + 1] = _compact(top, search, key, again)
            region.note(
                search.tests[-1],
                "the candidates that pass this test are listed first, and worked on together",
            )
            return True
    return False


def compact_searches(region: Region) -> None:
    if region.vector_bits and any(_searches(region.body)):
        summarise(region.body)
        _visit(region, region.body)
        remove_dead_code(region)

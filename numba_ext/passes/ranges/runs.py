"""Walk the adjoining runs of a cell list as one.

A short loop that only finds a range and walks it, with a body that does not depend on the turn, visits the
same indices in the same order if each range ends where the next begins and one turn walks them all. That is
tested as it runs. Finding all the ranges first is sound because the walk writes nothing
that they are read from.
"""

from __future__ import annotations

import itertools

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.bodies import bodies_in, substitute, walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import copy_of
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import is_loaded
from sparsefield.numba_ext.passes.costs.work import breaks
from sparsefield.tracing.operations import PURE


def _walk_of(outer: Statement) -> Statement | None:
    *finding, inner = outer.bodies[0] or [outer]
    if inner is outer or inner.code != "for" or inner.args[2].constant != 1:
        return None
    effects, turning = inner.effects, {outer.result} | {statement.result for statement in finding}
    if effects.leaves or effects.is_wild or breaks(inner):
        return None
    only_finds = len(finding) <= table.RUN_FINDING_SIZE and all(
        s.code in PURE or s.code == "check" or (s.code == "load" and s.access.space not in effects.writes)
        for s in finding
    )
    is_alike = only_finds and all(turning.isdisjoint(s.args) for s in walk(inner.bodies[0]))
    return inner if is_alike and all(map(is_loaded, inner.args[:2])) else None


def _joined(outer: Statement, inner: Statement, turns: range) -> list[Statement]:
    before, ranges = Writer([], outer.site), []
    for turn in turns:
        replaced = {outer.result: constant(turn)}
        before.out += [copy_of(statement, replaced) for statement in outer.bodies[0][:-1]]
        ranges.append([replaced.get(bound, bound) for bound in inner.args[:2]])
    tests = [before.emit("le", u1, *pair) for pair in ranges]
    tests += [before.emit("eq", u1, first[1], second[0]) for first, second in itertools.pairwise(ranges)]
    adjoin = before.all(tests)
    ranges[0][1] = before.emit("select", i64, adjoin, ranges[-1][1], ranges[0][1])
    count = before.emit("select", i64, adjoin, constant(1), constant(len(turns)))
    loop, body = before.loop(constant(0), count)
    loop.stays_rolled, current, bounds = True, loop.result, ranges[0]
    for number, pair in enumerate(ranges[1:], 1):
        is_its = body.emit("eq", u1, current, constant(number))
        bounds = [body.emit("select", i64, is_its, *choice) for choice in zip(pair, bounds, strict=True)]
    inner.args[:2] = bounds
    body.out.append(inner)
    return before.out


def join_runs(region: Region) -> None:
    summarise(region.body)
    for body in [region.body, *bodies_in(region.body)]:
        for outer in [s for s in body if s.code == "for" and all(arg.constant is not None for arg in s.args)]:
            turns = range(*[arg.constant for arg in outer.args])
            if 1 < len(turns[: table.JOINED_RUNS + 1]) <= table.JOINED_RUNS and (inner := _walk_of(outer)):
                region.note(inner, "ranges that adjoin are walked as one")
                substitute(body, outer, _joined(outer, inner, turns))

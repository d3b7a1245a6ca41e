"""Make one loop of a nest whose inner loops have a fixed length.

Sound because the iterations and their order are the same. Two loops become one for nothing where their
counters appear only as `outer * width + inner`, as over the cells of a block. Short ones round much
arithmetic do so that lanes fill: each counter is then a digit of the one that is left, and what stood between
the loops, which only computes, is done in each iteration.
"""

from __future__ import annotations

from functools import cache
from math import prod

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.bodies import insert_before, walk
from sparsefield.numba_ext.ir.forms import form_of, terms_of
from sparsefield.numba_ext.ir.statements import Region, Statement, Turns, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import has_loaded_end, most_trips, trips
from sparsefield.numba_ext.passes.costs.work import breaks
from sparsefield.tracing.operations import ACCESSES, ACTIVATIONS, LOOPS, PURE


def _length(loop: Statement) -> int:
    """Of a `for` from 0 in steps of 1 that has a body and no `break`, and otherwise 0."""
    begin, end, step = [arg.constant for arg in loop.args] if loop.code == "for" else [None] * 3
    return max(end or 0, 0) if (begin, step) == (0, 1) and loop.bodies[0] and not breaks(loop) else 0


def _take_over(loops: list[Statement], counter: Value, body: list[Statement]) -> list[Statement]:
    """The first loop runs for them all. Iterations that differ in its counter differ in an old one.

    Gives what finds its new bounds.
    """
    top, known = loops[0], [loop.independence for loop in loops if loop.independence]
    apart = frozenset.intersection(*[each.apart for each in known] or [frozenset()])
    top.independence = known[-1]._replace(apart=apart, keys={}) if len(known) == len(loops) else None
    width, before = prod(map(_length, loops[1:])), Writer([], top.site)
    if not _length(top):
        top.turns, top.turns_each = Turns(trips(top) * width, most_trips(top) * width), top.turns_each * width
    for side, bound in enumerate(top.args[:2]):
        is_known = bound.constant is not None
        top.args[side] = constant(bound.low * width) if is_known else before.sum([(bound, width)])
        top.args[side].low, top.args[side].high = bound.low * width, bound.high * width
    counter.low, counter.high = top.result.low * width, (top.result.high + 1) * width - 1
    top.result, top.bodies, counter.source = counter, (body,), top
    return before.out


def _collapse_pair(outer: Statement) -> list[Statement]:
    (begin, end, step), width = outer.args, len(outer.bodies[0]) == 1 and _length(outer.bodies[0][0])
    reach = max(abs(limit) for bound in (begin, end) for limit in (bound.low, bound.high))
    if not width or step.constant != 1 or reach * width >= 1 << 62 or breaks(outer) or has_loaded_end(outer):
        return []
    (inner,) = outer.bodies[0]
    users = [s for s in walk(inner.bodies[0]) if outer.result in s.args or inner.result in s.args]
    sums = [dict(terms_of(s)) if s.code == "affine" else {} for s in users]
    if all(terms.pop(outer.result, None) == width * terms.get(inner.result, 0) for terms in sums):
        for statement, terms in zip(users, sums, strict=True):
            statement.args, statement.affine = list(terms), (tuple(terms.values()), statement.affine[1])
        for value in [statement.result for statement in walk(inner.bodies[0]) if statement.result]:
            if value.form:
                terms = dict(value.form[0])
                terms.pop(outer.result, None)
                value.form = tuple(terms.items()), value.form[1]
        return _take_over([outer, inner], inner.result, inner.bodies[0])
    return []


def _short_nest(top: Statement) -> list[Statement]:
    """The short loops from this one inwards, each of which ends the body of the one before."""
    loops: list[Statement] = []
    while 0 < _length(top) < table.FULL_ROW:
        loops.append(top)
        *before, top = top.bodies[0]
        if not all(statement.code in PURE for statement in before):
            break
    return loops


def _fills_lanes(loops: list[Statement]) -> bool:
    if len(loops) < 2 or prod(map(_length, loops)) > table.COLLAPSED_TURNS:
        return False
    inner = list(walk(loops[-1].bodies[0]))
    floats = sum(1 + (s.code == "fma") for s in inner if s.code in PURE and s.result.dtype.is_float)
    is_heavy = floats >= max(table.COLLAPSED_FLOATS, table.COLLAPSED_FLOAT_SHARE * len(inner))
    return is_heavy and not any(s.code in LOOPS or s.code in ACTIVATIONS for s in inner)


def _offset_in_turns(offset: Value, loops: list[Statement], turn: Value, writer: Writer) -> Value:
    """Where cells lie in the order of the turns, as in a block, their offset needs no digits."""
    terms, shift = dict(form_of(offset)[0]), form_of(offset)[1]
    stride = terms.get(loops[-1].result, 0)
    if terms != {loop.result: stride * prod(map(_length, loops[n + 1 :])) for n, loop in enumerate(loops)}:
        return offset
    moved = writer.sum([(turn, stride)], shift)
    moved.low, moved.high, moved.form = offset.low, offset.high, (((turn, stride),), shift)
    return moved


def _collapse_into_digits(loops: list[Statement]) -> None:
    writer, turn = Writer([], loops[0].site), Value(i64)
    rest, count = turn, prod(map(_length, loops))
    for loop in reversed(loops):
        writer.define(loop.result, "mod", rest, constant(_length(loop)))
        rest, count = writer.emit("floordiv", i64, rest, constant(_length(loop))), count // _length(loop)
        rest.low, rest.high = 0, count - 1
    in_turns = cache(lambda offset: _offset_in_turns(offset, loops, turn, writer))
    for access in (s for s in walk(loops[-1].bodies[0]) if s.code in ACCESSES):
        access.args[1] = in_turns(access.args[1])
    between = [statement for loop in loops[:-1] for statement in loop.bodies[0][:-1]]
    _take_over(loops, turn, [*writer.out, *between, *loops[-1].bodies[0]])


def _visit(region: Region, body: list[Statement]) -> None:
    for statement in list(body):
        if region.vector_bits and statement.independence and _fills_lanes(loops := _short_nest(statement)):
            region.note(statement, "short nested loops run as one")
            _collapse_into_digits(loops)
        for inner in statement.bodies:
            _visit(region, inner)
        if statement.code == "for" and (bounds := _collapse_pair(statement)):
            insert_before(body, statement, bounds)


def collapse_nests(region: Region) -> None:
    _visit(region, region.body)

"""Start loading ahead in the streams that a processor's own prefetcher follows badly.

These are the rows of a padded list, of which only the starts are used, and cells so large that one round of
lanes touches many lines at once. A prefetch changes nothing and cannot fault, wherever it points. Fields that
fit in a core's cache are left alone.
"""

from __future__ import annotations

from collections import defaultdict
from functools import partial, reduce
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.lanes import displacement, main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.cloning import recomputed
from sparsefield.numba_ext.passes.prefetch import CACHED, LINE, own_bodies
from sparsefield.numba_ext.passes.trips import is_loaded, loose_form, trips
from sparsefield.tracing.operations import ACCESSES, PURE

_ROWS_AHEAD, _CELLS_AHEAD, _MOST_LINES = 4, 16, 6


def _is_large(access: Statement) -> bool:
    return access.attribute.subject >= 0 and not 0 < access.attribute.extent < CACHED


def _sum(writer: Writer, block: Value, factors: dict[Value, int], shift: int) -> Value:
    return writer.emit("affine", i64, block, *factors, attribute=((1, *factors.values()), shift))


def _row_ahead(outer: Statement, inner: Statement, varying: set[Value], writer: Writer) -> dict[Value, Value]:
    """The two counters at the start of a later row. Empty if where that starts depends on what is loaded."""
    later = writer.emit("affine", i64, outer.result, attribute=((1,), _ROWS_AHEAD))
    if not _follows_from(inner.args[0], outer.result, varying):
        return {}
    return {outer.result: later, inner.result: recomputed(inner.args[0], {outer.result: later}, writer.out)}


def _follows_from(value: Value, counter: Value, varying: set[Value], depth: int = 6) -> bool:
    if value is counter or value not in varying:
        return True
    source = value.source
    is_cheap = depth > 0 and source.code in PURE and source.operation.cost == 1
    return is_cheap and all(_follows_from(arg, counter, varying, depth - 1) for arg in source.args)


def _prefetch_row(inner: Statement, start: Value, step: int, size: int, before: Writer) -> None:
    """Wide entries go one in each turn: fetching only a row's start keeps the processor from following it."""
    if step >= LINE // 4:
        each, origin = Writer([], inner.site), _sum(before, start, {inner.args[0]: -step}, 0)
        each.emit("prefetch", None, _sum(each, origin, {inner.result: step}, 0), attribute=False)
        inner.bodies[0][:0] = each.out
        return
    used = before.emit("affine", i64, *inner.args[:2], attribute=((-step, step), 0))
    for gap in range(0, min(size, _MOST_LINES * LINE), LINE):
        address = before.emit("add", i64, start, before.emit("min", i64, used, constant(gap)))
        before.emit("prefetch", None, address, attribute=False)


def _later_rows(outer: Statement, inner: Statement, varying: set[Value]) -> list[Statement]:
    """For each padded list that `inner` walks: as much of a later row as it uses of this one."""
    writer, lists = Writer([], inner.site), {}
    for load, is_repeated in main_path(inner.bodies[0]):
        if load.code == "load" and not is_repeated and _is_large(load):
            lists[load.args[0], form_of(load.args[1])[0]] = displacement(load)
    ahead, is_needed = _row_ahead(outer, inner, varying, writer), False
    for (block, terms), shift in lists.items() if ahead else ():
        step, row = dict(terms).get(inner.result, 0), dict(terms).get(outer.result, 0)
        if inner.args[0] in varying:
            # A row whose length was passed in is taken to be long.
            row += step * dict(loose_form(inner.args[0])[0]).get(outer.result, _MOST_LINES * LINE)
        is_fixed = varying.isdisjoint({block, *dict(terms)} - set(ahead))
        if is_fixed and 0 < step <= LINE and row >= max(2 * LINE, 6 * step):
            start = _sum(writer, block, {ahead.get(atom, atom): factor for atom, factor in terms}, shift)
            _prefetch_row(inner, start, step, row, writer)
            is_needed = True
    return writer.out if is_needed else []


def _prefetch_rows(region: Region, outer: Statement, varying: set[Value]) -> None:
    for body in own_bodies(outer.bodies[0]):
        for inner in [s for s in body if s.code == "for" and is_loaded(s.args[1])]:
            if added := _later_rows(outer, inner, varying):
                region.note(inner, "later rows of the list that this loop walks are prefetched")
                body[body.index(inner) : body.index(inner)] = added


def _later_cells(writer: Writer, counter: Value, step: int, accesses: list[Statement]) -> None:
    """Of several streams through one field, only the one that is furthest on meets new memory.

    Scalar code walks a single stream of small cells evenly enough for the processor, so that one is left to
    loops in lanes.
    """
    starts: dict[Any, int] = {}
    for access in sorted(accesses, key=displacement):
        starts[tuple(term for term in form_of(access.args[1])[0] if term[0] is not counter)] = displacement(
            access
        )
    ends = [_sum(writer, accesses[0].args[0], dict(terms), shift) for terms, shift in starts.items()]
    furthest, is_written = (
        reduce(partial(writer.emit, "max", i64), ends),
        any(s.code != "load" for s in accesses),
    )
    gaps = {(max(starts.values()) - displacement(access)) % step // LINE * LINE for access in accesses}
    for gap in sorted(gaps)[:_MOST_LINES]:
        address = _sum(writer, furthest, {counter: step}, _CELLS_AHEAD * step - gap)
        writer.emit("prefetch", None, address, attribute=is_written)
        writer.out[-1].flag = "for lanes" if len(starts) == 1 and step < 2 * LINE else ""


def _prefetch_cells(loop: Statement, varying: set[Value]) -> None:
    streams, writer = defaultdict(list), Writer([], loop.site)
    for access in (s for body in own_bodies(loop.bodies[0]) for s in body if s.code in ACCESSES):
        factors = dict(form_of(access.args[1])[0])
        step = factors.pop(loop.result, 0)
        if (
            _is_large(access)
            and LINE // 2 <= step <= _MOST_LINES * LINE
            and varying.isdisjoint([access.args[0], *factors])
        ):
            streams[access.args[0], step].append(access)
    for (_, step), accesses in streams.items():
        _later_cells(writer, loop.result, step, accesses)
    loop.bodies[0][:0] = writer.out


def prefetch_streams(region: Region) -> None:
    loops = [s for s, _ in main_path(region.body) if s.code == "for"] if region.vector_bits else []
    for loop in [loop for loop in loops if trips(loop) > _CELLS_AHEAD]:
        varying = {statement.result for statement in walk([loop])}
        _prefetch_rows(region, loop, varying)
        _prefetch_cells(loop, varying)

"""Start loading the cells that a later iteration will reach through a loaded index, as in `x[ids[i]]`.

A prefetch changes nothing and cannot fault. The index is read ahead only within the readable margin of its
field, or within the loop's own range. Fields that fit in a core's cache are left alone.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.effects import form_of, summarise
from sparsefield.numba_ext.ir.lanes import displacement, is_fallback, main_path
from sparsefield.numba_ext.ir.statements import TRUE, Region, Statement, Value, Writer, constant
from sparsefield.numba_ext.passes.cloning import recomputed
from sparsefield.numba_ext.passes.trips import is_loaded, trips
from sparsefield.tracing.operations import ACCESSES, LOOPS, PURE

_AHEAD, LINE, _MOST_LINES = 16, 64, 12
# The size up to which a field is left alone: by a long loop, and by one over a few neighbours.
CACHED, _NEARLY_CACHED = 2 << 20, 16 << 20


def _sources(value: Value, varying: set[Value], depth: int = 4) -> set[Value] | None:
    """The loads in the loop that a value is computed from, or None if it depends on more."""
    if value not in varying:
        return set()
    if value.source.code == "load":
        return {value}
    if value.source.code not in PURE or not depth:
        return None
    parts = [_sources(arg, varying, depth - 1) for arg in value.source.args]
    return None if None in parts else set().union(*filter(None, parts))


def _offset_ahead(index: Statement, loop: Statement, stride: int, writer: Writer) -> Value | None:
    about, offset = index.attribute, index.args[1]
    if _AHEAD * abs(stride) < about.margin:
        return writer.emit("affine", i64, offset, attribute=((1,), _AHEAD * stride))
    if index.args[2] is not TRUE or about.is_settled or not about.is_checked or is_loaded(loop.args[1]):
        return None
    rest = writer.emit("affine", i64, loop.args[1], loop.result, attribute=((1, -1), -1))
    steps = writer.emit("min", i64, rest, constant(_AHEAD))
    return writer.emit("affine", i64, offset, steps, attribute=((1, stride), 0))


def _prefetches(index: Statement, loop: Statement, targets: list[Statement], stride: int) -> list[Statement]:
    writer = Writer([], index.site)
    if (offset := _offset_ahead(index, loop, stride, writer)) is None:
        return []
    later = writer.emit(
        "load", index.result.dtype, index.args[0], offset, index.args[2], attribute=index.attribute
    )
    replaced, cells = {index.result: later}, defaultdict(list)
    for access in targets:
        cells[access.args[0], form_of(access.args[1])[0]].append(access)
    for first, *others in (sorted(accesses, key=displacement) for accesses in cells.values()):
        is_written = any(access.code != "load" for access in (first, *others))
        offset, gaps = recomputed(first.args[1], replaced, writer.out), [0]
        for gap, following in itertools.pairwise(
            [displacement(s) - displacement(first) for s in (first, *others)] + [1 << 62]
        ):
            if gap - gaps[-1] >= LINE or (following - gap >= LINE and gap - gaps[-1] >= LINE // 4):
                gaps.append(gap)
        for gap in gaps[:_MOST_LINES]:
            shift = first.attribute.at + gap
            address = writer.emit("affine", i64, first.args[0], offset, attribute=((1, 1), shift))
            writer.emit("prefetch", None, address, attribute=is_written)
    return writer.out


def own_bodies(body: list[Statement]) -> Iterator[list[Statement]]:
    """A loop's body and those within it that are neither inner loops nor checked copies."""
    yield body
    for statement in body:
        for arm, inner in enumerate(() if statement.code in LOOPS else statement.bodies):
            if not is_fallback(statement, arm):
                yield from own_bodies(inner)


def _prefetch_in(region: Region, loop: Statement) -> None:
    inner = [statement for statement, _ in main_path(loop.bodies[0])]
    varying, targets = {loop.result} | {statement.result for statement in inner}, defaultdict(list)
    cached = CACHED if trips(loop) > _AHEAD else _NEARLY_CACHED
    for access in inner:
        if access.code in ACCESSES and access.args[0] not in varying and access.attribute.subject >= 0:
            loads = _sources(access.args[1], varying)
            if loads and len(loads) == 1 and not 0 < access.attribute.extent < cached:
                targets[loads.pop().source].append(access)
    for body in own_bodies(loop.bodies[0]) if targets else ():
        for index in [s for s in body if s in targets and s.attribute.space not in loop.effects.writes]:
            terms = dict(form_of(index.args[1])[0])
            if (stride := terms.pop(loop.result, 0)) and varying.isdisjoint([index.args[0], *terms]):
                if added := _prefetches(index, loop, targets[index], stride):
                    region.note(targets[index][0], "cells of {} are prefetched through their loaded index")
                    body[body.index(index) : body.index(index)] = added


def prefetch_indirect(region: Region) -> None:
    if region.vector_bits:
        summarise(region.body)
        for loop in [statement for statement, _ in main_path(region.body) if statement.code == "for"]:
            _prefetch_in(region, loop)

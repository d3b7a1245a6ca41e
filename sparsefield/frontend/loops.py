"""The run-time `for` loops: over ranges, arrays, and the active cells of a field or a node."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from sparsefield.dtypes import DataType, i32, i64
from sparsefield.fields import listing
from sparsefield.fields.field import Field
from sparsefield.fields.layout import ITEMS, Level, ravel, unravel
from sparsefield.fields.nodes import SNode
from sparsefield.frontend import raw
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.boxes import Axis, nested, quotient, spread
from sparsefield.frontend.calls import Range
from sparsefield.frontend.control import counting, when
from sparsefield.frontend.markers import grouped, ndrange, parallel
from sparsefield.frontend.parameters import context, site_of, tree_operand
from sparsefield.frontend.program import Iteration, active
from sparsefield.frontend.variables import converted, declare
from sparsefield.values.scalar import (
    Scalar,
    binary,
    bounded,
    effect,
    emit,
    report,
    resolve,
    select,
    typed,
    unary,
)

_WARP = 32


def runs_at_run_time(source: Any) -> bool:
    return isinstance(source, range | Range | ndrange | grouped | parallel | Array | Field | SNode)


def _bound(given: Any) -> Any:
    if not isinstance(given, Scalar):
        return int(converted(given, i64).value or 0)
    return given if given.dtype in (i32, i64) else converted(given, i64 if given.dtype.bits == 64 else i32)


def _index_type(*bounds: Any) -> DataType:
    is_wide = any(b.dtype is i64 if isinstance(b, Scalar) else not i32.min <= b <= i32.max for b in bounds)
    return i64 if is_wide else resolve(int)


def _axis(begin: Any, end: Any) -> Axis:
    lowest = begin.dtype.min if isinstance(begin, Scalar) else begin
    highest = end.dtype.max if isinstance(end, Scalar) else end
    begin, end = (typed(bound, i64) if isinstance(bound, Scalar) else bound for bound in (begin, end))
    return Axis(begin, end, lowest, highest - 1)


class _Loop:
    """Opens the nested regions of one `for` on a stack, and gives its indices."""

    def __init__(self, stack: ExitStack, label: int, is_parallel: bool) -> None:
        self.enter, self.stack = stack.enter_context, stack
        self.label, self.is_parallel = label, is_parallel
        self.worker: Any = None
        self.axes: list[Axis] = []
        self.coordinates: list[Any] = []

    def box(self, axes: list[Axis], **options: Any) -> list[Any]:
        if not self.is_parallel:
            return self.enter(nested(axes or [Axis.upto(1)], self.label))[: len(axes)]
        indices, self.worker = self.enter(spread(axes or [Axis.upto(1)], **options))
        return indices[: len(axes)]

    def position(self) -> Any:
        """The iteration's number in row-major order."""
        steps = [index - axis.begin for index, axis in zip(self.coordinates, self.axes, strict=True)]
        return ravel(steps, [axis.extent for axis in self.axes])

    def ranges(self, bounds: list[tuple[Any, Any]], is_heavy: bool = False) -> list[Any]:
        pairs = [(_bound(begin), _bound(end)) for begin, end in bounds]
        self.axes = [_axis(*pair) for pair in pairs]
        self.coordinates = self.box(self.axes, is_heavy=is_heavy)
        return [typed(index, _index_type(*pair)) for index, pair in zip(self.coordinates, pairs, strict=True)]

    def stepping(self, source: Any) -> list[Any]:
        start, stop, step = map(_bound, (source.start, source.stop, source.step))
        if not isinstance(step, Scalar) and step == 1:
            return self.ranges([(start, stop)])
        dtype, fixed = _index_type(start, stop, step), _axis(start, stop)
        if isinstance(step, Scalar) or step == 0:
            report(step != 0, "step", "")
            step = typed(step, i64)
        span = select(step > 0, fixed.end - fixed.begin, fixed.begin - fixed.end)
        count = quotient(binary("max", span + abs(step) - 1, 0), abs(step))
        self.ranges([(0, count)])
        index = typed(self.coordinates[0], i64) * step + fixed.begin
        return [typed(bounded(index, dtype.min, dtype.max), dtype)]

    def cells(self, node: SNode, offset: tuple[int, ...]) -> list[Any]:
        level = node.level
        anchor, operand = level.anchor, tree_operand(node.tree)[0]
        dense = level.path[len(anchor.path) :]
        steps = [Axis.upto(size) for inner in dense for size in inner.sizes if size > 1]
        at, taken, run = ([], self.box(steps), []) if anchor.is_root else self._anchors(node, anchor, steps)
        remaining = iter(taken)
        for inner in dense:
            corner = inner.first_in(inner.parent, at)
            at = [c + next(remaining) if size > 1 else c for c, size in zip(corner, inner.sizes, strict=True)]
        self.coordinates = [typed(coordinate, i64) for coordinate in at]
        self.axes = [Axis.upto(extent) for extent in level.shape]
        if not anchor.is_root:
            effect("active", *self.coordinates, *run, attribute=(operand, level.number, active().subject()))
        ends = [start + extent for start, extent in zip(offset, level.shape, strict=True)]
        dtype = _index_type(*offset, *ends)
        return [
            typed(c + start if start else c, dtype) for c, start in zip(self.coordinates, offset, strict=True)
        ]

    def _listing(self, node: SNode, anchor: Level) -> Any:
        """A parallel loop uses the tree's own listing. A serial one may be nested, so it takes a copy."""
        program = active()
        operand, tree = tree_operand(node.tree)
        if self.is_parallel:
            effect("list", attribute=(operand, anchor.number, program.subject()))
            return self._read(tree + (anchor.listing + ITEMS))
        effect("observe", attribute=operand)
        items = listing.snapshot(anchor, tree, context(), site_of(program.subject()))
        program.snapshots.append(items)
        self.stack.callback(lambda: raw.extern("free", program.snapshots.pop()))
        return items

    def _read(self, address: Any, ok: Any = True) -> Scalar:
        return emit("item", i64, address, typed(ok), attribute=self.label)

    def _anchors(
        self, node: SNode, anchor: Level, steps: list[Axis]
    ) -> tuple[list[Any], list[Any], list[Any]]:
        """An active cell of the anchor, the steps within it, and for a list where its run began."""
        items = self._listing(node, anchor)
        listed = Axis(0, bounded(self._read(items, items != 0), 0, 1 << 40), 0, 1 << 40)
        is_flat = self.is_parallel and active().on_device
        lanes = {"pointer": [], "bitmasked": [min(64, anchor.count)], "dynamic": [_WARP]}[anchor.kind]
        together = [*map(Axis.upto, lanes), *steps] if is_flat or not lanes else []
        item, *taken = self.box([listed, *together], block_limit=1024)
        key, extra = (self._read(items + (item + 1) * listing.ITEM + at) for at in (0, 8))
        if anchor.kind == "pointer":
            return _cell_at(key, anchor.shape), taken, []
        if anchor.kind == "dynamic":
            *above, first = _cell_at(key, anchor.shape)
            end = bounded(first + extra, 0, anchor.count)
            index = self.enter(counting(first + taken[0], end, _WARP) if is_flat else counting(first, end))
            return [*above, index], [], [first]
        if is_flat:
            bit, *taken = taken
            self.enter(when(extra >> bit & 1))
        else:
            bit = self._set_bits(extra)
        corner = anchor.first_in(anchor.parent, _cell_at(key // anchor.words, anchor.parent.shape))
        local = _cell_at(key % anchor.words * 64 + bit, anchor.sizes)
        return list(map(operator.add, corner, local)), taken if is_flat else self.enter(nested(steps)), []

    def _set_bits(self, bits: Scalar) -> Any:
        rest = declare(bits)
        self.enter(counting(0, unary("popcnt", bits)))
        bit = unary("popcnt", (rest & -rest) - 1)
        rest.store(rest & rest - 1)
        return bit


def _cell_at(position: Any, shape: tuple[int, ...]) -> list[Any]:
    coordinates = unravel(bounded(position, 0, prod(shape) - 1), shape)
    return [bounded(c, 0, extent - 1) for c, extent in zip(coordinates, shape, strict=True)]


def release_snapshots(kept: int) -> None:
    """Free the listings of the serial struct-fors that a `return` jumps out of."""
    for items in active().snapshots[kept:]:
        raw.extern("free", items)


def _is_parallel(source: Any) -> bool:
    program = active()
    is_serialized, program.serialize_next = program.serialize_next, False
    if program.is_routine:
        return isinstance(source, parallel) and program.at_top
    if is_serialized:
        program.note("loop is serial: loop_config asked for it")
    elif program.at_top:
        program.note("loop is parallel")
    elif program.iteration is None:
        program.note("loop is serial: it is under a run-time condition or loop, or follows an early return")
    return program.at_top and not is_serialized


def _open(loop: _Loop, source: Any) -> list[Any]:
    if isinstance(source, range | Range):
        return loop.stepping(source)
    if isinstance(source, ndrange):
        return loop.ranges(source.bounds)
    if isinstance(source, parallel):
        return loop.ranges([(0, source.count)], is_heavy=True)
    if isinstance(source, Array):
        return loop.ranges([(0, extent) for extent in source.shape])
    if isinstance(source, SNode):
        return loop.cells(source, (0,) * len(source.shape))
    if isinstance(source, Field):
        return loop.cells(source.snode, source.offset)
    raise TypeError(f"grouped takes a field, an array or an ndrange, not {type(source).__name__}")


@contextmanager
def over(source: Any, label: int) -> Iterator[tuple[list[Any], bool]]:
    """The body of a loop: its indices, and whether it is parallel."""
    program = active()
    source = source.source if isinstance(source, grouped) else source
    is_parallel = _is_parallel(source)
    if is_parallel:
        collect_garbage()
    with ExitStack() as stack:
        loop = _Loop(stack, label, is_parallel)
        index = _open(loop, source)
        if is_parallel:
            effect("owns", *[typed(coordinate, i64) for coordinate in loop.coordinates])
            program.iteration = Iteration(program.gap(), loop.worker, loop.position)
        yield index, is_parallel
    if is_parallel:
        program.iteration = None
        program.no_activate.clear()
        collect_garbage()


def collect_garbage() -> None:
    """Between loops, free the blocks that the code before has deactivated."""
    program = active()
    for operand in sorted(program.deactivated):
        effect("collect", attribute=operand)
    program.deactivated.clear()

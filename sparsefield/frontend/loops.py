"""The run-time `for` loops: over ranges, arrays, and the active cells of a field or a node.

A loop is recorded whole, as a `box` of indices or the `cells` of a level. `passes.schedule` splits it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sparsefield.dtypes import DataType, i32, i64
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.calls import Range
from sparsefield.frontend.markers import grouped, ndrange, parallel
from sparsefield.frontend.storage import Cells, Sequenced, Walkable
from sparsefield.tracing.program import Iteration, Region, active
from sparsefield.values.control import counting
from sparsefield.values.locals import converted
from sparsefield.values.positions import quotient, ravel
from sparsefield.values.scalar import (
    Index,
    Scalar,
    binary,
    bounded,
    effect,
    emit,
    report,
    resolve,
    select,
    typed,
)


def runs_at_run_time(source: Any) -> bool:
    return isinstance(source, range | Range | ndrange | grouped | parallel | Array | Walkable | Sequenced)


def _bound(given: Any) -> Any:
    if not isinstance(given, Scalar):
        return int(converted(given, i64).value or 0)
    return given if given.dtype in (i32, i64) else converted(given, i64 if given.dtype.bits == 64 else i32)


def _index_type(*bounds: Any) -> DataType:
    is_wide = any(b.dtype is i64 if isinstance(b, Scalar) else not i32.min <= b <= i32.max for b in bounds)
    return i64 if is_wide else resolve(int)


def _wide(bound: Index) -> Index:
    return typed(bound, i64) if isinstance(bound, Scalar) else bound


def _limits(begin: Index, end: Index) -> tuple[int, int]:
    """The lowest and the highest index that such bounds allow."""
    lowest = begin.dtype.min if isinstance(begin, Scalar) else begin
    return lowest, (end.dtype.max if isinstance(end, Scalar) else end) - 1


class _Loop:
    """Opens the body of one `for` on a stack, and gives its indices."""

    def __init__(self, stack: ExitStack, label: int, is_parallel: bool) -> None:
        self.enter, self.label, self.is_parallel = stack.enter_context, label, is_parallel
        self.bounds: list[tuple[Index, Index]] = []
        self.coordinates: list[Scalar] = []
        self.worker: Scalar | None = None

    def _open(self, code: str, arguments: list[Scalar], *description: Any) -> None:
        program = active()
        body = Region(program.region, is_loop=True)
        effect(code, *arguments, attribute=((self.label, self.is_parallel, *description), body.operations))
        program.tasks += self.is_parallel
        self.enter(program.inside(body))
        self.coordinates = [emit("coordinate", i64, attribute=axis) for axis in range(len(self.bounds))]
        self.worker = emit("worker", i64) if self.is_parallel else None

    def position(self) -> Index:
        """The iteration's number in row-major order."""
        steps = [index - begin for index, (begin, _) in zip(self.coordinates, self.bounds, strict=True)]
        return ravel(steps, [binary("max", end - begin, 0) for begin, end in self.bounds])

    def ranges(self, bounds: list[tuple[Any, Any]], is_heavy: bool = False) -> list[Scalar]:
        pairs = [(_bound(begin), _bound(end)) for begin, end in bounds]
        self.bounds = [(_wide(begin), _wide(end)) for begin, end in pairs]
        if len(pairs) == 1 and not self.is_parallel:
            self.coordinates = [self.enter(counting(*self.bounds[0], label=self.label))]
        else:
            ends = [typed(bound, i64) for pair in self.bounds for bound in pair]
            self._open("box", ends, is_heavy, tuple(_limits(*pair) for pair in pairs))
        return [typed(index, _index_type(*pair)) for index, pair in zip(self.coordinates, pairs, strict=True)]

    def stepping(self, source: range | Range) -> list[Scalar]:
        start, stop, step = map(_bound, (source.start, source.stop, source.step))
        if not isinstance(step, Scalar) and step == 1:
            return self.ranges([(start, stop)])
        dtype, start, stop = _index_type(start, stop, step), _wide(start), _wide(stop)
        if isinstance(step, Scalar) or step == 0:
            report(step != 0, "step", "")
            step = typed(step, i64)
        span = select(step > 0, stop - start, start - stop)
        self.ranges([(0, quotient(binary("max", span + abs(step) - 1, 0), abs(step)))])
        return [typed(bounded(self.coordinates[0] * step + start, dtype.min, dtype.max), dtype)]

    def cells(self, source: Cells) -> list[Scalar]:
        self.bounds, offset = [(0, extent) for extent in source.shape], source.offset
        self._open("cells", [], source.operand, source.level, active().subject())
        dtype = _index_type(*offset, *map(operator.add, offset, source.shape))
        return [
            typed(c + start if start else c, dtype) for c, start in zip(self.coordinates, offset, strict=True)
        ]

    def over(self, source: Any) -> list[Scalar]:
        if isinstance(source, range | Range):
            return self.stepping(source)
        if isinstance(source, ndrange):
            return self.ranges(source.bounds)
        if isinstance(source, parallel):
            return self.ranges([(0, source.count)], is_heavy=True)
        if isinstance(source, Array):
            return self.ranges([(0, extent) for extent in source.shape])
        if isinstance(source, Sequenced):
            return source._at(*self.ranges([source.bounds]))
        if isinstance(source, Walkable):
            return self.cells(source._cells())
        raise TypeError(f"grouped takes a field, an array or an ndrange, not {type(source).__name__}")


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


@contextmanager
def over(source: Any, label: int) -> Iterator[tuple[list[Scalar], bool]]:
    """The body of a loop: its indices, and whether it is parallel."""
    program = active()
    source = source.source if isinstance(source, grouped) else source
    is_parallel = _is_parallel(source)
    if is_parallel:
        collect_garbage()
    with ExitStack() as stack:
        loop = _Loop(stack, label, is_parallel)
        index = loop.over(source)
        if is_parallel:
            program.iteration = Iteration(program.gap(), loop.worker, loop.position)
        yield index, is_parallel
    if is_parallel:
        program.tasks += 1
        program.iteration = None
        program.no_activate.clear()
        collect_garbage()


def collect_garbage() -> None:
    """Between loops, free the blocks that the code before has deactivated."""
    program = active()
    for operand in sorted(program.deactivated):
        effect("collect", attribute=operand)
    program.deactivated.clear()

"""The run-time `for` loops: over ranges, arrays, and the active cells of a field or a node.

A loop is recorded whole, as a `box` of indices or the `cells` of a level. `passes.schedule` splits it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from sparsefield.dtypes import DataType, i32, i64, u64
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.markers import grouped, ndrange, parallel
from sparsefield.frontend.ranges import Range, Reversed, bound
from sparsefield.frontend.storage import Cells, Sequenced, Walkable
from sparsefield.tracing.program import Iteration, Region, active
from sparsefield.values.control import counting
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
    return isinstance(
        source, (range, Range, Reversed, ndrange, grouped, parallel, Array, Walkable, Sequenced)
    )


def _index_type(*bounds: Any) -> DataType:
    is_wide = any(b.dtype is i64 if isinstance(b, Scalar) else not i32.min <= b <= i32.max for b in bounds)
    return i64 if is_wide else resolve(int)


def _wide(end: Index) -> Index:
    return typed(end, i64) if isinstance(end, Scalar) else end


def _count(start: Any, stop: Any, step: Any, is_wide: bool) -> Index:
    """The length of a range. The distance between 64-bit bounds needs all 64 bits, so it is unsigned."""
    if not any(isinstance(part, Scalar) for part in (start, stop, step)):
        return max(0, -((start - stop) // step))  # type: ignore[no-any-return]
    if not is_wide:
        span = select(step > 0, stop - start, start - stop)
        return quotient(binary("max", span + abs(step) - 1, 0), abs(step))  # type: ignore[no-any-return]
    start, stop, step = typed(start, i64), typed(stop, i64), typed(step, i64)
    is_rising = step > 0 if step.value is None else step.value > 0
    low, high = select(is_rising, start, stop), select(is_rising, stop, start)
    if step.value in (1, -1):
        # The passes can follow the range of this.
        return binary("min", binary("max", low, high), binary("min", low, 0) + i64.max) - low
    stride = typed(abs(step if step.value is None else step.value), u64)
    count = emit("raw_div", u64, typed(high, u64) - typed(low, u64) - 1, stride) + 1
    return select((low < high) & (step != 0), typed(binary("min", count, i64.max), i64), 0)  # type: ignore[no-any-return]


def _is_far(begin: Index) -> bool:
    """Whether a box may begin so near the ends of i64 that sharing it out would overflow."""
    is_far = begin.dtype is i64 if isinstance(begin, Scalar) else abs(begin) > 1 << 62
    return is_far and not active().is_routine


def _ordered(begin: Index, end: Index) -> tuple[Index, Index]:
    """64-bit bounds whose difference cannot wrap round from an empty range to a full one."""
    if isinstance(end, Scalar) and end.dtype is i64 and (isinstance(begin, Scalar) or begin > 0):
        return _wide(begin), end if active().is_routine else binary("max", typed(begin, i64), end)
    return _wide(begin), _wide(end)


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
        pairs = [(bound(begin), bound(end)) for begin, end in bounds]
        is_plain = len(pairs) == 1 and not self.is_parallel
        if not is_plain and any(_is_far(begin) for begin, _ in pairs):
            steps = self.ranges([(0, _count(*pair, 1, is_wide=True)) for pair in pairs], is_heavy)
            return [
                typed(typed(k, i64) + pair[0], _index_type(*pair))
                for k, pair in zip(steps, pairs, strict=True)
            ]
        self.bounds = [(_wide(begin), _wide(end)) for begin, end in pairs]
        if is_plain:
            self.coordinates = [self.enter(counting(*self.bounds[0], label=self.label))]
        else:
            self.bounds = [_ordered(*pair) for pair in pairs]
            ends = [typed(end, i64) for pair in self.bounds for end in pair]
            self._open("box", ends, is_heavy, tuple(_limits(*pair) for pair in pairs))
        return [typed(index, _index_type(*pair)) for index, pair in zip(self.coordinates, pairs, strict=True)]

    def stepping(self, source: range | Range, is_reversed: bool = False) -> list[Scalar]:
        start, stop, step = map(bound, (source.start, source.stop, source.step))
        if not isinstance(step, Scalar) and step == 1 and not is_reversed:
            return self.ranges([(start, stop)])
        dtype, start, stop = _index_type(start, stop, step), _wide(start), _wide(stop)
        if isinstance(step, Scalar) or step == 0:
            report(step != 0, "step", "")
            step = typed(step, i64)
        count = _count(start, stop, step, is_wide=dtype is i64 and not active().is_routine)
        self.ranges([(0, count)])
        steps = count - 1 - self.coordinates[0] if is_reversed else self.coordinates[0]
        return [typed(bounded(steps * step + start, dtype.min, dtype.max), dtype)]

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
        if isinstance(source, Reversed):
            return self.stepping(source.forwards, is_reversed=True)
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
        program.has_serialized = True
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

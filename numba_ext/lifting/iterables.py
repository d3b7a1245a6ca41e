"""What a lifted `for` runs over: ranges, arrays and rows, their `enumerate` and `zip`, and active cells."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba.core import types

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.types.accesses import Accesses
from sparsefield.numba_ext.types.frame import Unsupported
from sparsefield.numba_ext.types.handles import Cells, RowType, dtype_of
from sparsefield.numba_ext.types.matrices import entry_at, extent_of
from sparsefield.numba_ext.types.operands import ArrayView, View


@dataclass(eq=False)
class Iterator:
    """`current` is what it yields while its loop's body is being lifted."""

    current: Any = None


@dataclass(eq=False, kw_only=True)
class Steps(Iterator):
    """A counter from `start` to `stop`. `item` writes what it yields for one value of that."""

    start: Value
    stop: Value
    item: Callable[[Accesses, Value], Any]


@dataclass(eq=False, kw_only=True)
class Walk(Iterator):
    view: View


def ranged(code: Accesses, bounds: list[Any], kind: Any) -> Steps:
    if kind.dtype not in (types.int32, types.int64):
        raise Unsupported(f"a range of {kind.dtype}")
    given = [code.cast(code.cast(bound, dtype_of(kind.dtype)), i64) for bound in bounds]
    start, stop, step = [constant(0), *given, constant(1)] if len(given) == 1 else [*given, constant(1)][:3]
    if not step.constant:
        raise Unsupported("a range whose step is not a constant")
    if step.constant == 1:
        return Steps(start=start, stop=stop, item=lambda _, counter: counter)
    span, size = (
        code.number("sub", *((stop, start) if step.constant > 0 else (start, stop))),
        abs(step.constant),
    )
    return Steps(
        start=constant(0),
        stop=code.number("floordiv", code.number("add", span, size - 1), size),
        item=lambda inner, counter: inner.number("add", start, inner.number("mul", counter, step)),
    )


def iterator_over(code: Accesses, value: Any) -> Iterator:
    if isinstance(value, Steps):
        return Steps(start=value.start, stop=value.stop, item=value.item)
    if isinstance(value, ArrayView) and len(value.shape) == 1:
        return Steps(start=constant(0), stop=value.shape[0], item=lambda inner, k: inner.item(value, k))
    if isinstance(value, View) and isinstance(value.kind, RowType):
        start, stop = extent_of(value)
        return Steps(start=start, stop=stop, item=lambda inner, k: entry_at(inner, value, k))
    if isinstance(value, View) and isinstance(value.kind, Cells):
        return Walk(view=value)
    raise Unsupported("a loop over something other than a range, a 1-D array, a row or a field")


def _steps(code: Accesses, value: Any) -> Steps:
    if not isinstance(steps := iterator_over(code, value), Steps):
        raise Unsupported("enumerate or zip of a field")
    return steps


def enumerated(code: Accesses, value: Any, first: Any = None) -> Steps:
    steps = _steps(code, value)
    shift = code.number("sub", code.cast(first, i64) if first else 0, steps.start)
    return Steps(
        start=steps.start,
        stop=steps.stop,
        item=lambda inner, counter: (inner.number("add", counter, shift), steps.item(inner, counter)),
    )


def zipped(code: Accesses, values: list[Any]) -> Steps:
    parts = [_steps(code, value) for value in values]
    count, *others = (code.number("sub", part.stop, part.start) for part in parts)
    for other in others:
        count = code.number("min", count, other)
    return Steps(
        start=constant(0),
        stop=count,
        item=lambda inner, k: tuple(part.item(inner, inner.number("add", part.start, k)) for part in parts),
    )

"""Filling a sparse matrix builder. Each thread appends to a lane of its own.

Python runs `A[i, j] += v` as a read, an addition and a write. Here the read gives an entry, adding to that
gives an increment, and only an increment can be written, which appends it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.errors import TypingError
from numba.extending import models, register_model

from sparsefield.dtypes import DataType, f64, i32, i64
from sparsefield.numba_ext.ir.expansion import expand
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.types.accesses import Accesses, flat
from sparsefield.numba_ext.types.handles import BuilderType, EntryType, dtype_of, leaf_types
from sparsefield.numba_ext.types.operands import ArrayView, View
from sparsefield.numba_ext.types.registry import (
    Planned,
    attributes,
    index_length,
    method,
    operation,
    require_number,
)
from sparsefield.routines import triplet_buffers
from sparsefield.routines.kernel_builder import Builder
from sparsefield.tracing.program import active
from sparsefield.values.control import when
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import typed


class IncrementType(types.Type):
    stored_as = types.float64

    def __init__(self) -> None:
        super().__init__("an increment of a builder's entry")


@register_model(IncrementType)
class IncrementModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: IncrementType) -> None:
        super().__init__(manager, kind, ir.DoubleType())


class _Lent(Builder):
    """The kernels' builder, with a lane that was found by the thread's identity."""

    operand = 0

    def __init__(self, dtype: Any, lane: Any, address: Any, *shape: Any) -> None:
        self.dtype, self.lane, self.address = dtype, lane, address
        self.shape = tuple(typed(extent, i32) for extent in shape)

    def _lane(self, subject: int) -> Any:
        return self.lane


def _lend(code: Accesses, view: View, values: list[Value], use: Callable[..., None]) -> None:
    """Expand `use(builder, *values)`, which is written in the kernel language."""
    dtype: DataType = dtype_of(view.kind.scalar)  # type: ignore[assignment]
    address, subject = view.words[0], code.subject(view, 0, "being built")
    entering = triplet_buffers.enter_by_thread, None
    lane = code.once(address, lambda: code.emit("call", i64, address, attribute=entering))

    def write(*given: Any) -> None:
        for _ in range(subject):
            active().subject()
        lane, *words = given[len(values) :]
        with when(lane != 0):
            use(_Lent(dtype, lane, *words), *given[: len(values)])

    code.out += expand(write, [*values, lane, *view.words], code.site, False)


def _push(code: Accesses, view: View, row: Value, column: Value, value: Value) -> None:
    def add(builder: Builder, i: Any, j: Any, amount: Any) -> None:
        builder.add(typed(i, i64), typed(j, i64), amount)

    _lend(code, view, [row, column, code.cast(value, dtype_of(view.kind.scalar))], add)  # type: ignore[arg-type]


def _require_pair(index: Any) -> None:
    if index_length(index) != 2:
        raise TypingError(f"a matrix builder takes 2 indices, not {index_length(index)}")


@attributes
def _shape(matrix: Any, name: str) -> Planned | None:
    if not isinstance(matrix, BuilderType) or name != "shape":
        return None
    return types.UniTuple(types.int64, 2), lambda code, view: view.words[1:3]


@operation(operator.getitem, BuilderType)
def _entry(matrix: BuilderType, index: Any) -> Planned:
    _require_pair(index)
    return EntryType(), lambda code, *_: None


def _increment(is_negated: bool, entry: EntryType, given: Any) -> Planned:
    require_number(given)

    def increment(code: Accesses, _: None, value: Value) -> Value:
        amount = code.cast(value, f64)
        return code.negative(amount) if is_negated else amount

    return IncrementType(), increment


operation(operator.iadd, EntryType)(partial(_increment, False))
operation(operator.isub, EntryType)(partial(_increment, True))


@operation(operator.setitem, BuilderType)
def _add(matrix: BuilderType, index: Any, given: Any) -> Planned:
    _require_pair(index)
    if not isinstance(given, IncrementType):
        raise TypingError("a matrix builder only takes `A[i, j] += value` and `A[i, j] -= value`")

    def add(code: Accesses, view: View, at: Any, amount: Value) -> None:
        row, column = code.index(at)
        _push(code, view, row, column, amount)

    return types.none, add


def _block_width(block: Any) -> int:
    """How many columns a tuple of rows has. A flat tuple is one column."""
    rows = list(block) if isinstance(block, types.BaseTuple) else []
    widths = {len(leaf_types(row)) for row in rows}
    if len(widths) != 1:
        raise TypingError(f"a block is a 2-D array or a tuple of equal rows, not {block}")
    for kind in leaf_types(block):
        require_number(kind)
    return widths.pop()


def _listed(index: Any, count: int | None) -> None:
    """Refuse anything but an integer, a tuple of `count` of them, or a 1-D array of them."""
    is_array = isinstance(index, types.Array) and index.ndim == 1
    if not all(
        isinstance(kind, types.Integer) for kind in ([index.dtype] if is_array else leaf_types(index))
    ):
        raise TypingError(f"add_block takes an integer, or a tuple or 1-D array of them, not {index}")
    if isinstance(index, types.BaseTuple) and len(leaf_types(index)) != count:
        raise TypingError(f"a tuple of indices needs a tuple of rows to match, and {index} has none")


def _add_tuple(code: Accesses, view: View, i: Any, j: Any, entries: Any, width: int) -> None:
    rows, columns, values = code.index(i), code.index(j), flat(entries)

    def add(builder: Builder, *given: Any) -> None:
        row, column = given[: len(rows)], given[len(rows) : -len(values)]
        block = Matrix.of(list(given[-len(values) :]), (len(values) // width, width))
        builder.add_block(
            row if type(i) is tuple else row[0], column if type(j) is tuple else column[0], block
        )

    dtype: DataType = dtype_of(view.kind.scalar)  # type: ignore[assignment]
    _lend(code, view, [*rows, *columns, *[code.cast(value, dtype) for value in values]], add)


def _fits(code: Accesses, view: View, given: Any, count: Value) -> Value:
    """Whether there is an index for each of a block's rows or columns. If not, the shorter is at fault."""
    length = given.shape[0] if isinstance(given, ArrayView) else count
    ok, shorter = code.test("eq", length, count), code.number("min", length, count)
    code.emit("check", None, ok, shorter, shorter, attribute=("entry", code.subject(view, 0, "being built")))
    return ok


def _index_at(code: Accesses, given: Any, position: Value) -> Value:
    if isinstance(given, ArrayView):
        return code.index(code.item(given, position))[0]
    return code.number("add", code.index(given)[0], position)


@method("add_block", BuilderType)
def _add_block(matrix: BuilderType, row: Any, column: Any, block: Any) -> Planned:
    is_array = isinstance(block, types.Array) and block.ndim == 2
    if is_array:
        require_number(block.dtype)
    width = 0 if is_array else _block_width(block)
    _listed(row, None if is_array else len(block))
    _listed(column, None if is_array else width)
    if not is_array and any(isinstance(index, types.Array) for index in (row, column)):
        raise TypingError("with an array of indices, the block must be a 2-D array too")

    def add(code: Accesses, view: View, i: Any, j: Any, entries: Any) -> None:
        if not isinstance(entries, ArrayView):
            return _add_tuple(code, view, i, j, entries, width)
        fits = code.both(_fits(code, view, i, entries.shape[0]), _fits(code, view, j, entries.shape[1]))
        with code.when(fits), code.counting(constant(0), entries.shape[0]) as down:
            with code.counting(constant(0), entries.shape[1]) as across:
                _push(
                    code,
                    view,
                    _index_at(code, i, down),
                    _index_at(code, j, across),
                    code.item(entries, down, across),
                )

    return types.none, add

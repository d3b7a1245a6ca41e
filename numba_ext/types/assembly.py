"""Filling a sparse matrix builder. Each thread appends to a lane of its own.

Python runs `A[i, j] += v` as a read, an addition and a write. Here the read gives an entry, adding to that
gives an increment, and only an increment can be written, which appends it.
"""

from __future__ import annotations

import operator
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


def _push(code: Accesses, view: View, row: Value, column: Value, value: Value) -> None:
    dtype: DataType = dtype_of(view.kind.scalar)  # type: ignore[assignment]
    address, subject = view.words[0], code.subject(view, 0, "being built")
    entering = triplet_buffers.enter_by_thread, None
    lane = code.once(address, lambda: code.emit("call", i64, address, attribute=entering))

    def write(i: Any, j: Any, amount: Any, lane: Any, *words: Any) -> None:
        for _ in range(subject):
            active().subject()
        with when(lane != 0):
            _Lent(dtype, lane, *words).add(typed(i, i64), typed(j, i64), amount)

    code.out += expand(write, [row, column, code.cast(value, dtype), lane, *view.words], code.site, False)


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


@method("add_block", BuilderType)
def _add_block(matrix: BuilderType, row: Any, column: Any, block: Any) -> Planned:
    _require_pair(types.Tuple([row, column]))
    is_array = isinstance(block, types.Array) and block.ndim == 2
    if is_array:
        require_number(block.dtype)
    width = 0 if is_array else _block_width(block)

    def add(code: Accesses, view: View, i: Any, j: Any, entries: Any) -> None:
        top, left = code.index((i, j))

        def push(down: Value, across: Value, value: Value) -> None:
            _push(code, view, code.number("add", top, down), code.number("add", left, across), value)

        if isinstance(entries, ArrayView):
            with code.counting(constant(0), entries.shape[0]) as down:
                with code.counting(constant(0), entries.shape[1]) as across:
                    push(down, across, code.item(entries, down, across))
        else:
            for position, value in enumerate(flat(entries)):
                push(constant(position // width), constant(position % width), value)

    return types.none, add

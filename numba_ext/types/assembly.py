"""Filling a sparse matrix builder. Each thread appends to a lane of its own.

Python runs `A[i, j] += v` as a read, an addition and a write. Here the read gives an entry, adding to that
gives an increment, and only an increment can be written, which appends it.
"""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.extending import models, register_model

from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.handles import BuilderType, leaf_types
from sparsefield.numba_ext.types.registry import (
    Planned,
    attributes,
    index_length,
    method,
    operation,
    require_number,
)
from sparsefield.routines import triplet_buffers


class EntryType(types.Dummy):
    # Numba lowers `+=` on an immutable type as `+`.
    mutable = True

    def __init__(self) -> None:
        super().__init__("an entry of a builder, which only takes += and -=")


class IncrementType(types.Type):
    def __init__(self) -> None:
        super().__init__("an increment of a builder's entry")


register_model(EntryType)(models.OpaqueModel)


@register_model(IncrementType)
class IncrementModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: IncrementType) -> None:
        super().__init__(manager, kind, ir.DoubleType())


def _push(code: Emitter, matrix: BuilderType, handle: Any, index: list[Any], kind: Any, value: Any) -> None:
    builder, (header, *shape), bits = code.builder, code.words(matrix, handle), matrix.scalar.bitwidth
    with code.requiring(code.inside(index, shape), header, "triplet", [*index, *shape]):
        lane = code.call(triplet_buffers.enter_by_thread, None, header)
        with code.allocated(lane, header):
            pattern = builder.bitcast(code.cast(kind, value, matrix.scalar), ir.IntType(bits))
            code.call(
                triplet_buffers.push,
                triplet_buffers.WIDTHS[bits // 8],
                lane,
                header,
                0,
                *index,
                builder.zext(pattern, WORD),
            )
            with builder.if_then(code.has_fault(header, "memory"), likely=False):
                code.out_of_memory(header)


def _require_pair(index: Any) -> None:
    if index_length(index) != 2:
        raise TypingError(f"a matrix builder takes 2 indices, not {index_length(index)}")


@attributes
def _shape(matrix: Any, name: str) -> Planned | None:
    if not isinstance(matrix, BuilderType) or name != "shape":
        return None
    kind = types.UniTuple(types.int64, 2)
    return kind, lambda code, handle: code.pack(kind, iter(code.words(matrix, handle)[1:]))


@operation(operator.getitem, BuilderType)
def _entry(matrix: BuilderType, index: Any) -> Planned:
    _require_pair(index)
    return EntryType(), lambda code, *_: None


def _increment(is_negated: bool, entry: EntryType, given: Any) -> Planned:
    require_number(given)

    def increment(code: Emitter, _: Any, value: Any) -> Any:
        amount = code.cast(given, value, types.float64)
        return code.builder.fneg(amount) if is_negated else amount

    return IncrementType(), increment


operation(operator.iadd, EntryType)(partial(_increment, False))
operation(operator.isub, EntryType)(partial(_increment, True))


@operation(operator.setitem, BuilderType)
def _add(matrix: BuilderType, index: Any, given: Any) -> Planned:
    _require_pair(index)
    if not isinstance(given, IncrementType):
        raise TypingError("a matrix builder only takes `A[i, j] += value` and `A[i, j] -= value`")
    return types.none, lambda code, handle, at, amount: _push(
        code, matrix, handle, code.index(index, at), types.float64, amount
    )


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

    def add(code: Emitter, handle: Any, i: Any, j: Any, entries: Any) -> None:
        context, builder, corner = code.context, code.builder, code.index(row, i) + code.index(column, j)

        def push(steps: Any, kind: Any, value: Any) -> None:
            _push(code, matrix, handle, list(map(builder.add, corner, steps)), kind, value)

        if not is_array:
            for position, leaf in enumerate(code.leaves(block, entries)):
                push(map(WORD, divmod(position, width)), *leaf)
            return
        array = context.make_array(block)(context, builder, entries)
        with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, array.shape), WORD) as steps:
            place = cgutils.get_item_pointer(context, builder, block, array, steps)
            push(steps, block.dtype, context.unpack_value(builder, block.dtype, place, align=1))

    return types.none, add

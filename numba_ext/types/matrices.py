"""A `SparseMatrix` and `Unknowns` in Numba. A matrix's values can change there, and its pattern cannot."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba.core import types
from numba.core.errors import TypingError
from numba.core.imputils import RefType, iternext_impl, lower_builtin
from numba.extending import models, overload, register_model

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.ir.statements import Slot, Value, constant
from sparsefield.numba_ext.types import elements
from sparsefield.numba_ext.types.accesses import Accesses
from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.handles import RowCursorType, RowType, SparseType, UnknownsType
from sparsefield.numba_ext.types.operands import ArrayView, View
from sparsefield.numba_ext.types.registry import (
    Planned,
    attributes,
    index_length,
    lower_plan,
    method,
    operation,
    require_number,
)
from sparsefield.routines.csr_search import search

_NOUN = "that was passed"


def _arrays(view: View) -> list[ArrayView]:
    """The starts of the rows, the columns and the values."""
    return [ArrayView(operand, view.name) for operand in view.operands]


def _checked_row(code: Accesses, view: View, row: Value, column: Value | None = None) -> Value:
    """The row, or -1 and a fault if the index is outside the matrix."""
    shape = view.words[SparseType.ROWS], view.words[SparseType.COLUMNS]
    ok = code.test("inside", row, shape[0])
    ok = ok if column is None else code.both(ok, code.test("inside", column, shape[1]))
    facts = row, column or constant(0), *shape
    code.emit("check", None, ok, *facts, attribute=("triplet", code.subject(view, SparseType.RECORD, _NOUN)))
    return code.emit("select", i64, ok, row, constant(-1))


def _place(code: Accesses, view: View, at: Any) -> Value:
    (row, column), (starts, columns, _) = code.index(at), view.operands
    where = starts.address, columns.address, _checked_row(code, view, row, column), column
    return code.emit("call", i64, *where, attribute=(search, None))


def _load_if(code: Accesses, ok: Value, array: ArrayView, position: Value, dtype: DataType) -> Value:
    slot = Slot(dtype)
    code.emit("set", None, constant(0, dtype), attribute=slot)
    with code.when(ok):
        code.emit("set", None, code.cast(code.item(array, position), dtype), attribute=slot)
    return code.emit("get", dtype, attribute=slot)


def _require_indices(index: Any, count: int) -> None:
    if index_length(index) != count:
        raise TypingError(
            f"this takes {count} {'indices' if count > 1 else 'index'}, not {index_length(index)}"
        )


@operation(operator.getitem, SparseType)
def _read(matrix: SparseType, index: Any) -> Planned:
    _require_indices(index, 2)

    def read(code: Accesses, view: View, at: Any) -> Value:
        place = _place(code, view, at)
        return _load_if(code, code.test("ge", place, 0), _arrays(view)[2], place, matrix.entry)

    return matrix.scalar, read


@operation(operator.setitem, SparseType)
def _write(matrix: SparseType, index: Any, given: Any) -> Planned:
    _require_indices(index, 2)
    require_number(given)

    def write(code: Accesses, view: View, at: Any, value: Value) -> None:
        place, subject = _place(code, view, at), code.subject(view, SparseType.RECORD, _NOUN)
        is_stored = code.test("ge", place, 0)
        code.emit("check", None, is_stored, *code.index(at), attribute=("absent", subject))
        with code.when(is_stored):
            code.item(_arrays(view)[2], place, value=value)

    return types.none, write


@method("fill", SparseType)
def _fill(matrix: SparseType, given: Any) -> Planned:
    require_number(given)

    def fill(code: Accesses, view: View, value: Value) -> None:
        with code.counting(constant(0), view.words[SparseType.STORED]) as place:
            code.item(_arrays(view)[2], place, value=value)

    return types.none, fill


@attributes
def _size(matrix: Any, name: str) -> Planned | None:
    words = {"n": SparseType.ROWS, "m": SparseType.COLUMNS, "nnz": SparseType.STORED}
    if isinstance(matrix, SparseType) and name == "shape":
        return types.UniTuple(types.int64, 2), lambda code, view: (
            view.words[words["n"]],
            view.words[words["m"]],
        )
    if isinstance(matrix, SparseType) and name in words:
        return types.int64, lambda code, view: view.words[words[name]]
    return None


@method("row", SparseType)
def _row(matrix: SparseType, index: Any) -> Planned:
    _require_indices(index, 1)
    kind = RowType(matrix)

    def row(code: Accesses, view: View, at: Any) -> View:
        number, starts = _checked_row(code, view, *code.index(at)), _arrays(view)[0]
        is_inside = code.test("ge", number, 0)
        ends = [_load_if(code, is_inside, starts, code.number("add", number, step), i64) for step in (0, 1)]
        return view._replace(kind=kind, words=(*view.words, *ends))

    return kind, row


def extent_of(row: View) -> tuple[Value, ...]:
    return row.words[-2:]


def entry_at(code: Accesses, row: View, position: Value) -> tuple[Value, Value]:
    _, columns, values = _arrays(row)
    return code.cast(code.item(columns, position), i64), code.item(values, position)


def _entry(row: RowType, position: Any) -> Planned:
    return row.iterator_type.yield_type, entry_at


@operation(len, RowType)
def _row_length(row: RowType) -> Planned:
    return types.int64, lambda code, view: code.number("sub", *extent_of(view)[::-1])


@register_model(RowCursorType)
class _RowCursorModel(models.StructModel):
    def __init__(self, manager: Any, kind: RowCursorType) -> None:
        super().__init__(
            manager, kind, [("row", kind.row), ("position", types.EphemeralPointer(types.int64))]
        )


@lower_builtin("getiter", RowType)
def _getiter(context: Any, builder: Any, typed: Any, values: Any) -> Any:
    code, (kind,), (row,) = Emitter(context, builder), typed.args, values
    cursor = code.struct(typed.return_type)
    cursor.row, cursor.position = row, code.variable(code.words(kind, row)[-2])
    context.nrt.incref(builder, kind, row)
    return cursor._getvalue()


@lower_builtin("iternext", RowCursorType)
@iternext_impl(RefType.UNTRACKED)
def _iternext(context: Any, builder: Any, typed: Any, values: Any, result: Any) -> None:
    code, (kind,) = Emitter(context, builder), typed.args
    cursor = code.struct(kind, values[0])
    position = builder.load(cursor.position)
    is_valid = builder.icmp_signed("<", position, code.words(kind.row, cursor.row)[-1])
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        result.yield_(lower_plan(code, _entry, [kind.row, types.int64], [cursor.row, position]))
        builder.store(builder.add(position, WORD(1)), cursor.position)


@overload(operator.matmul)
def _product(matrix: Any, operand: Any) -> Any:
    """As from Python, the operand is converted to the matrix's dtype."""
    if not isinstance(matrix, SparseType):
        return None
    if not isinstance(operand, types.Array) or operand.ndim not in (1, 2):
        raise TypingError(f"in numba.njit the right operand of @ is a 1-D or 2-D array, not {operand}")
    require_number(operand.dtype)
    real, mismatch = (
        matrix.entry.dtype.type,
        "the right operand of @ needs a row for each column of the matrix",
    )

    def with_vector(matrix: Any, operand: Any) -> Any:
        if len(operand) != matrix.m:
            raise ValueError(mismatch)
        result = np.empty(matrix.n, real)
        for i in range(matrix.n):
            total = real(0)
            for j, value in matrix.row(i):
                total += value * real(operand[np.uint32(j)])
            result[i] = total
        return result

    def with_columns(matrix: Any, operand: Any) -> Any:
        if len(operand) != matrix.m:
            raise ValueError(mismatch)
        result = np.zeros((matrix.n, operand.shape[1]), real)
        for i in range(matrix.n):
            for j, value in matrix.row(i):
                for k in range(operand.shape[1]):
                    result[i, k] += value * real(operand[j, k])
        return result

    return with_vector if operand.ndim == 1 else with_columns


@operation(operator.getitem, UnknownsType)
def _number(unknowns: UnknownsType, index: Any) -> Planned:
    _require_indices(index, len(unknowns.field.level.shape))
    read = elements.read(unknowns.field, index)[1]

    def number(code: Accesses, view: View, at: Any) -> Value:
        stored = read(code, view._replace(kind=unknowns.field, words=view.words[:-1]), at)
        return code.number("sub", code.cast(stored, i64), 1)

    return types.int64, number


@operation(len, UnknownsType)
def _count(unknowns: UnknownsType) -> Planned:
    return types.int64, lambda code, view: view.words[-1]

"""Cells of fields and arrays, as references that a kernel reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.tracing.program import active
from sparsefield.values.locals import atomic_operand, converted
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Reference, Scalar, dtype_of, effect, emit, typed


class Cell(Reference):
    """One scalar of a located cell: place number `place`, `at` bytes into it."""

    __slots__ = ("cell", "operand", "where")

    def __init__(self, cell: Scalar, operand: int, dtype: DataType, place: int, at: int) -> None:
        self.cell, self.operand, self.where = cell, operand, (place, at)
        self.dtype, self.value = dtype, None

    def read(self) -> Scalar:
        return emit("load", self.dtype, self.cell, attribute=self.where)

    def store(self, value: Any) -> None:
        effect("store", self.cell, converted(value, self.dtype), attribute=self.where)
        self._note_write()

    def _note_write(self) -> None:
        program = active()
        program.written.add(self.operand)
        program.changed[self.operand, self.where[0]] = program.clock

    def atomic(self, operator: str, value: Any) -> Scalar:
        if active().is_routine:
            return super().atomic(operator, value)
        operator, operand = atomic_operand(operator, value, self.dtype)
        old = emit("atomic", self.dtype, self.cell, operand, attribute=(*self.where, operator))
        self._note_write()
        return old


def flat_index(key: Any) -> list[Any]:
    """The integers in a subscript, with vectors spread out. `None` indexes a field of no axes."""
    if isinstance(key, Matrix):
        return list(key.entries)
    if isinstance(key, tuple | list) or getattr(key, "ndim", None):
        return [entry for part in key for entry in flat_index(part)]
    return [] if key is None else [key]


def index_values(index: Sequence[Any], count: int, what: str) -> list[Scalar]:
    if len(index) != count:
        form = f"{count} indices" if count > 1 else "one index" if count else "the index None"
        raise IndexError(f"{what} takes {form}, not {len(index)}")
    if any(isinstance(entry, slice) for entry in index):
        raise TypeError(f"{what} cannot be sliced in a kernel; index one cell at a time")
    if any(dtype_of(entry).is_float for entry in index):
        raise TypeError(f"{what} needs integer indices; write int(...) round the index")
    return [typed(entry) if isinstance(entry, Scalar) else typed(entry, i64) for entry in index]

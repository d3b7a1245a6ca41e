"""Cells of fields, as references that a kernel reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.fields.layout import Level
from sparsefield.frontend.parameters import tree_operand
from sparsefield.frontend.program import active
from sparsefield.frontend.variables import atomic_operand, converted
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Reference, Scalar, dtype_of, effect, emit, typed
from sparsefield.values.types import rebuild


class Cell(Reference):
    """One scalar of a located cell: place number `place`, `at` bytes into it."""

    __slots__ = ("cell", "operand", "where")

    def __init__(self, cell: Scalar, operand: int, dtype: DataType, place: int, at: int) -> None:
        self.cell, self.operand, self.where = cell, operand, (place, at)
        self.dtype, self.value = dtype, None

    def read(self) -> Scalar:
        return emit("load", self.dtype, self.cell, attribute=self.where)

    def store(self, value: Any) -> None:
        active().written.add(self.operand)
        effect("store", self.cell, converted(value, self.dtype), attribute=self.where)

    def atomic(self, operator: str, value: Any) -> Scalar:
        program = active()
        if program.is_routine:
            return super().atomic(operator, value)
        program.written.add(self.operand)
        operator, operand = atomic_operand(operator, value, self.dtype)
        return emit("atomic", self.dtype, self.cell, operand, attribute=(*self.where, operator))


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


def locate(tree: Any, level: Level, index: Sequence[Scalar], offset: tuple[int, ...] = ()) -> Scalar:
    """A cell of a level, checked against its shape."""
    program = active()
    operand, _ = tree_operand(tree)
    frozen = tuple(above.number for above in level.path if (operand, above.number) in program.no_activate)
    attribute = operand, level.number, offset, program.subject(detail=offset), frozen
    return emit("cell", i64, *index, attribute=attribute)


def cells_of(field: Any, cells: dict[Any, Scalar], index: Sequence[Scalar] = ()) -> Any:
    """A field's element as references. Components that share a node share one located cell."""
    references = []
    for component in field.components:
        tree, place = component.resolve()
        key = place.level, tree, component.offset
        if key not in cells:
            cells[key] = locate(tree, place.level, index, component.offset)
        operand, number = tree_operand(tree)[0], component.node.declaration.number
        references.append(Cell(cells[key], operand, place.dtype, number, place.offset))
    return rebuild(field.element_type, references)


def subscript(field: Any, index: list[Any]) -> Any:
    return cells_of(field, {}, index_values(index, len(field.shape), "this field"))

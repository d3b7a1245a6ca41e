"""A field's cells as references in a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend.access import Cell, index_values
from sparsefield.routines.level import Level
from sparsefield.tracing.program import active
from sparsefield.values.parameters import tree_operand
from sparsefield.values.scalar import Scalar, emit
from sparsefield.values.types import rebuild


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

"""A field's cells as references in a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.fields.tree import Tree
from sparsefield.frontend.access import Cell, index_values
from sparsefield.frontend.storage import Cells, Walkable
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


class LevelCells(Walkable):
    """A level of a tree as a kernel takes a node."""

    def __init__(self, tree: Tree, number: int) -> None:
        self.tree, self.level = tree, tree.layout.levels[number]
        self.shape = self.level.shape

    def parent(self) -> LevelCells:
        return LevelCells(self.tree, self.level.parent.number)

    def _cells(self) -> Cells:
        return Cells(tree_operand(self.tree)[0], self.level.number, self.shape, (0,) * len(self.shape))

    def scalars(self, index: list[Any]) -> list[Cell]:
        """Each place of one cell."""
        cell = locate(self.tree, self.level, index_values(index, len(self.shape), "this node"))
        operand, places = tree_operand(self.tree)[0], self.tree.layout.places
        return [Cell(cell, operand, places[k].dtype, k, places[k].offset) for k in self.level.places]

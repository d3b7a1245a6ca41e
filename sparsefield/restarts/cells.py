"""Saving a sparse level's active cells, and making just those active again."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from sparsefield.fields import active, bulk_kernels, contents, numbering, sparsity
from sparsefield.fields.references import LevelCells
from sparsefield.fields.tree import Tree
from sparsefield.frontend.markers import static, template
from sparsefield.restarts.archive import Damaged
from sparsefield.routines.level import Level
from sparsefield.runtime.kernel import jit

Constant: Any = template


@jit
def _deactivate(tree: Constant, number: Constant, coordinates: Any) -> None:
    node = static(LevelCells(tree, number))
    for row in range(coordinates.shape[0]):
        sparsity.deactivate(node, [coordinates[row, axis] for axis in static(range(len(node.shape)))])


class ActiveCells:
    """`coordinates` has a row for each active cell of a sparse level, in order; for a list, its last cell."""

    def __init__(self, level: Level, coordinates: np.ndarray) -> None:
        self.level, self.coordinates = level, coordinates.astype(np.int64)
        self.positions = numbering.positions_of(self.coordinates, level.shape)

    @classmethod
    def of(cls, tree: Tree, level: Level) -> ActiveCells:
        return cls(level, numbering.coordinates_of(contents.active_set(tree, level), level.shape))

    @classmethod
    def from_table(cls, level: Level, table: np.ndarray) -> ActiveCells:
        """Of a table from a file."""
        if table.dtype.kind not in "iu" or table.shape[1:] != (len(level.shape),):
            raise Damaged(f"its active cells are {table.dtype} of shape {table.shape}")
        found = cls(level, table)
        if ((found.coordinates < 0) | (found.coordinates >= level.shape)).any():
            raise Damaged(f"it has an active cell outside a node of shape {level.shape}")
        steps = np.diff(found.coordinates[:, : len(level.shape) - level.kind.is_list], axis=0)
        if len(steps) and not (steps.size and (steps[range(len(steps)), (steps != 0).argmax(1)] > 0).all()):
            raise Damaged("its active cells are repeated or out of order")
        return found

    def table(self) -> np.ndarray:
        return self.coordinates.astype(np.min_scalar_type(max(self.level.shape, default=0)))

    def table_shape(self, level: Level) -> tuple[int, ...]:
        """Of the cells of this level, or of a dense one below it."""
        if not self.level.kind.is_list:
            return len(self.coordinates), *level.ratios(self.level)
        count = sum(self.coordinates[:, -1].tolist()) + len(self.coordinates)
        return (count,) if level is self.level else (count, *level.ratios(self.level))

    def _every_cell(self) -> np.ndarray:
        if not self.level.kind.is_list:
            return self.coordinates
        lengths = self.coordinates[:, -1] + 1
        cells = np.repeat(self.coordinates, lengths, axis=0)
        cells[:, -1] = np.arange(len(cells)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return cells

    def cells_of(self, level: Level) -> np.ndarray:
        """The positions of those cells, block by block or list by list."""
        cells, ratios = self._every_cell(), level.ratios(self.level)
        firsts = np.zeros((len(cells), len(ratios)), np.int64)
        for axis, column in enumerate(level.first_in(self.level, list(cells.T))):
            firsts[:, axis] = column
        within = numbering.coordinates_of(np.arange(prod(ratios) if len(firsts) else 0), ratios)
        firsts, within = (numbering.positions_of(rows, level.shape) for rows in (firsts, within))
        return (firsts[:, None] + within).reshape(len(firsts) * len(within), *firsts.shape[1:])  # type: ignore[no-any-return]

    def restore(self, tree: Tree) -> None:
        """Cells that stay active keep what they hold. The levels above must have been restored."""
        level, now = self.level, contents.active_set(tree, self.level)
        if np.array_equal(now, self.positions):
            return
        if level.kind.is_list:
            cells = {inner: self.cells_of(inner) for inner in level.descendants() if inner.places}
            words = {inner: contents.words_at(tree, inner, at) for inner, at in cells.items()}
            active.deactivate_level(tree, level)
            bulk_kernels.activate(tree, level.number, self.positions)
            for inner, at in cells.items():
                bulk_kernels.scatter_words(tree, inner.number, at, words[inner])
            return
        if len(surplus := now[~numbering.among(now, self.positions)]):
            _deactivate(tree, level.number, numbering.coordinates_of(surplus, level.shape))
        bulk_kernels.activate(tree, level.number, self.positions)

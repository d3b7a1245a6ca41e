"""All that a tree's sparse cells hold at one time, to be put back later. The cost follows their number."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from sparsefield.fields import active, bulk_kernels, numbering
from sparsefield.fields.tree import Tree
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import launching


def sparse_levels(tree: Tree) -> list[Level]:
    return [level for level in tree.ready().layout.levels if level.kind.is_sparse]


def active_set(tree: Tree, level: Level) -> np.ndarray:
    """The cells whose activation restores a level. For a list that is its last one."""
    found = active.positions(tree, level)
    if not level.kind.is_list:
        return found
    # Each list begins at index 0, just after the end of the one before.
    return found[np.roll(numbering.coordinates_of(found, level.shape)[:, -1] == 0, -1)]


def activate(tree: Tree, sets: list[np.ndarray]) -> None:
    """`sets` has an `active_set` for each sparse level."""
    for level, positions in zip(sparse_levels(tree), sets, strict=True):
        bulk_kernels.activate(tree, level.number, np.require(positions, np.int64, ["C", "A"]))


def words_at(tree: Tree, level: Level, positions: np.ndarray) -> np.ndarray:
    """A row for each of these cells, with a word for each of the level's places. Zero is the word 0."""
    words = np.empty((len(positions), len(level.places)), np.int64)
    bulk_kernels.gather_words(tree, level.number, positions, words)
    return words


def _columns(level: Level, places: Collection[int]) -> list[int]:
    return [column for column, place in enumerate(level.places) if place in places]


class Contents:
    """`cells` has the positions and the words of each level that has places."""

    def __init__(self, tree: Tree) -> None:
        with launching:
            self.tree, self.sets = tree, [active_set(tree, level) for level in sparse_levels(tree)]
            levels = [level for level in tree.layout.levels if level.places and not level.anchor.is_root]
            found = {level: active.positions(tree, level) for level in levels}
            self.cells = {level: (at, words_at(tree, level, at)) for level, at in found.items()}

    def restore(self, sparing: Collection[int] = ()) -> None:
        """Make just the same cells active, with the same values. The places in `sparing` keep theirs."""
        tree = self.tree
        with launching:
            tables = {level: words.copy() for level, (_, words) in self.cells.items()}
            for level, (positions, _) in self.cells.items():
                if columns := _columns(level, sparing):
                    tables[level][:, columns] = words_at(tree, level, positions)[:, columns]
            for level in sparse_levels(tree):
                if level.parent.anchor.is_root:
                    active.deactivate_level(tree, level)
            activate(tree, self.sets)
            for level, (positions, _) in self.cells.items():
                bulk_kernels.scatter_words(tree, level.number, positions, tables[level])

    def restore_only(self, places: Collection[int]) -> None:
        """Put back what some places held, and activate their cells."""
        with launching:
            for level, (positions, words) in self.cells.items():
                if columns := _columns(level, places):
                    table = words_at(self.tree, level, positions)
                    table[:, columns] = words[:, columns]
                    bulk_kernels.scatter_words(self.tree, level.number, positions, table)

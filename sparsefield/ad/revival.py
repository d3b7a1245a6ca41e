"""Gradients of sparse cells that are deactivated on a tape.

A gradient lies in its own cell. On the way back, adjoints activate whichever cells of such a tree they need,
and each deactivation is done again, since what a cell held before it has no effect after it. At the end the
tree gets back the cells and the values that it had.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from sparsefield.ad.adjoints import DEACTIVATED
from sparsefield.ad.history import gradient_places
from sparsefield.ad.transform.activity import GradientError
from sparsefield.fields import active, numbering
from sparsefield.fields.component import components_of
from sparsefield.fields.contents import Contents, words_at
from sparsefield.fields.tree import Tree
from sparsefield.routines.level import Level


def require_partners_inside(tree: Tree, kind: str) -> None:
    for held in components_of(tree):
        if held and (partner := held.placed_partner(kind)) and not held.node.level.anchor.is_root:
            if partner.node.tree is not tree or partner.node.level.anchor is not held.node.level.anchor:
                raise GradientError(
                    f"cells of a sparse field are deactivated, and its {kind} lies in other cells; "
                    "place the two in one node"
                )


def _levels(tree: Tree) -> dict[Level, list[int]]:
    """The sparse levels that hold gradients, each with their columns among its places."""
    own, levels = gradient_places(tree), [level for level in tree.layout.levels if not level.anchor.is_root]
    found = {level: [column for column, place in enumerate(level.places) if place in own] for level in levels}
    return {level: columns for level, columns in found.items() if columns}


class Revival:
    """`trees` are those that need it. `starts` has the cells that each tree had before its first change."""

    def __init__(self) -> None:
        self.trees: dict[int, Tree] = {}
        self.starts: dict[int, dict[Level, np.ndarray]] = {}

    def before_change(self, tree: Tree) -> None:
        if tree.serial not in self.starts:
            anchors = {level.anchor for level in _levels(tree)}
            self.starts[tree.serial] = {anchor: active.positions(tree, anchor) for anchor in anchors}

    def has_gradients(self, tree: Tree) -> bool:
        return any(
            held and held.placed_partner("grad") and not held.node.level.anchor.is_root
            for held in components_of(tree)
        )

    def add(self, tree: Tree) -> None:
        require_partners_inside(tree, "grad")
        self.before_change(tree)
        self.trees[tree.serial] = tree

    def require_none_lost(self, present: Callable[[Tree], Contents]) -> None:
        """Raise if the loss depends on a cell that was active at the start, and will not be at the end."""
        for tree in self.trees.values():
            for level, columns in _levels(tree).items():
                start, positions = self.starts[tree.serial][level.anchor], active.positions(tree, level)
                positions = positions[~numbering.among(positions, present(tree).cells[level][0])]
                if not len(start) or not len(positions):
                    continue
                coordinates = level.within(
                    level.anchor, list(numbering.coordinates_of(positions, level.shape).T)
                )
                anchors = numbering.positions_of(np.transpose(coordinates), level.anchor.shape)
                words = words_at(tree, level, positions[numbering.among(anchors, start)])
                for column in columns:
                    # Without its sign, a zero is all zeros.
                    if (words[:, column] << 65 - tree.layout.places[level.places[column]].dtype.bits).any():
                        raise GradientError(
                            f"{DEACTIVATED}, though the loss depends on what they held when the tape began; "
                            "deactivate them after the tape, or read them under sf.stop_grad"
                        )

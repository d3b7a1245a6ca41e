"""Declaring trees: axes, nodes, the root and `FieldsBuilder`."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from sparsefield.fields.layout import DEPTH_LIMIT, Level
from sparsefield.fields.tree import Declaration, Tree, living

AXIS_LIMIT = 12


class Axis(NamedTuple):
    number: int


def axes(*numbers: int) -> list[Axis]:
    """Axes by number, for trees of more than four dimensions: `axes(0, 1)` is `ij`."""
    if not all(0 <= operator.index(number) < AXIS_LIMIT for number in numbers):
        raise ValueError(f"axes are numbered 0 to {AXIS_LIMIT - 1}, not {numbers}")
    return [Axis(int(number)) for number in numbers]


def integers(given: Any, what: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    try:
        return tuple(map(operator.index, given if hasattr(given, "__iter__") else [given]))
    except TypeError:
        raise TypeError(f"{what} must be an integer or a sequence of integers, not {given!r}") from None


class SNode:
    """A node of a tree. Its methods add a child and return it; `place` returns the node itself."""

    def __init__(self, above: SNode | None, tree: Tree | None, declaration: Declaration) -> None:
        self._above, self._tree, self.declaration = above, tree, declaration
        self._extents: dict[int, int] = dict(above._extents) if above else {}
        self._depth: int = above._depth + 1 if above else 0
        for axis, size in declaration.split:
            self._extents[axis] = self._extents.get(axis, 1) * size

    @property
    def shape(self) -> tuple[int, ...]:
        """How many of this node's cells the whole tree has along each axis."""
        return tuple(extent for _, extent in sorted(self._extents.items()))

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels up, or None above the root."""
        return self if n == 0 else self._above and self._above.parent(n - 1)

    @property
    def tree(self) -> Tree:
        if self._tree is None:
            raise TypeError("the root has no cells of its own; use one of the nodes under it")
        return self._tree

    @property
    def level(self) -> Level:
        """This node in its tree's layout, or for a place the node that holds it."""
        layout, number = self.tree.ready().layout, self.declaration.number
        return layout.places[number].level if self.declaration.dtype else layout.levels[number]

    def _adopt(self, child: Declaration) -> SNode:
        kind = self.declaration.kind
        if kind == "place" or (kind == "dynamic" and child.kind != "place"):
            raise ValueError(f"a {child.kind} node cannot go under a {kind} node")
        if self.tree.is_destroyed:
            self.tree.check()
        if self.tree.is_frozen:
            raise RuntimeError("this tree is in use, so its layout is fixed; start a new one from sf.root")
        node = SNode(self, self.tree, child)
        self.declaration.children.append(child)
        return node

    def _add(self, kind: str, along: Sequence[Axis], sizes: Any, chunk: int = 0) -> SNode:
        if isinstance(along, Axis) or not all(isinstance(axis, Axis) for axis in along):
            raise TypeError(f"the first argument of {kind} is axes such as sf.i or sf.ij, not {along!r}")
        numbers, sizes = [axis.number for axis in along], integers(sizes, "a node's size")
        sizes = sizes * len(numbers) if len(sizes) == 1 else sizes
        if len(sizes) != len(numbers) or len(set(numbers)) != len(numbers):
            raise ValueError(
                f"{kind} needs distinct axes and one size for each, not {len(numbers)} and {sizes}"
            )
        if min(sizes, default=1) < 1:
            raise ValueError(f"a node's sizes must be positive, not {sizes}")
        if prod(self.shape) * prod(sizes) >= 1 << 62:
            raise ValueError("a tree of 2**62 cells or more cannot be addressed; use a smaller shape")
        if self._depth >= DEPTH_LIMIT:
            raise ValueError(f"nodes nest at most {DEPTH_LIMIT} deep")
        return self._adopt(Declaration(kind, tuple(sorted(zip(numbers, sizes, strict=True))), chunk))

    def dense(self, axes: Sequence[Axis], dimensions: Any) -> SNode:
        """Cells that lie side by side and are all active whenever their parent is."""
        return self._add("dense", axes, dimensions)

    def pointer(self, axes: Sequence[Axis], dimensions: Any) -> SNode:
        """Cells that each take memory only while they are active."""
        return self._add("pointer", axes, dimensions)

    def bitmasked(self, axes: Sequence[Axis], dimensions: Any) -> SNode:
        """Cells that lie side by side, each with a bit that says whether it is active."""
        return self._add("bitmasked", axes, dimensions)

    def dynamic(self, axis: Sequence[Axis], dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells. `chunk_size` is a hint for its first allocation."""
        if len(axis) != 1 or any(used >= getattr(axis[0], "number", 0) for used in self._extents):
            raise ValueError("a dynamic node takes one axis, which comes after every axis above it")
        (capacity,) = integers(dimension, "a list's capacity")
        (wanted,) = integers(32 if chunk_size is None else chunk_size, "chunk_size")
        if wanted < 1:
            raise ValueError(f"chunk_size must be positive, not {wanted}")
        return self._add("dynamic", axis, capacity, 1 << (min(wanted, capacity) - 1).bit_length())

    def place(self, *fields: Any, offset: Any = None) -> SNode:
        """Put fields in each cell, side by side. `offset` is the index of their first cell."""
        from sparsefield.fields.field import Field

        flat = [item for given in fields for item in (given if isinstance(given, list | tuple) else [given])]
        if not all(isinstance(item, Field) for item in flat):
            raise TypeError("place takes fields that were declared without a shape")
        components = [component for field in flat for component in field.components]
        if any(component.node for component in components) or len(set(components)) != len(components):
            raise RuntimeError("a field is placed once; declare it without a shape to place it yourself")
        start = (0,) * len(self.shape) if offset is None else integers(offset, "offset")
        if len(start) != len(self.shape):
            raise ValueError(f"offset {start} needs one entry for each axis of shape {self.shape}")
        holder = self if self._tree else self.dense([], ())
        for component in components:
            declaration = Declaration("place")
            declaration.dtype, declaration.name = component.dtype, component.name
            component.node, component.offset = holder._adopt(declaration), start
        return self

    def deactivate_all(self) -> None:
        """Deactivate every cell of this node and of those under it."""
        from sparsefield.fields.bulk import deactivate_under

        deactivate_under(self)

    @staticmethod
    def at(tree: Tree, number: int) -> SNode:
        """The node of a laid-out tree that has this level number."""
        node = SNode(root, tree, tree.top)
        for level in tree.layout.levels[number].path[2:]:
            node = next(c for c in node.children() if not c.declaration.dtype and c.level is level)
        return node

    def children(self) -> list[SNode]:
        return [SNode(self, self._tree, child) for child in self.declaration.children]

    def __repr__(self) -> str:
        return f"<{self.declaration.kind} node of shape {self.shape}>"


class Root(SNode):
    """Each child of a root starts a tree of its own, which is laid out when it is first used."""

    def __init__(self) -> None:
        super().__init__(None, None, Declaration("root"))
        self._trees: weakref.WeakSet[Tree] = weakref.WeakSet()

    def _adopt(self, child: Declaration) -> SNode:
        tree = Tree(child)
        self._trees.add(tree)
        return SNode(self, tree, child)

    def children(self) -> list[SNode]:
        return [SNode(self, tree, tree.top) for tree in list(self._trees) if not tree.is_destroyed]


root = Root()


class FieldsBuilder(Root):
    """A root of its own, whose fields can be destroyed together."""

    def __init__(self) -> None:
        super().__init__()
        self.finalized = False

    def _adopt(self, child: Declaration) -> SNode:
        if self.finalized:
            raise RuntimeError("this FieldsBuilder is finalized; make a new one")
        return super()._adopt(child)

    def finalize(self, raise_warning: bool = True) -> FieldsBuilder:
        """Fix the layout and reserve the memory. Returns the handle to call `destroy` on."""
        if self.finalized:
            raise RuntimeError("this FieldsBuilder is finalized already")
        for tree in list(self._trees):
            tree.ready()
        self.finalized = True
        return self

    def destroy(self) -> None:
        """Free the memory. Using one of the fields afterwards raises `RuntimeError`."""
        for tree in list(self._trees):
            tree.destroy()


def deactivate_all_snodes() -> None:
    """Deactivate every cell of every tree."""
    for tree in list(living):
        if tree.address and not tree.is_destroyed:
            SNode(root, tree, tree.top).deactivate_all()

"""Declaring trees: axes, nodes, the root and `FieldsBuilder`."""

from __future__ import annotations

import operator
import reprlib
import weakref
from collections.abc import Callable, Sequence
from itertools import islice
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from sparsefield import door
from sparsefield.errors import ArgumentTypeError, NotOffered, UsageValueError
from sparsefield.fields import derivatives
from sparsefield.fields.component import Component
from sparsefield.fields.protocols import is_field
from sparsefield.fields.tree import Declaration, Tree
from sparsefield.frontend.storage import Cells, Walkable
from sparsefield.routines.kinds import KINDS
from sparsefield.routines.kinds.base import Kind
from sparsefield.routines.layout import BYTE_LIMIT, DEPTH_LIMIT, INDEX_LIMIT, SPAN_LIMIT, TOO_LARGE, TOO_WIDE
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import living
from sparsefield.values.parameters import tree_operand
from sparsefield.values.spelling import also_named

if TYPE_CHECKING:
    from sparsefield.fields.describe import Stats

AXIS_LIMIT = 12
_NOT_OFFERED = {"quant_array": "quantised types"}


class Axis(NamedTuple):
    number: int


def axes(*numbers: int) -> list[Axis]:
    """Axes by number, for trees of more than four dimensions: `axes(0, 1)` is `ij`."""
    if not all(0 <= operator.index(number) < AXIS_LIMIT for number in numbers):
        raise ValueError(f"axes are numbered 0 to {AXIS_LIMIT - 1}, not {numbers}")
    return [Axis(int(number)) for number in numbers]


def integers(given: Any, what: str) -> tuple[int, ...]:
    """One integer, or one for each axis, as a tuple."""
    try:
        found = tuple(
            map(operator.index, islice(given, AXIS_LIMIT + 1) if hasattr(given, "__iter__") else [given])
        )
    except TypeError:
        raise ArgumentTypeError(
            f"{what} must be an integer or a sequence of integers, not {reprlib.repr(given)}"
        ) from None
    if len(found) > AXIS_LIMIT:
        raise ValueError(f"there are at most {AXIS_LIMIT} axes, and {what} has more: {reprlib.repr(given)}")
    return found


def _numbers(along: Any, kind: str) -> list[int]:
    if not isinstance(along, Sequence) or not all(isinstance(axis, Axis) for axis in along):
        raise TypeError(f"the first argument of {kind} is axes such as sf.i or sf.ij, not {along!r}")
    return [axis.number for axis in along]


class SNode(Walkable):
    """A node of a tree. Its methods add a child and return it; `place` returns the node itself."""

    def __init__(self, above: SNode | None, tree: Tree | None, declaration: Declaration) -> None:
        self._above, self._tree, self.declaration = above, tree, declaration
        self._extents: dict[int, int] = dict(above._extents) if above else {}
        self._depth: int = above._depth + 1 if above else 0
        self._is_in_list: bool = declaration.is_list or (above is not None and above._is_in_list)
        for axis, size in declaration.split:
            self._extents[axis] = self._extents.get(axis, 1) * size
        self._shape = tuple(extent for _, extent in sorted(self._extents.items()))
        # How many of this node's cells lie in one piece of memory.
        count = prod(size for _, size in declaration.split)
        together = above._together if above else 1
        kind = KINDS.get(declaration.kind, KINDS["dense"])
        self._together: int = kind.together(count, together)
        # How many of its cells share a block, and the most that keys must tell apart in one, down to here.
        span, widest = (above._span * count, above._widest) if above else (1, 1)
        self._span: int = 1 if kind.has_blocks else span
        self._widest: int = max(widest, span) if kind.is_sparse and not kind.spells_cells else widest

    @property
    def shape(self) -> tuple[int, ...]:
        """How many of this node's cells the whole tree has along each axis."""
        return self._shape

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels up, or None above the root."""
        return self if n <= 0 else self._above and self._above.parent(n - 1)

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
        if self.declaration.kind == "place":
            raise ValueError(f"a {child.kind} node cannot go under a place node")
        if self._is_in_list and child.kind not in ("place", "dense"):
            raise ValueError(
                f"a {child.kind} node cannot go under a dynamic node; fields and dense nodes can"
            )
        if self.tree.is_destroyed:
            self.tree.check()
        if self.tree.is_frozen:
            raise RuntimeError("this tree is in use, so its layout is fixed; start a new one from sf.root")
        node = SNode(self, self.tree, child)
        self.declaration.children.append(child)
        return node

    def _add(self, kind: str, along: Sequence[Axis], sizes: Any, chunk: int = 0) -> SNode:
        numbers, sizes = _numbers(along, kind), integers(sizes, "a node's size")
        sizes = sizes * len(numbers) if len(sizes) == 1 else sizes
        if len(sizes) != len(numbers) or len(set(numbers)) != len(numbers):
            raise ValueError(
                f"{kind} needs distinct axes and one size for each, not {len(numbers)} and {sizes}"
            )
        if min(sizes, default=1) < 1:
            raise ValueError(f"a node's sizes must be positive, not {sizes}")
        if self._together * KINDS[kind].least_bytes(prod(sizes)) > BYTE_LIMIT:
            raise ValueError(TOO_LARGE)
        if self._depth >= DEPTH_LIMIT:
            raise ValueError(f"nodes nest at most {DEPTH_LIMIT} deep")
        child = Declaration(kind, tuple(sorted(zip(numbers, sizes, strict=True))), chunk)
        SNode(self, None, child)._check_addressable()
        return self._adopt(child)

    def _check_addressable(self) -> None:
        if max(self.shape, default=0) >= INDEX_LIMIT:
            raise ValueError(f"an axis of 2**62 cells or more cannot be addressed, and {self.shape} has one")
        if prod(self.shape) >= INDEX_LIMIT and self._widest > SPAN_LIMIT:
            raise ValueError(TOO_WIDE)

    @also_named(index="axis")
    def dynamic(self, axis: Sequence[Axis], dimension: int, chunk_size: int | None = None) -> SNode:
        """A list of up to `dimension` cells. `chunk_size` is a hint for its first allocation."""
        numbers = _numbers(axis, "dynamic")
        if len(numbers) != 1 or any(used >= numbers[0] for used in self._extents):
            raise ValueError("a dynamic node takes one axis, which comes after every axis above it")
        (capacity,) = integers(dimension, "a list's capacity")
        (wanted,) = integers(32 if chunk_size is None else chunk_size, "chunk_size")
        if wanted < 1:
            raise ValueError(f"chunk_size must be positive, not {wanted}")
        return self._add("dynamic", axis, capacity, 1 << (min(wanted, capacity) - 1).bit_length())

    def place(self, *fields: Any, offset: Any = None) -> SNode:
        """Put fields in each cell, side by side. `offset` is the index of their first cell."""
        flat = [item for given in fields for item in (given if isinstance(given, list | tuple) else [given])]
        if not all(is_field(item) for item in flat):
            raise TypeError("place takes fields that were declared without a shape")
        components = [component for field in flat for component in field.components]
        for component in components:
            derivatives.make_way(component)
        if any(component.node for component in components) or len(set(components)) != len(components):
            raise RuntimeError("a field is placed once; declare it without a shape to place it yourself")
        start = (0,) * len(self.shape) if offset is None else integers(offset, "offset")
        if len(start) != len(self.shape):
            raise UsageValueError(f"offset {start} needs one entry for each axis of shape {self.shape}")
        if any(abs(first) >= INDEX_LIMIT for first in start):
            raise ValueError(f"an offset of 2**62 or more cannot be addressed, and {start} has one")
        if self._together * sum(component.dtype.size for component in components) > BYTE_LIMIT:
            raise ValueError(TOO_LARGE)
        holder = self if self._tree else self.dense([], ())
        for component in components:
            holder._hold(component, start)
        for kind in ("grad", "dual"):
            derivatives.place_partners(holder, [c for c in components if kind in c.wanted], kind)
        return self

    def _hold(self, component: Component, offset: tuple[int, ...]) -> None:
        declaration = Declaration("place")
        declaration.dtype, declaration.name = component.dtype, component.name
        declaration.background = component.background
        component.settle(self._adopt(declaration), offset)

    def lazy_grad(self) -> None:
        """Give cells to the `grad` of every float field that has been placed under this node."""
        derivatives.place_all(self, "grad")

    def lazy_dual(self) -> None:
        """Give cells to the `dual` of every float field that has been placed under this node."""
        derivatives.place_all(self, "dual")

    def deactivate_all(self) -> None:
        """Deactivate every cell of this node and of those under it."""
        from sparsefield.fields.active import deactivate_under

        deactivate_under(self)

    def dilate(self, n: int = 1) -> None:
        """Activate each cell of this node that is within `n` of an active one along every axis."""
        from sparsefield.fields.dilation import dilate

        dilate(self, n)

    def stats(self) -> Stats:
        """How many of this node's cells are active, and the blocks and bytes in use from here down."""
        from sparsefield.fields.describe import stats

        return stats(self)

    @property
    def ptr(self) -> _Internals:
        return _Internals(self)

    def _children(self) -> list[SNode]:
        return [SNode(self, self._tree, child) for child in self.declaration.children]

    def _cells(self) -> Cells:
        return Cells(tree_operand(self.tree)[0], self.level.number, self.shape, (0,) * len(self.shape))

    if TYPE_CHECKING:
        # `_declaring` makes these.
        def dense(self, axes: Sequence[Axis], dimensions: int | Sequence[int]) -> SNode: ...
        def pointer(self, axes: Sequence[Axis], dimensions: int | Sequence[int]) -> SNode: ...
        def bitmasked(self, axes: Sequence[Axis], dimensions: int | Sequence[int]) -> SNode: ...
        def hash(self, axes: Sequence[Axis], dimensions: int | Sequence[int]) -> SNode: ...

    # A type checker would take every misspelt name for one of these.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _NOT_OFFERED:
                raise NotOffered(f"{name}: sparsefield does not offer {_NOT_OFFERED[name]}")
            return object.__getattribute__(self, name)

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

    def __repr__(self) -> str:
        from sparsefield.fields.describe import outline

        return outline(self)


class _Internals(NamedTuple):
    """What libraries on top of Taichi ask of its native node."""

    node: SNode

    def has_adjoint(self) -> bool:
        return self._has("grad")

    def has_dual(self) -> bool:
        return self._has("dual")

    def _has(self, kind: str) -> bool:
        holder = self.node.declaration.holder
        return bool(holder and (component := holder()) and component.placed_partner(kind))


def _declaring(kind: Kind) -> Callable[..., SNode]:
    def declare(self: SNode, axes: Sequence[Axis], dimensions: Any) -> SNode:
        return self._add(kind.name, axes, dimensions)

    declare.__name__, declare.__qualname__, declare.__doc__ = kind.name, f"SNode.{kind.name}", kind.__doc__
    return also_named(indices="axes")(declare)


# A kind that takes more than axes and sizes has a method of its own above.
for _kind in KINDS.values():
    if _kind.name not in vars(SNode):
        setattr(SNode, _kind.name, _declaring(_kind))


class Root(SNode):
    """Each child of a root starts a tree of its own, which is laid out when it is first used."""

    def __init__(self) -> None:
        super().__init__(None, None, Declaration("root"))
        self._trees: weakref.WeakSet[Tree] = weakref.WeakSet()

    def _adopt(self, child: Declaration) -> SNode:
        tree = Tree(child)
        self._trees.add(tree)
        return SNode(self, tree, child)

    def _children(self) -> list[SNode]:
        trees = sorted(self._trees, key=operator.attrgetter("serial"))
        return [SNode(self, tree, tree.top) for tree in trees if not tree.is_destroyed]


root = Root()


def twin_of(place: SNode) -> SNode:
    """The last of new nodes that have the kinds and sizes of those above a place."""
    node: SNode = root
    for above in reversed([place.parent(n) for n in range(1, len(place.level.path))]):
        assert above is not None
        like = above.declaration
        along, sizes = [Axis(axis) for axis, _ in like.split], [size for _, size in like.split]
        node = getattr(node, like.kind)(along, sizes, *[like.chunk][: like.is_list])
    return node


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
    for tree in sorted(living, key=operator.attrgetter("serial")):
        if not tree.is_destroyed:
            SNode(root, tree, tree.top).deactivate_all()

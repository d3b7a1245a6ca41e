"""Activating and deactivating cells, and working with lists, in kernels and from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from sparsefield.dtypes import i32, i64
from sparsefield.errors import CapacityError
from sparsefield.fields import elements, one_cell, references
from sparsefield.fields.protocols import FieldLike, NodeLike, is_field
from sparsefield.fields.recorded import recorded
from sparsefield.frontend import access, raw
from sparsefield.frontend.storage import Walkable
from sparsefield.frontend.variables import overwrite, snapshot
from sparsefield.routines import cells
from sparsefield.routines.level import Level
from sparsefield.runtime.backend import launching
from sparsefield.tracing.program import active
from sparsefield.values.locals import converted
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import tree_operand
from sparsefield.values.scalar import effect, emit, resolve, tracing, typed
from sparsefield.values.types import conform, leaves


def _node(given: Any) -> NodeLike:
    if not isinstance(given, Walkable):
        raise TypeError(f"expected a node or a field, not {type(given).__name__}")
    return given.snode if is_field(given) else cast(NodeLike, given)


def _at(node: NodeLike, level: Level, index: Any, offset: tuple[int, ...] = ()) -> Any:
    """A checked cell of `level`: a located cell in a kernel, coordinates in Python."""
    if not tracing():
        return list(one_cell.checked(access.flat_index(index), level.shape, offset, "the node"))
    values = access.index_values(access.flat_index(index), len(level.shape), "this node")
    return references.locate(node.tree, level, values, offset)


def _offset(given: Any) -> tuple[int, ...]:
    return given._offset if is_field(given) else ()


def _ask(routine: Any, node: NodeLike, level: Level, at: list[int]) -> int:
    with launching:
        return int(routine(level, node.tree.interpret(), *at))


def _index_type(*values: int) -> Any:
    return resolve(int) if all(i32.min <= value <= i32.max for value in values) else i64


def is_active(node: Any, indices: Any) -> Any:
    """Whether a cell of a node, in the node's own coordinates, is active."""
    offset, node = _offset(node), _node(node)
    at = _at(node, node.level, indices, offset)
    return emit("is_active", i32, at) if tracing() else bool(_ask(cells.is_active, node, node.level, at))


def activate(node: Any, indices: Any) -> None:
    """Activate a cell of a node, and the cells above it."""
    offset, node = _offset(node), _node(node)
    level = node.level
    at = _at(node, level, indices, offset)
    if tracing():
        effect("touch", at)
    else:
        one_cell.activating(node.tree, level, lambda tree: cells.for_writing(level, tree, tree, 0, at))


def deactivate(node: Any, indices: Any) -> None:
    """Deactivate a cell of a pointer or bitmasked node, or empty a list. It then reads as the background."""
    offset, node = _offset(node), _node(node)
    level = node.level
    if not level.kind.is_sparse:
        if not tracing():
            raise TypeError("a dense cell cannot be deactivated; pass the pointer or bitmasked node above it")
        active().warn(
            "a dense cell stays active; to deactivate its block, pass the pointer or bitmasked node"
        )
        return
    if level.kind.is_list:
        at = _list_at(node, indices, offset)
    else:
        at = _at(node, level, indices, offset)
    if not tracing():
        one_cell.deactivate(node.tree, level, at)
        return
    effect("deactivate", at, attribute=level.number)
    if any(inner.pools for inner in level.descendants()):
        active().deactivated.add(tree_operand(node.tree)[0])


def _list_at(node: NodeLike, indices: Any, offset: tuple[int, ...]) -> Any:
    """The cell that holds a list. An index along the list itself, if one is given, is ignored."""
    level, index = node.level, access.flat_index(indices)
    if not level.kind.is_list:
        raise TypeError(f"this needs a dynamic node, not a {level.kind} one; try field.parent()")
    return _at(node, level.parent, index[:-1] if len(index) == len(level.shape) else index, offset[:-1])


def length(node: Any, indices: Any) -> Any:
    """The length of a list."""
    offset, node = _offset(node), _node(node)
    at, level = _list_at(node, indices, offset), node.level
    if tracing():
        return typed(emit("length", i64, at, attribute=level.number), _index_type(level.count))
    return _ask(cells.length, node, level, at)


@recorded("append")
def _append(
    node: NodeLike, indices: Any, offset: tuple[int, ...], places: list[int], scalars: list[Any]
) -> Any:
    at, level, tree = _list_at(node, indices, offset), node.level, node.tree
    targets, start = [tree.layout.places[number] for number in places], offset[-1] if offset else 0
    if tracing():
        values = [converted(scalar, place.dtype) for scalar, place in zip(scalars, targets, strict=True)]
        index = emit("append", i64, at, *values, attribute=(level.number, tuple(places)))
        return typed(index + start, _index_type(level.count, start, start + level.count))
    values = [
        elements.converted(scalar, place.dtype)[0] for scalar, place in zip(scalars, targets, strict=True)
    ]

    def store(address: int) -> int:
        index = cells.length(level, address, *at)
        if index == level.count:
            raise CapacityError(f"the list{at or ''} is full at {index} elements; declare it longer")
        cell = cells.for_writing(level, address, address, 0, [*at, index])
        for value, place in zip(values, targets, strict=True) if cell else ():
            raw.store(place.dtype, cell + place.offset, value)
        return int(index) + start

    return one_cell.activating(tree, level, store)


def append(node: Any, indices: Any, val: Any) -> Any:
    """Add an element to a list and return its index. Given a node, `val` fills its fields in order."""
    if is_field(node):
        return List(node, access.flat_index(indices)).append(val)
    level = _node(node).level
    scalars: Sequence[Any] = val if isinstance(val, list | tuple) else leaves(snapshot(val))
    places = [node.declaration.number] if node.declaration.dtype and len(scalars) == 1 else level.places
    if len(scalars) > len(places):
        raise TypeError(f"this list's cells hold {len(places)} scalars, not {len(scalars)}")
    return _append(node, indices, (), places[: len(scalars)], list(scalars))


class List:
    """One list of a field under a dynamic node: `x[i]`."""

    def __init__(self, field: FieldLike, index: list[Any]) -> None:
        self.field, self.index = field, snapshot(index)

    def append(self, value: Any) -> Any:
        """Add an element and return its index. Other fields of the list get their backgrounds there."""
        field, scalars = self.field, conform(value, self.field.element_type)
        level = field.snode.level
        here = [c.node.tree is field.snode.tree and c.resolve()[1].level is level for c in field.components]
        if not all(here):
            raise TypeError("this field's entries lie in different lists; append to each of them")
        places = [component.node.declaration.number for component in field.components]
        return _append(field.snode, self.index, field._offset, places, scalars)

    def length(self) -> Any:
        return length(self.field, self.index)

    def deactivate(self) -> None:
        """Empty the list."""
        deactivate(self.field, self.index)

    def __getitem__(self, index: Any) -> Any:
        return self.field[(*self.index, index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        if tracing():
            overwrite(self[index], value)
        else:
            self.field[(*self.index, index)] = value

    def __iter__(self) -> Any:
        start = self.field._offset[-1]
        return (self[index] for index in range(start, start + self.length()))

    def __repr__(self) -> str:
        return "<list>" if tracing() else f"<list {self.index} of length {self.length()}>"


def no_activate(*nodes: Any) -> None:
    """Until the next parallel loop ends, a write under these nodes must find their cell active."""
    for node in map(_node, nodes):
        active().no_activate.add((tree_operand(node.tree)[0], node.level.number))


def rescale_index(a: Any, b: Any, I: Any) -> Matrix:
    """An index of the field or node `a` in the coordinates of `b`, by the ratio of their shapes."""
    index = snapshot(access.flat_index(I))
    for axis, (source, target) in enumerate(zip(_node(a).shape[: len(index)], _node(b).shape, strict=False)):
        entry = typed(index[axis], i64) if tracing() and max(source, target) > i32.max else index[axis]
        index[axis] = entry // (source // target) if source > target else entry * (target // source)
    return Matrix(index)

"""One cell at a time from Python, with no compilation: the routines in `cells` run interpreted."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.fields import cells, collection
from sparsefield.fields.layout import CAPACITY, COUNT, DIRTY, FREE, Level
from sparsefield.fields.tree import Tree
from sparsefield.fields.views import flat_view
from sparsefield.frontend.program import state
from sparsefield.runtime import faults
from sparsefield.runtime.backend import launching
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import NUMBERS
from sparsefield.values.struct import Struct
from sparsefield.values.types import MatrixType, StructType, conform, leaf_dtypes


def quick_view(component: Any, key: Any) -> Any:
    """A NumPy view that `key` indexes just as it does the field, if there is one."""
    if state.program is not None or component.node is None:
        return None
    tree = component.node.tree
    view = tree.views.get(component.node.declaration)
    if view is None or tree.needs_attention:
        return None
    if type(key) is int:
        return view if key >= 0 and view.ndim == 1 else None
    if type(key) is tuple and len(key) == view.ndim > 0:
        return view if all(type(entry) is int and entry >= 0 for entry in key) else None
    return view if key is None and view.ndim == 0 else None


def checked(
    index: Sequence[Any], shape: Sequence[int], offset: Sequence[int] = (), name: str = ""
) -> list[int]:
    """The coordinates of an index from Python."""
    try:
        given = [operator.index(entry) for entry in index]
    except TypeError:
        raise TypeError(f"a field takes integer indices, not {list(index)}; to_numpy gives slices") from None
    if len(given) != len(shape):
        raise IndexError(f"{len(given)} indices were given for shape {tuple(shape)}")
    at = [entry - start for entry, start in zip(given, offset, strict=True)] if offset else given
    if not all(0 <= coordinate < extent for coordinate, extent in zip(at, shape, strict=True)):
        raise IndexError(faults.outside(name or "the field", given, shape, offset))
    return at


def changing(tree: Tree, level: Level, change: Callable[[int], Any]) -> Any:
    """Run a routine that may activate cells of `level`. It is given the tree's address."""
    with launching:
        address = tree.interpret()
        if level.anchor.is_root:
            return change(address)
        tree.listed.clear()
        load = tree.memory.load
        if load(i64, address + DIRTY):
            # Collecting only when a pool is about to double spreads its cost over many writes.
            pools = [address + pool for above in level.path for pool, _ in above.pools]
            if any(load(i64, p + FREE) <= 0 < load(i64, p + CAPACITY) <= load(i64, p + COUNT) for p in pools):
                collection.collect_serially(tree.layout.levels[0], address)
        result = change(address)
        tree.raise_fault()
        return result


def read(component: Any, at: Sequence[int]) -> Any:
    tree, place = component.resolve()
    with launching:
        address = cells.for_reading(place.level, tree.interpret(), at)
        return tree.memory.load(place.dtype, address + place.offset) if address else place.dtype.convert(0)


def write(component: Any, at: Sequence[int], value: Any) -> None:
    tree, place = component.resolve()
    if not isinstance(value, NUMBERS):
        (value,) = conform(value, place.dtype)

    def store(address: int) -> None:
        if cell := cells.for_writing(place.level, address, address, 0, at):
            tree.memory.store(place.dtype, cell + place.offset, value)

    changing(tree, place.level, store)


def _coordinates(component: Any, index: Sequence[Any]) -> list[int]:
    return checked(index, component.placed().shape, component.offset, component.name)


class _Entries:
    """The entries of a vector or a matrix in a field, as a list that reads and writes the field."""

    def __init__(self, components: Sequence[Any], index: Sequence[int]) -> None:
        self.components, self.index = components, index

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return list(self)[position]
        return read(self.components[position], _coordinates(self.components[position], self.index))

    def __setitem__(self, position: int, value: Any) -> None:
        write(self.components[position], _coordinates(self.components[position], self.index), value)


class _Members:
    """The members of a struct in a field, as a dict that reads and writes the field."""

    def __init__(self, field: Any, index: Sequence[int]) -> None:
        self.field, self.index = field, index

    def __len__(self) -> int:
        return len(self.field.keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self.field.keys)

    def __getitem__(self, name: str) -> Any:
        return element(self.field.get_member_field(name), self.index)

    def __setitem__(self, name: str, value: Any) -> None:
        write_element(self.field.get_member_field(name), self.index, value)

    def items(self) -> list[tuple[str, Any]]:
        return [(name, self[name]) for name in self]

    def values(self) -> list[Any]:
        return [self[name] for name in self]


def element(field: Any, index: Sequence[Any]) -> Any:
    """A scalar's value, or a view of a vector, a matrix or a struct."""
    component = field.components[0]
    at = _coordinates(component, index)
    if isinstance(field.element_type, MatrixType):
        component.resolve()
        return Matrix.of(_Entries(field.components, index), field.element_type.shape)
    if isinstance(field.element_type, StructType):
        return Struct.of(_Members(field, index), field.element_type)
    tree, place = component.resolve()
    if (
        not tree.memory.on_device
        and not any(component.offset)
        and component.node.declaration not in tree.views
    ):
        tree.views[component.node.declaration] = flat_view(tree, place)
    return read(component, at)


def converted(value: Any, element_type: Any) -> list[Any]:
    """The scalars of `value` in their final types, so that a bad one fails before anything is written."""
    scalars = conform(value, element_type)
    return [dtype.convert(scalar) for dtype, scalar in zip(leaf_dtypes(element_type), scalars, strict=True)]


def write_element(field: Any, index: Sequence[Any], value: Any) -> None:
    for component, scalar in zip(field.components, converted(value, field.element_type), strict=True):
        write(component, _coordinates(component, index), scalar)

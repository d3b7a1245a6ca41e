"""Fields: arrays of scalars, vectors, matrices or structs whose cells live in a tree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType
from sparsefield.errors import NotOffered
from sparsefield.fields import single
from sparsefield.fields.layout import Place
from sparsefield.fields.nodes import SNode
from sparsefield.fields.tree import Tree
from sparsefield.frontend import access
from sparsefield.frontend.program import state
from sparsefield.frontend.variables import overwrite
from sparsefield.values.types import MatrixType, StructType, leaf_dtypes


class Component:
    """One scalar of a field's element, and where it has been placed."""

    def __init__(self, dtype: DataType, name: str) -> None:
        self.dtype, self.name = dtype, name
        self.node: Any = None
        self.offset: tuple[int, ...] = ()

    def placed(self) -> SNode:
        if self.node is None:
            raise RuntimeError("this field has no cells yet; give it a shape, or place it under a node")
        return self.node  # type: ignore[no-any-return]

    def resolve(self) -> tuple[Tree, Place]:
        tree = self.placed().tree.ready()
        return tree, tree.layout.places[self.node.declaration.number]


class Field:
    """Made by `field`, `Vector.field`, `Matrix.field` or `Struct.field`."""

    def __init__(self, element_type: Any, components: list[Component], name: str = "") -> None:
        self.element_type, self.components, self.name = element_type, components, name

    @property
    def snode(self) -> SNode:
        return self.components[0].placed()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.snode.shape

    @property
    def offset(self) -> tuple[int, ...]:
        """The index of the first cell."""
        return self.components[0].offset

    @property
    def dtype(self) -> Any:
        return self.components[0].dtype

    def parent(self, n: int = 1) -> SNode | None:
        """The node `n` levels above the field; 1 is the node that it was placed in."""
        return self.snode.parent(n)

    @property
    def grad(self) -> Any:
        raise NotOffered("sparsefield does not offer automatic differentiation, so fields have no grad")

    def __getitem__(self, key: Any) -> Any:
        index = access.flat_index(key)
        if len(index) + 1 == len(self.shape) and self.snode.level.kind == "dynamic":
            from sparsefield.fields.sparsity import List

            return List(self, index)
        return access.subscript(self, index) if state.program else single.element(self, index)

    def __setitem__(self, key: Any, value: Any) -> None:
        if state.program:
            overwrite(self[key], value)
        else:
            single.write_element(self, access.flat_index(key), value)

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a field is iterated by a `for` in a kernel; from Python use to_numpy or to_sparse")

    def _only_list(self) -> Any:
        if len(self.shape) != 1 or self.snode.level.kind != "dynamic":
            raise TypeError("this field is not a single list; index it down to one list, as in x[i].length()")
        return self[()]

    def append(self, value: Any) -> Any:
        """Add an element to a field that is one list, and return its index."""
        return self._only_list().append(value)

    def length(self) -> Any:
        return self._only_list().length()

    def deactivate(self) -> None:
        self._only_list().deactivate()

    def fill(self, value: Any) -> None:
        """Set every active cell. Inactive cells stay inactive."""
        _bulk().fill(self, value)

    def copy_from(self, other: Field) -> None:
        """Give each active cell the value of the same cell of `other`."""
        _bulk().copy(self, other)

    def to_numpy(self, dtype: Any = None, *, keep_dims: bool = False) -> Any:
        """A copy of the whole field, with zeros in inactive cells. A dict of arrays for structs."""
        return _bulk().to_numpy(self, dtype, keep_dims)

    def from_numpy(self, array: Any) -> None:
        """Make the field read back as `array`. Cells with non-zero data are activated."""
        _bulk().from_numpy(self, array)

    def to_sparse(self) -> tuple[np.ndarray, Any]:
        """The active cells: an `(n, ndim)` array of indices in sorted order, and their values."""
        return _bulk().to_sparse(self)

    def from_sparse(self, indices: Any, values: Any) -> None:
        """Write `values` at `indices`, activating those cells. Other cells are left as they are."""
        _bulk().from_sparse(self, indices, values)

    def lengths(self) -> np.ndarray:
        """The length of each of the field's lists."""
        return _bulk().lengths(self)  # type: ignore[no-any-return]

    def like(self, dtype: Any = None) -> Any:
        """A new field with nothing written, under nodes of the same kinds and sizes."""
        from sparsefield.fields.declare import like

        return like(self, dtype)

    @property
    def _numba_type_(self) -> Any:
        from sparsefield.numba_ext.extension import type_of

        return type_of(self)

    def __repr__(self) -> str:
        where = f"of shape {self.shape}" if self.components[0].node else "not placed yet"
        return f"<field of {self.element_type}, {where}>"


def _bulk() -> Any:
    from sparsefield.fields import bulk

    return bulk


class ScalarField(Field):
    def __getitem__(self, key: Any) -> Any:
        cells = single.quick_view(self.components[0], key)
        if cells is None:
            return super().__getitem__(key)
        try:
            return cells.item() if key is None else cells.item(key)
        except (IndexError, ValueError, OverflowError):
            return super().__getitem__(key)


class MatrixField(Field):
    @property
    def n(self) -> int:
        return int(self.element_type.n)

    @property
    def m(self) -> int:
        return int(self.element_type.m)

    @property
    def ndim(self) -> int:
        """1 for vectors and 2 for matrices."""
        return int(self.element_type.ndim)

    def get_scalar_field(self, *index: int) -> Field:
        """One entry of each element, as a field that shares its cells."""
        row, column = (*index, 0)[:2]
        if len(index) > 2 or not (0 <= row < self.n and 0 <= column < self.m):
            raise IndexError(f"{self.element_type} has no entry {list(index)}")
        return field_of(self.dtype, [self.components[row * self.m + column]])


class StructField(Field):
    """Each member is a field too: `particles.mass`."""

    def __init__(self, element_type: StructType, components: list[Component], name: str = "") -> None:
        super().__init__(element_type, components, name)
        self._members, remaining = {}, iter(components)
        for member, kind in element_type.members.items():
            self._members[member] = field_of(kind, [next(remaining) for _ in leaf_dtypes(kind)], member)

    @property
    def keys(self) -> list[str]:
        return list(self._members)

    def get_member_field(self, key: str) -> Field:
        return self._members[key]

    def __getattr__(self, name: str) -> Field:
        if name not in vars(self).get("_members", ()):
            return object.__getattribute__(self, name)  # type: ignore[no-any-return]
        return self._members[name]


def field_of(element_type: Any, components: list[Component], name: str = "") -> Field:
    kinds: dict[type, type[Field]] = {MatrixType: MatrixField, StructType: StructField}
    return kinds.get(type(element_type), ScalarField)(element_type, components, name)

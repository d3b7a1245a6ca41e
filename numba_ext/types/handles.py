"""Numba types for fields, nodes, lists and builders.

The layout is in the type, so a second field of one layout reuses the code. A value is a few 64-bit words
and a reference that keeps the Python object alive.
"""

from __future__ import annotations

import hashlib
from collections import namedtuple
from functools import cache
from typing import Any, NamedTuple

from numba import from_dtype
from numba.core import types
from numba.extending import models, register_model

from sparsefield.dtypes import BY_NUMPY, DataType
from sparsefield.routines.layout import layout_of
from sparsefield.routines.level import Level, Place
from sparsefield.runtime.cache import compiler_digest
from sparsefield.values.types import MatrixType, StructType

# How an object is reached from the one that Python passed: attributes, each with its arguments if called.
Path = tuple[tuple[str, tuple[int, ...] | None], ...]


def scalar_type(dtype: DataType) -> Any:
    return from_dtype(dtype.dtype)


def dtype_of(kind: Any) -> DataType | None:
    """Our name for a Numba scalar type, or None for any other type."""
    return _DTYPES.get(types.unliteral(kind))


_DTYPES = {scalar_type(dtype): dtype for dtype in BY_NUMPY.values()}


@cache
def record_class(names: tuple[str, ...]) -> type:
    return namedtuple("Struct", names, rename=True)


def record_type(members: dict[str, Any]) -> Any:
    return types.BaseTuple.from_types(list(members.values()), record_class(tuple(members)))


def value_type(element_type: Any) -> Any:
    """Vectors are tuples, matrices are tuples of rows, and structs are named tuples."""
    if isinstance(element_type, StructType):
        return record_type({name: value_type(member) for name, member in element_type.members.items()})
    if not isinstance(element_type, MatrixType):
        return scalar_type(element_type)
    kind = scalar_type(element_type.dtype)
    for extent in reversed(element_type.shape):
        kind = types.UniTuple(kind, extent)
    return kind


def leaf_types(kind: Any) -> list[Any]:
    """The types in nested tuples, in order."""
    return (
        [leaf for part in kind for leaf in leaf_types(part)] if isinstance(kind, types.BaseTuple) else [kind]
    )


class Handle(types.Type):
    """The compiler's digest is in the name, so that Numba's own cache never serves code from another one."""

    def __init__(self, label: str, words: int, path: Path, *identity: Any) -> None:
        self.words, self.path = words, path
        digest = hashlib.sha256(repr((compiler_digest(), path, identity)).encode()).hexdigest()[:16]
        super().__init__(f"{label}#{digest}")


class Cells(Handle, types.IterableType):
    """A field or a node. Its words are the addresses of its trees, and `mode` is `out_of_bounds`."""

    trees: tuple[Any, ...]
    mode: str
    node: Location

    @property
    def level(self) -> Level:
        return self.level_at(self.node)

    def level_at(self, location: Location) -> Level:
        return layout_of(self.trees[location.tree]).levels[location.level]

    @property
    def iterator_type(self) -> CursorType:
        return CursorType(self)


class Location(NamedTuple):
    """A level of one of a value's trees, and the index of its first cell."""

    tree: int
    level: int
    offset: tuple[int, ...]


class Part(NamedTuple):
    """Where one scalar of a field's element is placed."""

    location: Location
    place: int


class FieldType(Cells):
    def __init__(
        self, trees: tuple[Any, ...], mode: str, parts: tuple[Part, ...], element: Any, path: Path = ()
    ) -> None:
        self.trees, self.mode, self.parts, self.element = trees, mode, parts, element
        self.node = parts[0].location
        names = _member_names(element)
        super().__init__(f"Field({element}, {self.level.shape})", len(trees), path, trees, mode, parts, names)

    def place_of(self, part: Part) -> Place:
        return layout_of(self.trees[part.location.tree]).places[part.place]

    @property
    def element_shape(self) -> tuple[int, ...]:
        shape, kind = [], self.element
        while type(kind) is types.UniTuple:
            shape.append(kind.count)
            kind = kind.dtype
        return tuple(shape)

    def member(self, name: str) -> FieldType | None:
        start = 0
        for member, kind in zip(getattr(self.element, "fields", ()), leaf_groups(self.element), strict=False):
            end = start + len(leaf_types(kind))
            if member == name:
                return FieldType(
                    self.trees, self.mode, self.parts[start:end], kind, (*self.path, (name, None))
                )
            start = end
        return None


def leaf_groups(kind: Any) -> tuple[Any, ...]:
    return tuple(kind) if isinstance(kind, types.BaseTuple) else ()


def _member_names(kind: Any) -> tuple[Any, ...]:
    return getattr(kind, "fields", ()), *map(_member_names, leaf_groups(kind))


class NodeType(Cells):
    """`place` is set for a field's own node, which stands for the level that holds it."""

    def __init__(
        self, trees: tuple[Any, ...], mode: str, tree: int, level: int, place: int | None, path: Path = ()
    ) -> None:
        found = layout_of(trees[tree]).levels[level]
        self.trees, self.mode, self.place = trees, mode, place
        self.node = Location(tree, level, (0,) * len(found.shape))
        super().__init__(
            f"Node({found.kind}, {found.shape})", len(trees), path, trees, mode, self.node, place
        )


class ListType(Handle):
    """`x[i]` for a field under a dynamic node. The index follows the field's own words."""

    def __init__(self, field: FieldType) -> None:
        self.field = field
        super().__init__(f"List({field.element})", field.words + len(field.level.shape) - 1, (), field.name)


class BuilderType(Handle):
    """Its words are the header's address, the rows and the columns."""

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"SparseMatrixBuilder({scalar})", 3, ())


class CursorType(types.SimpleIteratorType):
    """A walk over the cells that were active when it began. One axis gives an integer, others a tuple."""

    def __init__(self, source: Cells) -> None:
        self.source, axes = source, len(source.level.shape)
        index = types.int64 if axes == 1 else types.Tuple([types.int64] * axes)
        super().__init__(f"iter({source})", index)


@register_model(FieldType)
@register_model(NodeType)
@register_model(ListType)
@register_model(BuilderType)
class HandleModel(models.StructModel):
    def __init__(self, manager: Any, kind: Handle) -> None:
        words = types.UniTuple(types.int64, kind.words)
        super().__init__(manager, kind, [("owner", types.MemInfoPointer(types.voidptr)), ("words", words)])


@register_model(CursorType)
class CursorModel(models.StructModel):
    def __init__(self, manager: Any, kind: CursorType) -> None:
        members = [
            ("owner", types.MemInfoPointer(types.voidptr)),
            ("items", types.CPointer(types.int64)),
            *[(name, types.EphemeralPointer(types.int64)) for name in ("item", "key", "rest", "inner")],
        ]
        super().__init__(manager, kind, members)

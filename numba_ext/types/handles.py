"""Numba types for fields, nodes, lists, builders, matrices and unknowns.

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

from sparsefield.dtypes import BY_NUMPY, DataType, f16, i32
from sparsefield.routines.layout import layout_of
from sparsefield.routines.level import Level, Place
from sparsefield.runtime.cache import compiler_digest
from sparsefield.values.types import MatrixType, StructType

# How an object is reached from the one that Python passed: attributes, each with its arguments if called.
Path = tuple[tuple[str, tuple[int, ...] | None], ...]


def scalar_type(dtype: DataType) -> Any:
    if dtype is f16:
        raise TypeError("Numba has no f16 on the CPU; use sf.jit, or f32")
    return from_dtype(dtype.dtype)


def dtype_of(kind: Any) -> DataType | None:
    """Our name for a Numba scalar type, or None for any other type."""
    return _DTYPES.get(types.unliteral(getattr(kind, "stored_as", kind)))


_DTYPES = {scalar_type(dtype): dtype for dtype in BY_NUMPY.values() if dtype is not f16}


def is_empty(kind: Any) -> bool:
    """Whether the type says all that there is to know of a value."""
    callables = types.Function | types.NumberClass | types.NamedTupleClass | types.Dispatcher
    return isinstance(kind, callables | types.NoneType | types.Module | EntryType)


class EntryType(types.Dummy):
    """`A[i, j]` of a builder."""

    # Numba lowers `+=` on an immutable type as `+`.
    mutable = True

    def __init__(self) -> None:
        super().__init__("an entry of a builder, which only takes += and -=")


register_model(EntryType)(models.OpaqueModel)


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
    """The compiler's digest is in the name, so that Numba's own cache never serves code from another one.

    Its first words are the addresses of its `trees`, and `mode` is their `out_of_bounds`. Each of `arrays`
    is the word with an address, a dtype, and the word with a length. The words in `counts` fit 31 bits.
    """

    trees: tuple[Any, ...] = ()
    arrays: tuple[tuple[int, DataType, int], ...] = ()
    counts: tuple[int, ...] = ()
    mode: str

    def __init__(self, label: str, words: int, path: Path, *identity: Any) -> None:
        self.words, self.path, self.identity = words, path, (label, identity)
        digest = hashlib.sha256(repr((compiler_digest(), path, identity)).encode()).hexdigest()[:16]
        super().__init__(f"{label}#{digest}")

    def places_in(self, tree: int) -> set[int]:
        """The places of one of its trees that it can read and write."""
        return set()


class Cells(Handle, types.IterableType):
    """A field or a node."""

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

    def places_in(self, tree: int) -> set[int]:
        return {part.place for part in self.parts if part.location.tree == tree}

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


class Wrapper(Handle):
    """A field's words, and then some more."""

    def __init__(self, label: str, field: FieldType, more: int) -> None:
        self.field, self.trees, self.mode = field, field.trees, field.mode
        super().__init__(label, field.words + more, (), field.name)

    def places_in(self, tree: int) -> set[int]:
        return self.field.places_in(tree)


class ListType(Wrapper):
    """`x[i]` for a field under a dynamic node, with its index."""

    def __init__(self, field: FieldType) -> None:
        super().__init__(f"List({field.element})", field, len(field.level.shape) - 1)


class UnknownsType(Wrapper):
    """The field that holds each cell's number plus one, with the count."""

    def __init__(self, field: FieldType) -> None:
        super().__init__(f"Unknowns({field.level.shape})", field, 1)


class BuilderType(Handle):
    """Its words are the header's address, the rows and the columns."""

    counts = (1, 2)

    def __init__(self, scalar: Any) -> None:
        self.scalar = scalar
        super().__init__(f"SparseMatrixBuilder({scalar})", 3, ())


class SparseType(Handle):
    """Its first word is the address of a fault record."""

    RECORD, STARTS, INDICES, VALUES, ROWS, COLUMNS, BOUNDS, STORED = range(8)
    counts = ROWS, COLUMNS, STORED

    def __init__(self, entry: DataType) -> None:
        self.entry, self.scalar = entry, scalar_type(entry)
        self.arrays = (
            (self.STARTS, i32, self.BOUNDS),
            (self.INDICES, i32, self.STORED),
            (self.VALUES, entry, self.STORED),
        )
        super().__init__(f"SparseMatrix({self.scalar})", self.STORED + 1, ())


class RowType(Handle, types.IterableType):
    """`A.row(i)`: the matrix's words, and where the row begins and ends."""

    def __init__(self, matrix: SparseType) -> None:
        self.scalar, self.arrays, self.counts = matrix.scalar, matrix.arrays, matrix.counts
        super().__init__(f"Row({self.scalar})", matrix.words + 2, ())

    @property
    def iterator_type(self) -> RowCursorType:
        return RowCursorType(self)


class RowCursorType(types.SimpleIteratorType):
    def __init__(self, row: RowType) -> None:
        self.row = row
        super().__init__(f"iter({row})", types.Tuple([types.int64, row.scalar]))


class CursorType(types.SimpleIteratorType):
    """A walk over the cells that were active when it began. One axis gives an integer, others a tuple."""

    def __init__(self, source: Cells) -> None:
        self.source, axes = source, len(source.level.shape)
        index = types.int64 if axes == 1 else types.Tuple([types.int64] * axes)
        super().__init__(f"iter({source})", index)


@register_model(FieldType)
@register_model(NodeType)
@register_model(ListType)
@register_model(UnknownsType)
@register_model(BuilderType)
@register_model(SparseType)
@register_model(RowType)
class HandleModel(models.StructModel):
    def __init__(self, manager: Any, kind: Handle) -> None:
        words = types.UniTuple(types.int64, kind.words)
        super().__init__(manager, kind, [("owner", types.MemInfoPointer(types.voidptr)), ("words", words)])


@register_model(CursorType)
class CursorModel(models.StructModel):
    def __init__(self, manager: Any, kind: CursorType) -> None:
        members = [
            ("tree", types.int64),
            ("owner", types.MemInfoPointer(types.voidptr)),
            ("items", types.CPointer(types.int64)),
            *[(name, types.EphemeralPointer(types.int64)) for name in ("item", "key", "rest", "inner")],
        ]
        super().__init__(manager, kind, members)

"""Shapes, nodes, activation and lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numba.core import types
from numba.core.errors import TypingError

from sparsefield.dtypes import i64
from sparsefield.fields import sparsity
from sparsefield.numba_ext.ir.locating import TreeCell
from sparsefield.numba_ext.ir.statements import Value, constant
from sparsefield.numba_ext.types import routines
from sparsefield.numba_ext.types.accesses import Accesses, shaped
from sparsefield.numba_ext.types.elements import assigned, homes, require_assignable
from sparsefield.numba_ext.types.frame import Unsupported
from sparsefield.numba_ext.types.handles import (
    Cells,
    FieldType,
    ListType,
    NodeType,
    dtype_of,
    leaf_types,
    scalar_type,
)
from sparsefield.numba_ext.types.operands import View
from sparsefield.numba_ext.types.registry import Planned, attributes, index_length, method, operation
from sparsefield.routines.level import Level


def _integers(numbers: tuple[int, ...]) -> Planned:
    return types.Tuple([types.int64] * len(numbers)), lambda *_: tuple(map(constant, numbers))


def _relative(kind: Cells, suffix: str = "") -> Planned:
    return kind, lambda code, view, *_: view._replace(kind=kind, name=view.name + suffix)


def _backgrounds(field: FieldType) -> Iterator[Value]:
    for part in field.parts:
        place = field.place_of(part)
        yield constant(place.level.layout.backgrounds.get(part.place, 0), place.dtype)


@attributes
def _attribute(source: Any, name: str) -> Planned | None:
    if isinstance(source, Cells) and name == "shape":
        return _integers(source.level.shape)
    if not isinstance(source, FieldType):
        return None
    if name == "snode":
        where, path = (*source.node[:2], source.parts[0].place), (*source.path, (name, None))
        return _relative(NodeType(source.trees, source.mode, *where, path))
    member = source.member(name)
    if member is None and name == "offset":
        return _integers(source.node.offset)
    if member is None and name == "background":
        return source.element, lambda *_: shaped(source.element, _backgrounds(source))
    return member and _relative(member, "." + name)


@operation(len, FieldType)
def _first_extent(field: FieldType) -> Planned:
    if not field.level.shape:
        raise TypingError("a field of no axes has no len")
    return types.int64, lambda code, _: constant(field.level.shape[0])


@method("parent", FieldType, NodeType)
def _parent(source: Any, steps: Any = None) -> Planned:
    if steps is not None and not isinstance(steps, types.IntegerLiteral):
        raise TypingError("parent takes a constant integer")
    count = 1 if steps is None else steps.literal_value
    above = source.level.path[:0:-1][isinstance(source, NodeType) and source.place is None :]
    if not 1 <= count <= len(above):
        raise TypingError(
            f"there are {len(above)} nodes between this and the root, so parent({count}) is none"
        )
    where, path = (source.node.tree, above[count - 1].number, None), (*source.path, ("parent", (count,)))
    return _relative(NodeType(source.trees, source.mode, *where, path))


class _Target:
    """A cell of a node. For a list it is the cell that holds it, and an index along the list is ignored."""

    def __init__(self, owner: Cells | ListType, index: Any, is_list: bool) -> None:
        self.source = source = owner.field if isinstance(owner, ListType) else owner
        self.level = level = source.level
        if is_list and not level.kind.is_list:
            raise TypingError(f"this needs a dynamic node, not a {level.kind} one; try field.parent()")
        self.checked = level.parent if is_list else level
        count = index_length(index) + owner.words - source.words
        if count not in (len(level.shape), len(self.checked.shape)):
            raise TypingError(f"this takes {len(self.checked.shape)} indices, not {count}")

    def cell(self, code: Accesses, view: View, index: Any) -> TreeCell:
        whole = [*view.words[self.source.words :], *code.index(index)]
        return code.cell(view, self.source.node, self.checked, whole)

    def asking(self, question: str, kind: Any) -> Planned:
        def ask(code: Accesses, view: View, index: Any = None) -> Any:
            dtype = dtype_of(kind)
            answer = code.on(question, dtype and i64, self.cell(code, view, index), self.level)
            return dtype and code.cast(answer, dtype)

        return kind, ask


@operation(sparsity.is_active, Cells)
def _is_active(source: Cells, index: Any) -> Planned:
    return _Target(source, index, False).asking("is_active", types.boolean)


@operation(sparsity.activate, Cells)
def _activate(source: Cells, index: Any) -> Planned:
    target = _Target(source, index, False)

    def activate(code: Accesses, view: View, given: Any) -> None:
        code.open(target.cell(code, view, given))

    return types.none, activate


@operation(sparsity.deactivate, Cells)
def _deactivate(source: Cells, index: Any) -> Planned:
    if not source.level.kind.is_sparse:
        raise TypingError("a dense cell cannot be deactivated; pass the pointer or bitmasked node above it")
    return _Target(source, index, source.level.kind.is_list).asking("deactivate", types.none)


@method("deactivate", FieldType, ListType)
def _empty(owner: Any) -> Planned:
    return _Target(owner, types.none, True).asking("deactivate", types.none)


@operation(sparsity.length, Cells)
def _length_at(owner: Any, index: Any) -> Planned:
    return _Target(owner, index, True).asking("length", types.int64)


@method("length", FieldType, ListType)
def _length(owner: Any) -> Planned:
    return _length_at(owner, types.none)


def _appended(source: Any, given: Any) -> tuple[list[int], Any]:
    """The places that a value fills, and the type of their element."""
    if isinstance(source, FieldType):
        if len(homes(source)) > 1:
            raise TypingError("this field's entries lie in different lists; append to each of them")
        return [part.place for part in source.parts], source.element
    level, count = source.level, len(leaf_types(given))
    places = [source.place] if source.place is not None and count == 1 else level.places[:count]
    if count > len(places) or (count > 1 and count != len(given)):
        raise TypingError(f"this list's cells hold {len(level.places)} scalars, which {given} does not fit")
    kinds = [scalar_type(level.layout.places[place].dtype) for place in places]
    return places, types.Tuple(kinds) if isinstance(given, types.BaseTuple) else kinds[0]


@operation(sparsity.append, Cells)
def _append_at(owner: Any, index: Any, given: Any) -> Planned:
    target = _Target(owner, index, True)
    level, (places, element) = target.level, _appended(target.source, given)
    require_assignable(given, element)

    def append(code: Accesses, view: View, above: Any, value: Any) -> Value:
        scalars = assigned(code, value, element)
        last = code.append(target.cell(code, view, above), level, places, scalars)
        return code.number("add", last, target.source.node.offset[-1])

    return types.int64, append


@method("append", FieldType, ListType)
def _append(owner: Any, given: Any) -> Planned:
    kind, append = _append_at(owner, types.none, given)
    return kind, lambda code, handle, value: append(code, handle, None, value)


def _topmost_sparse(level: Level) -> list[Level]:
    if level.kind.is_sparse:
        return [level]
    return [found for child in level.children for found in _topmost_sparse(child)]


@method("deactivate_all", NodeType)
def _deactivate_all(node: NodeType) -> Planned:
    def clear(code: Accesses, view: View) -> None:
        if code.region.is_nest:
            raise Unsupported("deactivate_all, which frees blocks")
        layout = node.level.layout
        for level in _topmost_sparse(node.level) if node.place is None else ():
            walked = level.parent if level.kind.is_list else level
            home = node.node._replace(offset=(0,) * len(walked.shape))
            with code.each_cell(view, home, walked) as at:
                code.on("deactivate", None, code.cell(view, home, walked, at), level)
        if layout.pooled and not code.in_prange:
            code.emit("call", i64, view.words[node.node.tree], attribute=(routines.collect, layout.levels[0]))

    return types.none, clear


@operation(sparsity.rescale_index, Cells)
def _rescale_index(source: Cells, target: Any, index: Any) -> Planned:
    if not isinstance(target, Cells):
        raise TypingError(f"expected a node or a field, not {target}")
    kind = types.Tuple([types.int64] * index_length(index))

    def rescale(code: Accesses, _: View, __: View, given: Any) -> Any:
        at = code.index(given)
        for axis, (old, new) in enumerate(
            zip(source.level.shape[: len(at)], target.level.shape, strict=False)
        ):
            name, ratio = ("floordiv", old // new) if old > new else ("mul", new // old)
            at[axis] = code.number(name, at[axis], ratio)
        return tuple(at)

    return kind, rescale

"""Shapes, nodes, activation and lists."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import types
from numba.core.errors import TypingError

from sparsefield.fields import sparsity
from sparsefield.numba_ext.types import routines
from sparsefield.numba_ext.types.elements import assigned, homes, require_assignable
from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.handles import Cells, FieldType, ListType, NodeType, leaf_types, scalar_type
from sparsefield.numba_ext.types.iteration import each_active
from sparsefield.numba_ext.types.registry import Planned, attributes, index_length, method, operation
from sparsefield.routines import cells
from sparsefield.routines.level import Level


def _integers(numbers: tuple[int, ...]) -> Planned:
    kind = types.Tuple([types.int64] * len(numbers))
    return kind, lambda code, _: code.pack(kind, map(WORD, numbers))


def _relative(source: Cells, kind: Cells) -> Planned:
    return kind, lambda code, handle, *_: code.derive(kind, handle, code.words(source, handle))


@attributes
def _attribute(source: Any, name: str) -> Planned | None:
    if isinstance(source, Cells) and name == "shape":
        return _integers(source.level.shape)
    if not isinstance(source, FieldType):
        return None
    if name == "offset":
        return _integers(source.node.offset)
    if name == "snode":
        where, path = (*source.node[:2], source.parts[0].place), (*source.path, (name, None))
        return _relative(source, NodeType(source.trees, source.mode, *where, path))
    member = source.member(name)
    return member and _relative(source, member)


@operation(len, FieldType)
def _first_extent(field: FieldType) -> Planned:
    if not field.level.shape:
        raise TypingError("a field of no axes has no len")
    return types.int64, lambda code, _: WORD(field.level.shape[0])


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
    return _relative(source, NodeType(source.trees, source.mode, *where, path))


class _Target:
    """A cell of a node. For a list it is the cell that holds it, and an index along the list is ignored."""

    def __init__(self, owner: Cells | ListType, index: Any, is_list: bool) -> None:
        self.owner, self.index = owner, index
        self.source = source = owner.field if isinstance(owner, ListType) else owner
        self.level = level = source.level
        if is_list and not level.kind.is_list:
            raise TypingError(f"this needs a dynamic node, not a {level.kind} one; try field.parent()")
        self.checked = level.parent if is_list else level
        count = index_length(index) + owner.words - source.words
        if count not in (len(level.shape), len(self.checked.shape)):
            raise TypingError(f"this takes {len(self.checked.shape)} indices, not {count}")

    @contextmanager
    def located(self, code: Emitter, handle: Any, index: Any) -> Iterator[tuple[Any, list[Any], list[Any]]]:
        """The tree, the coordinates and the index as given, in a body that runs if the cell exists."""
        source, words, axes = self.source, code.words(self.owner, handle), len(self.checked.shape)
        tree, given = words[source.node.tree], [*words[source.words :], *code.index(self.index, index)][:axes]
        with code.checked(tree, self.checked, source.node.offset[:axes], source.mode, given) as at:
            yield tree, at, given

    def asking(self, routine: Any, kind: Any) -> Planned:
        def ask(code: Emitter, handle: Any, index: Any = None) -> Any:
            answer = code.variable(0)
            with self.located(code, handle, index) as (tree, at, _):
                code.builder.store(code.call(routine, self.level, tree, *at), answer)
            return None if kind == types.none else code.cast(types.int64, code.builder.load(answer), kind)

        return kind, ask


@operation(sparsity.is_active, Cells)
def _is_active(source: Cells, index: Any) -> Planned:
    return _Target(source, index, False).asking(cells.is_active, types.boolean)


@operation(sparsity.activate, Cells)
def _activate(source: Cells, index: Any) -> Planned:
    target = _Target(source, index, False)

    def activate(code: Emitter, handle: Any, given: Any) -> None:
        with target.located(code, handle, given) as (tree, at, _), code.cell(tree, target.level, at, True):
            pass

    return types.none, activate


@operation(sparsity.deactivate, Cells)
def _deactivate(source: Cells, index: Any) -> Planned:
    if not source.level.kind.is_sparse:
        raise TypingError("a dense cell cannot be deactivated; pass the pointer or bitmasked node above it")
    return _Target(source, index, source.level.kind.is_list).asking(cells.deactivate, types.none)


@method("deactivate", FieldType, ListType)
def _empty(owner: Any) -> Planned:
    return _Target(owner, types.none, True).asking(cells.deactivate, types.none)


@operation(sparsity.length, Cells)
def _length_at(owner: Any, index: Any) -> Planned:
    return _Target(owner, index, True).asking(cells.length, types.int64)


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

    def append(code: Emitter, handle: Any, above: Any, value: Any) -> Any:
        builder, scalars = code.builder, assigned(code, given, value, element)
        result = code.variable(level.count)
        with target.located(code, handle, above) as (tree, at, written):
            last = code.call(cells.append, level, tree, tree, 0, 0, *at)
            has_room = builder.icmp_signed("!=", last, WORD(-1))
            with code.requiring(has_room, tree, "full", [level.count, *written]):
                with code.allocated(builder.add(last, WORD(2)), tree):
                    with code.cell(tree, level, [*at, last], True) as cell:
                        for number, kind, scalar in zip(places, leaf_types(element), scalars, strict=True):
                            place = code.scalar_at(cell, level.layout.places[number].offset, kind)
                            code.context.pack_value(builder, kind, scalar, place)
                        builder.store(last, result)
        return builder.add(builder.load(result), WORD(target.source.node.offset[-1]))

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
    def clear(code: Emitter, handle: Any) -> None:
        tree, layout = code.words(node, handle)[node.node.tree], node.level.layout
        for level in _topmost_sparse(node.level) if node.place is None else ():
            walked = level.parent if level.kind.is_list else level
            with each_active(code, node, tree, walked, (0,) * len(walked.shape)) as at:
                code.call(cells.deactivate, level, tree, *at)
        if layout.pooled and not code.in_prange:
            code.call(routines.collect, layout.levels[0], tree)

    return types.none, clear


@operation(sparsity.rescale_index, Cells)
def _rescale_index(source: Cells, target: Any, index: Any) -> Planned:
    if not isinstance(target, Cells):
        raise TypingError(f"expected a node or a field, not {target}")
    kind = types.Tuple([types.int64] * index_length(index))

    def rescale(code: Emitter, _: Any, __: Any, given: Any) -> Any:
        at = code.index(index, given)
        for axis, (old, new) in enumerate(
            zip(source.level.shape[: len(at)], target.level.shape, strict=False)
        ):
            if old > new:
                at[axis] = code.call(routines.floor_divide, None, at[axis], old // new)
            else:
                at[axis] = code.builder.mul(at[axis], WORD(new // old))
        return code.pack(kind, iter(at))

    return kind, rescale

"""Reading, writing and atomically updating the elements of a field."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.errors import TypingError

from sparsefield.numba_ext.types.emitter import WORD, Emitter
from sparsefield.numba_ext.types.handles import FieldType, ListType, Location, leaf_types
from sparsefield.numba_ext.types.registry import Planned, index_length, operation, require_number
from sparsefield.values import functions

# Called with a scalar's position in the value, its type, and a pointer to it.
Visit = Callable[[int, Any, Any], None]


def homes(field: FieldType) -> dict[Location, list[int]]:
    """The positions of an element's scalars, grouped by the cell that they share."""
    grouped = defaultdict(list)
    for position, part in enumerate(field.parts):
        grouped[part.location].append(position)
    return grouped


def visit_element(
    code: Emitter,
    field: FieldType,
    trees: Sequence[Any],
    index: Sequence[Any],
    is_writing: bool,
    visit: Visit,
) -> None:
    kinds = leaf_types(field.element)
    for home, positions in homes(field).items():
        tree, level = trees[home.tree], field.level_at(home)
        with code.checked(tree, level, home.offset, field.mode, index) as at:
            with code.cell(tree, level, at, is_writing) as cell:
                for position in positions:
                    offset = field.place_of(field.parts[position]).offset
                    visit(position, kinds[position], code.scalar_at(cell, offset, kinds[position]))


def _visit_entry(
    code: Emitter,
    field: FieldType,
    trees: Sequence[Any],
    index: Sequence[Any],
    is_writing: bool,
    visit: Visit,
) -> None:
    """The last indices choose one entry of a vector or a matrix."""
    builder, shape, kind = code.builder, field.element_shape, leaf_types(field.element)[0]
    index, inner = index[: -len(shape)], index[-len(shape) :]
    fault = ("index", [*index, *inner, *field.level.shape, *shape]) if field.mode == "raise" else ()
    with code.requiring(code.inside(inner, shape), trees[0], *fault):
        chosen = inner[0] if len(shape) == 1 else builder.add(builder.mul(inner[0], WORD(shape[1])), inner[1])
        for home, positions in (grouped := homes(field)).items():
            tree, level, offset = trees[home.tree], field.level_at(home), WORD(-1)
            for position in positions:
                is_chosen = builder.icmp_signed("==", chosen, WORD(position))
                offset = builder.select(is_chosen, WORD(field.place_of(field.parts[position]).offset), offset)
            is_here = builder.icmp_signed(">=", offset, WORD(0))
            with builder.if_then(is_here) if len(grouped) > 1 else nullcontext():
                with code.checked(tree, level, home.offset, field.mode, index) as at:
                    with code.cell(tree, level, at, is_writing) as cell:
                        visit(0, kind, code.scalar_at(cell, offset, kind))


class Subscript:
    """What an index selects in a field or in one of its lists: an element, or one entry of it."""

    def __init__(self, owner: FieldType | ListType, index: Any) -> None:
        self.owner, self.index = owner, index
        self.field = field = owner.field if isinstance(owner, ListType) else owner
        count, axes = index_length(index) + owner.words - field.words, len(field.level.shape)
        self.is_list = count == axes - 1 and field.level.kind.is_list and owner is field
        self.is_entry = count > axes
        if not self.is_list and count not in (axes, axes + len(field.element_shape)):
            entry = f", or {axes + len(field.element_shape)} for one entry" if field.element_shape else ""
            raise TypingError(f"this field takes {axes} indices{entry}, not {count}")
        self.kind = leaf_types(field.element)[0] if self.is_entry else field.element

    def visit(self, code: Emitter, owner: Any, index: Any, is_writing: bool, visit: Visit) -> None:
        words = code.words(self.owner, owner)
        whole = [*words[self.field.words :], *code.index(self.index, index)]
        (_visit_entry if self.is_entry else visit_element)(code, self.field, words, whole, is_writing, visit)

    def zeros(self, code: Emitter) -> list[Any]:
        return [code.variable(code.context.get_constant_null(kind)) for kind in leaf_types(self.kind)]

    def result(self, code: Emitter, variables: list[Any]) -> Any:
        return code.pack(self.kind, map(code.builder.load, variables))


def _shape(kind: Any) -> tuple[int, ...]:
    return (len(kind), *_shape(kind[0])) if isinstance(kind, types.BaseTuple) else ()


def require_assignable(given: Any, target: Any) -> None:
    """A number fills a whole element. A tuple or an array gives its parts."""
    if not isinstance(given, types.BaseTuple | types.Array):
        return require_number(given)
    if (
        isinstance(given, types.Array)
        and type(target) is types.UniTuple
        and given.ndim == len(_shape(target))
    ):
        return require_number(given.dtype)
    if not isinstance(given, types.BaseTuple) or _shape(given)[:1] != _shape(target)[:1] or not len(given):
        raise TypingError(f"cannot assign {given} to an element of type {target}")
    if len({kind.fields for kind in (given, target) if isinstance(kind, types.BaseNamedTuple)}) > 1:
        raise TypingError(f"cannot assign a tuple of {given.fields} to a struct of {target.fields}")
    for part, member in zip(given, target, strict=True):
        require_assignable(part, member)


def array_entries(
    code: Emitter, kind: Any, value: Any, shape: tuple[int, ...], advice: str = ""
) -> Iterator[Any]:
    """The entries of an array in row order. It raises `ValueError` unless the array has this shape."""
    context, builder = code.context, code.builder
    array = context.make_array(kind)(context, builder, value)
    for extent, wanted in zip(cgutils.unpack_tuple(builder, array.shape), shape, strict=True):
        with builder.if_then(builder.icmp_signed("!=", extent, WORD(wanted)), likely=False):
            context.call_conv.return_user_exc(
                builder, ValueError, (f"expected an array of shape {shape}{advice}",)
            )
    for index in np.ndindex(*shape):
        place = cgutils.get_item_pointer(context, builder, kind, array, list(map(WORD, index)))
        yield context.unpack_value(builder, kind.dtype, place, align=1)


def assigned(code: Emitter, given: Any, value: Any, target: Any) -> list[Any]:
    """The scalars that assigning `value` stores, each cast to its place's type."""
    kinds = leaf_types(target)
    if isinstance(given, types.Array):
        entries = array_entries(code, given, value, _shape(target))
        return [code.cast(given.dtype, entry, kinds[0]) for entry in entries]
    if isinstance(given, types.BaseTuple):
        parts = zip(given, cgutils.unpack_tuple(code.builder, value, len(given)), target, strict=True)
        return [scalar for part in parts for scalar in assigned(code, *part)]
    return [code.cast(given, value, kind) for kind in kinds]


def storing(code: Emitter, scalars: list[Any]) -> Visit:
    return lambda position, kind, place: code.context.pack_value(code.builder, kind, scalars[position], place)


@operation(operator.getitem, FieldType, ListType)
def _read(owner: Any, index: Any) -> Planned:
    subscript = Subscript(owner, index)
    if subscript.is_list:
        kind = ListType(owner)
        return kind, lambda code, x, at: code.derive(kind, x, code.words(owner, x) + code.index(index, at))

    def read(code: Emitter, field: Any, at: Any) -> Any:
        results = subscript.zeros(code)

        def load(position: int, kind: Any, place: Any) -> None:
            code.builder.store(code.context.unpack_value(code.builder, kind, place), results[position])

        subscript.visit(code, field, at, False, load)
        return subscript.result(code, results)

    return subscript.kind, read


def _writable(owner: Any, index: Any, given: Any) -> Subscript:
    subscript = Subscript(owner, index)
    if subscript.is_list:
        raise TypingError("a whole list cannot be assigned; index one of its elements, or append")
    require_assignable(given, subscript.kind)
    return subscript


@operation(operator.setitem, FieldType, ListType)
def _write(owner: Any, index: Any, given: Any) -> Planned:
    subscript = _writable(owner, index, given)

    def write(code: Emitter, field: Any, at: Any, value: Any) -> None:
        subscript.visit(code, field, at, True, storing(code, assigned(code, given, value, subscript.kind)))

    return types.none, write


def _instruction(name: str, kind: Any) -> str:
    if isinstance(kind, types.Boolean) or (isinstance(kind, types.Float) and name in ("and", "or", "xor")):
        raise TypingError(f"atomic_{name} does not work on {kind}")
    if isinstance(kind, types.Float):
        return "f" + name
    return "u" + name if name in ("min", "max") and not kind.signed else name


def _atomic(name: str, owner: Any, index: Any, given: Any) -> Planned:
    """`sf.atomic_add(x, index, value)`, since `x[index]` is a value in Numba and not a place."""
    subscript = _writable(owner, index, given)
    instructions = [_instruction(name, kind) for kind in leaf_types(subscript.kind)]

    def update(code: Emitter, field: Any, at: Any, value: Any) -> Any:
        operands, results = assigned(code, given, value, subscript.kind), subscript.zeros(code)

        def combine(position: int, kind: Any, place: Any) -> None:
            old = code.builder.atomic_rmw(instructions[position], place, operands[position], "monotonic")
            code.builder.store(old, results[position])

        subscript.visit(code, field, at, True, combine)
        return subscript.result(code, results)

    return subscript.kind, update


def _refuse_value(name: str, *arguments: Any) -> Planned:
    raise TypingError(f"in numba.njit write sf.atomic_{name}(field, index, value)")


for _name in ("add", "sub", "min", "max", "and", "or", "xor"):
    _function = getattr(functions, "atomic_" + _name)
    operation(_function, FieldType, ListType)(partial(_atomic, _name))
    operation(_function, types.Number, types.BaseTuple)(partial(_refuse_value, _name))

"""Reading, writing and atomically updating the elements of a field."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numba.core import types
from numba.core.errors import TypingError

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.locating import TreeCell
from sparsefield.numba_ext.ir.statements import TRUE, Slot, Value, constant
from sparsefield.numba_ext.types.accesses import Accesses, shaped
from sparsefield.numba_ext.types.handles import FieldType, ListType, Location, Part, dtype_of, leaf_types
from sparsefield.numba_ext.types.operands import ArrayView, View
from sparsefield.numba_ext.types.registry import Planned, index_length, method, operation, require_number
from sparsefield.routines.level import Place
from sparsefield.values import functions

# Called with a scalar's position in the value, its cell, and the number and description of its place.
Visit = Callable[[int, TreeCell, int, Place], Any]


def homes(field: FieldType) -> dict[Location, list[int]]:
    """The positions of an element's scalars, grouped by the cell that they share."""
    grouped = defaultdict(list)
    for position, part in enumerate(field.parts):
        grouped[part.location].append(position)
    return grouped


def _visit_parts(
    code: Accesses, view: View, field: FieldType, parts: tuple[Part, ...], index: list[Value], visit: Visit
) -> list[Any]:
    homes = dict.fromkeys(part.location for part in parts)
    cells = {home: code.cell(view, home, field.level_at(home), index) for home in homes}
    return [visit(k, cells[part.location], part.place, field.place_of(part)) for k, part in enumerate(parts)]


def _visit_entry(code: Accesses, view: View, field: FieldType, index: list[Value], visit: Visit) -> list[Any]:
    """The last indices choose one entry of a vector or a matrix."""
    shape = field.element_shape
    inner, position, ok = index[-len(shape) :], constant(0), TRUE
    fixed = tuple(entry.constant for entry in inner)
    if fixed in (every := list(np.ndindex(*shape))):
        return _visit_parts(code, view, field, (field.parts[every.index(fixed)],), index, visit)
    for entry, extent in zip(inner, shape, strict=True):
        position = code.number("add", code.number("mul", position, extent), entry)
        ok = code.both(ok, code.test("inside", entry, extent))
    if field.mode == "raise":
        extents = map(constant, (*field.level.shape, *shape))
        code.emit(
            "check", None, ok, *index, *extents, attribute=("index", code.subject(view, field.node.tree))
        )
    slot = Slot(field.place_of(field.parts[0]).dtype)
    code.emit("set", None, constant(0, slot.dtype), attribute=slot)
    for number, part in enumerate(field.parts):
        with code.when(code.both(ok, code.test("eq", position, number))):
            if result := _visit_parts(code, view, field, (part,), index, visit)[0]:
                code.emit("set", None, result, attribute=slot)
    return [code.emit("get", slot.dtype, attribute=slot)]


class Subscript:
    """What an index selects in a field or in one of its lists: an element, or one entry of it."""

    def __init__(self, owner: FieldType | ListType, index: Any) -> None:
        self.field = field = owner.field if isinstance(owner, ListType) else owner
        count, axes = index_length(index) + owner.words - field.words, len(field.level.shape)
        self.is_list = count == axes - 1 and field.level.kind.is_list and owner is field
        self.is_entry = count > axes
        if not self.is_list and count not in (axes, axes + len(field.element_shape)):
            entry = f", or {axes + len(field.element_shape)} for one entry" if field.element_shape else ""
            raise TypingError(f"this field takes {axes} indices{entry}, not {count}")
        self.kind = leaf_types(field.element)[0] if self.is_entry else field.element

    def visit(self, code: Accesses, view: View, index: Any, visit: Visit) -> list[Any]:
        field, whole = self.field, [*view.words[self.field.words :], *code.index(index)]
        if self.is_entry:
            return _visit_entry(code, view, field, whole, visit)
        return _visit_parts(code, view, field, field.parts, whole, visit)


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


def assigned(code: Accesses, value: Any, target: Any) -> list[Value]:
    """The scalars that assigning `value` stores, each cast to its place's type."""
    dtypes = list(map(dtype_of, leaf_types(target)))
    if isinstance(value, ArrayView):
        shape = _shape(target)
        for extent, wanted in zip(value.shape, shape, strict=True):
            code.fail_if(code.test("ne", extent, wanted), ValueError, f"expected an array of shape {shape}")
        return [code.cast(code.item(value, *map(constant, at)), dtypes[0]) for at in np.ndindex(*shape)]
    if type(value) is tuple:
        return [scalar for pair in zip(value, target, strict=True) for scalar in assigned(code, *pair)]
    return [code.cast(value, dtype) for dtype in dtypes]


def _storing(code: Accesses, scalars: list[Value]) -> Visit:
    return lambda k, cell, number, place: code.access(
        "store", cell, None, number, place.offset, "", scalars[k]
    )


@operation(operator.getitem, FieldType, ListType)
def read(owner: Any, index: Any) -> Planned:
    subscript = Subscript(owner, index)
    if subscript.is_list:
        kind = ListType(owner)
        return kind, lambda code, x, at: x._replace(kind=kind, words=(*x.words, *code.index(at)))

    def write(code: Accesses, view: View, at: Any) -> Any:
        def load(_: int, cell: TreeCell, number: int, place: Place) -> Any:
            return code.access("load", cell, place.dtype, number, place.offset)

        return shaped(subscript.kind, iter(subscript.visit(code, view, at, load)))

    return subscript.kind, write


def _writable(owner: Any, index: Any, given: Any) -> Subscript:
    subscript = Subscript(owner, index)
    if subscript.is_list:
        raise TypingError("a whole list cannot be assigned; index one of its elements, or append")
    require_assignable(given, subscript.kind)
    return subscript


@operation(operator.setitem, FieldType, ListType)
def _write(owner: Any, index: Any, given: Any) -> Planned:
    subscript = _writable(owner, index, given)

    def write(code: Accesses, view: View, at: Any, value: Any) -> None:
        subscript.visit(code, view, at, _storing(code, assigned(code, value, subscript.kind)))

    return types.none, write


@method("fill", FieldType)
def _fill(field: FieldType, given: Any) -> Planned:
    require_assignable(given, field.element)

    def fill(code: Accesses, view: View, value: Any) -> None:
        store = _storing(code, assigned(code, value, field.element))
        with code.each_cell(view, field.node, field.level) as index:
            _visit_parts(code, view, field, field.parts, index, store)

    return types.none, fill


def _atomic(name: str, owner: Any, index: Any, given: Any) -> Planned:
    """`sf.atomic_add(x, index, value)`, since `x[index]` is a value in Numba and not a place."""
    subscript = _writable(owner, index, given)
    for kind in leaf_types(subscript.kind):
        if dtype_of(kind) is u1 or (isinstance(kind, types.Float) and name in ("and", "or", "xor")):
            raise TypingError(f"atomic_{name} does not work on {kind}")

    def update(code: Accesses, view: View, at: Any, value: Any) -> Any:
        operands, combination = assigned(code, value, subscript.kind), "add" if name == "sub" else name
        operands = [code.negative(operand) for operand in operands] if name == "sub" else operands

        def combine(k: int, cell: TreeCell, number: int, place: Place) -> Any:
            return code.access("atomic", cell, place.dtype, number, place.offset, combination, operands[k])

        code.fence()
        results = subscript.visit(code, view, at, combine)
        code.fence()
        return shaped(subscript.kind, iter(results))

    return subscript.kind, update


def _refuse_value(name: str, *arguments: Any) -> Planned:
    raise TypingError(f"in numba.njit write sf.atomic_{name}(field, index, value)")


for _name in ("add", "sub", "mul", "min", "max", "and", "or", "xor"):
    _function = getattr(functions, "atomic_" + _name)
    operation(_function, FieldType, ListType)(partial(_atomic, _name))
    operation(_function, types.Number, types.BaseTuple)(partial(_refuse_value, _name))

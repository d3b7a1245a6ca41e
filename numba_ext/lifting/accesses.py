"""Loads and stores of a lifted nest, with the meaning that they have in Numba.

An array's index wraps if it is negative and is never checked. A field's index is checked: once before the
nest where its bounds are known there, and otherwise in place, where a failure ends the nest at once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.locating import Locator, TreeCell
from sparsefield.numba_ext.ir.statements import TRUE, Access, Slot, Statement, Structure, Value, constant
from sparsefield.numba_ext.lifting.frame import STATUS, Exit, Failure, LiftedRegion, Prologue, Unsupported
from sparsefield.numba_ext.lifting.operands import ArrayView, FieldView, Operands, TreeOperand
from sparsefield.numba_ext.types.handles import Location
from sparsefield.values.positions import ravel

# The label of the outermost loop, which every early ending leaves.
NEST = 1


def flat(value: Any) -> list[Value]:
    """The scalars in nested tuples."""
    if type(value) is tuple:
        return [scalar for part in value for scalar in flat(part)]
    if not isinstance(value, Value):
        raise Unsupported
    return [value]


class Accesses(Locator):
    def __init__(self) -> None:
        super().__init__("unchecked")
        self.region = LiftedRegion([], frame_words=STATUS + 1)
        self.prologue = Prologue(self.region)
        self.operands = Operands(self.prologue)
        self.has_ended = Slot(u1)
        self.is_conditional = False

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        outer, self.out = self.out, []
        yield self.out
        self.out = outer

    def holding(self, code: str, args: list[Value], label: Any, *bodies: list[Statement]) -> None:
        self.out.append(Statement(code, None, args, label, self.site).holding(*bodies))

    def cast(self, value: Any, dtype: DataType | None) -> Value:
        if not isinstance(value, Value) or dtype is None:
            raise Unsupported
        if value.dtype is dtype:
            return value
        if value.constant is not None and not value.dtype.is_float and abs(value.constant) < 1 << 24:
            return constant(value.constant, dtype)
        return self.emit("cast", dtype, value)  # type: ignore[no-any-return]

    def end(self, ending: Exit | Failure, is_early: bool = True) -> None:
        self.region.endings.append(ending)
        self.emit("result", None, constant(len(self.region.endings)), attribute=STATUS)
        if is_early:
            self.emit("set", None, TRUE, attribute=self.has_ended)
            self.emit("leave", None, attribute=NEST)

    def fail_if(self, condition: Value, message: str, values: Sequence[Value] = (), offset: Any = ()) -> None:
        words = tuple(self.region.new_word() for _ in values)
        with self.nested() as body:
            for word, value in zip(words, values, strict=True):
                self.emit("result", None, value, attribute=word)
            self.end(Failure(message, words, offset))
        self.holding("if", [condition], None, body, [])

    def _integers(self, index: Any) -> list[Value]:
        given = [] if index is None else flat(index)
        if any(value.dtype.is_float or value.dtype is u1 for value in given):
            raise Unsupported
        return given

    def narrowed(self, array: ArrayView, index: Any) -> ArrayView:
        shape, wrapped = array.operand.shape[len(array.fixed) :], []
        given = self._integers(index)
        if index is None or len(given) > len(shape):
            raise Unsupported
        for value, extent in zip(given, shape, strict=False):
            wide = self.cast(value, i64)
            if value.dtype.is_signed:
                is_negative = self.emit("lt", u1, wide, constant(0))
                wide = self.emit("select", i64, is_negative, self.emit("add", i64, wide, extent), wide)
            wrapped.append(wide)
        return array._replace(fixed=(*array.fixed, *wrapped))

    def array_access(self, view: ArrayView, value: Any = None) -> Any:
        """Load an item, or store `value` in it."""
        array, self.mode = view.operand, "unchecked"
        if len(view.fixed) != len(array.shape):
            raise Unsupported
        access = Access((array.number,), array.number, array.number, 0, array.number, False)
        strides, size = array.strides, array.dtype.size
        cell = self.array_cell(array.address, array.shape, strides, size, list(view.fixed), access, True)
        (array.read if value is None else array.written).add(0)
        if value is None:
            return self.access("load", cell, array.dtype, 0, 0)
        return self.access("store", cell, None, 0, 0, value=self.cast(value, array.dtype))

    def _check_bounds(self, tree: TreeOperand, index: list[Value], shape: Any, offset: Any) -> None:
        """Under a condition the bounds over the whole nest would usually be too wide to pass."""
        ok, prologue = TRUE, self.prologue
        for value, extent, start in zip(index, shape, offset, strict=True):
            if not self.is_conditional and (ends := prologue.interval(value)):
                prologue.require(prologue.test("ge", ends[0], start))
                prologue.require(prologue.test("lt", ends[1], start + extent))
            else:
                coordinate = self.emit("sub", i64, value, constant(start))
                ok = self.both(ok, self.emit("inside", u1, coordinate, constant(extent)))
        if ok is not TRUE:
            self.fail_if(self.negate(ok), "", [tree.address, *index, *map(constant, shape)], offset)

    def _field_cell(self, field: FieldView, home: Location, index: list[Value]) -> TreeCell:
        tree, level, mode = field.trees[home.tree], field.kind.level_at(home), field.kind.mode
        if mode == "raise":
            self._check_bounds(tree, index, level.shape, home.offset)
        self.mode = "zero" if mode == "zero" else "unchecked"
        node = Structure(tree.number, tree.group, level, tree.number, mode == "zero")
        return self.tree_cell(tree.address, node, index, home.offset, (), True)

    def field_access(self, field: FieldView, given: Any, value: Any = None) -> list[Value]:
        """Load the scalars of an element or of a fixed entry, or store `value` in them."""
        kind, index = field.kind, [self.cast(entry, i64) for entry in self._integers(given)]
        axes, parts, shape = len(kind.level.shape), kind.parts, kind.element_shape
        inner = [entry.constant for entry in index[axes:]]
        if len(index) < axes or any(
            k not in range(n) for k, n in zip(inner, shape, strict=False) if k is not None
        ):
            raise Unsupported
        if None in inner:
            raise Unsupported
        parts = (parts[ravel(inner, shape)],) if inner else parts
        stored = [None] if value is None else flat(value)
        stored *= len(parts) if type(value) is not tuple else 1
        if len(stored) != len(parts):
            raise Unsupported
        cells, loaded = dict[Location, TreeCell](), []
        for part, scalar in zip(parts, stored, strict=True):
            tree, (_, dtype, at) = field.trees[part.location.tree], kind.place_of(part)
            if part.location not in cells:
                cells[part.location] = self._field_cell(field, part.location, index[:axes])
            (tree.read if scalar is None else tree.written).add(part.place)
            if scalar is None:
                loaded.append(self.access("load", cells[part.location], dtype, part.place, at))
            else:
                self.access(
                    "store", cells[part.location], None, part.place, at, value=self.cast(scalar, dtype)
                )
            # The prologue makes sure that no other operand shares a place that is written.
            self.out[-1].attribute = self.out[-1].attribute._replace(
                space=(tree.group, part.place, tree.number)
            )
        return loaded

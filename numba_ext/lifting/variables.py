"""Numba's variables and simple statements inside a lifted nest.

A variable that is assigned once, before every use, is just its value. Any other number, or tuple of
numbers, lives in slots.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from numba.core import ir, types

from sparsefield.numba_ext.ir.statements import Slot, Value
from sparsefield.numba_ext.lifting.expressions import Expressions
from sparsefield.numba_ext.types.accesses import flat, shaped
from sparsefield.numba_ext.types.frame import Unsupported, position_in
from sparsefield.numba_ext.types.handles import dtype_of, leaf_types


def assigned_in(blocks: Iterable[ir.Block]) -> Counter[str]:
    return Counter(statement.target.name for block in blocks for statement in block.find_insts(ir.Assign))


def slots_for(kind: Any) -> list[Slot] | None:
    dtypes = list(map(dtype_of, leaf_types(kind)))
    return None if None in dtypes else [Slot(dtype) for dtype in dtypes if dtype]


class Variables(Expressions):
    """`known` holds what slots contain on the way to the statement being lifted."""

    arguments: list[Any]

    def begin(self, assigned: Counter[str], live: set[str], unstable: set[str]) -> None:
        """Start on one function's variables. Those in `live` come from the frame."""
        self.assigned, self.live = assigned, live
        self.values: dict[str, Any] = {}
        self.known: dict[str, Any] = {}
        self.slots: dict[str, list[Slot]] = {}
        self._incoming: dict[str, Any] = {}
        for name, count in assigned.items():
            if (count > 1 or name in live or name in unstable) and (
                slots := slots_for(self.source.types[name])
            ):
                self.slots[name] = slots

    def incoming(self, name: str) -> Any:
        """What a variable holds when the nest begins."""
        if name not in self._incoming:
            first = self.region.frame_words
            self._incoming[name] = self.receive(self.source.types[name], name.partition(".")[0])
            if self.region.frame_words > first:
                self.region.inputs[name] = first
        return self._incoming[name]

    def read(self, variable: ir.Var) -> Any:
        return self.value_of(variable.name)

    def load(self, slots: list[Slot], kind: Any) -> Any:
        return shaped(kind, (self.emit("get", slot.dtype, attribute=slot) for slot in slots))

    def store(self, slots: list[Slot], value: Any) -> None:
        for slot, scalar in zip(slots, flat(value), strict=True):
            self.emit("set", None, scalar, attribute=slot)

    def value_of(self, name: str) -> Any:
        if name in self.known:
            return self.known[name]
        if name in self.slots:
            return self.known.setdefault(name, self.load(self.slots[name], self.source.types[name]))
        if name not in self.values:
            if name not in self.live:
                raise Unsupported("a variable that may not have been assigned")
            self.values[name] = self.incoming(name)
        return self.values[name]

    def converted(self, value: Any, kind: Any) -> Any:
        if type(value) is tuple and isinstance(kind, types.BaseTuple):
            return tuple(map(self.converted, value, kind))
        if isinstance(value, Value) or isinstance(kind, types.Optional):
            return self.cast(value, dtype_of(kind))
        return value

    def _assign(self, name: str, value: Any) -> None:
        if name in self.slots:
            self.store(self.slots[name], value)
            self.known[name] = value
        elif (name in self.values or name in self.live) and self.value_of(name) is not value:
            raise Unsupported(f"an assignment to {name.partition('.')[0]}, which is not a number")
        else:
            self.values[name] = value

    def statements(self, block: ir.Block) -> None:
        """All of a block but its terminator."""
        for statement in block.body[:-1]:
            self.site = position_in(self.region.places, (statement.loc.filename, statement.loc.line))
            if type(statement) is ir.Assign:
                kind, value = self.kind_of(statement.target), statement.value
                given = self.arguments[value.index] if type(value) is ir.Arg else self.evaluate(value, kind)
                self._assign(statement.target.name, self.converted(given, kind))
            elif type(statement) is ir.SetItem:
                index = statement.index
                self.subscript(statement.target, self.kind_of(index), self.read(index), statement.value)
            elif type(statement) is ir.StaticSetItem:
                self.subscript(statement.target, *self.fixed_index(statement.index), statement.value)
            else:
                raise Unsupported(f"a statement of the kind {type(statement).__name__}")

"""Numba's variables and simple statements inside a lifted nest.

A variable that is assigned once, before every use, is just its value. Any other scalar lives in a slot.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from numba.core import ir, types

from sparsefield.numba_ext.ir.statements import Slot, Value
from sparsefield.numba_ext.lifting.expressions import Expressions
from sparsefield.numba_ext.lifting.frame import Unsupported
from sparsefield.numba_ext.lifting.operands import ArrayView, FieldView
from sparsefield.numba_ext.types.handles import FieldType, dtype_of


def assigned_in(blocks: Iterable[ir.Block]) -> Counter[str]:
    return Counter(statement.target.name for block in blocks for statement in block.find_insts(ir.Assign))


class Variables(Expressions):
    """`known` holds what slots contain on the way to the statement being lifted."""

    def __init__(self, state: Any, assigned: Counter[str], live: set[str], unstable: set[str]) -> None:
        super().__init__(state)
        self.assigned, self.live = assigned, live
        self.values: dict[str, Any] = {}
        self.known: dict[str, Value] = {}
        self.slots: dict[str, Slot] = {}
        self._incoming: dict[str, Any] = {}
        for name, count in assigned.items():
            if (dtype := dtype_of(self.types[name])) and (count > 1 or name in live or name in unstable):
                self.slots[name] = Slot(dtype)
                if name in live:
                    self.prologue.emit("set", None, self.incoming(name), attribute=self.slots[name])

    def incoming(self, name: str) -> Any:
        """What a variable holds when the nest begins."""
        if name not in self._incoming:
            kind, first = self.types[name], self.region.frame_words
            if isinstance(kind, types.IntegerLiteral):
                self._incoming[name] = self.literal(kind.literal_value, kind)
            elif isinstance(kind, types.Function | types.Module | types.NumberClass | types.NoneType):
                self._incoming[name] = None
            else:
                self._incoming[name], self.region.inputs[name] = self._parameters(kind), first
        return self._incoming[name]

    def _parameters(self, kind: Any) -> Any:
        if dtype := dtype_of(kind):
            return self.prologue.parameter(dtype)
        if isinstance(kind, types.BaseTuple):
            return tuple(map(self._parameters, kind))
        if type(kind) is types.Array:
            return self.operands.array(kind)
        if isinstance(kind, FieldType):
            return self.operands.field(kind)
        raise Unsupported

    def read(self, variable: ir.Var) -> Any:
        return self.value_of(variable.name)

    def value_of(self, name: str) -> Any:
        if name in self.slots:
            if name not in self.known:
                self.known[name] = self.emit("get", self.slots[name].dtype, attribute=self.slots[name])
            return self.known[name]
        if name not in self.values:
            if name not in self.live:
                raise Unsupported
            self.values[name] = self.incoming(name)
        return self.values[name]

    def _converted(self, value: Any, kind: Any) -> Any:
        if type(value) is tuple and isinstance(kind, types.BaseTuple):
            return tuple(map(self._converted, value, kind))
        if isinstance(value, Value) or isinstance(kind, types.Optional):
            return self.cast(value, dtype_of(kind))
        return value

    def _assign(self, name: str, value: Any) -> None:
        if name in self.slots:
            self.emit("set", None, value, attribute=self.slots[name])
            self.known[name] = value
        elif (name in self.values or name in self.live) and self.value_of(name) is not value:
            raise Unsupported
        else:
            self.values[name] = value

    def _store(self, target: ir.Var, index: Any, source: ir.Var) -> None:
        owner, value = self.read(target), self.read(source)
        if value is None:
            raise Unsupported
        if isinstance(owner, FieldView):
            self.field_access(owner, index, value)
        elif isinstance(owner, ArrayView):
            self.array_access(self.narrowed(owner, index), value)
        else:
            raise Unsupported

    def statements(self, block: ir.Block) -> None:
        """All of a block but its terminator."""
        for statement in block.body[:-1]:
            self.site = statement.loc.line
            if type(statement) is ir.Assign:
                kind = self.types[statement.target.name]
                self._assign(
                    statement.target.name, self._converted(self.evaluate(statement.value, kind), kind)
                )
            elif type(statement) is ir.SetItem:
                self._store(statement.target, self.read(statement.index), statement.value)
            elif type(statement) is ir.StaticSetItem:
                self._store(statement.target, self.fixed_index(statement.index), statement.value)
            else:
                raise Unsupported

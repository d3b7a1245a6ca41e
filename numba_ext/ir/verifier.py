"""Checking that statements are well formed. The tests run this after every pass."""

from __future__ import annotations

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.tracing.operations import OPERATIONS, Effect, LoweredBy

_FIXED = {"word": i64, "truth": u1}


class MalformedError(AssertionError):
    """A pass has left statements that break the rules of the IR."""


def _expected(operands: tuple[str, ...], count: int) -> list[str]:
    """One type name for each of `count` operands. The list has another length if that cannot be."""
    repeats = max(count - len(operands) + 1, 0)
    return [name for given in operands for name in ([given[1:]] * repeats if given[0] == "*" else [given])]


def _type_fault(statement: Statement) -> str:
    operation, values = statement.operation, list(statement.args)
    names = _expected(operation.operands, len(values))
    if len(names) != len(values):
        return f"it has {len(values)} operands"
    if statement.result is None:
        if operation.result and not operation.result.endswith("?"):
            return "it has no result"
    elif not operation.result:
        return "it has a result"
    else:
        names.append(operation.result.rstrip("?"))
        values.append(statement.result)
    known = dict(_FIXED)
    for name, value in zip(names, values, strict=True):
        if name != "any" and known.setdefault(name, value.dtype) is not value.dtype:
            return f"{value} is {value.dtype}, not {known[name]}"
    return ""


class _Verifier:
    def __init__(self) -> None:
        self.visible: set[Value] = set()
        self.seen: set[Statement] = set()
        self.labels: list[int] = []

    def _fault(self, statement: Statement) -> str:
        if statement.code not in OPERATIONS:
            return "it is not in the table"
        effects = statement.operation.effects
        if statement in self.seen:
            return "it stands in two places"
        if statement.operation.lowering is LoweredBy.EXPANDED and not effects & Effect.ADVISES:
            return "it should have been expanded"
        if len(statement.bodies) != (2 if statement.code == "if" else bool(effects & Effect.NESTS)):
            return f"it has {len(statement.bodies)} bodies"
        for value in map(Value.resolved, statement.args):
            if value.constant is None and value not in self.visible:
                return f"{value} is not visible"
        if effects & Effect.JUMPS and statement.label not in self.labels:
            return "its label is not round it"
        if effects & (Effect.GETS | Effect.SETS):
            if (statement.result or statement.args[0]).dtype is not statement.slot.dtype:
                return "its slot has another type"
        return _type_fault(statement)

    def body(self, statements: list[Statement]) -> None:
        for statement in statements:
            if fault := self._fault(statement):
                raise MalformedError(f"`{repr(statement).partition(chr(10))[0]}`: {fault}")
            self.seen.add(statement)
            self.visible.add(statement.result)
            for inner in statement.bodies:
                self.labels.append(statement.label)
                self.body(inner)
                self.labels.pop()
            if statement.bodies:
                self.visible.discard(statement.result)
        self.visible.difference_update(statement.result for statement in statements)


def verify(region: Region) -> None:
    _Verifier().body(region.body)

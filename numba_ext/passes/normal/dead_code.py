"""Remove statements whose results nobody uses, and mark atomics whose old value nobody uses.

Only pure statements, loads, questions about structure and writes to variables that nothing reads go. Checks,
other stores and activations stay, and so does every `while`, which may not end.
"""

from __future__ import annotations

from collections import defaultdict

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Region, Slot, Space, Statement, Value
from sparsefield.numba_ext.passes.common.notes import note_what_remains
from sparsefield.tracing.operations import ACCESSES, ADVICE, REMOVABLE


def _variable_of(statement: Statement) -> Slot | Space | None:
    """The one that it reads or writes, in a register or in memory."""
    if statement.code in ACCESSES:
        return statement.access.space if statement.access.space[0] == "variable" else None
    return statement.slot if statement.code in ("get", "set", "enlist") else None


def _only_writes_variable(statement: Statement) -> bool:
    return statement.code in ("set", "store") and _variable_of(statement) is not None


class _Sweep:
    def __init__(self, read: set[Slot | Space] | None, is_final: bool) -> None:
        self.read, self.is_final = read, is_final
        self.used: set[Value] = set()

    def _is_dead(self, statement: Statement) -> bool:
        code = statement.code
        if code in REMOVABLE:
            return statement.result not in self.used
        if self.read is not None and _only_writes_variable(statement):
            return _variable_of(statement) not in self.read
        if statement.bodies:
            statement.bodies = tuple(self.body(body) for body in statement.bodies)
            return code != "while" and not any(statement.bodies)
        return self.is_final and code in ADVICE

    def body(self, statements: list[Statement]) -> list[Statement]:
        kept = []
        for statement in reversed(statements):
            if self._is_dead(statement):
                continue
            if statement.code in ACCESSES:
                if statement.code == "atomic" and statement.result not in self.used:
                    statement.result = None  # type: ignore[assignment]
                if self.is_final:
                    del statement.args[3 : len(statement.args) - (statement.code != "load")]
            statement.args = [arg if arg.same is None else arg.resolved() for arg in statement.args]
            self.used.update(statement.args)
            kept.append(statement)
        return kept[::-1]


def live_values(body: list[Statement]) -> set[Value]:
    """The values that something with an effect depends on."""
    live: set[Value] = set()
    for statement in reversed(list(walk(body))):
        if statement.code not in REMOVABLE or statement.result in live:
            live.update(statement.args)
    return live


def _variables_read(body: list[Statement]) -> set[Slot | Space]:
    """Those that an effect depends on. A variable that only feeds itself is not among them."""
    setters, makers, pending = defaultdict(list), {}, []
    for statement in walk(body):
        if _only_writes_variable(statement):
            setters[_variable_of(statement)].append(statement)
        elif statement.code in REMOVABLE:
            makers[statement.result] = statement
        else:
            pending.append(statement)
    read = set[Slot | Space]()
    for statement in pending:
        if (variable := _variable_of(statement)) and variable not in read:
            read.add(variable)
            pending += setters[variable]
        pending += [makers.pop(arg) for arg in statement.args if arg in makers]
    return read


def remove_dead_code(region: Region, is_final: bool = False) -> None:
    body = _Sweep(None, is_final).body(region.body)
    region.body = _Sweep(_variables_read(body), is_final).body(body)


def finish(region: Region) -> None:
    """Also drop what only the passes need: advice, and the logical index of each access."""
    remove_dead_code(region, is_final=True)
    note_what_remains(region, region.body)

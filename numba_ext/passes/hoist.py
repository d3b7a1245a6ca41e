"""Move what does not change in a loop to just before it.

Pure statements are total, so they move freely. A load or a lookup moves if the loop cannot change
what it reads: its guard makes it safe to run early, unless checks are off or a barrier `if` has
replaced the guard. Checks and activations move only if the first iteration is certain to reach them,
and take "the loop runs" into their guard. Stores never move here.
"""

from __future__ import annotations

from sparsefield.dtypes import u1
from sparsefield.numba_ext.effects import Effects, may_leave, summarise
from sparsefield.numba_ext.statements import LOOPS, MATH, PURE, TRUE, Region, Statement, Value, Writer

_GUARD = {"load": 2, "lookup": 1, "length": 1, "is_active": 1, "activate": 1, "mark": 1}


def _obstacle(statement: Statement, effects: Effects) -> str:
    """Why the loop may change what the statement reads, or be changed by moving it."""
    code, about = statement.code, statement.attribute
    if code == "check":
        return ""
    if effects.is_opaque:
        return "the loop calls code that may write anything"
    if about.group in effects.deactivates:
        return "the loop may deactivate it"
    if code == "load":
        return "the loop may write it" if about.space in effects.writes else ""
    if code == "lookup":
        is_moved = not about.is_stable and (about.group, about.level.number) in effects.moved
        return "the loop may activate it" if is_moved else ""
    if code in ("activate", "mark"):
        return "the loop asks what is active" if about.group in effects.observes else ""
    return "the loop may activate it" if about.group in effects.activates else ""


class _Hoister:
    def __init__(self, region: Region, loop: Statement, before: list[Statement]) -> None:
        self.region, self.loop, self.writer = region, loop, Writer(before, loop.site)
        self.varying: set[Value] = {loop.result}
        self.runs: Value | None = None

    def _guard(self, statement: Statement) -> None:
        self.runs = self.runs or self.writer.runs(self.loop)
        if statement.code != "check":
            position = _GUARD[statement.code]
            statement.args[position] = self.writer.both(statement.args[position], self.runs)
            if self.runs is not TRUE:
                statement.flag = "partial"
        elif self.runs is not TRUE:
            statement.args[0] = self.writer.emit("or", u1, statement.args[0], self.writer.negate(self.runs))

    def _moves(self, statement: Statement, is_certain: bool, is_barred: bool) -> bool:
        code = statement.code
        if not self.varying.isdisjoint(statement.args):
            return False
        if code in PURE:
            return is_certain or code not in MATH
        if code not in _GUARD and code != "check":
            return False
        kind = (
            "load"
            if code == "load"
            else "lookup"
            if code in ("lookup", "length", "is_active")
            else "activation"
        )
        if obstacle := _obstacle(statement, self.loop.effects):
            self.region.note(statement, f"{kind} of {{}} stays in its loop: {obstacle}")
            return False
        if code in ("check", "activate", "mark") or not statement.attribute.is_checked or is_barred:
            if not is_certain:
                return False
            self._guard(statement)
        if code != "check":
            self.region.note(statement, f"{kind} of {{}} hoisted out of a loop")
        return True

    def body(self, statements: list[Statement], is_certain: bool, is_barred: bool) -> list[Statement]:
        kept = []
        for statement in statements:
            if statement.code in ("if", "block"):
                is_sure = is_certain and statement.code == "block"
                is_behind = is_barred or statement.flag == "barrier"
                statement.bodies = tuple(self.body(inner, is_sure, is_behind) for inner in statement.bodies)
            elif not statement.bodies and self._moves(statement, is_certain, is_barred):
                self.writer.out.append(statement)
                continue
            is_certain = is_certain and not may_leave(statement)
            self.varying.add(statement.result)
            kept.append(statement)
        return kept


def _hoist_in(region: Region, body: list[Statement]) -> list[Statement]:
    out: list[Statement] = []
    for statement in body:
        if statement.bodies:
            statement.bodies = tuple(_hoist_in(region, inner) for inner in statement.bodies)
            if statement.code in LOOPS:
                statement.bodies = (_Hoister(region, statement, out).body(statement.bodies[0], True, False),)
        out.append(statement)
    return out


def hoist(region: Region) -> None:
    summarise(region.body)
    region.body = _hoist_in(region, region.body)

"""A test that drops the candidates for which a loop's body would do nothing.

The body must only load and compute on its way through some nested `if`s, the last of which tests a float.
Where the way depends on what the loop changes, such as a count of neighbours, the sieve is loose: it takes
those tests to hold, raises no fault, and lets through a candidate that may. The whole body then runs again.
"""

from __future__ import annotations

from functools import reduce

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.effects import Effects, effects_of
from sparsefield.numba_ext.ir.statements import FALSE, TRUE, Statement, Value, Writer
from sparsefield.numba_ext.passes.common.cloning import copy_with_ranges
from sparsefield.numba_ext.passes.lanes.work_lists import REPEATABLE


def _only(body: list[Statement]) -> Statement | None:
    """The last statement, if it is an `if` with no `else` and those before it change nothing."""
    is_plain = all(s.code in REPEATABLE or s.code in ("check", "get") for s in body[:-1])
    last = body[-1] if body and is_plain else None
    return last if last and last.code == "if" and not last.bodies[1] and not last.has_fallback else None


def _conjuncts(condition: Value) -> list[Value]:
    source = condition.source
    if source is None or source.code != "and":
        return [condition]
    return [part for arg in source.args for part in _conjuncts(arg)]


def way_to_test(body: list[Statement]) -> list[list[Statement]]:
    """The bodies that lead down to a test on a float, each ending in its `if`. Empty if there is none."""
    levels = []
    while test := _only(body):
        levels.append(body)
        if any(statement.result and statement.result.dtype.is_float for statement in body):
            return levels
        body = test.bodies[0]
    return []


def _changing(levels: list[list[Statement]], effects: Effects) -> set[Value]:
    """The values that depend on what the loop does."""
    found: set[Value] = set()
    for statement in (statement for body in levels for statement in body[:-1] if statement.result):
        code = statement.code
        is_changed = (code == "get" and statement.slot in effects.sets) or (
            code == "load" and statement.access.space in effects.writes
        )
        if is_changed or not found.isdisjoint(statement.args):
            found.add(statement.result)
    return found


class Sieve:
    """`statements` lead down to `passed`, the body that a candidate reaches if it gets through.

    `work` is what the loop does behind its tests, and is empty if there can be no sieve. `rest` is what is
    left of the loop's body for a candidate that has got through.
    """

    def __init__(self, body: list[Statement]) -> None:
        levels = way_to_test(body)
        self.statements: list[Statement] = []
        self.passed, self.unknown = self.statements, _changing(levels, effects_of(body))
        self.replaced: dict[Value, Value] = {}
        # Whether a check has failed, and whether a candidate may be here that the loop would not let in.
        self.failed, self.is_loose = FALSE, False
        is_possible = bool(levels) and all(self._take(s) for level in levels for s in level)
        self.work = levels[-1][-1].bodies[0] if is_possible else []
        before = [statement for level in levels for statement in level[:-1] if statement.code != "check"]
        self.rest = body if self.unknown else before + self.work

    def _take(self, statement: Statement) -> bool:
        code, about, writer = statement.code, statement.access, Writer(self.passed, statement.site)
        if code == "if":
            self._test(writer, _conjuncts(statement.args[0]))
        elif code == "check" and self.unknown:
            ok = statement.args[0]
            self.failed = writer.emit("or", u1, self.failed, writer.negate(self.replaced.get(ok, ok)))
            return ok not in self.unknown
        elif statement.result not in self.unknown:
            self.passed.append(copy_with_ranges(statement, self.replaced))
            return not (code == "load" and self.is_loose and (about.is_settled or not about.is_checked))
        return True

    def _test(self, writer: Writer, parts: list[Value]) -> None:
        known = [self.replaced.get(part, part) for part in parts if part not in self.unknown]
        self.is_loose |= len(known) < len(parts) or self.failed is not FALSE
        writer.emit("if", None, writer.emit("or", u1, reduce(writer.both, known, TRUE), self.failed))
        self.passed = writer.out[-1].holding([], []).bodies[0]

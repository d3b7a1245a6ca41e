"""Copying statements with some values replaced."""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.tracing.operations import PURE


def copy_of(statement: Statement, replaced: dict[Value, Value]) -> Statement:
    """A copy whose results are added to `replaced`. Slots and labels are shared, and marks kept."""
    result, args = statement.result, [replaced.get(arg, arg) for arg in statement.args]
    copy = Statement(
        statement.code, result.dtype if result else None, args, statement.attribute, statement.site
    )
    vars(copy).update(vars(statement))
    if result is not None:
        copy.result.is_nullable = result.is_nullable
        replaced.setdefault(result, copy.result)
    return copy.holding(*[[copy_of(inner, replaced) for inner in body] for body in statement.bodies])


def recomputed(value: Value, replaced: dict[Value, Value], out: list[Statement], depth: int = 8) -> Value:
    """`value` as it would be with the replacements, recomputed by pure statements added to `out`."""
    if value in replaced or value.source is None or value.source.code not in PURE or not depth:
        return replaced.get(value, value)
    args = [recomputed(arg, replaced, out, depth - 1) for arg in value.source.args]
    if args == value.source.args:
        return replaced.setdefault(value, value)
    out.append(copy_of(value.source, replaced))
    return replaced[value]


def copy_with_ranges(statement: Statement, replaced: dict[Value, Value]) -> Statement:
    """`copy_of`, for a pass after which nothing works out ranges and forms again."""
    copy = copy_of(statement, replaced)
    for old, new in zip(walk([statement]), walk([copy]), strict=True):
        if value := old.result:
            new.result.low, new.result.high, new.result.is_exact = value.low, value.high, value.is_exact
            if value.form:
                terms = tuple((replaced.get(atom, atom), factor) for atom, factor in value.form[0])
                new.result.form = terms, value.form[1]
    return copy


def choice_of(passed: Value, fast: list[Statement], slow: list[Statement]) -> Statement:
    """An `if` between a copy that assumes the test, and the code as it was."""
    choice = Statement("if", None, [passed], None, slow[0].site).holding(fast, slow)
    choice.is_barrier = choice.has_fallback = True
    for statement in walk(slow):
        if statement.code == "for":
            statement.stays_rolled = True
    return choice

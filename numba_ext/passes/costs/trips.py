"""How often a loop runs: a guess, and a bound."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

from sparsefield.numba_ext.ir.forms import combined, form_of
from sparsefield.numba_ext.ir.statements import Form, Statement, Turns, Value
from sparsefield.numba_ext.passes.costs import table
from sparsefield.tracing.operations import PURE

_MOST_SEARCHED = 48
ENDLESS = 1 << 64
# Of a loop that only walks through the pieces of another.
ONCE = Turns(1, 1)


def ancestry(value: Value) -> Iterator[Statement]:
    """The statements that a value is computed from, nearest first, back to those that are not pure."""
    pending = [value]
    for source in islice((value.source for value in pending if value.source), _MOST_SEARCHED):
        yield source
        pending += source.args if source.code in PURE and source.code != "item" else ()


def _is_setting(source: Statement) -> bool:
    if source.code == "length":
        return len(source.args) == 2
    return source.code == "load" and source.args[1].constant is not None and not source.is_on_stack


def is_loaded(value: Value) -> bool:
    """Whether data decide it. A cell at a constant place, or a lone list's length, is like an argument."""
    return any(s.code in ("load", "length", "get") and not _is_setting(s) for s in ancestry(value))


def is_steady(value: Value) -> bool:
    """Whether it follows from arguments and cells at constant places, so that a test of it is guessed."""
    return all(source.code in PURE or _is_setting(source) for source in ancestry(value))


def has_loaded_end(loop: Statement) -> bool:
    return loop.turns is None and is_loaded(loop.args[1])


def loose_form(value: Value) -> Form:
    """Its form as if no narrower sum in it wrapped, which will do for a guess."""
    terms, shift = form_of(value)
    return combined([(form_of(atom), factor) for atom, factor in terms], shift)


def _unclamped(value: Value) -> Form:
    """Its loose form, as if a `min` or `max` with a constant did nothing."""
    terms, shift = loose_form(value)
    source = terms[0][0].source if len(terms) == 1 and terms[0][1] == 1 else None
    if source is None or source.code not in ("min", "max"):
        return terms, shift
    free = [arg for arg in source.args if arg.constant is None]
    return combined([(_unclamped(free[0]), 1)], shift) if len(free) == 1 else (terms, shift)


def window_of(loop: Statement) -> int | None:
    """The length of a `for` that is fixed but for clamps at its ends."""
    terms, shift = combined([(_unclamped(loop.args[1]), 1), (_unclamped(loop.args[0]), -1)])
    return None if terms else max(shift, 0)


def trips(loop: Statement) -> float:
    if loop.code == "while" or loop.turns:
        return loop.turns.usual if loop.turns else table.WHILE_TURNS
    if loop.is_sliding:
        return table.SLIDING_TURNS
    begin, end, step = loop.args
    if (window := window_of(loop)) is not None:
        return window / (step.constant or 1)
    terms, _ = combined([(loose_form(end), 1), (loose_form(begin), -1)])
    if end.source is not None and end.source.code == "select" and end.source.args[1].constant is not None:
        return float(max(end.source.args[1].constant - begin.low, 1))
    if is_loaded(begin) and not any(is_loaded(atom) for atom, _ in terms):
        return table.WINDOW_TURNS
    return min(
        table.LOADED_TURNS if is_loaded(begin) or is_loaded(end) else table.MANY_TURNS, most_trips(loop)
    )


def most_trips(loop: Statement) -> int:
    if loop.code == "while" or loop.turns:
        return loop.turns.most if loop.turns else ENDLESS
    if has_fixed_trips(loop):
        return math.ceil((window_of(loop) or 0) / (loop.args[2].constant or 1))
    return max(loop.args[1].high - loop.args[0].low, 0)


def is_long(loop: Statement) -> bool:
    return loop.code == "for" and loop.args[2].constant == 1 and trips(loop) >= table.LONG_LOOP


def has_fixed_trips(loop: Statement) -> bool:
    return form_of(loop.args[0])[0] == form_of(loop.args[1])[0]

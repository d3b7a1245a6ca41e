"""Guesses of how often a loop runs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.statements import Form, Statement, Value
from sparsefield.numba_ext.passes.arithmetic import combined
from sparsefield.tracing.operations import PURE

# Guesses for the trips of a `while`, of a loop whose bounds are loaded, and of one over a whole extent.
_WHILE_TRIPS, _LOADED_TRIPS, _MANY_TRIPS = 12, 10, 256
# And of one over the neighbours that have passed a test, and of one like `range(base, base + size)` where
# only the base is loaded.
_LISTED_TRIPS, _WINDOW_TRIPS = 32, 3
_MOST_SEARCHED = 48


def ancestry(value: Value) -> Iterator[Statement]:
    """The statements that a value is computed from, nearest first, back to those that are not pure."""
    pending = [value]
    for source in (value.source for value in pending if value.source):
        yield source
        pending += source.args if source.code in PURE and source.code != "item" else ()


def is_loaded(value: Value) -> bool:
    return any(s.code in ("load", "length", "get") for s in itertools.islice(ancestry(value), _MOST_SEARCHED))


def loose_form(value: Value) -> Form:
    """Its form as if no narrower sum in it wrapped, which will do for a guess."""
    terms, shift = form_of(value)
    return combined([(form_of(atom), factor) for atom, factor in terms], shift)


def trips(loop: Statement) -> float:
    if loop.code == "while":
        return _WHILE_TRIPS
    begin, end, step = loop.args
    terms, shift = combined([(loose_form(end), 1), (loose_form(begin), -1)])
    if not terms:
        return max(shift, 0) / (step.constant or 1)
    if end.source is not None and end.source.code == "select" and end.source.args[1].constant is not None:
        return float(max(end.source.args[1].constant - begin.low, 1))
    if loop.flag == "listed":
        return _LISTED_TRIPS
    if loop.flag != "interior" and is_loaded(begin) and not any(is_loaded(atom) for atom, _ in terms):
        return _WINDOW_TRIPS
    is_short = loop.flag != "interior" and (is_loaded(begin) or is_loaded(end))
    guess = _LOADED_TRIPS if is_short else _MANY_TRIPS
    return max(min(guess, end.high - begin.low), 0)


def has_fixed_trips(loop: Statement) -> bool:
    return form_of(loop.args[0])[0] == form_of(loop.args[1])[0]

"""Guesses of how often a loop runs."""

from __future__ import annotations

from sparsefield.numba_ext.ir.effects import form_of
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.numba_ext.passes.arithmetic import combined, wide_form
from sparsefield.tracing.operations import PURE

# Guesses for the trips of a `while`, of a loop whose bounds are loaded, and of one over a whole extent.
_WHILE_TRIPS, _LOADED_TRIPS, _MANY_TRIPS = 12, 10, 256


# And of one over the neighbours that have passed a test.
_LISTED_TRIPS = 32


def is_loaded(value: Value, depth: int = 6) -> bool:
    source = value.source
    if source is None or not depth:
        return False
    return source.code in ("load", "length", "get") or (
        source.code in PURE
        and source.code != "item"
        and any(is_loaded(arg, depth - 1) for arg in source.args)
    )


def trips(loop: Statement) -> float:
    if loop.code == "while":
        return _WHILE_TRIPS
    begin, end, step = loop.args
    terms, shift = combined([(wide_form(end), 1), (wide_form(begin), -1)])
    if not terms:
        return max(shift, 0) / (step.constant or 1)
    if end.source is not None and end.source.code == "select" and end.source.args[1].constant is not None:
        return float(max(end.source.args[1].constant - begin.low, 1))
    if loop.flag == "listed":
        return _LISTED_TRIPS
    is_short = loop.flag != "interior" and (is_loaded(begin) or is_loaded(end))
    guess = _LOADED_TRIPS if is_short else _MANY_TRIPS
    return max(min(guess, end.high - begin.low), 0)


def has_fixed_trips(loop: Statement) -> bool:
    return form_of(loop.args[0])[0] == form_of(loop.args[1])[0]

"""Making the tables by which native code repeats a call. See `routines.launching`."""

from __future__ import annotations

import ctypes
import weakref
from functools import partial, reduce
from typing import Any

from sparsefield.routines import launching as codes
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.capture_checks import check_captures
from sparsefield.runtime.checks import Checks, TooUnusual
from sparsefield.runtime.launch import Launch
from sparsefield.runtime.memory import address_of
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import LAUNCH

# How many shortcuts are tried for one call.
_MOST_UNDER_A_KEY = 8


def steps_of(launch: Launch, kept: list[Any], clear: list[int]) -> list[tuple[int, ...]]:
    """The rows that `run_steps` takes. They point to what is added to `kept`.

    Faster rows can be had once a word whose address is added to `clear` is no longer zero.
    """
    rows: list[tuple[int, ...]] = []
    for stage, function in launch.stages:
        if function is not None:
            listings = [ctypes.addressof(launch.owners[operand].listed) for operand in stage[2]]
            rows += [(codes.FORGET, 0, 0, listed, 0) for listed in listings]
            rows.append((codes.RUN, _address(function), address_of(launch.frame), 0, 0))
        else:
            site = (launch.number << SUBJECT_BITS) + stage[3]
            (function, frame, words), word, bit = launch.owners[stage[1]].native_step(stage, site)
            kept.append(frame)
            clear += words
            code = codes.LIST if stage[0] == "list" else codes.COLLECT
            rows.append((code, _address(function), address_of(frame), word, bit))
    return rows


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _write(launch: Launch, call: Call, parameters: list[Any], arguments: Any) -> Checks:
    frame = address_of(launch.frame)
    checks = Checks(call, len(arguments), [frame + 8 * word for word in launch.places])
    check_captures(checks, call)
    for position, (parameter, value) in enumerate(zip(parameters, arguments, strict=True)):
        register = checks.head + codes.HEADER + 24 * position
        checks.argument(register, value, parameter)
        if position < 62 and checks.rows[-1][:3] == (codes.IS, register, id(value)):
            checks.mask |= 1 << position
    if next(checks.places, None) is not None:
        raise TooUnusual
    checks.keep_apart(launch.spans)
    return checks


def _finish(checks: Checks, launch: Launch, count: int) -> None:
    counter = None if launch.program.is_routine else launch.backend.launches
    checks.kept += counter, launch
    head = [count, launch.may_run_long, counter and id(counter), address_of(launch.frame) + 8 * LAUNCH]
    # A destroyed tree needs attention, so its own words, which come later, are not read.
    clear = [ctypes.addressof(tree.attention) for tree in launch.trees]
    steps = steps_of(launch, checks.kept, clear)
    for word in clear:
        checks.add(codes.IS_CLEAR, word)
    for rows in (checks.rows, steps):
        first = checks.words([word for row in rows for word in row])
        head += first, first + codes.ROW * len(rows)
    (ctypes.c_int64 * len(head)).from_address(checks.head)[:] = [int(word or 0) for word in head]


def add(kernel: Any, launch: Launch, call: Call, parameters: list[Any], arguments: Any) -> None:
    """Give a kernel a shortcut for calls like one that it has just made."""
    try:
        checks = _write(launch, call, parameters, arguments)
    except TooUnusual:
        return
    _finish(checks, launch, len(arguments))
    table = kernel.shortcuts
    if not table:
        kernel.mask = checks.mask
    named = [id(value) for position, value in enumerate(arguments[:62]) if kernel.mask >> position & 1]
    key = reduce(codes.mixed, named, 0)
    # The callback runs no Python code, which Ctrl-C could cut short before the dead object's id is forgotten.
    watchers = [weakref.ref(thing, partial(table.pop, key)) for thing in checks.watched]
    entry = checks.head, launch, Stopped(launch), checks.kept, watchers
    table[key] = (entry, *table.get(key, ()))[:_MOST_UNDER_A_KEY]


class Stopped:
    """What a shortcut gives in place of its launch, if that stopped early."""

    has_aftermath = True

    def __init__(self, launch: Launch) -> None:
        self.launch, self.record = launch, launch.record

    def aftermath(self) -> None:
        self.launch.backend.fail(self.launch)

"""One place where Numba's code calls a kernel. The first call with given fields and arrays goes through
Python and leaves a *plan*. Later ones copy the plan's words into the frame and run its steps natively.

A plan is a tuple: the address of its table, its guards, what raises its fault, and what it keeps alive. A
guard is an object, the name of an attribute, and what that must still be.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func
from sparsefield.routines import launching as steps
from sparsefield.runtime import recording, shortcuts
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.backend import launching
from sparsefield.runtime.capture_checks import check_captures
from sparsefield.runtime.checks import Checks, TooUnusual
from sparsefield.runtime.memory import address_of, host
from sparsefield.tracing.context import POOL, TABLES
from sparsefield.tracing.program import HEADER_WORDS, LAUNCH
from sparsefield.values.types import leaves

FAILED, MISSED, DONE = range(3)
# A table opens as a shortcut does. Then come the context, and the bounds of four arrays of pairs: an address
# with the word that it must hold, with the word to put there, with the scalar that goes there, and with the
# result that comes from there.
_CONTEXT, _EXPECTED, _FIXED, _SCALARS, _RESULTS = (steps.HEADER + 16 * k for k in range(5))
_PAIR, _MOST_PLANS = 16, 64


def _word(address: Any, number: int = 0) -> Any:
    return raw.load(i64, address + 8 * number)


def _item(items: Any, position: Any) -> Any:
    return raw.extern("PyTuple_GetItem", items, position)


@func
def _still_holds(guards: int, table: int) -> Any:
    for position in range(0, raw.extern("PyTuple_Size", guards), 3):
        found = raw.extern("PyObject_GetAttr", _item(guards, position), _item(guards, position + 1))
        if found == 0:
            raw.extern("PyErr_Clear")
            return False
        raw.extern("Py_DecRef", found)
        if found != _item(guards, position + 2):
            return False
    if not steps.passes_checks(table):
        return False
    for pair in range(_word(table + _EXPECTED), _word(table + _EXPECTED, 1), _PAIR):
        if _word(_word(pair)) != _word(pair, 1):
            return False
    return not steps.has_stopped(_word(table + _CONTEXT))


@func
def _run(plan: int, scalars: int, results: int) -> int:
    table = raw.extern("PyLong_AsLongLong", _item(plan, 0))
    if not _still_holds(_item(plan, 1), table):
        return MISSED if raw.extern("PyErr_Occurred") == 0 else FAILED
    for pair in range(_word(table + _FIXED), _word(table + _FIXED, 1), _PAIR):
        raw.store(i64, _word(pair), _word(pair, 1))
    for pair in range(_word(table + _SCALARS), _word(table + _SCALARS, 1), _PAIR):
        raw.store(i64, _word(pair), _word(scalars + 8 * _word(pair, 1)))
    status = steps.launch(_word(table + _CONTEXT), table)
    if status < 0:
        return MISSED
    if status > 0:
        raw.extern("PyObject_CallNoArgs", _item(plan, 2))
        return FAILED
    for pair in range(_word(table + _RESULTS), _word(table + _RESULTS, 1), _PAIR):
        raw.store(i64, results + 8 * _word(pair, 1), _word(_word(pair)))
    return DONE if raw.extern("PyErr_CheckSignals") & 1 == 0 else FAILED


@cold
def replay(_: None, site: int, key: int, scalars: int, results: int, scratch: int) -> int:
    """With the GIL held. `site` is a `Site.native`, and `scratch` has room for an exception's three parts."""
    plan, outcome = raw.extern("PyDict_GetItem", _item(site, 0), key), MISSED
    if plan != 0:
        raw.extern("Py_IncRef", plan)
        granted, outcome = raw.extern("PyObject_CallNoArgs", _item(site, 1)), FAILED
        if granted != 0:
            raw.extern("Py_DecRef", granted)
            outcome = _run(plan, scalars, results)
            raw.extern("PyErr_Fetch", scratch, scratch + 8, scratch + 16)
            raw.extern("Py_DecRef", raw.extern("PyObject_CallNoArgs", _item(site, 2)))
            raw.extern("PyErr_Restore", _word(scratch), _word(scratch, 1), _word(scratch, 2))
        raw.extern("Py_DecRef", plan)
    return outcome


def scalars_in(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [scalar for part in value for scalar in scalars_in(part)]
    return [] if value is None else leaves(value)


class Site:
    """`passed` has the positions of the arguments that are scalars at each launch. `restore` gives Python's
    arguments the types that they had in Numba, and `results` are those of the result's scalars.
    """

    def __init__(self, kernel: Any, restore: Any, passed: list[int], results: list[DataType]) -> None:
        self.kernel, self.restore, self.passed, self.results = kernel, restore, passed, results
        self.plans: dict[bytes, Any] = {}
        self.native = self.plans, launching.acquire, launching.release, self.call

    def call(self, key: bytes, given: tuple[Any, ...], results: int) -> None:
        kernel, arguments = self.kernel, self.restore(given)
        scalars = scalars_in(kernel(*arguments))
        if len(scalars) != len(self.results):
            raise TypeError(
                f"{kernel.__name__} gave {len(scalars)} numbers, not {len(self.results)} as typed"
            )
        for position, (dtype, scalar) in enumerate(zip(self.results, scalars, strict=True)):
            host.store(dtype, results + 8 * position, scalar)
        if recording.recorder is None:
            form, call, _ = kernel._bind(arguments, {})
            launch = kernel._find(form, call, arguments)
            program = launch.program
            is_as_typed = (program.result[1] if program.result else []) == self.results
            if is_as_typed and not program.on_device and not program.settings.kernel_profiler:
                if len(self.plans) >= _MOST_PLANS:
                    self.plans.clear()
                with launching, suppress(TooUnusual):
                    self.plans[key] = self._plan(launch, call, arguments)

    def _arguments(self, launch: Any, arguments: tuple[Any, ...]) -> tuple[list[Any], list[Any]]:
        """The pairs for the frame's fixed words, and for its scalars."""
        call, frame, scalars = Call(), address_of(launch.frame), list[int]()
        for position, (parameter, value) in enumerate(zip(self.kernel._parameters, arguments, strict=True)):
            start = len(call.words)
            parameter.bind(value, call)
            scalars += launch.places[start : len(call.words)] if position in self.passed else []
        words = np.zeros_like(launch.frame)
        launch.pack(words.data, 8 * HEADER_WORDS, *call.words)
        fixed = [(frame + 8 * place, int(words[place])) for place in launch.places if place not in scalars]
        fixed += [(frame + 8 * place, word) for place, word in launch.among]
        return fixed, [(frame + 8 * place, number) for number, place in enumerate(scalars)]

    def _plan(self, launch: Any, call: Call, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        backend, frame, kept = launch.backend, address_of(launch.frame), list[Any]()

        def bounds(rows: Any) -> list[int]:
            kept.append(array := np.array(rows, np.int64))
            return [address_of(array), address_of(array) + array.nbytes]

        expected = [(at, host.load(i64, at)) for at in (backend.context + POOL, backend.context + TABLES)]
        expected += [(tree.address, 0) for tree in launch.trees]
        expected += [(ctypes.addressof(tree.attention), int(tree.is_exposed)) for tree in launch.trees]
        results = [(frame + 8 * (launch.program.words + k), k) for k in range(len(self.results))]
        checks = Checks(call, 0, [])
        check_captures(checks, call)
        kept += checks.kept
        table = [0, launch.may_run_long, id(backend.launches), frame + 8 * LAUNCH, *bounds(checks.rows)]
        table += [*bounds([*_catching_up(launch, kept), *shortcuts.steps_of(launch, kept, [])]), 0]
        table += [backend.context, 0]
        for pairs in (expected, *self._arguments(launch, arguments), results):
            table += bounds(pairs)
        alive = weakref.proxy(launch)
        guards = [alive, "is_upkeep", False, self.kernel, "shortcuts", self.kernel.shortcuts]
        for thing in checks.watched:
            guards += [weakref.proxy(thing), "__class__", type(thing)]
        guards += [recording, "recorder", None, backend, "launches", backend.launches]
        for tree in launch.trees:
            guards += [weakref.proxy(tree.ready()), "is_destroyed", False]
            guards += [weakref.proxy(tree.ready()), "is_exposed", tree.is_exposed]
        return bounds(table)[0], tuple(guards), partial(backend.fail, alive), kept


def _catching_up(launch: Any, kept: list[Any]) -> Iterator[tuple[int, ...]]:
    """Steps for what Numba's code may have done to the trees since the last launch."""
    for tree in [tree for tree in launch.trees if tree.is_exposed]:
        yield steps.FORGET, 0, 0, ctypes.addressof(tree.listed), 0
        if tree.layout.pooled:
            (function, frame, _), is_dirty, _ = tree.native_step(("collect",), 0)
            kept.append(frame)
            yield (
                steps.COLLECT,
                ctypes.cast(function, ctypes.c_void_p).value or 0,
                address_of(frame),
                is_dirty,
                0,
            )

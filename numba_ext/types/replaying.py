"""One place where Numba's code calls a kernel. The first call with given fields and arrays goes through
Python and leaves a *plan*. Later ones follow the plan natively.

A plan is a tuple: the address of its shortcut (see `routines.launching`), its guards, what raises its fault,
and what it keeps alive. A guard is an object, the name of an attribute, and what that must still be.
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
from sparsefield.runtime.checks import Checks, TooUnusual
from sparsefield.runtime.memory import address_of, host
from sparsefield.tracing.context import POOL, TABLES
from sparsefield.tracing.program import HEADER_WORDS
from sparsefield.values.types import leaves

FAILED, MISSED, DONE = range(3)
# A shortcut's one argument is the address of the call's scalars. The words after it hold the context, and
# where the results start and how many there are.
_SCALARS, _CONTEXT, _RESULTS, _RESULT_COUNT = (steps.HEADER + 8 * k for k in range(4))
_REGISTERS, _MOST_PLANS = 2, 64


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
    return steps.passes_checks(table) and not steps.has_stopped(_word(table + _CONTEXT))


@func
def _run(plan: int, scalars: int, results: int) -> int:
    table = raw.extern("PyLong_AsLongLong", _item(plan, 0))
    raw.store(i64, table + _SCALARS, scalars)
    if not _still_holds(_item(plan, 1), table):
        return MISSED if raw.extern("PyErr_Occurred") == 0 else FAILED
    status = steps.launch(_word(table + _CONTEXT), table)
    if status == steps.DECLINED:
        return MISSED
    if status == steps.STOPPED:
        raw.extern("PyObject_CallNoArgs", _item(plan, 2))
        return FAILED
    for position in range(_word(table + _RESULT_COUNT)):
        raw.store(i64, results + 8 * position, _word(_word(table + _RESULTS), position))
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

    def _pack(self, checks: Checks, launch: Any, arguments: tuple[Any, ...]) -> None:
        """The call's key has fixed all its words but the scalars."""
        call, scalars, words = Call(), list[int](), np.zeros_like(launch.frame)
        for position, (parameter, value) in enumerate(zip(self.kernel._parameters, arguments, strict=True)):
            start = len(call.words)
            parameter.bind(value, call)
            scalars += range(start, len(call.words)) if position in self.passed else ()
        launch.pack(words.data, 8 * HEADER_WORDS, *call.words)
        fixed = checks.words([checks.words(words.tolist())])
        for word, (place, address) in enumerate(zip(launch.places, checks.places, strict=True)):
            register, number = (
                (checks.register(0), scalars.index(word)) if word in scalars else (fixed, place)
            )
            checks.add(steps.COPY, register, address, number)

    def _plan(self, launch: Any, call: Call, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        backend, checks = launch.backend, shortcuts.begin(launch, call, _REGISTERS)
        for word in (backend.context + POOL, backend.context + TABLES):
            checks.add(steps.IS, word, host.load(i64, word))
        for tree in launch.trees:
            checks.add(steps.IS_CLEAR, tree.address)
            checks.add(steps.IS, ctypes.addressof(tree.attention), int(tree.is_exposed))
        self._pack(checks, launch, arguments)
        shortcuts.finish(checks, launch, _REGISTERS, list(_catching_up(checks, launch)))
        host.store(i64, checks.head + _CONTEXT, backend.context)
        host.store(i64, checks.head + _RESULTS, address_of(launch.frame) + 8 * launch.program.words)
        host.store(i64, checks.head + _RESULT_COUNT, len(self.results))
        alive = weakref.proxy(launch)
        guards = [alive, "is_upkeep", False, self.kernel, "shortcuts", self.kernel.shortcuts]
        for thing in checks.watched:
            guards += [weakref.proxy(thing), "__class__", type(thing)]
        guards += [recording, "recorder", None, backend, "launches", backend.launches]
        for tree in launch.trees:
            guards += [weakref.proxy(tree.ready()), "is_destroyed", False]
            guards += [weakref.proxy(tree.ready()), "is_exposed", tree.is_exposed]
        return checks.head, tuple(guards), partial(backend.fail, alive), checks.kept


def _catching_up(checks: Checks, launch: Any) -> Iterator[tuple[int, ...]]:
    """Steps for what Numba's code may have done to the trees since the last launch."""
    for tree in [tree for tree in launch.trees if tree.is_exposed]:
        yield steps.FORGET, 0, 0, ctypes.addressof(tree.listed), 0
        if tree.layout.pooled:
            yield shortcuts.upkeep_step(checks, tree, ("collect",), 0)

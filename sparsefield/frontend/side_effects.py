"""Noticing that a plain Python call does something that a kernel cannot repeat.

Such a call runs once, while the kernel is traced. That is right for a function that only computes. One that
draws a random number, or gives a number after reading a clock, is refused. One that may write to a stream
gets a warning. So does one that changes a Python object from under a run-time condition or loop, which is
found by comparing what it can reach.
"""

from __future__ import annotations

import builtins
import dis
import io
import itertools
import pickle
import random
import sys
from collections import ChainMap, deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from sparsefield.frontend.source import closure_of
from sparsefield.tracing.program import active
from sparsefield.values.scalar import NUMBERS

_REACH, _ITEMS, _BYTES = 2000, 64, 1 << 16
_LIBRARIES = frozenset(("sparsefield", "numba", "numpy", "scipy", *sys.stdlib_module_names))
_CHANGING = ("secrets.", "uuid.", "time.")
_UNREPEATABLE = ("random.", "_random.", "numpy.random.", "logging.", *_CHANGING)
_HARMLESS = (print, len, abs, min, max, pow, sum, isinstance, hasattr, getattr)
_ACTING = (print, input, open)


def _home(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    if type(thing) is FunctionType:
        return str(thing.__globals__.get("__name__"))
    is_named = isinstance(thing, BuiltinMethodType | type)
    return str(thing.__module__ if is_named else type(thing).__module__)


@lru_cache(maxsize=256)
def _paths(code: CodeType) -> tuple[list[list[str]], set[str]]:
    """The dotted names that a function takes from outside itself, and every attribute that it names."""
    paths: list[list[str]] = []
    names, path = set(code.co_names), list[str]()
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            paths.append(path := [instruction.argval])
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            path.append(instruction.argval)
        elif instruction.opname in ("STORE_GLOBAL", "STORE_DEREF"):
            paths.append([instruction.argval])
        elif instruction.opname != "EXTENDED_ARG":
            path = []
        if isinstance(instruction.argval, CodeType):
            inner_paths, inner_names = _paths(instruction.argval)
            paths, names = paths + inner_paths, names | inner_names
    return paths, names


def _captures(function: FunctionType) -> Iterator[Any]:
    """What a function names outside itself. A module counts only for what is taken from it."""
    scope = ChainMap(closure_of(function), function.__globals__, vars(builtins))
    for name, *attributes in _paths(function.__code__)[0]:
        value = scope.get(name)
        while attributes and isinstance(value, ModuleType):
            # NumPy loads `random` when it is first named. Our own lazy modules are of no interest.
            is_ours = value.__name__.partition(".")[0] in ("sparsefield", "taichi")
            value = None if is_ours else getattr(value, attributes.pop(0), None)
        yield value
    yield from function.__defaults__ or ()


def _parts(thing: Any, names: set[str]) -> list[Any]:
    """What can be reached from `thing` in one step. Attributes count only if some function names them."""
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return [thing.func, *thing.args]
    if isinstance(thing, BuiltinMethodType):
        return [] if isinstance(thing.__self__, ModuleType) else [thing.__self__]
    if isinstance(thing, list | tuple | set | deque | dict):
        items = thing.values() if isinstance(thing, dict) else thing
        return [len(thing), *itertools.islice(items, _ITEMS)]
    if isinstance(thing, np.ndarray):
        return [thing.tobytes()] if thing.nbytes <= _BYTES else []
    if _home(thing).partition(".")[0] in _LIBRARIES and not isinstance(thing, SimpleNamespace):
        return []
    if isinstance(thing, FunctionType):
        names.update(_paths(thing.__code__)[1])
        return list(_captures(thing))
    scopes = [getattr(owner, "__dict__", {}) for owner in (thing, *type(thing).__mro__[:-1])]
    return [value for scope in scopes for name, value in scope.items() if name in names]


def _reach(function: Any, arguments: list[Any]) -> list[Any]:
    names, known = {"__call__", *(given for given in arguments if isinstance(given, str))}, 0
    while known < len(names):
        found, seen, known = [function, *arguments], set(), len(names)
        for thing in found:
            if len(found) < _REACH and id(thing) not in seen:
                seen.add(id(thing))
                found += _parts(thing, names)
    return found


def _is_unrepeatable(thing: Any) -> bool:
    if isinstance(thing, io.IOBase) or any(thing is function for function in _ACTING):
        return True
    return (_home(thing) + ".").startswith(_UNREPEATABLE)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, bytes) and a == b)


def is_plain(function: Any) -> bool:
    """Whether calling this runs Python, as opposed to a part of the kernel language."""
    function = getattr(function, "__func__", function)
    if any(function is known for known in _HARMLESS) or (
        isinstance(function, type) and _home(function) == "builtins"
    ):
        return False
    return _home(function).partition(".")[0] not in ("sparsefield", "numba", "math")


def _generator_states(things: list[Any]) -> bytes:
    """Of the random generators among these things, and of the two that modules keep."""
    generators = [t for t in things if _home(t).startswith(("random", "numpy.random")) and not callable(t)]
    if not any(_home(thing).startswith(("random", "_random", "numpy.random")) for thing in things):
        return b""
    generators += [np.random.rand, random.random]
    owners = [getattr(thing, "__self__", thing) for thing in generators]
    return pickle.dumps([o for o in owners if not isinstance(o, ModuleType | random.SystemRandom)])


def watched(function: Any, arguments: list[Any], call: Callable[[], Any]) -> Any:
    """The result of `call`, which calls `function`."""
    program, name = active(), getattr(function, "__name__", "this call")
    before = _reach(function, arguments)
    states = _generator_states(before)
    result = call()
    sources = before if isinstance(result, NUMBERS) else [function]
    if _generator_states(before) != states or any((_home(s) + ".").startswith(_CHANGING) for s in sources):
        raise TypeError(
            f"{name} would run once, in Python, and the kernel would keep that one result; pass the value as "
            "an argument, draw in the kernel or in a @sf.func, or write sf.static(...) if once is meant"
        )
    if any(map(_is_unrepeatable, before)):
        program.warn(
            f"{name} runs once, in Python, while the kernel compiles, and not when it is called; use "
            "sf.random or @sf.func, pass the value as an argument, or write sf.static(...) if that is meant"
        )
    elif not program.at_top:
        after = _reach(function, arguments)
        if function is next or len(before) != len(after) or not all(map(_is_same, before, after)):
            program.warn(
                f"{name} changes a Python object once, while the kernel compiles, however often this line "
                "runs; keep what changes in a field, or write sf.static(...) if that is meant"
            )
    return result

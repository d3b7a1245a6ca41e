"""Guessing what a plain Python function reads when a kernel calls it, since its reads cannot be watched.

The guess is everything that can be reached from its arguments and from the variables that it names, by the
attributes that it names. Guessing too much costs only a needless trace.
"""

from __future__ import annotations

import dis
import inspect
from collections.abc import Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from sparsefield.frontend.captured import CONTAINERS, MISSING, How, Kind, Step, is_library, kind_of
from sparsefield.frontend.captures import Captures, Reader, is_computed

_MOST_OBJECTS = 2000
_LOADS = {"LOAD_GLOBAL": 0, "LOAD_DEREF": 0, "LOAD_ATTR": 1, "LOAD_METHOD": 1, "LOAD_SUPER_ATTR": 1}
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or".split()
# Those that Python calls by itself.
_SPECIAL_METHODS = [
    f"__{name}__"
    for name in ("call", "getitem", "iter", "getattr", "neg", *_ARITHMETIC, *("r" + n for n in _ARITHMETIC))
]


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[set[str], set[str], set[str]]:
    """The variables that a function loads, the attributes, and the names of either that it assigns."""
    found: tuple[set[str], set[str], set[str]] = set(), set(), set()
    for instruction in dis.get_instructions(code):
        if instruction.opname in _LOADS or instruction.opname in _STORES:
            found[_LOADS.get(instruction.opname, 2)].add(instruction.argval)
        elif isinstance(instruction.argval, CodeType):
            for names, inner in zip(found, _names(instruction.argval), strict=True):
                names |= inner
        elif isinstance(instruction.argval, str) and instruction.opname == "LOAD_CONST":
            # It may be meant for `getattr`.
            found[1].update(filter(str.isidentifier, [instruction.argval]))
    return found


class _Search:
    def __init__(self, captures: Captures, reader: Reader, attributes: set[str]) -> None:
        self.captures, self.reader, self.attributes = captures, reader, attributes
        self.assigned: set[str] = set()

    def _reader(self, name: str) -> Reader:
        """What the function assigns is its own state, and no constant of the kernel."""
        place = self.reader.place
        return Reader(None, None if place is None or name in self.assigned else (name, *place[1:]), True)

    def parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, MethodType):
            return [thing.__func__, thing.__self__]
        if isinstance(thing, partial):
            return [thing.func, *self.captures.fixed([*thing.args, *thing.keywords.values()])]
        if isinstance(thing, FunctionType):
            home = thing.__globals__.get("__name__")
            return [] if is_library(home) and home != "collections" else self._variables(thing)
        if kind_of(thing) is not Kind.OBJECT:
            return []
        if isinstance(thing, CONTAINERS):
            self.captures.whole(thing, self._reader(""))
            return list(thing.values() if isinstance(thing, dict) else thing)
        return [self._attribute(thing, name) for name in sorted(self.attributes)]

    def _variables(self, function: FunctionType) -> list[Any]:
        variables, attributes, assigned = _names(function.__code__)
        self.attributes |= attributes
        self.assigned |= assigned
        found = [self.captures.name(function, name, self._reader(name)) for name in sorted(variables)]
        return found + self.captures.defaults(function)

    def _attribute(self, thing: Any, name: str) -> Any:
        """No Python code is run: a property is searched like a method."""
        found = inspect.getattr_static(thing, name, MISSING)
        if isinstance(found, property) or name.startswith("__") or found is MISSING:
            return found.fget if isinstance(found, property) else found if callable(found) else MISSING
        if is_computed(thing, Step(How.ATTRIBUTE, name)):
            return MISSING
        try:
            return self.captures.read(thing, Step(How.ATTRIBUTE, name), self._reader(name))
        except AttributeError:
            return MISSING


def guess_special_reads(captures: Captures, thing: Any) -> None:
    """For an object that may be looped over, or be an operand."""
    if id(thing) not in captures.visited:
        captures.visited[id(thing)] = thing
        if any(isinstance(getattr(type(thing), name, None), FunctionType) for name in _SPECIAL_METHODS):
            guess_reads(captures, None, [thing], Reader())


def guess_reads(captures: Captures, function: Any, arguments: Sequence[Any], reader: Reader) -> None:
    start = [thing for thing in (function, *arguments) if kind_of(thing) in (Kind.OBJECT, Kind.FUNC)]
    texts = [given for given in arguments if isinstance(given, str) and given.isidentifier()]
    key = (
        reader.place is None,
        *(thing if isinstance(thing, MethodType) else id(thing) for thing in start),
        *texts,
    )
    if key in captures.visited:
        return
    captures.visited[key] = start
    search, known = _Search(captures, reader, {*_SPECIAL_METHODS, *texts}), 0
    while known < len(search.attributes):
        found, seen, known = list(start), set[int](), len(search.attributes)
        for thing in found:
            if len(seen) < _MOST_OBJECTS and id(thing) not in seen:
                seen.add(id(thing))
                found += search.parts(thing)

"""Writing the checks by which native code sees that a kernel's names still choose one binding.

They follow the route as Python has just found it. Each holder's type is checked before it is read, so they
run no Python code, which could free what they have noted. What lies behind a property is checked by one
call of Python, before all the rest.
"""

from __future__ import annotations

from types import MethodType
from typing import Any

from sparsefield.frontend.captured import MISSING, How, Kind, kind_of
from sparsefield.frontend.captures import is_computed
from sparsefield.routines import launching as codes
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.bindings import Binding, Route
from sparsefield.runtime.checks import Checks, TooUnusual


class _Writer:
    def __init__(self, checks: Checks, binding: Binding) -> None:
        self.checks, self.route, self.found = checks, binding.route, binding.route.walk()
        self.registers: dict[int, int | None] = {}
        self.typed: set[int] = set()
        self.keep = checks.keep

    def check_type(self, number: int) -> None:
        if number not in self.typed and (register := self.register(number)):
            self.typed.add(number)
            self.checks.add(codes.HAS_TYPE, register, self.keep(type(self.found[number])))

    def register(self, number: int) -> int | None:
        """Where the checks find an object of the route. None if they show that it is missing."""
        if number not in self.registers:
            thing, is_root = self.found[number], number < len(self.route.roots)
            if is_root:
                self.typed.add(number)
                self.registers[number] = (
                    None if thing is None else self.checks.words([self.keep(thing, True)])
                )
            else:
                self.registers[number] = self._follow(number)
        return self.registers[number]

    def _follow(self, number: int) -> int | None:
        link, thing = self.route.link(number), self.found[number]
        holder, (how, key), register = self.found[link.holder], link.step, self.register(link.holder)
        if register is None:
            return None
        if type(holder) is MethodType:
            return register + (8 if how is How.FUNCTION else 16)
        self.check_type(link.holder)
        if how is How.CELL:
            register, key = self.checks.words([id(holder.__closure__[key])]), "cell_contents"
        elif how is How.ITEM and not hasattr(type(holder), "__getitem__"):
            return None
        elif how is How.FUNCTION or is_computed(holder, link.step) or hasattr(type(holder), "__missing__"):
            raise TooUnusual
        part, code = self.checks.words([0, 0, 0]), codes.ITEM if how is How.ITEM else codes.ATTRIBUTE
        if thing is MISSING:
            self.checks.add(codes.IS_ABSENT, register, part, self.keep(key), code)
            return None
        if type(thing) is MethodType and code == codes.ATTRIBUTE:
            code = codes.METHOD
        elif type(thing) is MethodType or link.step.getter()(holder) is not thing:
            # Nothing would keep it alive, or its parts would not be noted.
            raise TooUnusual
        self.checks.add(code, register, part, self.keep(key), id(MethodType))
        return part

    def check_other_kind(self, number: int) -> None:
        link = self.route.link(number)
        number = link.holder if link.step.how is How.OUTLINE else number
        if kind_of(self.found[number]) is not Kind.CONSTANT and link.kind in (Kind.OBJECT, Kind.CONSTANT):
            raise TooUnusual
        if link.kind in (Kind.OBJECT, Kind.CONSTANT) and isinstance(self.found[number], list | tuple | dict):
            # What it holds decides its kind.
            raise TooUnusual
        self.check_type(number)

    def check_end(self, number: int) -> None:
        link, thing = self.route.link(number), self.found[number]
        if link.step.how is How.OUTLINE:
            self._check_outline(link.holder, thing)
        elif (register := self.register(number)) is None:
            raise TooUnusual
        elif link.kind is Kind.CONSTANT:
            self.checks.add(codes.EQUALS, register, self.keep(thing))
        elif link.same_as >= 0:
            self.checks.add(codes.SAME, register, self.register(link.same_as) or 0)
        else:
            self.checks.add(codes.IS, register, self.keep(thing, True))

    def _check_outline(self, holder: int, outline: Any) -> None:
        container, register = self.found[holder], self.register(holder)
        if register is None or type(container).__len__.__class__ is not list.__len__.__class__:
            raise TooUnusual
        self.check_type(holder)
        self.checks.add(codes.HAS_LENGTH, register, len(container))
        for key in outline if isinstance(container, dict) else ():
            self.checks.add(codes.ITEM, register, self.checks.words([0]), self.keep(key))


class _InPython:
    """Tells whether some objects of a route are still what `found` has."""

    def __init__(self, route: Route, numbers: list[int], found: list[Any]) -> None:
        pairs = [(k, j) for k in numbers if (j := route.link(k).same_as) >= 0]
        needed = {*numbers, *(j for _, j in pairs)}
        for number in reversed(range(len(route.roots), len(found))):
            needed |= {route.link(number).holder} if number in needed else set()
        self.roots = [(k, root) for k, root in enumerate(route.roots) if k in needed]
        links = [(k, route.link(k)) for k in sorted(needed) if k >= len(route.roots)]
        self.links = [(k, link.holder, link.step.getter()) for k, link in links]
        self.identities = [(k, id(found[k])) for k in numbers if route.link(k).kind.is_followed]
        self.values = [(k, found[k]) for k in numbers if route.link(k).kind is Kind.CONSTANT]
        self.pairs = pairs

    def __call__(self) -> bool:
        found = {}
        try:
            for number, root in self.roots:
                found[number] = root()
            for number, holder, getter in self.links:
                found[number] = getter(found[holder])
            for number, identity in self.identities:
                if id(found[number]) != identity:
                    return False
            for number, value in self.values:
                if found[number] is not value and found[number] != value:
                    return False
        except Exception:
            return False
        return not self.pairs or all(found[k] is found[j] for k, j in self.pairs)


def check_captures(checks: Checks, call: Call) -> None:
    """For a call whose launch has just been found."""
    binding, kept = call.binding, call.bindings.kept
    writer, route = _Writer(checks, binding), binding.route
    found, left = writer.found, list[int]()
    is_current = route.key_keeping(found, kept, binding.key) == binding.key
    if not is_current or kept != route.of_another_kind(found) or binding.changed_numbers(found):
        raise TooUnusual
    for number in kept:
        writer.check_other_kind(number)
    for number in [k for k in (*route.ends, *binding.numbers) if k not in kept]:
        try:
            writer.check_end(number)
        except TooUnusual:
            left.append(number)
    if left:
        for number in set(left) & set(route.followed):
            writer.keep(found[number], is_weak=True)
        checks.ask_first(_InPython(route, left, found))

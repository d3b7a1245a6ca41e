"""Choosing, at each call, the launch that was traced for what the kernel's names hold now.

A *route* lists the reads of one trace that lead to storage, a func or a watched number. A *binding* is a
launch with what its route led to. A swap changes the binding and not the route, so finding the launch again
is one walk and one lookup. A binding keeps its objects alive from when it is used until the kernel is next
traced. After that it goes as soon as one of them does.
"""

from __future__ import annotations

import inspect
import warnings
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sparsefield.errors import CompileWarning
from sparsefield.frontend.captured import MISSING, How, Kind, Node, Read, Step, kind_of
from sparsefield.frontend.captures import Captures, is_watched
from sparsefield.frontend.source import closure_of
from sparsefield.runtime.launch import Launch
from sparsefield.tracing.program import LAUNCH
from sparsefield.values.scalar import NUMBERS


class Link(NamedTuple):
    """One read of a route. Objects are numbered: the roots, and then what each link gives.

    `kind` is `CONSTANT` for a watched number or an outline, and `OBJECT` for what only leads further.
    `same_as` is an earlier object that this one must be, or -1.
    """

    holder: int
    step: Step
    kind: Kind
    is_computed: bool
    same_as: int = -1


def _leading_to(roots: Sequence[Node], is_wanted: Callable[[Read], bool]) -> set[Node]:
    """The nodes from which a wanted read can be reached."""
    nodes, holders = list(roots), dict[Node, list[Node]]()
    for node in nodes:
        for read in node.reads.values():
            nodes += [] if read.target in holders else [read.target]
            holders.setdefault(read.target, []).append(node)
    found = [node for node in nodes if any(map(is_wanted, node.reads.values()))]
    seen = set(found)
    for node in found:
        found += (new := set(holders.get(node, ())) - seen)
        seen |= new
    return seen


def _is_followed(read: Read) -> bool:
    if read.step.how is How.OUTLINE:
        return not read.is_guessed
    return read.target.kind.is_followed and not read.target.reads


def _chart(captures: Captures, left_out: set[Read]) -> tuple[list[Node], list[Link], list[Read]]:
    """The roots and the links of a trace's route, and the read behind each link."""
    everything = list(captures.roots.values())
    live = _leading_to(everything, lambda read: _is_followed(read) and read not in left_out)
    watched = _leading_to(everything, is_watched)
    roots = [node for node in everything if node in live or node in watched]
    numbers, links, reads = {node: k for k, node in enumerate(roots)}, list[Link](), list[Read]()
    nodes = list(roots)
    for node in nodes:
        for read in node.reads.values():
            target, is_outline = read.target, read.step.how is How.OUTLINE
            leads_on = target in live or (target in watched and not read.is_computed)
            is_end = _is_followed(read) or is_watched(read) or (is_outline and node in live)
            if read in left_out or not (leads_on or is_end) or (target in numbers and target not in live):
                continue
            kind = Kind.OBJECT if leads_on else target.kind
            links.append(Link(numbers[node], read.step, kind, read.is_computed, numbers.get(target, -1)))
            reads.append(read)
            if leads_on and target not in numbers:
                numbers[target] = len(roots) + len(links) - 1
                nodes.append(target)
    return roots, links, reads


class Route:
    """`ends` numbers the objects that choose a binding: storage and funcs, outlines, and repeated objects."""

    def __init__(self, roots: list[Node], links: list[Link]) -> None:
        self.roots, self.links = [node.get for node in roots], links
        self._getters = [(link.holder, link.step.getter()) for link in links]
        numbered = list(enumerate(links, len(roots)))
        self.followed = [k for k, link in numbered if link.kind.is_followed]
        self.outlines = [k for k, link in numbered if link.step.how is How.OUTLINE]
        self._pairs = [(k, link.same_as) for k, link in numbered if link.same_as >= 0]
        self.ends = self.followed + self.outlines + [k for k, _ in self._pairs]
        self.bindings: dict[tuple[Any, ...], Binding] = {}

    def link(self, number: int) -> Link:
        return self.links[number - len(self.roots)]

    def walk(self) -> list[Any]:
        """Every object of the route as it is now, or `MISSING`."""
        found = [root() for root in self.roots]
        for holder, getter in self._getters:
            try:
                found.append(getter(found[holder]))
            except Exception:
                found.append(MISSING)
        return found

    def key(self, found: list[Any]) -> tuple[Any, ...]:
        key = [id(found[k]) for k in self.followed]
        if self.outlines or self._pairs:
            key += [found[k] for k in self.outlines] + [found[k] is found[j] for k, j in self._pairs]
        return tuple(key)

    def of_another_kind(self, found: list[Any]) -> frozenset[int]:
        """The ends where the kernel keeps what it had."""

        def has_changed(number: int) -> bool:
            link = self.link(number)
            if link.step.how is How.OUTLINE:
                return found[number] is MISSING or kind_of(found[link.holder]) is not Kind.OBJECT
            if link.same_as >= 0:
                return any(kind_of(found[k]) is not Kind.OBJECT for k in (number, link.same_as))
            return kind_of(found[number]) is not link.kind

        return frozenset(filter(has_changed, self.ends))

    def key_keeping(self, found: list[Any], kept: frozenset[int], had: tuple[Any, ...]) -> tuple[Any, ...]:
        parts = zip(self.ends, self.key(found), had, strict=True)
        return tuple(before if number in kept else now for number, now, before in parts)


def _closes_over(function: Any, templates: set[int]) -> bool:
    function = inspect.unwrap(function) if inspect.isfunction(function) else function
    if isinstance(function, partial):
        return any(id(given) in templates for given in function.args) or _closes_over(
            function.func, templates
        )
    return inspect.isfunction(function) and not templates.isdisjoint(map(id, closure_of(function).values()))


class Binding:
    """`held` is None while it keeps nothing alive. `numbers` has the watched numbers that are unchanged."""

    def __init__(self, launch: Launch, captures: Captures, route: Route, reads: list[Read]) -> None:
        self.launch, self.captures, self.route = launch, captures, route
        self.reads = dict(enumerate(reads, len(route.roots)))
        self._followed = [self.reads[k].target.get for k in route.followed]
        self.key = route.key(self.traced())
        self.numbers = {k: read.target.get() for k, read in self.reads.items() if is_watched(read)}
        self.held: list[Any] | None = None
        self.watchers: list[Any] = []

    def traced(self) -> list[Any]:
        """The route's ends as the trace saw them."""
        found = [None] * len(self.route.roots) + [read.target.get() for read in self.reads.values()]
        for number in self.route.ends[len(self.route.followed) + len(self.route.outlines) :]:
            found[number] = found[self.route.link(number).same_as]
        return found

    def hold(self, templates: set[int]) -> None:
        """A func that closes over a template argument would keep that alive, and with it this binding."""
        things = [get() for get in self._followed]
        self.held = [thing for thing in things if not _closes_over(thing, templates)]

    def changed_numbers(self, found: list[Any]) -> list[int]:
        return [
            k
            for k, had in self.numbers.items()
            if (now := found[k]) is not had and not (isinstance(now, NUMBERS) and now == had)
        ]


class Bindings:
    """Those of one kernel for one form of arguments. `kept` has the ends of the current one's route that
    hold something of another kind. `on_change` is called when calls may no longer bypass `find`.
    """

    def __init__(self, templates: list[Any], on_change: Callable[[], None]) -> None:
        self._templates, self._on_change = set(map(id, templates)), weakref.WeakMethod(on_change)
        self._routes: dict[Any, Route] = {}
        self.current: Binding | None = None
        self.kept: frozenset[int] = frozenset()
        self.watchers: list[Any] = []
        self.warned: set[Any] = set()
        self._differentiated: tuple[int, Any] = 0, None

    def __del__(self) -> None:
        """Routes and bindings refer to each other, and fields should not wait for the garbage collector."""
        for route in self._routes.values():
            route.bindings.clear()

    def _changed(self) -> None:
        if on_change := self._on_change():
            on_change()

    def all(self) -> list[Binding]:
        return [binding for route in list(self._routes.values()) for binding in list(route.bindings.values())]

    def catch_up(self, record: Any) -> None:
        """Take note of the kernel's latest call, which native code may have made."""
        if self.current and self.current.launch.record is not record:
            self.current = next((b for b in self.all() if b.launch.record is record), self.current)

    def find(self) -> Binding | None:
        """The binding for what the names hold now, which becomes the current one."""
        if (current := self.current) is None:
            return None
        route, kept = current.route, frozenset[int]()
        found = route.walk()
        binding = route.bindings.get(route.key(found))
        if binding is None and (kept := route.of_another_kind(found)):
            binding = route.bindings.get(route.key_keeping(found, kept, current.key))
        for other in list(self._routes.values()) if binding is None else ():
            if other is not route and (binding := other.bindings.get(other.key(found := other.walk()))):
                kept = frozenset()
                break
        if binding is not None:
            self._use(binding, found, kept)
        return binding

    def _use(self, binding: Binding, found: list[Any], kept: frozenset[int]) -> None:
        if binding.held is None:
            binding.hold(self._templates)
        if kept != self.kept:
            self._changed()
        self.current, self.kept = binding, kept
        for number in binding.changed_numbers(found) if binding.numbers else ():
            self._warn(binding.reads[number], binding.numbers.pop(number), found[number])

    def _warn(self, read: Read, had: Any, now: Any) -> None:
        text, filename, line = read.place or ("", "", 0)
        if isinstance(now, NUMBERS) and (now == now or had == had) and text not in self.warned:
            self.warned.add(text)
            message = (
                f"`{text}` is now {now}, and the kernel keeps the {had} of its first call; pass it as an "
                "argument, or keep it in a field"
            )
            warnings.warn_explicit(message, CompileWarning, filename, line)

    def add(self, launch: Launch, captures: Captures) -> Binding:
        """Keep a launch that has just been traced, while the caller still holds what it read."""
        binding, found = self._bound(launch, captures, set())
        route = binding.route
        kept = route.of_another_kind(found)
        pairs = zip(route.ends, route.key_keeping(found, kept, binding.key), binding.key, strict=True)
        if unsteady := {binding.reads[number] for number, now, had in pairs if now != had}:
            # The trace itself changes these, or they are new at each read.
            binding, found = self._bound(launch, captures, unsteady)
            route, kept = binding.route, binding.route.of_another_kind(found)
        older = self.all()
        route.bindings[binding.key] = binding
        # The key holds ids. The callback runs no Python code, which Ctrl-C could cut short.
        forget = partial(route.bindings.pop, binding.key)
        things = [binding.reads[number].target.get() for number in route.followed]
        binding.watchers = [weakref.ref(thing, forget) for thing in things if type(thing).__weakrefoffset__]
        binding.hold(self._templates)
        self.current = binding
        if older:
            self._changed()
        for other in older:
            other.held = None
        self._routes = {key: other for key, other in self._routes.items() if other.bindings}
        self._use(binding, found, kept)
        return binding

    def _bound(self, launch: Launch, captures: Captures, left_out: set[Read]) -> tuple[Binding, list[Any]]:
        roots, links, reads = _chart(captures, left_out)
        key = *(node.identity for node in roots), *links
        route = self._routes.get(key)
        if route is None or any(
            get() is not node.get() for get, node in zip(route.roots, roots, strict=True)
        ):
            route = self._routes[key] = Route(roots, links)
        return Binding(launch, captures, route, reads), route.walk()

    def to_differentiate(self) -> Binding | None:
        """The binding of the latest call, unless a name has changed since that was differentiated."""
        if self.current is None:
            return None
        route = self.current.route
        is_latest = self.note_gradient(self.current.launch, route.key(route.walk()))
        return self.current if is_latest else None

    def note_gradient(self, launch: Launch, names: tuple[object, ...]) -> bool:
        """Whether a gradient that is asked for while the route's key is `names` is that of this launch."""
        number, (last_number, last_names) = launch.memory[LAUNCH], self._differentiated
        is_latest = number > last_number or names == last_names
        self._differentiated = max(number, last_number), names if is_latest else None
        return is_latest

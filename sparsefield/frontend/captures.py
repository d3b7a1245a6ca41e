"""Recording what one trace of a kernel reads from Python. `runtime.bindings` makes those reads again.

The record is a graph. Its roots are template arguments, modules' globals and the functions that have
closures. When a kernel is traced again, the earlier record answers for each constant, and for each name
that now holds something of another kind.
"""

from __future__ import annotations

import inspect
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from sparsefield.frontend.captured import (
    CONTAINERS,
    MISSING,
    How,
    Kind,
    Node,
    Read,
    Step,
    always,
    copied,
    kind_of,
    outline_of,
    recalled,
    reference,
)
from sparsefield.values.scalar import NUMBERS

# The entries of a longer table of constants are not watched for changes, which would slow each launch.
_MOST_WATCHED_ENTRIES = 24
_FIELD_OF_A_TUPLE = type(vars(Step)["how"])
_PLAIN_DESCRIPTORS = (
    FunctionType,
    MemberDescriptorType,
    GetSetDescriptorType,
    staticmethod,
    classmethod,
    _FIELD_OF_A_TUPLE,
)
_PLAIN_ITEMS = [kind.__getitem__ for kind in (*CONTAINERS, OrderedDict)]


class Reader(NamedTuple):
    """Who makes a read: a number for the function, and the text, file and line to name in a warning."""

    serial: Hashable = None
    place: tuple[str, str, int] | None = None
    is_guessing: bool = False

    def of_part(self, suffix: str) -> Reader:
        return self._replace(place=self.place and (self.place[0] + suffix, self.place[1], self.place[2]))


def is_computed(holder: Any, step: Step) -> bool:
    """Whether taking this step runs Python code."""
    if step.how is How.ITEM:
        is_plain = getattr(type(holder), "__getitem__", None) in _PLAIN_ITEMS
        return not is_plain or hasattr(type(holder), "__missing__") and step.key not in holder
    if step.how is not How.ATTRIBUTE or isinstance(holder, MethodType):
        return False
    found = inspect.getattr_static(holder, step.key, MISSING)
    if isinstance(type(holder).__getattribute__, FunctionType):
        return True
    if found is MISSING:
        return (
            hasattr(type(holder), "__getattr__")
            or isinstance(holder, ModuleType)
            or hasattr(holder, step.key)
        )
    if not isinstance(holder, type) and getattr(holder, "__dict__", {}).get(step.key) is found:
        return False
    return hasattr(type(found), "__get__") and not isinstance(found, _PLAIN_DESCRIPTORS)


def _holds_storage(node: Node, seen: set[Node]) -> bool:
    seen.add(node)
    return (node.kind.is_followed and node.kind is not Kind.FUNC) or any(
        _holds_storage(read.target, seen) for read in node.reads.values() if read.target not in seen
    )


class Captures:
    """`is_pinned` makes the earlier record answer for everything, so that its program is traced again."""

    def __init__(self, earlier: Captures | None = None, is_pinned: bool = False) -> None:
        self.roots: dict[int, Node] = {}
        self._earlier_roots, self._is_pinned = earlier.roots if earlier else {}, is_pinned
        # These last for the trace only. By id, each object that may be looked into, with its node.
        self._nodes: dict[int, tuple[Any, Node]] = {}
        self._earlier: dict[Node, Node] = {}
        self._given: dict[Read, tuple[Any, Any]] = {}
        self._wholes: dict[Node, Any] = {}
        self._fresh_constants: list[Node] = []
        self.visited: dict[Hashable, Any] = {}

    def add_root(self, thing: Any) -> None:
        """Something that stays what it is for as long as it lives."""
        if id(thing) not in self.roots:
            self.roots[id(thing)] = node = Node(Kind.OBJECT, reference(thing), id(thing))
            if known := self._nodes.get(id(thing)):
                node.reads = known[1].reads
            else:
                self._nodes[id(thing)] = thing, node
                if (earlier := self._earlier_roots.get(id(thing))) and earlier.get() is thing:
                    self._earlier[node] = earlier

    def knows(self, thing: Any) -> bool:
        return id(thing) in self._nodes

    def defaults(self, function: FunctionType) -> list[Any]:
        """The objects that a function takes by default."""
        if not (function.__defaults__ or function.__kwdefaults__):
            return []
        return self.fixed([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])

    def fixed(self, given: list[Any]) -> list[Any]:
        """The objects among these, which become roots."""
        objects = [thing for thing in given if kind_of(thing) is Kind.OBJECT]
        for thing in objects:
            self.add_root(thing)
            self.whole(thing, Reader())
        return objects

    def name(self, function: FunctionType, name: str, reader: Reader) -> Any:
        """A variable of the enclosing functions, or else a global, or else `MISSING`."""
        cells = function.__code__.co_freevars
        holder: Any = function if name in cells else function.__globals__
        self.add_root(holder)
        step = Step(How.CELL, cells.index(name)) if name in cells else Step(How.ITEM, name)
        try:
            return self.read(holder, step, reader)
        except (KeyError, ValueError):
            return MISSING

    def read(self, holder: Any, step: Step, reader: Reader) -> Any:
        """What the kernel sees of a part of an object."""
        if id(holder) not in self._nodes:
            return step.getter()(holder)
        node = self._nodes[id(holder)][1]
        before = self._earlier_read(node, step, reader) if self._earlier else None
        try:
            present = step.getter()(holder)
        except (AttributeError, LookupError, ValueError):
            if before is None or reader.is_guessing:
                raise
            present = MISSING
        if read := node.reads.get((step, reader.serial)) or node.reads.get((step, None)):
            return self._read_again(read, present, reader)
        is_kept = before is not None and not reader.is_guessing and self._keeps(holder, before, present)
        value = recalled(before.target) if before and is_kept else present
        if (kind := kind_of(value)) is not Kind.RUN_TIME:
            read = Read(step, self._node_for(value, kind, is_kept), is_computed(holder, step))
            read.is_guessed, read.place = reader.is_guessing, reader.place
            node.reads[step, reader.serial if kind is Kind.CONSTANT else None] = read
            self._given[read] = present, value
            if before and (is_kept or before.target.kind is kind):
                self._earlier.setdefault(read.target, before.target)
            if kind is Kind.FUNC and hasattr(value, "__func__"):
                for part in (Step(How.FUNCTION), Step(How.ATTRIBUTE, "__self__")):
                    self.read(value, part, Reader())
        return value

    def may_be_computed(self, holder: Any, step: Step, reader: Reader) -> bool:
        """Of a read that has just been made."""
        reads = self._nodes[id(holder)][1].reads
        read = reads.get((step, reader.serial)) or reads.get((step, None))
        return read.is_computed if read else is_computed(holder, step)

    def is_constant(self, thing: Any) -> bool:
        """Whether this is a constant that the kernel has read from Python."""
        return any(
            value is thing and read.target.kind is Kind.CONSTANT for read, (_, value) in self._given.items()
        )

    def _earlier_read(self, node: Node, step: Step, reader: Reader) -> Read | None:
        reads = self._earlier[node].reads if node in self._earlier else {}
        return reads.get((step, reader.serial)) or reads.get((step, None))

    def _keeps(self, holder: Any, before: Read, present: Any) -> bool:
        """Whether the kernel keeps what an earlier trace read here."""
        had = before.target
        if had.kind is Kind.CONSTANT:
            owner = self._earlier[self._nodes[id(holder)][1]]
            is_same = owner.get() is holder or (
                not type(holder).__weakrefoffset__ and owner.identity == id(holder)
            )
            # Another object with other fields brings its own sizes, and so may a property.
            is_afresh = before.is_computed or (not is_same and _holds_storage(owner, set()))
            return present is MISSING or self._is_pinned or not is_afresh
        if had.kind is Kind.OBJECT:
            return kind_of(present) is not Kind.OBJECT and bool(had.reads)
        return (self._is_pinned or kind_of(present) is not had.kind) and recalled(had) is not None

    def _read_again(self, read: Read, present: Any, reader: Reader) -> Any:
        first, value = self._given[read]
        read.is_guessed &= reader.is_guessing
        read.place = read.place or reader.place
        if present is first or (isinstance(first, MethodType) and first == present):
            return value
        if read.is_computed and read.target.kind is Kind.OBJECT:
            self._nodes.setdefault(id(present), (present, read.target))
        elif not read.is_computed:
            # The trace itself has changed it, so it is not a constant of the kernel.
            read.is_computed = read.target.kind is Kind.CONSTANT
        return present

    def _node_for(self, value: Any, kind: Kind, is_kept: bool) -> Node:
        if kind is Kind.OBJECT and id(value) in self._nodes:
            return self._nodes[id(value)][1]
        is_method = kind is Kind.FUNC and hasattr(value, "__func__")
        if kind is Kind.CONSTANT:
            node = Node(kind, always(value), id(value))
            self._fresh_constants += [] if is_kept else [node]
        elif is_method or (kind is Kind.OBJECT and not type(value).__weakrefoffset__):
            # It may lead back to a template argument, which the record must not keep alive.
            node = Node(kind, always(None), id(value))
        else:
            node = Node(kind, reference(value), id(value))
        if kind is Kind.OBJECT or is_method or isinstance(value, CONTAINERS):
            self._nodes[id(value)] = value, node
        return node

    def whole(self, value: Any, reader: Reader) -> Any:
        """The same value, after reading each entry if it is a container: it may be looped over."""
        if not isinstance(value, CONTAINERS) or id(value) not in self._nodes:
            return value
        node = self._nodes[id(value)][1]
        if node not in self._wholes:
            self._wholes[node] = None
            is_watched = len(value) <= _MOST_WATCHED_ENTRIES and not reader.is_guessing
            if node.kind is Kind.OBJECT or is_watched:
                self._wholes[node] = self._entries(
                    value, node, reader if is_watched else reader._replace(place=None)
                )
        return value if self._wholes[node] is None else self._wholes[node]

    def _entries(self, container: Any, node: Node, reader: Reader) -> Any:
        """A container to use in place of this one, if the kernel keeps an entry that it no longer has."""
        node.container = next(kind for kind in (dict, tuple, deque, list) if isinstance(container, kind))
        if node.kind is Kind.OBJECT:
            outline = outline_of(container)
            read = Read(
                Step(How.OUTLINE), Node(Kind.CONSTANT, always(outline), 0), is_guessed=reader.is_guessing
            )
            node.reads[read.step, None] = read
        keys = list(container) if isinstance(container, dict) else range(len(container))
        seen = {}
        for key in keys:
            part = reader.of_part(f"[{key!r}]")
            seen[key] = self.whole(self.read(container, Step(How.ITEM, key), part), part)
        if node.kind is Kind.CONSTANT or all(seen[key] is container[key] for key in keys):
            return None
        remade = (
            seen
            if isinstance(container, dict)
            else getattr(container, "_make", node.container)(seen.values())
        )
        self._nodes[id(remade)] = remade, node
        return remade

    def finish(self) -> list[Any]:
        """End the trace, and give the storage and the funcs that it has read."""
        followed = [value for read, (_, value) in self._given.items() if read.target.kind.is_followed]
        for _, node in self._nodes.values():
            if node.kind is Kind.CONSTANT and len(node.reads) > _MOST_WATCHED_ENTRIES:
                node.reads.clear()
        for node in self._fresh_constants if followed else ():
            node.get = always(copied(node.get()))
        self._earlier_roots, self._fresh_constants = {}, []
        for table in (self._nodes, self._earlier, self._given, self._wholes, self.visited):
            table.clear()
        return [thing for thing in followed if not hasattr(thing, "__func__")]


def is_watched(read: Read) -> bool:
    """Whether this is a number whose change gets a warning."""
    is_constant = read.target.kind is Kind.CONSTANT and read.place is not None
    return is_constant and not read.is_computed and isinstance(read.target.get(), NUMBERS)


class _Recording(threading.local):
    captures: Captures | None = None


recording = _Recording()


@contextmanager
def recorded_in(captures: Captures | None) -> Iterator[None]:
    outer, recording.captures = recording.captures, captures
    try:
        yield
    finally:
        recording.captures = outer

"""The kinds of Python object that a kernel names, and the graph of the reads that lead to them."""

from __future__ import annotations

import enum
import sys
import weakref
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, itemgetter
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from sparsefield.frontend import storage
from sparsefield.frontend.variables import snapshot
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import NUMBERS, Scalar
from sparsefield.values.struct import Struct
from sparsefield.values.types import leaves

LIBRARIES = frozenset(("sparsefield", "taichi", "numba", "numpy", "scipy", *sys.stdlib_module_names))
CONTAINERS = (list, tuple, dict, deque)
# A larger NumPy array is not copied for later traces, which then read it as it is.
_MOST_BYTES_COPIED = 1 << 28
# A container that nests deeper, or holds itself, counts as an object.
_DEEPEST = 16


class Missing:
    """What a read gives that fails."""

    __slots__ = ()


MISSING = Missing()


class Kind(enum.Enum):
    """A constant freezes, and an object is only looked into. The kinds after those are followed."""

    RUN_TIME, CONSTANT, OBJECT, FUNC, FIELD, NODE, NDARRAY, BUILDER, MATRIX, UNKNOWNS, EDITION = range(11)

    @property
    def is_followed(self) -> bool:
        return self not in (Kind.RUN_TIME, Kind.CONSTANT, Kind.OBJECT)


_STORAGE = {
    storage.FieldStorage: Kind.FIELD,
    storage.Walkable: Kind.NODE,
    storage.ArrayOwner: Kind.NDARRAY,
    storage.TripletOwner: Kind.BUILDER,
    storage.MatrixOwner: Kind.MATRIX,
    storage.Numbering: Kind.UNKNOWNS,
    storage.Edition: Kind.EDITION,
}
_VALUES = (*NUMBERS, str, bytes, range, type(None), np.ndarray, np.dtype, enum.Enum, Missing)
_FUNCTIONS = (FunctionType, MethodType, partial, np.ufunc)


def is_library(name: object) -> bool:
    return str(name).partition(".")[0] in LIBRARIES


def _kind_of_container(items: Any, depth: int) -> Kind:
    """An empty one counts as an object, since fields may be put into it."""
    kinds = set()
    for item in (items.values() if isinstance(items, dict) else items) if depth < _DEEPEST else ():
        kinds.add(kind_of(item, depth + 1))
        if kinds != {Kind.CONSTANT}:
            break
    if Kind.RUN_TIME in kinds:
        return Kind.RUN_TIME
    return Kind.CONSTANT if kinds == {Kind.CONSTANT} else Kind.OBJECT


def kind_of(value: Any, depth: int = 0) -> Kind:
    if isinstance(value, _VALUES):
        return Kind.CONSTANT
    if isinstance(value, Scalar | storage.Storage) and not isinstance(value, storage.FieldStorage):
        return Kind.RUN_TIME
    for base, kind in _STORAGE.items():
        if isinstance(value, base):
            return kind
    if isinstance(value, Matrix | Struct):
        return Kind.RUN_TIME if any(isinstance(leaf, Scalar) for leaf in leaves(value)) else Kind.CONSTANT
    if isinstance(value, CONTAINERS):
        return _kind_of_container(value, depth)
    if isinstance(value, BuiltinFunctionType):
        return Kind.FUNC if isinstance(value.__self__, ModuleType) else Kind.RUN_TIME
    if isinstance(value, ModuleType | type):
        home = value.__module__ if isinstance(value, type) else value.__name__
        return Kind.CONSTANT if is_library(home) else Kind.OBJECT
    home = type(value).__module__.partition(".")[0]
    if isinstance(value, _FUNCTIONS) or (home in ("sparsefield", "numba") and _wraps_function(value)):
        return Kind.FUNC
    return Kind.CONSTANT if home == "sparsefield" and not isinstance(value, storage.Bundle) else Kind.OBJECT


def _wraps_function(value: Any) -> bool:
    """Whether this is a kernel, or a function that Numba compiles."""
    return callable(value) and "__wrapped__" in getattr(value, "__dict__", ())


def copied(constant: Any) -> Any:
    """A constant that no later change in Python reaches."""
    if type(constant) in (list, tuple, deque):
        return type(constant)(map(copied, constant))
    if type(constant) is dict:
        return {key: copied(item) for key, item in constant.items()}
    if isinstance(constant, np.ndarray) and constant.nbytes <= _MOST_BYTES_COPIED:
        return constant.copy()
    return snapshot(constant)


def always(thing: Any) -> Callable[[], Any]:
    return lambda: thing


def reference(thing: Any) -> Callable[[], Any]:
    """Gives the thing, or None once it is gone. One that takes no weak reference is kept."""
    return weakref.ref(thing) if type(thing).__weakrefoffset__ else always(thing)


def function_of(method: Any) -> Any:
    return getattr(method, "__func__", method)


def outline_of(container: Any) -> Any:
    return tuple(container) if isinstance(container, dict) else len(container)


class How(enum.IntEnum):
    """A cell is one of a function's closure. An outline is a container's length, or a dict's keys."""

    ATTRIBUTE, ITEM, CELL, OUTLINE, FUNCTION = range(5)


class Step(NamedTuple):
    """One way from an object to a part of it."""

    how: How
    key: Any = None

    def getter(self) -> Callable[[Any], Any]:
        if self.how is How.CELL:
            return lambda function, number=self.key: function.__closure__[number].cell_contents  # type: ignore[misc]
        if self.how in (How.ATTRIBUTE, How.ITEM):
            return attrgetter(self.key) if self.how is How.ATTRIBUTE else itemgetter(self.key)
        return outline_of if self.how is How.OUTLINE else function_of


@dataclass(eq=False)
class Node:
    """An object that a trace has read, and its own reads from that object.

    `get` gives the object, or None once it is gone. Reads of constants are keyed by the function that
    made them too, so that a func which is defined again reads its own afresh.
    """

    kind: Kind
    get: Callable[[], Any]
    identity: int
    reads: dict[tuple[Step, Hashable], Read] = field(default_factory=dict)
    # The plain type of a container that was used whole, as a loop over it does.
    container: type | None = None


@dataclass(eq=False)
class Read:
    """`is_computed` says that Python code gives the value, as for a property. `is_guessed` marks what a plain
    Python function only may have read. `place` is the read's text, file and line, if a change is to be told.
    """

    step: Step
    target: Node
    is_computed: bool = False
    is_guessed: bool = False
    place: tuple[str, str, int] | None = None


class Remains:
    """Stands for an object that is gone, with what a kernel had read from it."""

    def __init__(self, node: Node) -> None:
        self.__parts = {read.step: read.target for read in node.reads.values()}

    def __getattr__(self, name: str) -> Any:
        if Step(How.ATTRIBUTE, name) not in self.__parts:
            raise AttributeError(f"`{name}` belonged to an object that is gone")
        return self.__part(Step(How.ATTRIBUTE, name))

    def __getitem__(self, key: Any) -> Any:
        return self.__part(Step(How.ITEM, key))

    def __part(self, step: Step) -> Any:
        return recalled(self.__parts[step])


def recalled(node: Node) -> Any:
    """What a node stood for, or something that reads like it."""
    thing = node.get()
    if thing is not None or node.kind not in (Kind.OBJECT, Kind.FUNC):
        return thing
    parts = {read.step: read.target for read in node.reads.values()}
    if node.kind is Kind.FUNC:
        is_method = Step(How.FUNCTION) in parts
        return MethodType(*map(recalled, parts.values())) if is_method else None
    if node.container is None:
        return Remains(node)
    items = {step.key: recalled(part) for step, part in parts.items() if step.how is How.ITEM}
    return items if node.container is dict else node.container(items.values())

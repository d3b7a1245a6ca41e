"""The front end's output: typed scalar operations in nested lists.

An operation is `(code, result, arguments, attribute, site)`, with a code from `operations`. Results and
arguments are numbers of values, and a site is a function's number and a line relative to its start. Only
`fingerprint()` decides which code is generated; names, files and instances are kept beside it.
"""

from __future__ import annotations

import ast
import bisect
import copy
import hashlib
import marshal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sparsefield.dtypes import DataType
from sparsefield.errors import CompileError
from sparsefield.settings import Settings
from sparsefield.tracing import limits
from sparsefield.tracing.operations import OPERATIONS, Effect, having, unknown

LINE_BITS = 24
# The label of the loops that walk through one thread's share of a parallel loop.
SHARE_LOOP = -1
# Every launch passes these words before its arguments.
CONTEXT, LAUNCH, SITE_BASE, HEADER_WORDS = 0, 1, 2, 3
Traced = tuple[str, int, tuple[int, ...], Any, int]
_SETS = having(Effect.SETS) - {"declare"}
_CHANGES = _SETS | having(Effect.WRITES | Effect.ACTIVATES | Effect.DEACTIVATES | Effect.OPAQUE) | {"numba"}
_ACTING = _CHANGES | having(Effect.RUNS)


def bodies_of(operation: Traced) -> list[list[Traced]]:
    code, attribute = operation[0], operation[3]
    if code in ("block", "while", "for", "box", "cells", "parallel"):
        return [attribute[1]]
    return list(attribute) if code == "if" else [attribute] if code == "group" else []


def nested(operations: Iterable[Traced]) -> Iterator[Traced]:
    """Each operation, followed by those inside it."""
    pending = [iter(operations)]
    while pending:
        for operation in pending[-1]:
            yield operation
            if bodies := bodies_of(operation):
                pending += map(iter, reversed(bodies))
                break
        else:
            pending.pop()


class Function(NamedTuple):
    """Where a traced function stands in the user's files."""

    name: str
    filename: str
    first_line: int


class LoopVariable(NamedTuple):
    name: str
    size: int
    is_vector: bool


class Touch(NamedTuple):
    """The detail of an access that may race. It sends the other's subject, the index, and the iteration."""

    verb: str


class Subject(NamedTuple):
    """Something that may fault. `name` is text or syntax; `detail` a field's offset or an assert's format.

    `callers` has the sites of the calls that led to it, innermost first. Its values end with the `loops`.
    """

    site: int
    name: Any
    detail: Any = ()
    callers: tuple[int, ...] = ()
    loops: tuple[LoopVariable, ...] = ()


class Region:
    """A list of operations being written. A value made in it is usable while it is open."""

    def __init__(self, parent: Region | None, is_loop: bool = False) -> None:
        self.operations: list[Traced] = []
        self.parent = parent
        self.open = True
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.loops: int = 0 if parent is None else parent.loops + is_loop
        self.loop: Region = self if is_loop or parent is None else parent.loop


def acts(region: Region, first_variable: int) -> bool:
    """Whether running it changes anything but the variables from this number on."""
    return any(
        attribute[0] < first_variable if code in _SETS else code in _ACTING
        for code, _, _, attribute, _ in nested(region.operations)
    )


class Iteration:
    """One iteration of the parallel loop being traced, with what has been set up at its start."""

    def __init__(self, start: Region, worker: Any, position: Callable[[], Any]) -> None:
        self.start, self.worker, self.position = start, worker, position
        self.prepared: dict[Any, Any] = {}


class Program:
    """One kernel or routine, specialised to its arguments."""

    def __init__(self, name: str, settings: Settings, is_routine: bool = False) -> None:
        self.name, self.settings, self.is_routine = name, settings, is_routine
        self.types: list[str] = []
        self.constants: dict[tuple[str, str], tuple[int, int | float]] = {}
        self.variables: list[tuple[str, int]] = []
        self.words = HEADER_WORDS
        self.captured: list[tuple[int, int]] = []
        self.operands: list[tuple[Any, ...]] = []
        self.groups: tuple[int, ...] = ()
        self.statics: list[Any] = []
        self.prologue = Region(None)
        self.top = self.region = Region(None)
        self.prepared: dict[Any, Any] = {}

        self.owners: list[Any] = []
        self.handles: dict[int, Any] = {}
        self.written: set[int] = set()
        self.functions: list[Function] = []
        self.subjects: list[Subject] = []
        self.notes: list[tuple[int, str]] = []
        self.warnings: list[tuple[int, str]] = []
        self.result: Any = None
        self.has_seed = self.is_users = self.is_adjoint = False
        # The callers from each value's number on; and each loop's target, whether it is grouped, and indices.
        self.calls: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        self.loops: dict[int, tuple[ast.expr, bool, tuple[int, ...]]] = {}
        self.copy_to_target: Callable[[Any], Any] = copy.copy

        self.site = 0
        self.naming: Any = "the field"
        self.unrolled = 1
        # Only the user's own code has one.
        self.budget: limits.Budget | None = None
        self.labels = 0
        self.tasks = 0
        self.epoch = 0
        # A count of the changes so far, and its reading at the last one to each variable, to each
        # place of each operand, and under None to any cell.
        self.clock = 0
        self.changed: dict[Any, int] = {}
        self.call_depth = 0
        self.static_depth = 0
        self.may_have_left = 0
        self.iteration: Iteration | None = None
        # Whether `loop_config` asks for a serial loop, and whether a loop has been made one since it did.
        self.serialize_next = self.has_serialized = False
        # Whether the function is being traced once more, with wider types for its sums.
        self.is_repeated = False
        self.no_activate: set[Any] = set()
        self.deactivated: set[int] = set()

    def emit(self, code: str, dtype: DataType | None, arguments: tuple[int, ...], attribute: Any) -> int:
        """Append an operation and return the number of its result, or -1."""
        result = -1
        if code not in OPERATIONS:
            raise unknown(code)
        if self.budget:
            self.budget.spend("operations")
        if code in _CHANGES:
            self.clock += 1
            self.changed[attribute[0] if code in _SETS else None] = self.clock
        if dtype is not None:
            result = len(self.types)
            self.types.append(dtype.name)
        self.region.operations.append((code, result, arguments, attribute, self.site))
        return result

    def constant(self, number: int | float, dtype: DataType) -> int:
        key = dtype.name, repr(number)
        if key not in self.constants:
            self.constants[key] = len(self.types), number
            self.types.append(dtype.name)
        return self.constants[key][0]

    def spend(self, what: str, count: int = 1) -> None:
        if self.budget:
            self.budget.spend(what, count)

    def new_label(self) -> int:
        self.labels += 1
        return self.labels

    def subject(self, name: Any = None, detail: Any = ()) -> int:
        self.subjects.append(Subject(self.site, self.naming if name is None else name, detail, self.callers))
        return len(self.subjects) - 1

    @property
    def callers(self) -> tuple[int, ...]:
        return self.calls[-1][1]

    @callers.setter
    def callers(self, sites: tuple[int, ...]) -> None:
        if sites != self.callers:
            self.calls.append((len(self.types), sites))

    def callers_at(self, number: int) -> tuple[int, ...]:
        """Those of the operation that made a value."""
        return self.calls[bisect.bisect(self.calls, number, key=lambda call: call[0]) - 1][1]

    def static(self, thing: Any) -> int:
        """The number of a compile-time object. Its `key` stands for it in the fingerprint."""
        if thing not in self.statics:
            self.statics.append(thing)
        return self.statics.index(thing)

    def note(self, text: str) -> None:
        self.notes.append((self.site, text))

    def warn(self, text: str) -> None:
        if (self.site, text) not in self.warnings:
            self.warnings.append((self.site, text))

    def locate(self, site: int) -> tuple[str, int]:
        """The file and line of a site."""
        function = self.functions[site >> LINE_BITS]
        return function.filename, function.first_line + (site & (1 << LINE_BITS) - 1)

    @property
    def at_top(self) -> bool:
        """Whether what comes next runs exactly once, so that a loop here may be parallel."""
        return self.region is self.top and not self.may_have_left

    @property
    def on_device(self) -> bool:
        return self.settings.arch == "cuda"

    @property
    def threads(self) -> int:
        """As the optimiser counts them: rounded up to a power of two, so that like machines share a cache."""
        return min(1 << (self.settings.threads - 1).bit_length(), 16) * (not self.is_routine)

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Write into a nested region, and close it."""
        if self.budget and (region.depth > limits.NESTING or region.loops > limits.LOOP_NESTING):
            raise ValueError(
                f"with its funcs inlined, this kernel nests over {limits.NESTING} branches or "
                f"{limits.LOOP_NESTING} loops inside each other; use `elif`, a table, or a real_func"
            )
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            region.open = False
            self.region = outer

    def gap(self) -> Region:
        """Leave room here for operations that are written later, through `inside`."""
        room = Region(self.region)
        self.emit("group", None, (), room.operations)
        return room

    def fingerprint(self) -> bytes:
        settings = self.settings
        options = settings.arch, settings.fast_math, settings.out_of_bounds, self.is_routine
        passes = settings.advanced_optimization, settings.disabled_passes, self.threads
        tables = (
            self.types,
            list(self.constants.values()),
            self.words,
            self.variables,
            self.operands,
            self.groups,
        )
        code = self.prologue.operations, self.top.operations, [thing.key for thing in self.statics]
        try:
            # Version 2 writes no back-references, so equal programs give equal bytes.
            return hashlib.sha256(marshal.dumps((options, passes, tables, code), 2)).digest()
        except ValueError as error:
            if "deeply nested" not in str(error):
                raise
            raise CompileError(
                f"with its funcs inlined, {self.name} in {self.functions[0].filename} nests hundreds of "
                "branches inside each other; use a loop, `elif`, or a table in a field"
            ) from None


class _Tracing(threading.local):
    program: Program | None = None


state = _Tracing()


def active() -> Program:
    """The program being traced on this thread."""
    if state.program is None:
        raise RuntimeError("this can only be used inside a kernel or a func that a kernel calls")
    return state.program


def require_python(name: str) -> None:
    """Refuse what would act once, while a kernel is compiled."""
    if state.program is not None:
        raise TypeError(f"{name} cannot be used in a kernel; call it from Python, before or after")


@contextmanager
def writing(program: Program | None) -> Iterator[None]:
    outer, state.program = state.program, program
    try:
        yield
    finally:
        state.program = outer

"""The statements that we add to Numba's IR. Like its `Parfor`, those for control flow hold their bodies.

Values are assigned once and are visible to the end of their body; slots carry what changes.
`tracing.operations` has each statement's types and effects. The operands mean:

    load      block, offset, guard, *index           0 where the guard is false or the block is null
    store     block, offset, guard, *index, value
    atomic    block, offset, guard, *index, value    the old value
    lookup    tree, guard, *coordinates              a block for reading: the zeros, or null for a list
    activate  tree, guard, *coordinates              a block for writing, or null
    mark, append, length, is_active, deactivate      the same arguments; see `routines.cells`
    enlist    room, index                            appends to a list on the stack, whose length is a slot
    check     ok, *values                            records a fault and carries on
    for       begin, end, step                       the counter; `leave` with its label breaks
    parallel  begin, end                             its body runs once for each `share`
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from numba.core import ir

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.routines.level import Level
from sparsefield.tracing.operations import OPERATIONS, Operation, unknown

if TYPE_CHECKING:
    from sparsefield.numba_ext.ir.lanes import Independence, Lanes, Partial

# A sum of values times constants, plus a constant.
Form = tuple[tuple[tuple["Value", int], ...], int]
_numbers = itertools.count()


class Value:
    """An integer also has a range, and a form: a sum of other values that it equals modulo its width."""

    __slots__ = (
        "dtype",
        "source",
        "constant",
        "number",
        "same",
        "low",
        "high",
        "form",
        "is_exact",
        "is_nullable",
    )

    def __init__(self, dtype: DataType, source: Any = None, constant: Any = None) -> None:
        self.dtype, self.constant = dtype, constant
        # None for a constant.
        self.source: Statement = source
        self.number = next(_numbers)
        self.same: Value | None = None
        self.low: int = dtype.min if constant is None else constant
        self.high: int = dtype.max if constant is None else constant
        self.form: Form | None = None if constant is None else ((), constant)
        self.is_exact, self.is_nullable = True, False

    def resolved(self) -> Value:
        value = self
        while value.same is not None:
            value = value.same
        return value

    def __repr__(self) -> str:
        return f"%{self.number}" if self.constant is None else repr(self.constant)


_constants: dict[tuple[DataType, Any], Value] = {}


def constant(number: Any, dtype: DataType = i64) -> Value:
    number = dtype.convert(number)
    key = dtype, repr(number) if dtype.is_float else number
    if key not in _constants:
        _constants[key] = Value(dtype, constant=number)
    return _constants[key]


TRUE, FALSE = constant(1, u1), constant(0, u1)


class Access(NamedTuple):
    """Accesses can overlap only within one `space`. A `group` is operands that share storage.

    One that `is_settled` has lost part of its guard to the condition of a barrier. Where they are
    known, `extent` is the size of the block and `margin` the readable bytes on either side of it.
    """

    space: tuple[Any, ...]
    group: Any
    identity: Any
    at: int
    subject: int
    is_checked: bool
    operator: str = ""
    method: str = ""
    is_settled: bool = False
    extent: int = 0
    margin: int = 0

    @property
    def is_private(self) -> bool:
        """Whether it is an add that goes to a shadow of a line or of a block, or to a mirror of a tree."""
        return self.method in ("private", "shadowed", "mirrored")


class Structure(NamedTuple):
    operand: int
    group: Any
    level: Level
    subject: int
    is_checked: bool
    is_stable: bool = False
    is_settled: bool = False


class Box(NamedTuple):
    """A loop over ranges of indices, before it is scheduled. `limits` bounds each axis's index."""

    label: int
    is_parallel: bool
    is_heavy: bool
    limits: tuple[tuple[int, int], ...]


class StructFor(NamedTuple):
    """A loop over the active cells of a level, before it is scheduled."""

    label: int
    is_parallel: bool
    node: Structure


class Remark(NamedTuple):
    """A line for `explain`. `is_gain` says that it reports work saved."""

    text: str
    is_gain: bool = False


class Slot:
    """A variable that lives in a register."""

    __slots__ = ("dtype",)

    def __init__(self, dtype: DataType) -> None:
        self.dtype = dtype


class Statement(ir.Stmt):
    """The values of `flag`, by what it stands on:

    arithmetic  `exact`: it does not wrap
    if          `barrier`: its condition has replaced bounds checks
    a read      `partial`: its guard includes that some loop runs
    for         `rolled`: not to unroll; `listed`: over candidates that have passed a test;
                `interior`: its edges run apart; `jammed`, `jammed rows`: see `passes.jam`
    while       `watchful`: a fault ends it
    parallel    `heavy`: each iteration is worth a share
    mirror      `for all`: the first thread needs one too
    append      `alone`: it has no rival
    prefetch    `for lanes`: scalar code leaves it out
    """

    __eq__, __hash__ = object.__eq__, object.__hash__
    loc = ir.unknown_loc
    bodies: tuple[list[Statement], ...] = ()
    flag = ""
    effects: Any = None
    # On a loop: whether Ctrl-C ends it.
    is_polled = False
    # On a `for`: what its iterations share, and how it runs in lanes. See `ir.lanes`.
    independence: Independence | None = None
    lanes: Lanes | None = None
    # The reductions that are kept as vectors while this statement runs.
    partials: tuple[Partial, ...] = ()
    # Lines for `explain` that count only if the statement is still there at the end.
    remarks: tuple[Remark, ...] = ()

    def __init__(
        self, code: str, dtype: DataType | None, args: list[Value], attribute: Any, site: int
    ) -> None:
        if code not in OPERATIONS:
            raise unknown(code)
        self.code, self.args, self.attribute, self.site = code, args, attribute, site
        self.result: Value = None if dtype is None else Value(dtype, self)  # type: ignore[assignment]

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.code]

    def holding(self, *bodies: list[Statement]) -> Statement:
        self.bodies = bodies
        return self

    def become(self, value: Value) -> None:
        """Turn into a copy of `value`, which the next simplification removes."""
        self.code, self.args, self.attribute = "copy", [value], None

    @property
    def index(self) -> list[Value]:
        return self.args[3:] if self.code == "load" else self.args[3:-1]

    def list_vars(self) -> list[Any]:
        return []

    def __repr__(self) -> str:
        attribute = getattr(self.attribute, "space", self.attribute)
        detail = "" if attribute is None or isinstance(attribute, Structure | Slot) else f" [{attribute}]"
        text = f"{self.result} = " * bool(self.result) + f"{self.code}{detail} {str(self.args)[1:-1]}"
        inner = ["".join("\n" + repr(s) for s in body).replace("\n", "\n    ") for body in self.bodies]
        return text + "\nelse".join(inner)


def walk(body: list[Statement]) -> Iterator[Statement]:
    """Every statement, each before those inside it."""
    pending = [iter(body)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if statement.bodies:
                pending.append(itertools.chain(*statement.bodies))
                break
        else:
            pending.pop()


class Writer:
    """Appends statements to a list."""

    def __init__(self, out: list[Statement], site: int = 0) -> None:
        self.out, self.site = out, site

    def emit(self, code: str, dtype: DataType | None, *args: Value, attribute: Any = None) -> Value:
        self.out.append(Statement(code, dtype, list(args), attribute, self.site))
        return self.out[-1].result

    def both(self, a: Value, b: Value) -> Value:
        return b if a is TRUE else a if b is TRUE else self.emit("and", u1, a, b)  # type: ignore[no-any-return]

    def negate(self, a: Value) -> Value:
        return self.emit("xor", u1, a, TRUE)  # type: ignore[no-any-return]

    def runs(self, loop: Statement) -> Value:
        """Whether a loop's body starts at least once."""
        if loop.code == "while" or loop.args[0].high < loop.args[1].low:
            return TRUE
        return self.emit("lt", u1, loop.args[0], loop.args[1])  # type: ignore[no-any-return]


@dataclass(eq=False, repr=False)
class Region(ir.Stmt):
    """A whole kernel, or a loop nest of a plain Numba function, as one statement of a `FunctionIR`."""

    body: list[Statement]
    on_device: bool = False
    frame_words: int = 0
    # Whether float sums may be reordered, and the bits in a vector register; without any there are no lanes.
    fast_math: bool = False
    vector_bits: int = 0
    is_interruptible: bool = False
    # Whether it is sure to end so soon that Ctrl-C need not stop it.
    is_brief: bool = False
    # Whether a pass has saved a load, a store, a lookup or an activation.
    has_gained: bool = False
    notes: dict[tuple[int, str, int], None] = field(default_factory=dict)
    loc = ir.unknown_loc
    __eq__, __hash__ = object.__eq__, object.__hash__

    def note(self, statement: Statement, text: str) -> None:
        """Add a line to `explain`. `{}` in it stands for the name of what the statement accesses."""
        self.notes[statement.site, text, getattr(statement.attribute, "subject", -1)] = None

    def list_vars(self) -> list[Any]:
        return []

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.body))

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
    parallel  begin, end, may be shared              its body runs once for each `share`
    owns      *coordinates, *their begins and ends   opens an iteration of a parallel loop
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
from numba.core import ir

from sparsefield.dtypes import DataType, i32, i64, u1
from sparsefield.routines.level import Level, Slab
from sparsefield.tracing.operations import ACCESSES, OPERATIONS, Operation, unknown
from sparsefield.tracing.program import SHARE_LOOP

if TYPE_CHECKING:
    from sparsefield.frontend.func import Outlined
    from sparsefield.frontend.functions import Subprogram
    from sparsefield.numba_ext.ir.effects import Effects
    from sparsefield.numba_ext.ir.lanes import Independence, Lanes, Partial

# A sum of values times constants, plus a constant.
Form = tuple[tuple[tuple["Value", int], ...], int]
# The operands that share storage, and a part of that storage which accesses to other parts never reach.
Group = Hashable
Space = tuple[Hashable, ...]
# The masks, pointers and lengths of all trees.
STRUCTURE: Space = ("structure",)
_numbers = itertools.count()


class Static(Protocol):
    """What a routine is specialised to, such as a level of a tree."""

    @property
    def key(self) -> Hashable: ...

    def __hash__(self) -> int: ...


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

    def __init__(self, dtype: DataType, source: Statement | None = None, constant: Any = None) -> None:
        self.dtype, self.constant = dtype, constant
        # None for a constant.
        self.source: Statement = source  # type: ignore[assignment]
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


_constants: dict[tuple[DataType, str | float], Value] = {}


def constant(number: float | np.number | np.bool_, dtype: DataType = i64) -> Value:
    number = dtype.convert(number)
    key = dtype, repr(number) if dtype.is_float else number
    if key not in _constants:
        _constants[key] = Value(dtype, constant=number)
    return _constants[key]


TRUE, FALSE = constant(1, u1), constant(0, u1)


class Size(NamedTuple):
    """The bytes of an array: a constant times some parameters."""

    factor: int
    parameters: tuple[tuple[int, tuple[int, int] | None], ...]


class Access(NamedTuple):
    """Accesses can overlap only within one `space`. A `group` is operands that share storage.

    One that `is_settled` has lost part of its guard to the condition of a barrier. Where they are
    known, `extent` is the size of the block and `margin` the readable bytes on either side of it.
    A modest array that shares no memory has a `size` instead. A load that `may_stray` from its index has its
    value discarded where it does.
    """

    space: Space
    group: Group
    identity: Hashable
    at: int
    subject: int
    is_checked: bool
    operator: str = ""
    method: str = ""
    is_settled: bool = False
    extent: int = 0
    margin: int = 0
    size: Size | None = None
    slab: Slab | None = None
    may_stray: bool = False

    @property
    def has_small_offsets(self) -> bool:
        """Whether its block is known to be so small that any offset into it fits in 32 bits."""
        return 0 < self.extent <= i32.max // 2 or self.size is not None

    @property
    def is_private(self) -> bool:
        """Whether it is an add that goes to a shadow of a line or of a block, or to a mirror of a tree."""
        return self.method in ("private", "shadowed", "mirrored")


class Structure(NamedTuple):
    operand: int
    group: Group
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

    __slots__ = ("dtype", "stands_for_cell")

    def __init__(self, dtype: DataType, stands_for_cell: bool = False) -> None:
        self.dtype, self.stands_for_cell = dtype, stands_for_cell


class Turns(NamedTuple):
    """How often a loop is guessed to run, and how often it can at most."""

    usual: float
    most: int


class Statement:
    """What an operation needs beside its operands is its `attribute`, which is read through a typed view.

    The marks are independent of each other, and a copy of the statement keeps them.
    """

    __slots__ = (
        "code", "args", "attribute", "site", "result", "bodies", "effects", "independence", "lanes",
        "partials", "__dict__",
    )  # fmt: skip

    # The views of `attribute`, by the operations that have them.
    access: Access  # load, store, atomic
    node: Structure  # operations on a tree
    storage: Access | Structure  # either of those
    slot: Slot  # get, set, enlist, draw
    label: int  # leave, and what it can leave. An `if` has None.
    affine: tuple[tuple[int, ...], int]  # the factors of the operands, and a constant
    limits: tuple[int, int]  # bounded. index: the ends of its axis.
    parameter: tuple[int, tuple[int, int] | None]  # its word of the frame, and its limits
    room: tuple[Hashable, int]  # stack: the variable, and its bytes
    fault: tuple[str, int]  # check: the kind, and the subject
    callee: tuple[Outlined, Static | None]  # call
    invoked: tuple[Subprogram, int]  # invoke: the function, and which of its results
    spaces: frozenset[Space]  # fence
    space: Space  # fresh
    box: Box
    cells: StructFor
    number: int  # chunk: the first one's size. coordinate: the axis. result, frame: the word.
    ordering: str  # peek, poke: how atomic it is, if at all
    update: tuple[str, str]  # fetch: the operator, and how atomic it is
    private: tuple[DataType, int]  # the type of the sums, and the bytes of a shadow or the number of a mirror
    foreign: tuple[str, int | None]  # numba: the operation, and which word of its outcome
    word: str  # share: the part. extern: the function. across_block: the operator.
    rounding: Literal["exact", "any order"] | None  # arithmetic on floats

    # Marks on arithmetic: it does not wrap.
    is_exact = False
    # On a `mul`: it is part of an offset in an array.
    is_offset = False
    # On an `if`: its condition has replaced bounds checks; its second arm is a checked copy of the first.
    is_barrier = has_fallback = False
    # On such an `if`: the checked copy has so much of the work that it is optimised too.
    has_busy_fallback = False
    # On such an `if`: the iterations of a sound program that fail its test may lie anywhere among the others.
    fails_at_edges = False
    # On an `if`: its first arm is seldom taken; each run of its loop takes that arm at least once.
    is_rare = is_taken = False
    # On a lookup: it is made in case it is needed, so its guard fails at the edges of a sound program.
    is_speculative = False
    # On a read: its guard includes that some loop runs.
    needs_loop_to_run = False
    # On a loop: LLVM must not unroll it; a fault ends it; Ctrl-C ends it.
    stays_rolled = ends_at_fault = is_polled = False
    # On a `for`: it walks one row of a block.
    is_row = False
    # On a `for`: it slides round a position from outside it, and is only guessed to be short.
    is_sliding = False
    # On a `for`: it is over candidates that have passed a test.
    is_over_candidates = False
    # On a `for`: how many times dearer its scalar code is than its statements suggest.
    handicap = 1.0
    # On a `for` whose bounds do not tell how often it runs.
    turns: Turns | None = None
    # On the loop over a share: its turns for each iteration of the `parallel`.
    turns_each = 1
    # On a `for`: the spaces in which a test before it has shown that its iterations never meet.
    tested_apart: frozenset[Space] = frozenset()
    # On a `parallel`: each iteration is worth a share.
    is_heavy = False
    # On an `append`: no other thread appends to its list.
    has_no_rival = False
    # On an `owns`: the trees of which it touches only a list of its own.
    own_lists: frozenset[Group] = frozenset()
    # On a `mirror`: the first thread adds in place instead.
    spares_first_thread = False
    # On a `prefetch`: scalar code leaves it out.
    is_only_for_lanes = False
    # Lines for `explain` that count only if the statement is still there at the end.
    remarks: tuple[Remark, ...] = ()

    def __init__(
        self, code: str, dtype: DataType | None, args: list[Value], attribute: object, site: int
    ) -> None:
        if code not in OPERATIONS:
            raise unknown(code)
        self.code, self.args, self.attribute, self.site = code, args, attribute, site
        self.result: Value = None if dtype is None else Value(dtype, self)  # type: ignore[assignment]
        self.bodies: tuple[list[Statement], ...] = ()
        # Of its bodies, once `ir.effects.summarise` has seen them.
        self.effects: Effects = None  # type: ignore[assignment]
        # On a `for`: what its iterations share, and how it runs in lanes. See `ir.lanes`.
        self.independence: Independence | None = None
        self.lanes: Lanes | None = None
        # The reductions that are kept as vectors while this statement runs.
        self.partials: tuple[Partial, ...] = ()

    @property
    def operation(self) -> Operation:
        return OPERATIONS[self.code]

    @property
    def main_bodies(self) -> tuple[list[Statement], ...]:
        """Its bodies, without the checked copy that runs only when a test of bounds fails."""
        return self.bodies[:1] if self.has_fallback and not self.has_busy_fallback else self.bodies

    def holding(self, *bodies: list[Statement]) -> Statement:
        self.bodies = bodies
        return self

    def become(self, value: Value) -> None:
        """Turn into a copy of `value`, which the next simplification removes."""
        self.code, self.args, self.attribute = "copy", [value], None

    @property
    def index(self) -> list[Value]:
        return self.args[3:] if self.code == "load" else self.args[3:-1]

    @property
    def owned_axes(self) -> list[tuple[Value, Value, Value]]:
        """Of an `owns`: each coordinate of its parallel loop, with its begin and its end."""
        args, count = self.args, len(self.args) // 3
        return list(zip(args[:count], args[count::2], args[count + 1 :: 2], strict=True))

    @property
    def is_stride_product(self) -> bool:
        return self.is_offset and self.code == "mul"

    @property
    def is_on_stack(self) -> bool:
        """Whether it accesses a variable that no other thread can."""
        block = self.args[0].source if self.code in ACCESSES else None
        return block is not None and block.code == "stack"

    @property
    def subject(self) -> int:
        """The number of the field or array that it accesses, or -1."""
        return getattr(self.attribute, "subject", -1)

    def __repr__(self) -> str:
        attribute = "versions" if self.has_fallback else getattr(self.attribute, "space", self.attribute)
        detail = "" if attribute is None or isinstance(attribute, Structure | Slot) else f" [{attribute}]"
        text = f"{self.result} = " * bool(self.result) + f"{self.code}{detail} {str(self.args)[1:-1]}"
        inner = ["".join("\n" + repr(s) for s in body).replace("\n", "\n    ") for body in self.bodies]
        return text + "\nelse".join(inner)


# A view is the slot itself under another name, so it costs nothing.
for _view in Statement.__annotations__.keys() - vars(Statement).keys():
    setattr(Statement, _view, vars(Statement)["attribute"])


def is_private_add(statement: Statement) -> bool:
    return statement.code == "atomic" and statement.access.is_private


@dataclass(eq=False, repr=False)
class Region(ir.Stmt):
    """A whole kernel, or a loop nest of a plain Numba function, as one statement of a `FunctionIR`."""

    body: list[Statement]
    on_device: bool = False
    frame_words: int = 0
    # Whether float sums may be reordered, and the bits in a vector register; without any there are no lanes.
    fast_math: bool = False
    vector_bits: int = 0
    # Whether the processor's own gathers and scatters beat moving one scalar at a time.
    has_gathers: bool = False
    # How many threads share a parallel loop on the host, if that is known.
    threads: int = 0
    is_interruptible: bool = False
    # Whether it is sure to end so soon that Ctrl-C need not stop it.
    is_brief: bool = False
    # Whether a pass has saved a load, a store, a lookup or an activation.
    has_gained: bool = False
    last_label: int = SHARE_LOOP
    notes: dict[tuple[int, str, int], None] = field(default_factory=dict)
    loc = ir.unknown_loc
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def parallel_loops(self) -> list[Statement]:
        return [statement for statement in self.body if statement.code == "parallel"]

    def note(self, statement: Statement, text: str) -> None:
        """Add a line to `explain`. `{}` in it stands for the name of what the statement accesses."""
        self.notes[statement.site, text, statement.subject] = None

    def new_label(self) -> int:
        """One for a jump that a pass adds. The front end's are positive."""
        self.last_label -= 1
        return self.last_label

    def list_vars(self) -> list[ir.Var]:
        return []

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.body))

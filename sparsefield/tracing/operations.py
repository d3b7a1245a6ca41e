"""The one table of operations, for the traced program and for the statements made from it.

A signature lists the operands' types, and the result's after `->`. `T` is one type throughout, `word` is
i64, `truth` is u1 and `any` is free. `*` repeats a type, and `?` marks a result that may have been dropped.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, IntFlag, auto
from typing import Any, NamedTuple


class Effect(IntFlag):
    """An operation with none is pure, and also total: it is defined for all operands and may run early."""

    NONE = 0
    READS, WRITES = auto(), auto()  # the cell that its `Access` describes
    GETS, SETS = auto(), auto()  # a variable
    LOOKS_UP = auto()  # depends on where blocks are
    OBSERVES = auto()  # depends on what is active
    ACTIVATES, DEACTIVATES = auto(), auto()
    OPAQUE = auto()  # may read and write anything
    FENCES = auto()  # other threads may read and write the spaces that it lists
    ENDS_STAGE = auto()  # after a fault, nothing from here on runs
    FAULTS = auto()
    JUMPS = auto()
    NESTS, REPEATS = auto(), auto()  # holds bodies; and may run them many times
    PLACED = auto()  # depends on the thread or the iteration that it stands in
    RUNS = auto()  # must happen, but touches no cell that a kernel can see
    ADVISES = auto()  # tells the passes something, and generates no code


class LoweredBy(Enum):
    """Which part of the code generator takes it. What is `EXPANDED` has become other statements by then."""

    SCALAR, MEMORY, STRUCTURE, CONTROL, TARGET, EXPANDED = range(6)


class Widening(Enum):
    """How it runs in vector lanes: as one instruction, by a rule of its own, once for each distinct set of
    operands, one lane at a time, or not.
    """

    ELEMENTWISE, SPECIAL, DISTINCT, BY_LANE, NEVER = range(5)


class Operation(NamedTuple):
    """`cost` is in simple instructions. One that `is_call` is not worth running early."""

    operands: tuple[str, ...]
    result: str
    effects: Effect
    lowering: LoweredBy
    widening: Widening
    cost: int = 1
    is_differentiable: bool = False
    is_call: bool = False


OPERATIONS: dict[str, Operation] = {}


def define(
    codes: str, signature: str, effects: Effect, lowering: LoweredBy, widening: Widening, **traits: Any
) -> None:
    operands, _, result = signature.partition("->")
    operation = Operation(tuple(operands.split()), result.strip(), effects, lowering, widening, **traits)
    OPERATIONS.update(dict.fromkeys(codes.split(), operation))


def unknown(code: str) -> LookupError:
    return LookupError(f"the operation {code!r} is not in the table of tracing/operations.py")


def _pure(codes: str, signature: str, widening: Widening = Widening.ELEMENTWISE, **traits: Any) -> None:
    define(codes, signature, Effect.NONE, LoweredBy.SCALAR, widening, **traits)


def _expanded(codes: str, signature: str, effects: Effect) -> None:
    define(codes, signature, effects, LoweredBy.EXPANDED, Widening.NEVER)


E, L, W = Effect, LoweredBy, Widening
_SMOOTH: dict[str, Any] = {"is_differentiable": True}
_LIBM: dict[str, Any] = {"cost": 30, "is_call": True, **_SMOOTH}

# Arithmetic.
_pure("add sub mul min max copysign", "T T -> T", **_SMOOTH)
_pure("fma", "T T T -> T")
_pure("truediv", "T T -> T", cost=4, **_SMOOTH)
_pure("floordiv raw_div", "T T -> T", cost=2)
_pure("mod raw_mod", "T T -> T", cost=2, **_SMOOTH)
_pure("and or xor shl shr lshr", "T T -> T")
_pure("lt le gt ge eq ne", "T T -> truth")
_pure("neg abs copy", "T -> T", **_SMOOTH)
_pure("sqrt", "T -> T", cost=6, **_SMOOTH)
# By squaring. The exponent is a whole number, also where it is a float.
_pure("whole_pow", "T T -> T", cost=12, **_SMOOTH)
_pure("floor ceil round rint trunc popcnt clz bounded", "T -> T")
_pure("sin cos tan asin acos atan tanh exp log", "T -> T", W.SPECIAL, **_LIBM)
_pure("pow atan2", "T T -> T", W.SPECIAL, **_LIBM)
_pure("sinh cosh asinh acosh atanh exp2 expm1 log2 log10 log1p", "T -> T", W.BY_LANE, **_LIBM)
_pure("cbrt erf erfc tgamma lgamma", "T -> T", W.BY_LANE, **_LIBM)
_pure("hypot", "T T -> T", W.BY_LANE, **_LIBM)
_pure("cast", "any -> any", **_SMOOTH)
_pure("bit_cast", "any -> any")
_pure("select", "truth T T -> T", **_SMOOTH)

# Indices and addresses.
_pure("index", "any -> word")
_pure("inside", "word word -> truth")
_pure("affine", "*any -> word")
_pure("chunk", "word -> word")
define("parameter", "-> any", E.NONE, L.CONTROL, W.SPECIAL)
define("frame stack", "-> word", E.NONE, L.CONTROL, W.SPECIAL)
define("item", "word truth -> word", E.NONE, L.CONTROL, W.BY_LANE)

# Cells. In the traced program these take a located cell instead of a block, an offset and a guard.
define("load", "word word truth *word -> any", E.READS, L.MEMORY, W.SPECIAL, **_SMOOTH)
define("store", "word word truth *word any", E.WRITES, L.MEMORY, W.SPECIAL, **_SMOOTH)
define("atomic", "word word truth *word T -> T?", E.READS | E.WRITES, L.MEMORY, W.BY_LANE, cost=20, **_SMOOTH)
define("shadow", "word -> word", E.RUNS, L.MEMORY, W.BY_LANE, cost=10)
define("mirror", "word word word -> word", E.RUNS, L.MEMORY, W.BY_LANE, cost=10)
define("mark_mirror", "word word word", E.RUNS, L.MEMORY, W.BY_LANE, cost=20)
define("enlist", "word any", E.RUNS, L.CONTROL, W.SPECIAL, cost=4)
define("fence", "", E.FENCES, L.CONTROL, W.SPECIAL)
_expanded("cell element", "*any -> word", E.FAULTS)
_expanded("entry", "word -> word", E.NONE)
_expanded("pick", "word truth *word -> word", E.NONE)

# Trees. The operands are the tree, a guard and coordinates.
_AT = "word truth *word"
define("lookup", f"{_AT} -> word", E.LOOKS_UP, L.STRUCTURE, W.DISTINCT, cost=5)
define("length is_active", f"{_AT} -> word", E.OBSERVES, L.STRUCTURE, W.DISTINCT, cost=5)
define("activate", f"{_AT} -> word", E.ACTIVATES, L.STRUCTURE, W.DISTINCT, cost=10)
define("mark", _AT, E.ACTIVATES, L.STRUCTURE, W.BY_LANE)
define("append", f"{_AT} -> word", E.ACTIVATES | E.OBSERVES, L.STRUCTURE, W.BY_LANE, cost=30)
define("deactivate", _AT, E.DEACTIVATES, L.STRUCTURE, W.BY_LANE)
define("list", "", E.OBSERVES | E.ENDS_STAGE, L.CONTROL, W.NEVER)
define("collect", "", E.DEACTIVATES | E.ENDS_STAGE, L.CONTROL, W.NEVER)
define("release", "word", E.RUNS, L.MEMORY, W.NEVER)
_expanded("touch", "word", E.ACTIVATES)

# Variables.
define("get", "-> any", E.GETS, L.CONTROL, W.SPECIAL, **_SMOOTH)
define("set", "any", E.SETS, L.CONTROL, W.SPECIAL, **_SMOOTH)
_expanded("declare", "*T", E.SETS)
_expanded("get_at", "word truth -> any", E.GETS)
_expanded("set_at", "word truth any", E.SETS)
_expanded("update_at", "word truth T -> T", E.GETS | E.SETS)

# Control flow.
define("if", "truth", E.NESTS, L.CONTROL, W.SPECIAL)
define("block", "", E.NESTS, L.CONTROL, W.SPECIAL)
define("for", "word word word -> word", E.NESTS | E.REPEATS, L.CONTROL, W.SPECIAL)
define("while", "", E.NESTS | E.REPEATS, L.CONTROL, W.SPECIAL)
define("leave", "", E.JUMPS, L.CONTROL, W.SPECIAL)
define("parallel", "word word truth", E.NESTS, L.CONTROL, W.NEVER)
define("share", "-> word", E.PLACED, L.CONTROL, W.SPECIAL)
define("lane", "-> word", E.PLACED, L.CONTROL, W.SPECIAL)
define("repeated", "any *any -> truth", E.RUNS, L.CONTROL, W.SPECIAL, cost=12)
define("draw", "-> word", E.RUNS, L.CONTROL, W.SPECIAL, cost=12)
define("lanes_on", "-> word", E.PLACED, L.CONTROL, W.SPECIAL)
define("in_any_lane", "truth -> truth", E.PLACED, L.CONTROL, W.SPECIAL)
define("check", "truth *word", E.FAULTS, L.CONTROL, W.SPECIAL)
define("result", "any", E.RUNS, L.CONTROL, W.NEVER)
_expanded("group hole", "*word", E.NESTS)
_expanded("input", "-> any", E.PLACED)

# Loops as the user wrote them, until they are scheduled.
_expanded("box cells", "*word", E.NESTS | E.REPEATS)
_expanded("coordinate worker", "-> word", E.PLACED)

# What only the passes read.
_expanded("owns given same fresh", "*word", E.ADVISES)
_expanded("observe", "", E.OBSERVES | E.ADVISES)

# Calls, and the raw memory of routines.
# One result of a func that has stayed a function. LLVM merges the calls for its several results.
define("invoke", "*any -> any", E.NONE, L.CONTROL, W.SPECIAL, cost=100, is_call=True)
define("call", "*word -> word", E.RUNS, L.CONTROL, W.BY_LANE, cost=20)
define("numba", "*any -> any", E.RUNS, L.CONTROL, W.NEVER)
define("peek", "word -> any", E.OPAQUE, L.MEMORY, W.NEVER)
define("poke", "word any", E.OPAQUE, L.MEMORY, W.NEVER)
define("fetch", "word T -> T", E.OPAQUE, L.MEMORY, W.NEVER)
define("swap_if", "word T T -> T", E.OPAQUE, L.MEMORY, W.NEVER)
define("extern", "*word -> word", E.OPAQUE, L.MEMORY, W.NEVER)
define("indirect", "*word", E.OPAQUE, L.MEMORY, W.NEVER, cost=12_000)
define("zero", "word word", E.OPAQUE, L.TARGET, W.NEVER)
define("in_warp", "*any -> any", E.OPAQUE, L.TARGET, W.NEVER)
define("claim", "word -> word", E.OPAQUE, L.TARGET, W.NEVER)
define("pause", "", E.RUNS, L.TARGET, W.NEVER)
define("prefetch", "word", E.RUNS, L.TARGET, W.SPECIAL)
define("across_block", "T T -> T", E.RUNS, L.TARGET, W.NEVER)


def where(test: Callable[[Operation], object]) -> frozenset[str]:
    """The codes of the operations that pass a test."""
    return frozenset(code for code, operation in OPERATIONS.items() if test(operation))


def having(effects: Effect) -> frozenset[str]:
    """The codes of the operations that have any of these effects."""
    return where(lambda operation: operation.effects & effects)


PURE = where(lambda operation: not operation.effects)
CALLS = where(lambda operation: operation.is_call)
# The functions of the C library.
MATH = where(lambda operation: operation.is_call and operation.lowering is L.SCALAR)
ACCESSES = having(E.READS | E.WRITES)
ACTIVATIONS = having(E.ACTIVATES)
OPAQUE = having(E.OPAQUE)
DIVISIONS = frozenset(("floordiv", "mod", "raw_div", "raw_mod"))
LOOPS = having(E.REPEATS)
STAGES = having(E.ENDS_STAGE)
ADVICE = having(E.ADVISES)
# These can go when nothing uses their result.
REMOVABLE = frozenset(OPERATIONS) - having(~(E.READS | E.GETS | E.LOOKS_UP | E.OBSERVES | E.PLACED))

"""Statements that run inside a Numba function, and the frame of 64-bit words through which they meet it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numba.core import types

from sparsefield.dtypes import DataType, i64, u1
from sparsefield.numba_ext.ir.statements import TRUE, Region, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.tracing.program import HEADER_WORDS

# How a region ended: the number of one of its endings, counted from 1, or 0 if it declined to run.
STATUS = HEADER_WORDS
# Whether one of its checks failed; and for a `prange`, which of how many equal parts to run.
FAULTED, PART, PARTS, FIRST_FREE = range(STATUS + 1, STATUS + 5)
# The label of the outermost loop, which every early ending leaves.
NEST = 1
# The type that gathers the arguments of a function such as `min`.
STARRED = types.StarArgTuple, types.StarArgUniTuple


class Unsupported(Exception):
    """A nest holds something that only Numba understands. The argument says what, for `explain`."""


class Exit(NamedTuple):
    """A jump to one of the function's blocks. `variables` are in the frame then."""

    target: int
    variables: list[str]


class Failure(NamedTuple):
    """An exception with constant arguments."""

    exception: type[BaseException]
    arguments: tuple[Any, ...] | None


class Passed(NamedTuple):
    """What a function that Numba compiled has raised: two words hold its return code and its exception."""

    word: int


class Fault(NamedTuple):
    """A check has failed, and the fault record says which."""


Ending = Exit | Failure | Passed | Fault


class Subject(NamedTuple):
    """Something that is accessed. The address of its own fault record is at `word`."""

    word: int
    name: str
    noun: str = "the field"
    offset: tuple[int, ...] = ()


@dataclass(eq=False, repr=False)
class LiftedRegion(Region):
    """`inputs` and `outputs` give each variable's first word. `operations` are left for Numba to lower.

    The inputs that are `captured` are global arrays, each with its type and its view.
    A statement's site is a position in `places`. A `prange` has `reductions`: an operator for each output.
    """

    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    endings: list[Ending] = field(default_factory=list)
    captured: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    operations: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    subjects: list[Subject] = field(default_factory=list)
    places: list[tuple[str, int]] = field(default_factory=list)
    reductions: dict[str, str] | None = None
    # The layouts of the trees that it changes, and None for any array.
    changed: set[Any] = field(default_factory=set)
    is_nest: bool = False
    has_handles: bool = False

    def new_words(self, count: int = 1) -> int:
        self.frame_words += count
        return self.frame_words - count

    def status_of(self, ending: Ending) -> Value:
        self.endings.append(ending)
        return constant(len(self.endings))


def position_in(table: list[Any], entry: Any) -> int:
    if entry not in table:
        table.append(entry)
    return table.index(entry)


def _values(operands: tuple[Value | int, ...]) -> list[Value]:
    return [constant(x) if isinstance(x, int) else x for x in operands]


class Arithmetic(Writer):
    """Writes operations on words, whose operands may be plain integers."""

    def number(self, code: str, *operands: Value | int) -> Value:
        return self.emit(code, i64, *_values(operands))

    def test(self, code: str, *operands: Value | int) -> Value:
        return self.emit(code, u1, *_values(operands))


class Prologue(Arithmetic):
    """What is computed before the nest: its parameters, and the condition under which it may run."""

    def __init__(self, region: LiftedRegion) -> None:
        super().__init__([])
        self.region, self.condition = region, TRUE

    def word(self, number: int, dtype: DataType = i64, limits: tuple[int, int] | None = None) -> Value:
        return self.emit("parameter", dtype, attribute=(number, limits))

    def parameter(self, dtype: DataType = i64, limits: tuple[int, int] | None = None) -> Value:
        return self.word(self.region.new_words(), dtype, limits)

    def require(self, condition: Value) -> None:
        self.condition = self.both(self.condition, condition)

"""A lifted loop nest, and the frame of 64-bit words through which it meets the function around it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numba.core import types

from sparsefield.dtypes import DataType, i64
from sparsefield.numba_ext.ir.statements import TRUE, Region, Value, Writer, constant
from sparsefield.tracing.program import HEADER_WORDS

# How the nest ended: the number of one of its endings, counted from 1, or 0 if it declined to run.
STATUS = HEADER_WORDS
# The type that gathers the arguments of a function such as `min`.
STARRED = types.StarArgTuple, types.StarArgUniTuple
# Index arithmetic is bounded only while it stays this small, so that the bounds themselves cannot wrap.
_REACH, _FACTOR = 1 << 40, 1 << 20


class Unsupported(Exception):
    """The nest holds something that only Numba understands."""


class Exit(NamedTuple):
    """A jump to one of the function's blocks. `variables` are in the frame then."""

    target: int
    variables: list[str]


class Failure(NamedTuple):
    """An exception. For an index, `words` has the tree's address and then the values to report."""

    message: str
    words: tuple[int, ...] = ()
    offset: tuple[int, ...] = ()


@dataclass(eq=False, repr=False)
class LiftedRegion(Region):
    """`inputs` and `outputs` give each variable's first word. `operations` are left for Numba to lower."""

    inputs: dict[str, int] = field(default_factory=dict)
    outputs: dict[str, int] = field(default_factory=dict)
    endings: list[Exit | Failure] = field(default_factory=list)
    operations: dict[str, tuple[Any, Any]] = field(default_factory=dict)

    def new_word(self) -> int:
        self.frame_words += 1
        return self.frame_words - 1


class Prologue(Writer):
    """What is computed before the nest: its parameters, and the condition under which it may run."""

    def __init__(self, region: LiftedRegion) -> None:
        super().__init__([])
        self.region, self.condition = region, TRUE
        self._intervals: dict[Value, tuple[Value, Value] | None] = {}

    def parameter(self, dtype: DataType = i64, limits: tuple[int, int] | None = None) -> Value:
        return self.emit("parameter", dtype, attribute=(self.region.new_word(), limits))  # type: ignore[no-any-return]

    def number(self, code: str, *operands: Value | int) -> Any:
        return self.emit(code, i64, *[constant(x) if isinstance(x, int) else x for x in operands])

    def test(self, code: str, *operands: Value | int) -> Any:
        return self.emit(code, TRUE.dtype, *[constant(x) if isinstance(x, int) else x for x in operands])

    def require(self, condition: Value) -> None:
        self.condition = self.both(self.condition, condition)

    def interval(self, value: Value) -> tuple[Value, Value] | None:
        """Bounds on an integer over the whole nest, where it is a sum of counters and parameters."""
        if value not in self._intervals:
            self._intervals[value] = ends = None if value.dtype.is_float else self._ends(value)
            if ends is not None:
                self.require(self.test("ge", ends[0], max(value.dtype.min, -_REACH)))
                self.require(self.test("le", ends[0], _REACH))
                self.require(self.test("ge", ends[1], -_REACH))
                self.require(self.test("le", ends[1], min(value.dtype.max, _REACH)))
        return self._intervals[value]

    def _ends(self, value: Value) -> tuple[Value, Value] | None:
        if value.source is None or value.source.code == "parameter":
            return (self.number("cast", value),) * 2
        code, args = value.source.code, value.source.args
        if code not in ("cast", "for", "add", "sub", "mul"):
            return None
        parts: list[Any] = [self.interval(arg) for arg in args[:2]]
        if None in parts:
            return None
        first, last = parts[0], parts[-1]
        if code == "cast":
            return first  # type: ignore[no-any-return]
        if code == "for":
            return first[0], self.number("sub", last[1], 1)
        if code == "mul" and not any(0 < (arg.constant or 0) <= _FACTOR for arg in args):
            return None
        last = last[::-1] if code == "sub" else last
        return self.number(code, first[0], last[0]), self.number(code, first[1], last[1])

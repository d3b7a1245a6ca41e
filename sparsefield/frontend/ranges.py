"""The bounds of run-time loops."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64, u32, u64
from sparsefield.values.locals import converted
from sparsefield.values.scalar import Scalar, read, report, select, typed


def bound(given: Any) -> Any:
    """A Python integer, or a signed run-time one that is wide enough for `given`."""
    given = read(given)
    if not isinstance(given, Scalar) or (given.dtype in (u32, u64) and given.value is not None):
        number: Any = given.value if isinstance(given, Scalar) else given
        whole = int(converted(number, i64).value or 0)
        if not i64.min <= number <= i64.max:
            raise OverflowError(f"a loop's bound is {number}, and its index is i64; loop over an offset")
        return whole
    if given.dtype is u64:
        signed = typed(given, i64)
        report(signed >= 0, "bound", "", signed)
        return select(signed >= 0, signed, 0)
    if given.dtype in (i32, i64):
        return given
    return converted(given, i64 if given.dtype.bits == 64 or given.dtype is u32 else i32)


class Range:
    """`range` with a bound that is known only at run time."""

    def __init__(self, *bounds: Any) -> None:
        if not 1 <= len(bounds) <= 3:
            raise TypeError("range takes one to three arguments")
        given = [bound(part) for part in bounds]
        self.start, self.stop, self.step = (0, given[0], 1) if len(given) == 1 else (*given, 1)[:3]

    def __iter__(self) -> Any:
        raise TypeError("this loop is unrolled, so its bounds must be known at compile time")

    def __reversed__(self) -> Reversed:
        return Reversed(self)


class Reversed:
    """The indices of a `Range`, last to first."""

    def __init__(self, forwards: Range) -> None:
        self.forwards = forwards

    def __iter__(self) -> Any:
        return iter(self.forwards)

"""Values that Python has read on a tape, and that have gone where the tape cannot follow.

`math.sin(x[0])` is a plain number, and nothing tells where it came from. But if the statement that stores it
also read something which has a derivative, and no use of that was seen, then it is taken to be that use.
"""

from __future__ import annotations

from collections import deque
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from sparsefield.callers import user_frame

Position = tuple[int, int]
_REMEMBERED = 32
LEAVE_OUT = "if it is meant as a constant, use sf.stop_grad(value) or an sf.ad.no_grad function"


def here() -> str:
    frame = user_frame()
    return f'\n  File "{frame.f_code.co_filename}", line {frame.f_lineno}'


@lru_cache(maxsize=64)
def _starts(code: CodeType) -> list[Position]:
    """Where the text of each instruction begins."""
    return [(line or 0, column or 0) for line, _, column, _ in code.co_positions()]


class Use:
    """Shared by the values of one read."""

    is_seen = False


class _Read(NamedTuple):
    code: CodeType
    instruction: int
    use: Use
    is_direct: bool


class Strays:
    def __init__(self) -> None:
        self.reads: deque[_Read] = deque(maxlen=_REMEMBERED)
        # What has been handed to another library, whose results may come back in any later statement.
        self.exported = ""
        # The place of the latest call of a compiled function, and then its arguments.
        self.lending: list[Any] = []

    def note(self, use: Use, is_direct: bool) -> None:
        """A `direct` value is straight from storage. Others may be left over from arithmetic on vectors."""
        frame = user_frame()
        while self.reads and self.reads[-1].use.is_seen:
            self.reads.pop()
        self.reads.append(_Read(frame.f_code, frame.f_lasti // 2, use, is_direct))

    def suspicion(self, is_traced: bool, is_array: bool = False) -> str:
        """Why what is now being stored may hide a derivative, or nothing. It `is_traced` in part at least."""
        if is_array and self.exported and not is_traced:
            return f"{self.exported}, where the tape cannot follow, and this array may come from there"
        frame = user_frame()
        code, now = frame.f_code, frame.f_lasti // 2
        for read in list(self.reads):
            if read.code is code and not read.use.is_seen and (read.is_direct or not is_traced):
                if read.instruction < now and _starts(code)[read.instruction] > _starts(code)[now]:
                    return "a value with a gradient passes through code that the tape cannot follow"
        return ""

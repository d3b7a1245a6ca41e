"""How a fault in Numba's code reaches Python.

Numba drops what a `prange` thread raises. There a fault is kept on its tree or builder instead, and
raised when Python next uses that.
"""

from __future__ import annotations

import sys
from typing import Any

from sparsefield.frontend import raw
from sparsefield.routines import faults
from sparsefield.runtime.memory import host


class Fault(Exception):
    """What compiled code raises. Making one raises the real exception, with the values in its message."""

    def __init__(self, kind: str, offset: tuple[int, ...], record: int, *values: int) -> None:
        words = [faults.KINDS.index(kind), 0, len(values), *values]
        error: Any = faults.exception(words, "being built" if kind == "triplet" else "the field", offset)
        if sys._getframe().f_back is None:
            # No Python code is waiting on this thread: it runs a function that a parallel loop called.
            raw.using(host)
            faults.record.function(None, record, words[0], 0, *values)
            error.kept_at = record
        raise error

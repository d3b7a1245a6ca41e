"""How a fault in Numba's code reaches Python.

Numba drops what a `prange` thread raises. There a fault is kept on its tree, builder or matrix instead, and
raised when Python next uses that, or as an `sf.njit` function returns. One that is never raised is reported
when its object goes, or the program ends.
"""

from __future__ import annotations

import sys
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.routines import faults
from sparsefield.runtime.memory import host, words_at


def report_unraised(address: int, memory: object) -> None:
    """The finalizer of an object on which a fault was left. `memory` holds the record."""
    if (words := words_at(address, faults.WORDS))[0]:
        host.store(i64, address, 0)
        error = faults.exception(words, "what was passed to numba.njit")
        error.add_note("This happened in a prange loop, and the object was not used again.")
        raise error


class Raised(Exception):
    """What compiled code raises. Making one raises the real exception, with the values in its message."""

    def __init__(self, subjects: tuple[tuple[str, tuple[int, ...]], ...], owner: int, *words: int) -> None:
        kind, site, count, *values = words
        error: Any = faults.exception(words, *subjects[site])
        if sys._getframe().f_back is None:
            # No Python code is waiting on this thread: it runs a function that a parallel loop called.
            raw.using(host)
            faults.record.function(None, owner, kind, 0, *values[:count])
            error.kept_at = owner
        raise error

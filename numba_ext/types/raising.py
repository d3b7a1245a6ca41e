"""How a fault in Numba's code reaches Python.

Numba drops what a `prange` thread raises. There a fault is kept on its tree, builder or matrix instead, and
raised when Python next uses that.
"""

from __future__ import annotations

import sys
from typing import Any

from sparsefield.frontend import raw
from sparsefield.routines import faults
from sparsefield.runtime.memory import host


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

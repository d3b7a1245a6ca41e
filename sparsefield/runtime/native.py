"""Outlined routines as C functions, for Python or the system to call.

They depend on the package's source alone, so the cache finds them without their being traced.
"""

from __future__ import annotations

from sparsefield import door
from sparsefield.frontend.func import Outlined
from sparsefield.runtime import loader
from sparsefield.runtime.backend import entry_for


def load(routine: Outlined, context: int, may_compile: bool = True) -> int:
    """The function's address, or 0. It takes the routine's parameters that follow the context."""
    make = (lambda: {"code": door.compiler().exported(routine)}) if may_compile else None
    if (entry := entry_for(repr(routine.key).encode(), routine.key[1], make, is_routine=True)) is None:
        return 0
    return loader.load(entry["code"], ["exported"], sparsefield_context=context)["exported"]

"""Outlined routines as C functions, for Python or the system to call.

They depend on the package's source alone, so the cache finds them without their being traced.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module

from sparsefield import door
from sparsefield.frontend.func import Outlined
from sparsefield.runtime import loader
from sparsefield.runtime.backend import entry_for


def load(routine: Outlined, context: int | None, may_compile: bool = True) -> int:
    """The function's address, or 0. With a `context`, it takes the routine's parameters that follow that."""
    make = (lambda: {"code": door.compiler().exported(routine, context is not None)}) if may_compile else None
    if (entry := entry_for(repr(routine.key).encode(), routine.key[1], make, is_routine=True)) is None:
        return 0
    return loader.load(entry["code"], ["exported"], sparsefield_context=context or 0)["exported"]


@cache
def borrow(module: str, name: str, instruction_set: str) -> int:
    """A cold routine that kernels call, so that none has to compile it."""
    return load(getattr(import_module(module), name), None)

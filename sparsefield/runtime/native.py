"""Outlined routines as C functions, for Python or the system to call.

They depend on the package's source alone, so the cache finds them without their being traced.
"""

from __future__ import annotations

from typing import Any

from sparsefield import door
from sparsefield.frontend.func import Outlined
from sparsefield.runtime import cache, loader
from sparsefield.runtime.backend import compile_and_keep
from sparsefield.settings import current


def load(routine: Outlined, context: int, may_compile: bool = True) -> int:
    """The function's address, or 0. It takes the routine's parameters that follow the context."""
    key, is_cached = repr((routine.key, current().instruction_set)).encode(), current().offline_cache
    entry: Any = cache.read(key) if is_cached else None
    if entry is None:
        if not may_compile:
            return 0
        entry = compile_and_keep(key, routine.key[1], lambda: {"code": door.compiler().exported(routine)})
    return loader.load(entry["code"], ["exported"], sparsefield_context=context)["exported"]

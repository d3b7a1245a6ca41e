"""What the rest of the package asks of the compiler, through `door.compiler`. Each part loads when used."""

from __future__ import annotations

from typing import Any

from sparsefield.imports import importing
from sparsefield.tracing.program import Program

with importing():
    from sparsefield.numba_ext.codegen.compiler import Compilation


def compilation(program: Program) -> Compilation:
    return Compilation(program)


def numba_type(thing: Any) -> Any:
    """The Numba type of one of our objects."""
    from sparsefield.numba_ext.types.extension import type_of

    return type_of(thing)


def call_foreign(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Trace a kernel's call of something that Numba compiles."""
    from sparsefield.numba_ext.types import foreign

    return foreign.call_foreign(function, arguments, keywords)


def exported(routine: Any, supplies_context: bool) -> Any:
    """Loadable code in which an outlined routine is a C function."""
    from sparsefield.numba_ext.codegen.exported import code_of

    return code_of(routine, supplies_context)

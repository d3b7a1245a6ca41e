"""An outlined routine as a C function named `exported`. The loader may supply its context."""

from __future__ import annotations

from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from sparsefield.frontend.func import Outlined
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.lowering import define_outlined
from sparsefield.numba_ext.codegen.module import Module

# The address is read from a word of data, which every linker fills in the same way, however far it is.
_CONTEXT = """
@sparsefield_context = external global i8
@context = internal constant ptr @sparsefield_context
"""
_READ_CONTEXT = """
  %pointer = load volatile ptr, ptr @context
  %a0 = ptrtoint ptr %pointer to i64
"""
_WRAPPER = """
define i64 @exported({parameters}) nounwind {{{first}
  %result = call i64 {routine}({arguments})
  ret i64 %result
}}
"""


def code_of(routine: Outlined, supplies_context: bool) -> Any:
    target, count = CpuTarget(), routine.function.__code__.co_argcount - 1
    arguments = [f"i64 %a{number}" for number in range(count)]
    with global_compiler_lock:
        module = Module(target, fast_math=False)
        wrapper = _WRAPPER.format(
            routine=define_outlined(module, routine, None, count),
            first=_READ_CONTEXT * supplies_context,
            parameters=", ".join(arguments[supplies_context:]),
            arguments=", ".join(arguments),
        )
        return target.emit(target.optimise(str(module) + _CONTEXT * supplies_context + wrapper))

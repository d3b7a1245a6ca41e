"""The one way from a traced program to machine code."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from numba.core import ir, types
from numba.core.compiler import Flags, StateDict
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import LoweringPass, PassManager, register_pass

from sparsefield.frontend.entry import deep_recursion
from sparsefield.numba_ext.codegen.cpu import CpuTarget, UnoptimisedTarget
from sparsefield.numba_ext.codegen.module import Module
from sparsefield.numba_ext.codegen.ptx import PtxTarget
from sparsefield.numba_ext.codegen.tasks import Plan
from sparsefield.numba_ext.ir.reading import read_program
from sparsefield.numba_ext.ir.statements import Region
from sparsefield.numba_ext.passes.pipeline import add_passes
from sparsefield.tracing.program import Program


@register_pass(mutates_CFG=False, analysis_only=False)
class ExplicitAccesses(LoweringPass):
    """Puts the front end's program into the function, with each step of each access as a statement."""

    _name = "sparsefield_explicit_accesses"

    def __init__(self) -> None:
        LoweringPass.__init__(self)

    def run_pass(self, state: StateDict) -> bool:
        block = ir.Block(ir.Scope(None, ir.unknown_loc), ir.unknown_loc)
        state.region = read_program(state.program)
        if not (state.program.is_routine or state.program.on_device):
            state.region.vector_bits, state.region.is_interruptible = state.target.vector_bits(), True
            state.region.has_gathers, state.region.threads = state.target.has_gathers(), state.program.threads
        block.body.append(state.region)
        state.func_ir = ir.FunctionIR({0: block}, False, state.func_id, ir.unknown_loc, {}, 0, ())
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class LowerRegion(LoweringPass):
    _name = "sparsefield_lower_region"

    def __init__(self) -> None:
        LoweringPass.__init__(self)

    def run_pass(self, state: StateDict) -> bool:
        state.module = Module(state.target, state.program.settings.fast_math)
        state.module.has_own_math = bool(state.region.vector_bits)
        state.module.is_routine = state.program.is_routine
        state.module.borrowed = None if state.program.on_device else {}
        state.stages = Plan(state.region, state.module).lower()
        return True


def _target_of(program: Program) -> CpuTarget | PtxTarget:
    if program.on_device:
        return PtxTarget(program.words)
    return (
        UnoptimisedTarget()
        if program.is_routine and not program.settings.advanced_optimization
        else CpuTarget()
    )


class Compilation:
    """One program through the pipeline. `target` is the program's own unless another is given."""

    def __init__(self, program: Program, target: CpuTarget | PtxTarget | None = None) -> None:
        self.target = target or _target_of(program)
        state = StateDict(program=program, target=self.target, func_ir=None, args=(), flags=Flags())
        state.func_id = SimpleNamespace(modname="sparsefield", func_qualname=program.name)
        state.return_type = types.none
        manager = PassManager("sparsefield")
        manager.add_pass(ExplicitAccesses)
        add_passes(manager, program.settings.advanced_optimization, program.settings.disabled_passes)
        manager.add_pass(LowerRegion)
        manager.finalize()
        with global_compiler_lock, deep_recursion:
            manager.run(state)
            self.region: Region = state.region
            self.stages, self.borrowed = state.stages, state.module.borrowed or {}
            self.module = self.target.optimise(str(state.module), program.is_routine)

    def assembly(self) -> str:
        return str(self.target.assembly(self.module))

    def entry(self) -> dict[str, Any]:
        """All that a later run needs, in types that `marshal` can write."""
        return {
            "code": self.target.emit(self.module),
            "stages": self.stages,
            "borrowed": self.borrowed,
            "frame_words": self.region.frame_words,
            "is_brief": self.region.is_brief,
            "notes": list(self.region.notes),
        }

"""Numba's own pipeline, with our passes between its typing and its lowering.

Each loop nest that we understand in full is copied into a region, which stands just before the loop. If the
passes improve it, it becomes a call that jumps past the loop, unless it declines to run.
"""

from __future__ import annotations

from typing import Any

from numba.core import config, ir, types
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import AnalysisPass, FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions, merge_adjacent_blocks

from sparsefield.frontend.entry import deep_recursion
from sparsefield.numba_ext.lifting.calling import RegionType, run_region
from sparsefield.numba_ext.lifting.control import Graph, Lifter
from sparsefield.numba_ext.lifting.frame import Exit, LiftedRegion, Unsupported
from sparsefield.numba_ext.passes.pipeline import add_passes


def _lift_nests(state: Any) -> None:
    # A long loop's header comes as two blocks, because its jump takes two instructions.
    merge_adjacent_blocks(state.func_ir.blocks)
    graph, lifted = Graph(state.func_ir.blocks), set[int]()
    for header, loop in sorted(graph.loops.items(), key=lambda item: -len(item[1].body)):
        before = [graph.blocks[label] for label in graph.ways_into(header)]
        if header in lifted or len(before) != 1 or not isinstance(before[0].terminator, ir.Jump):
            continue
        try:
            region = Lifter(state, graph, header).lift(before[0])
        except Unsupported:
            continue
        before[0].insert_before_terminator(region)
        lifted |= loop.body


@register_pass(mutates_CFG=True, analysis_only=False)
class LiftNests(AnalysisPass):
    _name = "sparsefield_lift_nests"

    def __init__(self) -> None:
        AnalysisPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        is_checked = state.flags.boundscheck if config.BOUNDSCHECK is None else config.BOUNDSCHECK
        if is_checked or state.func_ir.is_generator:
            return False
        with deep_recursion:
            _lift_nests(state)
        return True


class _Splice:
    """Replaces a region by a call, and by a test for each way in which it may have ended."""

    def __init__(self, state: Any, block: ir.Block) -> None:
        self.state, self.block, self.scope = state, block, block.scope
        self.fallback = block.body.pop()
        self.loc = self.fallback.loc

    def _assign(self, value: Any, kind: Any) -> ir.Var:
        variable = self.scope.redefine("$region", self.loc)
        self.state.typemap[variable.name] = kind
        self.block.append(ir.Assign(value, variable, self.loc))
        return variable

    def _variable(self, name: str) -> ir.Var:
        return ir.Var(self.scope, name, self.loc)

    def _new_block(self) -> int:
        blocks = self.state.func_ir.blocks
        label = max(blocks) + 1
        blocks[label] = ir.Block(self.scope, self.loc)
        return label  # type: ignore[no-any-return]

    def _call(self, region: LiftedRegion) -> ir.Var:
        typing, kinds = self.state.typingctx, self.state.typemap
        carrier, callee = (
            RegionType(region, [kinds[name] for name in region.outputs]),
            typing.resolve_value_type(run_region),
        )
        function = self._assign(ir.Global("run_region", run_region, self.loc), callee)
        given = [
            self._assign(ir.Global("region", None, self.loc), carrier),
            *map(self._variable, region.inputs),
        ]
        call = ir.Expr.call(function, given, (), self.loc)
        typed = typing.resolve_function_type(callee, tuple(kinds[variable.name] for variable in given), {})
        self.state.calltypes[call] = typed
        return self._assign(call, typed.return_type)

    def replace(self, region: LiftedRegion) -> None:
        result, blocks = self._call(region), self.state.func_ir.blocks
        exits = [ending for ending in region.endings if isinstance(ending, Exit)]
        positions = {name: position for position, name in enumerate(region.outputs, len(exits))}
        for number, (target, names) in enumerate(exits):
            was_taken = self._assign(ir.Expr.static_getitem(result, number, None, self.loc), types.boolean)
            taken, other = self._new_block(), self._new_block()
            self.block.append(ir.Branch(was_taken, taken, other, self.loc))
            for name in names:
                value = ir.Expr.static_getitem(result, positions[name], None, self.loc)
                blocks[taken].append(ir.Assign(value, self._variable(name), self.loc))
            blocks[taken].append(ir.Jump(target, self.loc))
            self.block = blocks[other]
        self.block.append(self.fallback)


@register_pass(mutates_CFG=True, analysis_only=False)
class CallRegions(FunctionPass):
    """The regions that are used are left in the function's metadata, under `sparsefield`."""

    _name = "sparsefield_call_regions"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        used = state.metadata["sparsefield"] = []
        for block in list(state.func_ir.blocks.values()):
            for region in list(block.find_insts(LiftedRegion)):
                block.remove(region)
                if region.has_gained:
                    _Splice(state, block).replace(region)
                    used.append(region)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return bool(used)


class Pipeline(Compiler):
    """For `numba.njit(pipeline_class=Pipeline)`: forwarding, hoisting and promotion on arrays and fields."""

    def define_pipelines(self) -> list[PassManager]:
        state, stock = self.state, DefaultPassBuilder
        if state.flags.force_pyobject:
            return super().define_pipelines()  # type: ignore[no-any-return]
        manager = PassManager("nopython")
        manager.passes += (
            stock.define_untyped_pipeline(state).passes + stock.define_typed_pipeline(state).passes
        )
        manager.add_pass(LiftNests, "lift loop nests into regions")
        add_passes(manager)
        manager.add_pass(CallRegions, "call the regions that have gained")
        manager.passes += stock.define_nopython_lowering_pipeline(state).passes
        manager.finalize()
        return [manager]

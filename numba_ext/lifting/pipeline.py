"""Numba's own pipeline, with our passes straight after its type inference.

Each loop nest that we understand in full is copied into a region, which stands just before the loop. If the
passes improve it, it becomes a call that jumps past the loop.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba.core import ir
from numba.core.compiler import Compiler, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions, merge_adjacent_blocks
from numba.core.typed_passes import InlineOverloads

from sparsefield.frontend.entry import deep_recursion
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.lifting.kept_faults import RaiseKeptFaults
from sparsefield.numba_ext.lifting.nest import Nest
from sparsefield.numba_ext.lifting.source import SOURCE, Source
from sparsefield.numba_ext.lifting.splicing import Splice
from sparsefield.numba_ext.lifting.stopping import stop_at_faults
from sparsefield.numba_ext.passes.pipeline import add_passes
from sparsefield.numba_ext.types import extension  # noqa: F401
from sparsefield.numba_ext.types.frame import LiftedRegion, Unsupported

# In a compiled function's metadata: the regions that it uses, and a file, a line and a text for `explain`.
REGIONS, NOTES = "sparsefield", "sparsefield_notes"


class _Candidate(NamedTuple):
    region: LiftedRegion
    block: ir.Block
    opening: list[ir.Assign]
    place: tuple[str, int]


def _lift_nests(state: Any, source: Source) -> None:
    taken = set[int]()
    for header, loop in sorted(source.loops.items(), key=lambda item: (-len(item[1].body), item[0])):
        if header in taken:
            continue
        where = source.blocks[header].terminator.loc
        nest, place = Nest(source, header), (where.filename, where.line)
        try:
            label, opening = source.opening(header)
            region = nest.lift(opening, state.func_ir.arg_names)
        except Unsupported as reason:
            state.metadata[NOTES].append((*place, f"loop is left to Numba: it has {reason}"))
            # Numba types the body of a `prange` afresh, so no region can stand in it.
            taken |= loop.body if nest.in_prange else set()
            continue
        stop_at_faults(region, nest.has_ended)
        state.func_ir.blocks[label].insert_before_terminator(region)
        state.candidates.append(_Candidate(region, state.func_ir.blocks[label], opening, place))
        taken |= loop.body


@register_pass(mutates_CFG=True, analysis_only=False)
class LiftNests(FunctionPass):
    _name = "sparsefield_lift_nests"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        state.candidates, state.metadata[NOTES] = [], []
        if state.func_ir.is_generator:
            return False
        merge_adjacent_blocks(state.func_ir.blocks)
        source = Source(state.func_ir.blocks, state.typemap, state.calltypes, state.targetctx)
        with deep_recursion:
            _lift_nests(state, source)
        # Numba's passes for `parallel` rewrite statements in place.
        if not state.flags.auto_parallel.enabled:
            state.metadata[SOURCE] = source
        state.source = source
        return True


def _notes(candidate: _Candidate) -> list[tuple[str, int, str]]:
    region = candidate.region
    manner = "serial" if region.reductions is None else "parallel, on Numba's threads"
    notes = [(*candidate.place, f"loop is lifted, and is {manner}")]
    for site, text, subject in region.notes:
        name = region.subjects[subject].name if subject >= 0 else "a variable"
        notes.append((*(region.places[site] if region.places else candidate.place), text.format(name)))
    return notes


@register_pass(mutates_CFG=True, analysis_only=False)
class CallRegions(FunctionPass):
    """Over plain arrays, Numba's own loop is as good unless a pass has saved an access or masks lanes."""

    _name = "sparsefield_call_regions"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        used, notes = state.metadata.setdefault(REGIONS, []), state.metadata[NOTES]
        for candidate in state.candidates:
            region, block, opening, place = candidate
            block.body = [statement for statement in block.body if statement is not region]
            has_gained = region.has_gained or any(
                s.lanes and not s.lanes.is_straight for s in walk(region.body)
            )
            if region.has_handles or (has_gained and not state.source.is_partly_fast):
                Splice(state, block, opening).replace(region)
                used.append(region)
                notes += _notes(candidate)
            else:
                notes.append((*place, "loop is left to Numba: the passes found nothing to gain"))
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return bool(used)


class Pipeline(Compiler):
    """For `numba.njit(pipeline_class=Pipeline)`: the kernels' passes on a plain function's loop nests."""

    def define_pipelines(self) -> list[PassManager]:
        state, stock = self.state, DefaultPassBuilder
        if state.flags.force_pyobject:
            return super().define_pipelines()  # type: ignore[no-any-return]
        typed = stock.define_typed_pipeline(state).passes
        cut = [step for step, _ in typed].index(InlineOverloads) + 1
        # Any function may be running on several threads, so its atomics stay. They keep their order too,
        # unless the function has given that up.
        is_ordered = not state.flags.fastmath and not state.flags.auto_parallel.enabled
        manager = PassManager("nopython")
        manager.passes += stock.define_untyped_pipeline(state).passes
        manager.add_pass(RaiseKeptFaults, "raise what a prange has left")
        manager.passes += typed[:cut]
        manager.add_pass(LiftNests, "lift loop nests into regions")
        add_passes(manager, disabled=["demote", "scatter", "appends", *["reduce"] * is_ordered])
        manager.add_pass(CallRegions, "call the regions that have gained")
        manager.passes += typed[cut:] + stock.define_nopython_lowering_pipeline(state).passes
        manager.finalize()
        return [manager]

"""The pipeline, as one list of Numba passes. `init(disabled_passes=...)` switches optimisations off."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from numba.core.compiler import StateDict
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass

from sparsefield.numba_ext.ir.statements import Region
from sparsefield.numba_ext.passes.blocks.chunks import walk_lists_by_chunk
from sparsefield.numba_ext.passes.blocks.corners import resolve_corners
from sparsefield.numba_ext.passes.blocks.edges import split_off_edge_blocks
from sparsefield.numba_ext.passes.blocks.lookups import share_lookups
from sparsefield.numba_ext.passes.blocks.questions import open_questions
from sparsefield.numba_ext.passes.blocks.stencil import resolve_long_loops, resolve_stencils
from sparsefield.numba_ext.passes.costs.sliding import guess_sliding_loops
from sparsefield.numba_ext.passes.device.claims import merge_claims
from sparsefield.numba_ext.passes.device.snapshots import share_snapshots
from sparsefield.numba_ext.passes.device.warp_sums import combine_warp_sums
from sparsefield.numba_ext.passes.final.interrupts import poll_for_interrupts
from sparsefield.numba_ext.passes.final.prefetch import prefetch
from sparsefield.numba_ext.passes.final.sums import loosen_running_sums
from sparsefield.numba_ext.passes.lanes.choice import assign_lanes
from sparsefield.numba_ext.passes.lanes.independence import find_independence
from sparsefield.numba_ext.passes.lanes.searches import list_candidates
from sparsefield.numba_ext.passes.lanes.sinking import sink_arithmetic
from sparsefield.numba_ext.passes.lanes.whole_cells import load_cells_whole
from sparsefield.numba_ext.passes.memory.dead_stores import remove_dead_stores
from sparsefield.numba_ext.passes.memory.demote import demote_atomics
from sparsefield.numba_ext.passes.memory.fences import place_fences
from sparsefield.numba_ext.passes.memory.fills import spare_thin_fills
from sparsefield.numba_ext.passes.memory.forward import forward
from sparsefield.numba_ext.passes.memory.hoist import hoist
from sparsefield.numba_ext.passes.memory.one_thread import choose_one_thread
from sparsefield.numba_ext.passes.memory.own_lists import find_own_lists
from sparsefield.numba_ext.passes.memory.promote import promote
from sparsefield.numba_ext.passes.memory.races import settle_races
from sparsefield.numba_ext.passes.memory.reduce import reduce
from sparsefield.numba_ext.passes.memory.short_loops import order_short_loops
from sparsefield.numba_ext.passes.memory.spaces import separate_spaces
from sparsefield.numba_ext.passes.memory.tables import tabulate
from sparsefield.numba_ext.passes.normal.branches import flatten_branches, normalise_branches
from sparsefield.numba_ext.passes.normal.centring import centre_windows
from sparsefield.numba_ext.passes.normal.dead_code import finish, remove_dead_code
from sparsefield.numba_ext.passes.normal.registers import keep_in_registers
from sparsefield.numba_ext.passes.normal.remainders import fold_remainders
from sparsefield.numba_ext.passes.normal.reroll import reroll
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.passes.normal.unroll import unroll
from sparsefield.numba_ext.passes.private.appends import defer_appends
from sparsefield.numba_ext.passes.private.scatter import place_private_sums, privatise_scatters
from sparsefield.numba_ext.passes.ranges.bases import split_off_edge_stencils
from sparsefield.numba_ext.passes.ranges.collapse import collapse_nests
from sparsefield.numba_ext.passes.ranges.runs import join_runs
from sparsefield.numba_ext.passes.ranges.skew import skew_sweeps
from sparsefield.numba_ext.passes.ranges.split import split_interiors, version_loops


def _host(region: Region) -> bool:
    return not region.on_device


def _device(region: Region) -> bool:
    return region.on_device


def _vectors(region: Region) -> bool:
    return region.vector_bits > 0


class Step(NamedTuple):
    """A pass, the switch that it answers to (None: it always runs), and the regions that it is for."""

    switch: str | None
    transform: Callable[[Region], None]
    applies_to: Callable[[Region], bool] = lambda region: True


PASSES = [
    # A normal form.
    Step(None, schedule_loops),
    Step("reroll", reroll, _host),
    Step(None, remove_dead_code),
    Step(None, simplify),
    Step("branches", normalise_branches),
    Step("interior", centre_windows, _host),
    Step("unroll", unroll, _host),
    Step("registers", keep_in_registers),
    Step("claims", merge_claims, _device),
    # Fewer accesses, and plainer ones.
    Step(None, place_fences),
    Step("spaces", separate_spaces),
    Step("demote", demote_atomics),
    Step("appends", find_own_lists, _host),
    Step("one_thread", choose_one_thread),
    Step("races", order_short_loops, _host),
    Step("skew", skew_sweeps, _host),
    Step("interior", split_off_edge_blocks, _host),
    Step("forward", forward),
    Step("interior", split_off_edge_stencils, _host),
    Step("lookups", share_lookups),
    Step("lookups", open_questions, _host),
    Step("chunks", walk_lists_by_chunk, _host),
    Step("stencil", resolve_stencils, _host),
    Step("hoist", hoist),
    Step(None, simplify),
    Step("lookups", share_lookups),
    Step("races", settle_races),
    Step("promote", promote),
    Step("forward", forward),
    Step("dead_stores", remove_dead_stores),
    Step(None, remove_dead_code),
    Step("appends", defer_appends, _host),
    Step("runs", join_runs, _host),
    Step("hoist", tabulate, _host),
    Step(None, simplify),
    # Copies of loops without checks.
    Step("lanes", guess_sliding_loops, _vectors),
    Step("interior", split_interiors, _host),
    Step("stencil", resolve_long_loops, _vectors),
    Step("reduce", reduce),
    Step("corners", resolve_corners),
    Step("version", version_loops, _host),
    Step("lookups", fold_remainders),
    Step("hoist", hoist),
    Step("dead_stores", spare_thin_fills, _host),
    Step("scatter", privatise_scatters),
    Step("lanes", remove_dead_code),
    Step("lanes", find_independence, _vectors),
    Step(None, share_snapshots, _device),
    Step(None, finish),
    # From here on an access has an address, and no index.
    Step("collapse", collapse_nests, _host),
    Step("lanes", sink_arithmetic, _vectors),
    Step("branches", flatten_branches),
    Step("reduce", loosen_running_sums),
    Step("scatter", place_private_sums),
    Step("lanes", list_candidates, _vectors),
    Step("lanes", load_cells_whole, _vectors),
    Step("scatter", combine_warp_sums, _device),
    Step("prefetch", prefetch, _vectors),
    Step("lanes", assign_lanes, _vectors),
    Step(None, poll_for_interrupts),
]
# The tests put `ir.verifier.verify` here.
AFTER_EACH_PASS: list[Callable[[Region], None]] = []


def _registered(step: Step, position: int) -> type:
    """A Numba pass that applies the step to each of our regions in a function.

    Numba's analysis passes are those that keep the function's blocks as they are, as these do.
    """

    class RegionPass(AnalysisPass):
        _name = f"sparsefield_{position}_{step.transform.__name__}"

        def __init__(self) -> None:
            AnalysisPass.__init__(self)

        def run_pass(self, state: StateDict) -> bool:
            regions = [
                s for block in state.func_ir.blocks.values() for s in block.body if isinstance(s, Region)
            ]
            for region in filter(step.applies_to, regions):
                step.transform(region)
                for check in AFTER_EACH_PASS:
                    check(region)
            return bool(regions)

    return register_pass(mutates_CFG=False, analysis_only=False)(RegionPass)  # type: ignore[no-any-return]


_NUMBA_PASSES = [_registered(step, position) for position, step in enumerate(PASSES)]


def add_passes(manager: PassManager, is_optimising: bool = True, disabled: Collection[str] = ()) -> None:
    for (switch, transform, _), registered in zip(PASSES, _NUMBA_PASSES, strict=True):
        if switch is None or (is_optimising and switch not in disabled):
            manager.add_pass(registered, transform.__name__)

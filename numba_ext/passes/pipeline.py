"""The pipeline, as one list of Numba passes. `init(disabled_passes=...)` switches optimisations off."""

from __future__ import annotations

from collections.abc import Callable, Collection

from numba.core.compiler import StateDict
from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass

from sparsefield.numba_ext.ir.statements import Region
from sparsefield.numba_ext.passes.blocks.chunks import walk_lists_by_chunk
from sparsefield.numba_ext.passes.blocks.corners import resolve_corners
from sparsefield.numba_ext.passes.blocks.lookups import share_lookups
from sparsefield.numba_ext.passes.blocks.stencil import resolve_stencils
from sparsefield.numba_ext.passes.device.claims import merge_claims
from sparsefield.numba_ext.passes.device.snapshots import share_snapshots
from sparsefield.numba_ext.passes.device.warp_sums import combine_warp_sums
from sparsefield.numba_ext.passes.final.interrupts import poll_for_interrupts
from sparsefield.numba_ext.passes.final.prefetch import prefetch
from sparsefield.numba_ext.passes.final.sums import loosen_running_sums
from sparsefield.numba_ext.passes.final.zeroing import look_before_zeroing
from sparsefield.numba_ext.passes.lanes.choice import assign_lanes
from sparsefield.numba_ext.passes.lanes.independence import find_independence
from sparsefield.numba_ext.passes.lanes.searches import list_candidates
from sparsefield.numba_ext.passes.lanes.sinking import sink_arithmetic
from sparsefield.numba_ext.passes.lanes.whole_cells import load_cells_whole
from sparsefield.numba_ext.passes.memory.alone import run_alone
from sparsefield.numba_ext.passes.memory.dead_stores import remove_dead_stores
from sparsefield.numba_ext.passes.memory.demote import demote_atomics
from sparsefield.numba_ext.passes.memory.fences import place_fences
from sparsefield.numba_ext.passes.memory.forward import forward
from sparsefield.numba_ext.passes.memory.hoist import hoist
from sparsefield.numba_ext.passes.memory.merge import merge_updates
from sparsefield.numba_ext.passes.memory.promote import promote
from sparsefield.numba_ext.passes.memory.races import settle_races
from sparsefield.numba_ext.passes.memory.reduce import reduce
from sparsefield.numba_ext.passes.memory.spaces import separate_spaces
from sparsefield.numba_ext.passes.normal.branches import flatten_branches, normalise_branches
from sparsefield.numba_ext.passes.normal.dead_code import drop_unread, finish, remove_dead_code
from sparsefield.numba_ext.passes.normal.registers import keep_in_registers
from sparsefield.numba_ext.passes.normal.remainders import fold_remainders
from sparsefield.numba_ext.passes.normal.reroll import reroll
from sparsefield.numba_ext.passes.normal.schedule import schedule_loops
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.passes.normal.unroll import unroll
from sparsefield.numba_ext.passes.private.appends import defer_appends
from sparsefield.numba_ext.passes.private.scatter import place_private_sums, privatise_scatters
from sparsefield.numba_ext.passes.ranges.collapse import collapse_nests
from sparsefield.numba_ext.passes.ranges.runs import join_runs
from sparsefield.numba_ext.passes.ranges.skew import skew_sweeps
from sparsefield.numba_ext.passes.ranges.split import split_interiors, version_loops

# Each step: the switch that it answers to (None: it always runs), and the pass.
PASSES: list[tuple[str | None, Callable[[Region], None]]] = [
    # A normal form.
    (None, schedule_loops),
    ("reroll", reroll),
    (None, drop_unread),
    (None, simplify),
    ("branches", normalise_branches),
    ("unroll", unroll),
    ("registers", keep_in_registers),
    ("claims", merge_claims),
    # Fewer accesses, and plainer ones.
    (None, place_fences),
    ("spaces", separate_spaces),
    ("demote", demote_atomics),
    ("alone", run_alone),
    ("skew", skew_sweeps),
    ("forward", forward),
    ("lookups", share_lookups),
    ("chunks", walk_lists_by_chunk),
    ("stencil", resolve_stencils),
    (None, simplify),
    ("hoist", hoist),
    ("hoist", simplify),
    ("lookups", share_lookups),
    ("races", settle_races),
    ("promote", promote),
    ("forward", forward),
    ("dead_stores", remove_dead_stores),
    (None, remove_dead_code),
    ("appends", defer_appends),
    ("runs", join_runs),
    ("reduce", reduce),
    ("reduce", merge_updates),
    ("corners", resolve_corners),
    (None, simplify),
    # Copies of loops without checks.
    ("interior", split_interiors),
    ("version", version_loops),
    ("hoist", hoist),
    ("scatter", privatise_scatters),
    ("lookups", fold_remainders),
    ("lanes", remove_dead_code),
    ("lanes", find_independence),
    (None, share_snapshots),
    (None, finish),
    # From here on an access has an address, and no index.
    ("collapse", collapse_nests),
    ("lanes", sink_arithmetic),
    ("branches", flatten_branches),
    ("reduce", loosen_running_sums),
    ("scatter", place_private_sums),
    ("lanes", list_candidates),
    ("lanes", load_cells_whole),
    ("scatter", combine_warp_sums),
    ("dead_stores", look_before_zeroing),
    ("prefetch", prefetch),
    ("lanes", assign_lanes),
    (None, poll_for_interrupts),
]
# The tests put `ir.verifier.verify` here.
AFTER_EACH_PASS: list[Callable[[Region], None]] = []


def _registered(transform: Callable[[Region], None]) -> type:
    """A Numba pass that applies `transform` to each of our regions in a function.

    Numba's analysis passes are those that keep the function's blocks as they are, as these do.
    """

    class RegionPass(AnalysisPass):
        _name = f"sparsefield_{transform.__name__}"

        def __init__(self) -> None:
            AnalysisPass.__init__(self)

        def run_pass(self, state: StateDict) -> bool:
            regions = [
                s for block in state.func_ir.blocks.values() for s in block.body if isinstance(s, Region)
            ]
            for region in regions:
                transform(region)
                for check in AFTER_EACH_PASS:
                    check(region)
            return bool(regions)

    return register_pass(mutates_CFG=False, analysis_only=False)(RegionPass)  # type: ignore[no-any-return]


_NUMBA_PASSES = {transform: _registered(transform) for transform in dict.fromkeys(t for _, t in PASSES)}


def add_passes(manager: PassManager, is_optimising: bool = True, disabled: Collection[str] = ()) -> None:
    for switch, transform in PASSES:
        if switch is None or (is_optimising and switch not in disabled):
            manager.add_pass(_NUMBA_PASSES[transform], transform.__name__)

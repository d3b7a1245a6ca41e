"""The pipeline, as one list of Numba passes. `init(disabled_passes=...)` switches optimisations off."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from numba.core.compiler_machinery import AnalysisPass, PassManager, register_pass

from sparsefield.numba_ext.ir.statements import Region
from sparsefield.numba_ext.passes.branches import flatten_branches, flatten_index_branches
from sparsefield.numba_ext.passes.chunks import walk_lists_by_chunk
from sparsefield.numba_ext.passes.conjunctions import nest_conjunctions
from sparsefield.numba_ext.passes.continues import nest_continues
from sparsefield.numba_ext.passes.corners import resolve_corners
from sparsefield.numba_ext.passes.counters import serialise_counters
from sparsefield.numba_ext.passes.dead_code import drop_unread, finish, remove_dead_code
from sparsefield.numba_ext.passes.dead_stores import remove_dead_stores
from sparsefield.numba_ext.passes.defer import defer_appends
from sparsefield.numba_ext.passes.demote import demote_atomics
from sparsefield.numba_ext.passes.device_claims import merge_claims
from sparsefield.numba_ext.passes.device_snapshots import share_snapshots
from sparsefield.numba_ext.passes.fences import place_fences
from sparsefield.numba_ext.passes.forward import forward
from sparsefield.numba_ext.passes.hoist import hoist
from sparsefield.numba_ext.passes.interior import split_interiors
from sparsefield.numba_ext.passes.interrupts import poll_for_interrupts
from sparsefield.numba_ext.passes.jam import jam_rows
from sparsefield.numba_ext.passes.lanes.choice import assign_lanes
from sparsefield.numba_ext.passes.lanes.independence import find_independence
from sparsefield.numba_ext.passes.lookups import share_lookups
from sparsefield.numba_ext.passes.mirrors import mirror_trees
from sparsefield.numba_ext.passes.prefetch import prefetch_indirect
from sparsefield.numba_ext.passes.promote import promote
from sparsefield.numba_ext.passes.reduce import reduce
from sparsefield.numba_ext.passes.registers import keep_in_registers
from sparsefield.numba_ext.passes.remainders import fold_remainders
from sparsefield.numba_ext.passes.rows import shape_rows
from sparsefield.numba_ext.passes.runs import join_runs
from sparsefield.numba_ext.passes.scatter import privatise_scatters
from sparsefield.numba_ext.passes.schedule import schedule_loops
from sparsefield.numba_ext.passes.searches import list_candidates
from sparsefield.numba_ext.passes.shadows import shadow_blocks
from sparsefield.numba_ext.passes.short_nests import join_short_nests
from sparsefield.numba_ext.passes.simplify import simplify
from sparsefield.numba_ext.passes.skip import split_round_skips
from sparsefield.numba_ext.passes.stencil import resolve_stencils
from sparsefield.numba_ext.passes.streams import prefetch_streams
from sparsefield.numba_ext.passes.sums import keep_order_of_sums
from sparsefield.numba_ext.passes.unroll import unroll
from sparsefield.numba_ext.passes.version import version_loops
from sparsefield.numba_ext.passes.windows import join_windows

# Each step: the switch that it answers to (None: it always runs), and the pass.
PASSES: list[tuple[str | None, Callable[[Region], None]]] = [
    ("reduce", serialise_counters),
    (None, schedule_loops),
    (None, drop_unread),
    (None, simplify),
    ("unroll", unroll),
    ("forward", nest_conjunctions),
    ("reduce", merge_claims),
    ("demote", demote_atomics),
    (None, place_fences),
    ("unroll", keep_in_registers),
    ("interior", flatten_index_branches),
    ("forward", forward),
    ("lookups", share_lookups),
    ("lookups", walk_lists_by_chunk),
    ("stencil", resolve_stencils),
    (None, simplify),
    ("hoist", hoist),
    ("version", split_round_skips),
    ("hoist", simplify),
    ("lookups", share_lookups),
    ("promote", promote),
    ("forward", forward),
    ("dead_stores", remove_dead_stores),
    (None, remove_dead_code),
    ("scatter", defer_appends),
    ("version", join_runs),
    ("reduce", reduce),
    ("stencil", resolve_corners),
    (None, simplify),
    ("interior", split_interiors),
    ("version", version_loops),
    ("hoist", hoist),
    ("scatter", privatise_scatters),
    ("lookups", fold_remainders),
    ("lanes", remove_dead_code),
    ("lanes", find_independence),
    (None, share_snapshots),
    (None, finish),
    ("stencil", shape_rows),
    ("version", flatten_branches),
    ("reduce", keep_order_of_sums),
    ("scatter", mirror_trees),
    ("scatter", shadow_blocks),
    ("scatter", join_windows),
    ("lanes", join_short_nests),
    ("lanes", nest_continues),
    ("lanes", list_candidates),
    ("prefetch", prefetch_indirect),
    ("prefetch", prefetch_streams),
    ("lanes", assign_lanes),
    ("version", jam_rows),
    (None, poll_for_interrupts),
]
# The tests put `ir.verifier.verify` here. It skips the first pass, whose loops are not yet scheduled.
AFTER_EACH_PASS: list[Callable[[Region], None]] = []


def _registered(transform: Callable[[Region], None]) -> type:
    """A Numba pass that applies `transform` to each of our regions in a function.

    Numba's analysis passes are those that keep the function's blocks as they are, as these do.
    """

    class RegionPass(AnalysisPass):
        _name = f"sparsefield_{transform.__name__}"

        def __init__(self) -> None:
            AnalysisPass.__init__(self)

        def run_pass(self, state: Any) -> bool:
            regions = [
                s for block in state.func_ir.blocks.values() for s in block.body if isinstance(s, Region)
            ]
            for region in regions:
                transform(region)
                for check in () if transform is PASSES[0][1] else AFTER_EACH_PASS:
                    check(region)
            return bool(regions)

    return register_pass(mutates_CFG=False, analysis_only=False)(RegionPass)  # type: ignore[no-any-return]


_NUMBA_PASSES = {transform: _registered(transform) for transform in dict.fromkeys(t for _, t in PASSES)}


def add_passes(manager: PassManager, is_optimising: bool = True, disabled: Collection[str] = ()) -> None:
    for switch, transform in PASSES:
        if switch is None or (is_optimising and switch not in disabled):
            manager.add_pass(_NUMBA_PASSES[transform], transform.__name__)

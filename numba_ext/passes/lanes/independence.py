"""Record on each loop what its iterations share, while the accesses still have their indices."""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import bodies_in, is_within_size, substitute, walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.footprints import Footprint, accesses_by_space, only_accumulates
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import Independence, main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import ONCE


def _keys(accesses: list[Statement], footprint: Footprint) -> frozenset[Value]:
    """The loaded values in each of which iterations must agree if they are to meet."""
    return frozenset(
        atom
        for atom in {atom for index in accesses[0].index for atom, _ in form_of(index)[0]}
        if atom in footprint.varying and atom.source.code == "load"
        if footprint.never_meet(accesses, keys=[atom]) is not None
    )


def _independence(loop: Statement, inner: list[Statement]) -> Independence:
    fresh = frozenset(statement.space for statement in inner if statement.code == "fresh")
    apart, keys = set(loop.tested_apart), {}
    if open_spaces := loop.effects.writes - fresh - apart:
        footprint = Footprint(loop)
        for space, accesses in accesses_by_space(loop.bodies[0]).items():
            if space in open_spaces:
                if footprint.never_meet(accesses, in_lanes=True) is not None:
                    apart.add(space)
                elif not only_accumulates(accesses) and (found := _keys(accesses, footprint)):
                    keys[space] = found
    owns = next((statement for statement in inner if statement.code == "owns"), None)
    return Independence(frozenset(apart), keys, fresh, bool(owns), owns.own_lists if owns else frozenset())


def _part_at_edges(loop: Statement) -> None:
    """A checked copy runs for all lanes or none, in order. Parallel iterations can spare those that pass."""
    homes = bodies_in([loop])
    for choice in [s for s, is_inner in main_path(loop.bodies[0]) if s.fails_at_edges and not is_inner]:
        (fast, slow), writer = choice.bodies, Writer([], choice.site)
        branch = writer.branch(writer.negate(choice.args[0]), [])
        branch.holding([choice.holding([], slow)], fast)
        branch.is_rare, branch.is_barrier, choice.fails_at_edges = True, True, False
        substitute(next(body for body in homes if choice in body), choice, writer.out)


def find_independence(region: Region) -> None:
    summarise(region.body)
    for loop in [s for s, _ in main_path(region.body) if s.code == "for" and not s.effects.is_opaque]:
        if is_within_size(loop, table.LANES_SIZE) and loop.turns is not ONCE:
            loop.independence = _independence(loop, list(walk(loop.bodies[0])))
            if any(s.code == "owns" for s, is_inner in main_path(loop.bodies[0]) if not is_inner):
                _part_at_edges(loop)

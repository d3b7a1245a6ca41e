"""Run a parallel loop on one thread where its atomics would cost more than the other threads give.

Sound because the serial order is one that the loop may take, unless it waits for another iteration. Its
updates are then plain. Only atomics that no other pass avoids are counted: those whose old value is used, as
in a prefix sum or in binning, and those on cells that the loop also reads, as constraints do.
"""

from __future__ import annotations

from collections.abc import Iterator

from sparsefield.numba_ext.ir.bodies import iterations_in, walk
from sparsefield.numba_ext.ir.effects import may_leave, summarise
from sparsefield.numba_ext.ir.footprints import accesses_by_space, varying_in
from sparsefield.numba_ext.ir.statements import Region, Statement
from sparsefield.numba_ext.ir.waiting import may_wait
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.work import cold_cost, guessed_turns, tally
from sparsefield.numba_ext.passes.memory.demote import keep_to_one_thread
from sparsefield.numba_ext.passes.normal.dead_code import live_values
from sparsefield.tracing.operations import LOOPS


def _certain(body: list[Statement], enters_loops: bool) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if may_leave(statement):
            return
        if statement.code == "block" or (enters_loops and statement.code in LOOPS):
            yield from _certain(statement.bodies[0], enters_loops)


def _likely(body: list[Statement]) -> Iterator[Statement]:
    """A test in an inner loop is taken for a search, whose hits may be rare."""
    for statement in body:
        yield statement
        for inner in statement.bodies:
            yield from _certain(inner, True) if statement.code in LOOPS else _likely(inner)


def _unavoidable(body: list[Statement]) -> list[Statement]:
    """A `min` or `max` is left out, since a look at its cell mostly spares it."""
    live, likely = live_values(body), set(_likely(body))
    return [
        access
        for accesses in accesses_by_space(body).values()
        if any(other.result in live for other in accesses)
        for access in accesses
        if access.code == "atomic" and access.access.operator not in ("min", "max") and access in likely
    ]


def _is_faster_on_one(loop: Statement, threads: int) -> bool:
    body = next(iterations_in([loop]), [])
    if not (atomics := _unavoidable(body)) or may_wait(loop):
        return False
    varying, serial = varying_in(loop), tally(body, cold_cost, guessed_turns)
    counters = {atomic for atomic in atomics if varying.isdisjoint(atomic.index)}
    if serial <= table.CONTENDED_ATOMIC and not counters.isdisjoint(_certain(body, False)):
        return True
    waits = {s: table.CONTENDED_ATOMIC if s.result else table.ATOMIC for s in atomics if s not in counters}
    return serial * threads < tally(body, lambda s: cold_cost(s) + waits.get(s, 0), guessed_turns)


def choose_one_thread(region: Region) -> None:
    loops = [loop for loop in region.parallel_loops if any(s.code == "atomic" for s in walk([loop]))]
    summarise(loops)
    for loop in loops if region.threads else ():
        if _is_faster_on_one(loop, region.threads):
            region.note(loop, "but it runs on one thread, which costs less than its atomics")
            keep_to_one_thread(region, loop)

"""Choose how a parallel loop makes the scattered updates that commute, so that few of them are atomic.

Sums go to thread-private memory, merged when the loop ends. Sound where every access to the space in the loop
is an atomic add with an unused result, and nothing may deactivate: no thread can tell when the sums arrive.
Activation still happens at once, in the real tree. `mirrors` also allows stores. See
`routines.scatter_tables`.

A `min` or `max` first looks at the cell instead; see `memory.extremes`. The device keeps its atomics.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.bodies import bodies_in, insert_before, rewrite, walk
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.footprints import accesses_by_space, only_accumulates
from sparsefield.numba_ext.ir.statements import Region, Statement, is_private_add
from sparsefield.numba_ext.ir.waiting import may_wait
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs.work import per_iteration
from sparsefield.numba_ext.passes.memory.extremes import looking_first
from sparsefield.numba_ext.passes.normal.dead_code import remove_dead_code
from sparsefield.numba_ext.passes.normal.simplify import simplify
from sparsefield.numba_ext.passes.private.even_adds import spread_even_adds
from sparsefield.numba_ext.passes.private.mirrors import can_mirror, mirror_trees
from sparsefield.numba_ext.passes.private.shadows import shadow_blocks
from sparsefield.numba_ext.passes.private.slabs import rebase, slabs_reached
from sparsefield.numba_ext.passes.private.windows import join_windows
from sparsefield.routines.scatter_claims import kind_of


def _reason(loop: Statement, accesses: list[Statement]) -> str:
    """Why the atomics on this space cannot be private."""
    if loop.effects.clears(accesses[0].storage.group):
        return "the loop may deactivate it, or calls unknown code"
    if may_wait(loop):
        return "the loop may wait for another thread"
    if any(access.code != "atomic" for access in accesses):
        return "other iterations may reach the same cell, and the loop also reads or assigns it"
    operators = {access.access.operator for access in accesses}
    if not only_accumulates(accesses) and (operators not in ({"min"}, {"max"}) or loop.effects.fenced):
        return "its old value is used, or operators are mixed"
    if accesses[0].access.operator not in ("add", "min", "max") or any(
        kind_of(s.args[-1].dtype) < 0 for s in accesses
    ):
        return "other iterations may reach the same cell, and its operator or type has no other way"
    return ""


def _adds(accesses: list[Statement]) -> list[Statement]:
    return [access for access in accesses if access.code == "atomic"]


def _mirrored(region: Region, loop: Statement, groups: list[list[Statement]]) -> list[list[Statement]]:
    """The spaces that go to mirrors. They may be assigned too, unless an atomic can order the threads."""
    may_store = not any(statement.code == "atomic" and statement.result for statement in walk(loop.bodies[0]))
    written = [
        group
        for group in groups
        if not _reason(loop, [access for access in group if access.code != "store" or not may_store])
        and _adds(group)[0].access.operator == "add"
    ]
    accesses = [access for group in written for access in group]
    cells = {*{tuple(add.args[:2]): add for add in _adds(accesses)}.values()}
    each, slabs = per_iteration(loop, cells.__contains__), slabs_reached(loop, accesses)
    if not can_mirror(accesses, each, slabs):
        return []
    insert_before(region.body, loop, rebase(loop, accesses, slabs))
    return written


def _privatise(region: Region, loop: Statement) -> None:
    # Beside private adds a reduced one must be private too: a thread may be adding in place.
    groups = [
        accesses
        for accesses in accesses_by_space(loop.bodies[0]).values()
        if _adds(accesses) and not all(access.access.method for access in accesses)
    ]
    mirrored, extremes = [] if region.on_device else _mirrored(region, loop, groups), {}
    for accesses in groups:
        reason = "the device has native atomics" if region.on_device else _reason(loop, accesses)
        for add in _adds(accesses):
            if reason and accesses not in mirrored:
                region.note(add, f"update of {{}} is left atomic: {reason}")
            elif add.access.operator != "add":
                region.note(add, "update of {} is made only where a look shows that it changes the cell")
                extremes[add] = looking_first(add)
            else:
                region.note(add, "updates of {} go to thread-private memory, merged after the loop")
                add.access = add.access._replace(method="mirrored" if mirrored else "private")
    if extremes:
        rewrite([loop], extremes.get)


def privatise_scatters(region: Region) -> None:
    summarise(region.body)
    count = len(region.body)
    for loop in region.parallel_loops:
        _privatise(region, loop)
    if len(region.body) > count:
        simplify(region)


def place_private_sums(region: Region) -> None:
    """Once addresses are final: give each private add its mirror or shadow, and bring neighbours together."""
    summarise(region.body)
    loops = [loop for loop in region.parallel_loops if any(map(is_private_add, walk([loop])))]
    for loop in loops:
        mirror_trees(loop, before := Writer([], loop.site))
        insert_before(region.body, loop, before.out)
        spread_even_adds(region, loop)
        shadow_blocks(loop)
        for body in bodies_in([loop]):
            join_windows(body)
    if loops:
        remove_dead_code(region)

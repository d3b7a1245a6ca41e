"""Send a parallel loop's scattered atomic adds to thread-private memory, merged when the loop ends.

Sound where every access to the space in the loop is an atomic add with an unused result, and nothing
may deactivate: no thread can tell when the sums arrive. Activation still happens at once, in the real
tree. `mirrors` also allows stores. The device keeps its native atomics.
See `routines.scatter_tables` for the tables.
"""

from __future__ import annotations

from collections.abc import Callable

from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, walk
from sparsefield.numba_ext.passes.mirrors import can_mirror
from sparsefield.numba_ext.passes.ownership import accesses_by_space
from sparsefield.numba_ext.passes.reduce import only_accumulates
from sparsefield.numba_ext.passes.trips import trips
from sparsefield.tracing.operations import LOOPS
from sparsefield.tracing.program import SHARE_LOOP


def _reason(loop: Statement, accesses: list[Statement]) -> str:
    """Why the atomics on this space cannot be private."""
    if loop.effects.clears(accesses[0].attribute.group):
        return "the loop may deactivate it, or calls unknown code"
    if loop.effects.has_while and any(s.code == "atomic" and s.result for s in walk(loop.bodies[0])):
        return "the loop may wait for another thread"
    if any(access.code != "atomic" for access in accesses):
        return "other iterations may reach the same cell, and the loop also reads or assigns it"
    if not only_accumulates(accesses):
        return "its old value is used, or operators are mixed"
    if accesses[0].attribute.operator != "add" or any(access.args[-1].dtype.size < 4 for access in accesses):
        return "other iterations may reach the same cell, and only 32- and 64-bit sums are made private"
    return ""


def _is_private(statement: Statement) -> bool:
    return statement.code == "atomic" and statement.attribute.is_private


def _adds(accesses: list[Statement]) -> list[Statement]:
    return [access for access in accesses if access.code == "atomic"]


def adds_in(body: list[Statement], counts: Callable[[Statement], bool] = _is_private) -> float:
    """A guess of how many of these one iteration of a parallel loop makes."""
    total = 0.0
    for statement in body:
        inner = max((adds_in(arm, counts) for arm in statement.bodies), default=0)
        if statement.code in LOOPS and statement.attribute != SHARE_LOOP:
            inner *= max(trips(statement), 1)
        total += inner + counts(statement)
    return total


def _mirrored(loop: Statement, groups: list[list[Statement]]) -> list[list[Statement]]:
    """The spaces that go to mirrors, which also take those that the loop assigns."""
    written = [g for g in groups if not _reason(loop, [access for access in g if access.code != "store"])]
    accesses = [access for group in written for access in group]
    cells = {tuple(add.args[:2]): add for add in _adds(accesses)}
    return written if can_mirror(accesses, adds_in(loop.bodies[0], set(cells.values()).__contains__)) else []


def _privatise(region: Region, loop: Statement) -> None:
    # Beside private adds a reduced one must be private too: a thread may be adding in place.
    groups = [
        accesses
        for accesses in accesses_by_space(loop.bodies[0]).values()
        if _adds(accesses) and not all(access.attribute.method for access in accesses)
    ]
    mirrored = [] if region.on_device else _mirrored(loop, groups)
    for accesses in groups:
        reason = "the device has native atomics" if region.on_device else _reason(loop, accesses)
        for add in _adds(accesses):
            if reason and accesses not in mirrored:
                region.note(add, f"update of {{}} is left atomic: {reason}")
            else:
                region.note(add, "updates of {} go to thread-private memory, merged after the loop")
                add.attribute = add.attribute._replace(method="mirrored" if mirrored else "private")


def privatise_scatters(region: Region) -> None:
    summarise(region.body)
    for loop in region.body:
        if loop.code == "parallel":
            _privatise(region, loop)

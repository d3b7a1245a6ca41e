"""Send a parallel loop's scattered atomic adds to thread-private memory, merged when the loop ends.

Sound where every access to the space in the loop is an atomic add with an unused result, and nothing
may deactivate: no thread can tell when the sums arrive. Activation still happens at once, in the real
tree. The device keeps its native atomics. See `routines.scatter_tables` for the tables.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Region, Statement, walk
from sparsefield.numba_ext.passes.reduce import only_accumulates
from sparsefield.tracing.operations import ACCESSES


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


def privatise_scatters(region: Region) -> None:
    summarise(region.body)
    for loop in region.body:
        spaces: dict[Any, list[Statement]] = defaultdict(list)
        for statement in walk(loop.bodies[0]) if loop.code == "parallel" else ():
            if statement.code in ACCESSES:
                spaces[statement.attribute.space].append(statement)
        for accesses in spaces.values():
            reason = "the device has native atomics" if region.on_device else _reason(loop, accesses)
            # Beside private adds a reduced one must be private too: a thread may be adding in place.
            is_reduced = all(access.attribute.method for access in accesses)
            for access in accesses:
                if access.code != "atomic" or is_reduced:
                    continue
                if reason:
                    region.note(access, f"update of {{}} is left atomic: {reason}")
                else:
                    region.note(access, "updates of {} go to thread-private memory, merged after the loop")
                    access.attribute = access.attribute._replace(method="private")

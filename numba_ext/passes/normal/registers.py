"""Keep a local vector or matrix in registers, if it is small or all its indices have become constants.

Sound where nothing but loads and stores uses its room on the stack. A run-time index then selects among the
entries that it can name, under the access's own guard. Lanes need no gather for that, and scalar code does
not wait to learn whether a load meets an earlier store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from math import gcd

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.bodies import rewrite, walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import dtype_moved
from sparsefield.numba_ext.ir.statements import TRUE, Region, Slot, Statement, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.normal.simplify import simplify


def _positions(access: Statement) -> range:
    (position,), count = access.index, access.args[0].source.room[1] // dtype_moved(access).size
    terms, shift = form_of(position)
    step, low = gcd(*[factor for _, factor in terms]) if position.is_exact else 1, max(position.low, 0)
    return range(low + (shift - low) % (step or 1), min(position.high + 1, count), step or 1)


def _fits(access: Statement) -> bool:
    is_plain = access.code in ("load", "store") and access.access.space[0] == "variable"
    return is_plain and len(_positions(access)) <= table.SELECTED_ENTRIES


def _selections(access: Statement, slots: dict[int, Slot]) -> list[Statement]:
    writer, dtype, guard, position = Writer([], access.site), dtype_moved(access), *access.args[2:4]
    found = constant(0, dtype)
    for entry in _positions(access):
        slot = slots.setdefault(entry, Slot(dtype))
        is_named = TRUE if position.constant is not None else writer.emit("eq", u1, position, constant(entry))
        is_taken = writer.both(is_named, guard)
        if access.code == "load":
            found = writer.choose(is_taken, writer.get(slot), found)
        else:
            value = access.args[-1]
            writer.set(slot, value if is_taken is TRUE else writer.choose(is_taken, value, writer.get(slot)))
    if access.code == "load":
        access.become(found)
        writer.out.append(access)
    return writer.out


def keep_in_registers(region: Region) -> None:
    users: dict[Hashable, list[Statement]] = defaultdict(list)
    for statement in walk(region.body):
        for arg in statement.args:
            if arg.source is not None and arg.source.code == "stack":
                users[arg.source.room].append(statement)
    replaced: dict[Statement, list[Statement]] = {}
    for accesses in users.values():
        if all(map(_fits, accesses)):
            slots: dict[int, Slot] = {}
            replaced |= {access: _selections(access, slots) for access in accesses}
    if replaced:
        rewrite(region.body, replaced.get)
        simplify(region)

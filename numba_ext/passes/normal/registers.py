"""Keep a local vector or matrix in registers, if it is small or all its indices have become constants.

Sound where nothing but loads and stores uses its room on the stack. A run-time index then selects among the
entries that it can name, under the access's own guard. Lanes need no gather for that, and scalar code does
not wait to learn whether a load meets an earlier store.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from math import gcd

from sparsefield.dtypes import i32, u1
from sparsefield.numba_ext.ir.bodies import rewrite, walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import dtype_moved
from sparsefield.numba_ext.ir.statements import TRUE, Region, Slot, Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.normal.simplify import simplify


def offsets_named(access: Statement) -> range:
    """Those that an access to a variable on the stack can have."""
    offset, size = access.args[1], dtype_moved(access).size
    terms, shift = form_of(offset)
    step, low = gcd(*[factor for _, factor in terms]) * offset.is_exact or size, max(offset.low, 0)
    step = step if step % size == 0 else size
    return range(low + (shift - low) % step, min(offset.high + 1, access.args[0].source.room[1]), step)


def selections(
    access: Statement, read: Callable[[Writer, int], Value], write: Callable[[Writer, int, Value], object]
) -> list[Statement]:
    """What a load or a store does, by reading and writing the entry at each offset that it can have."""
    writer, (_, offset, guard) = Writer([], access.site), access.args[:3]
    found = constant(0, dtype_moved(access))
    # Where the guard holds, the offset fits in fewer bits, which lanes compare faster.
    short = offset if offset.constant is not None else writer.emit("cast", i32, offset)
    for at in offsets_named(access):
        is_named = TRUE if short is offset else writer.emit("eq", u1, short, constant(at, i32))
        is_taken, value = writer.both(is_named, guard), access.args[-1]
        if access.code == "load":
            found = writer.choose(is_taken, read(writer, at), found)
        else:
            write(writer, at, value if is_taken is TRUE else writer.choose(is_taken, value, read(writer, at)))
    if access.code == "load":
        access.become(found)
        writer.out.append(access)
    return writer.out


def _fits(access: Statement) -> bool:
    is_plain = access.code in ("load", "store") and access.access.space[0] == "variable"
    return is_plain and len(offsets_named(access)) <= table.SELECTED_ENTRIES


def _in_slots(accesses: list[Statement]) -> dict[Statement, list[Statement]]:
    dtype = dtype_moved(accesses[0])
    slots = defaultdict[int, Slot](lambda: Slot(dtype))
    return {
        access: selections(
            access, lambda out, at: out.get(slots[at]), lambda out, at, v: out.set(slots[at], v)
        )
        for access in accesses
    }


def keep_in_registers(region: Region) -> None:
    users: dict[Hashable, list[Statement]] = defaultdict(list)
    for statement in walk(region.body):
        for arg in statement.args:
            if arg.source is not None and arg.source.code == "stack":
                users[arg.source.room].append(statement)
    replaced: dict[Statement, list[Statement]] = {}
    for accesses in users.values():
        if all(map(_fits, accesses)):
            replaced |= _in_slots(accesses)
    if replaced:
        rewrite(region.body, replaced.get)
        simplify(region)

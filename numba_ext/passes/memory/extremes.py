"""A `min` or `max` in a parallel loop and a look at its cell beforehand, whichever of them was written.

The cell only moves one way in the loop, so a stale look only lets an update through that does nothing. A look
that decides nothing else therefore gets a space of its own, and need keep no order with the updates.
"""

from __future__ import annotations

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.statements import Access, Slot, Statement, Value
from sparsefield.numba_ext.ir.writer import Writer


def as_look(about: Access) -> Access:
    return about._replace(space=("look", about.space), operator="")


def looking_first(update: Statement) -> list[Statement]:
    """The update, made only if it would change the cell. Otherwise its old value is the one seen."""
    writer, (*where, value), about = Writer([], update.site), update.args, update.access
    look = about._replace(operator="") if update.result else as_look(about)
    seen = writer.emit("load", value.dtype, *where, attribute=look)
    is_idle = writer.emit("le" if about.operator == "max" else "ge", u1, value, seen)
    taken, result, old = Writer([update], update.site), update.result, Slot(value.dtype)
    if result is not None:
        writer.set(old, seen)
        update.result = Value(value.dtype, update)
        taken.set(old, update.result)
    writer.branch(writer.negate(is_idle), taken.out).is_rare = True
    if result is not None:
        writer.define(result, "get", attribute=old)
    return writer.out

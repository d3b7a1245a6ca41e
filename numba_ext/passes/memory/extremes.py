"""A `min` or `max` in a parallel loop and a look at its cell beforehand, whichever of them was written.

The cell only moves one way in the loop, so a stale look only lets an update through that does nothing. A look
that decides nothing else therefore gets a space of its own, and need keep no order with the updates.
"""

from __future__ import annotations

from collections import Counter

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.statements import Access, Slot, Statement, Value, Writer, walk
from sparsefield.tracing.operations import PURE


def _as_look(about: Access) -> Access:
    return about._replace(space=("look", about.space), operator="")


def looking_first(update: Statement) -> list[Statement]:
    """The update, made only if it would change the cell. Otherwise its old value is the one seen."""
    writer, (*where, value), about = Writer([], update.site), update.args, update.access
    look = about._replace(operator="") if update.result else _as_look(about)
    seen = writer.emit("load", value.dtype, *where, attribute=look)
    is_idle = writer.emit("le" if about.operator == "max" else "ge", u1, value, seen)
    taken, result, old = Writer([update], update.site), update.result, Slot(value.dtype)
    if result is not None:
        writer.set(old, seen)
        update.result = Value(value.dtype, update)
        taken.set(old, update.result)
    writer.branch(writer.negate(is_idle), taken.out).is_rare = True
    if result is not None:
        writer.get(old)
        writer.out[-1].result, result.source = result, writer.out[-1]
    return writer.out


def _operator_under(branch: Statement, look: Statement, update: Statement) -> str:
    """That of the atomic which does what `if x < cell: cell = x` does, or the same test before an atomic."""
    test, value = branch.args[0].source, update.args[-1]
    if test is None or test.code not in ("lt", "gt") or {*test.args} != {look.result, value}:
        return ""
    operator = "min" if (test.code == "lt") == (test.args[0] is value) else "max"
    is_same = (look.args, look.access.at) == (update.args[:-1], update.access.at)
    is_alone = [s for arm in branch.bodies for s in arm if s.code not in PURE] == [update]
    is_blind = update.result is None and update.access.operator in ("", operator)
    return operator if is_same and is_alone and is_blind else ""


def free_written_look(loop: Statement, accesses: list[Statement]) -> None:
    """Where the two accesses to a space are a test and its update, leave only an atomic there."""
    look, update = accesses[0], accesses[-1]
    if len(accesses) == 2 and look.code == "load" and update.code != "load":
        inner = list(walk([loop]))
        uses = Counter(arg for statement in inner for arg in statement.args)
        home = next((body for statement in inner for body in statement.bodies if look in body), [])
        for branch in (s for s in home if s.code == "if" and update in s.bodies[0]):
            operator = _operator_under(branch, look, update)
            if operator and uses[look.result] == uses[branch.args[0]] == 1:
                update.code, update.access = "atomic", update.access._replace(operator=operator)
                look.access, look.remarks, update.remarks = _as_look(look.access), (), ()
                accesses.remove(look)

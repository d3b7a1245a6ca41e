"""Look before zeroing one member of each wide cell of a large field, such as the count of a padded list.

Such a loop takes a line of memory for each store, and most of those members are zero already. A look leaves
the line clean, and a page that was never written uncommitted. Sound because only a store of the bits that are
there is left out, which is as if it had been made at the moment of the look.
"""

from __future__ import annotations

from sparsefield.dtypes import BY_NAME, u1
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.costs import table
from sparsefield.tracing.operations import PURE


def _is_zero(value: Value) -> bool:
    if value.source is not None and value.source.code == "cast":
        return _is_zero(value.source.args[0])
    return value is constant(0, value.dtype)


def _is_wide_zeroing(loop: Statement, store: Statement) -> bool:
    if store.code != "store" or not _is_zero(store.args[-1]):
        return False
    stride = dict(form_of(store.args[1])[0]).get(loop.result, 0)
    return stride >= table.LINE and store.access.extent >= table.NEARLY_CACHED


def look_before_zeroing(region: Region) -> None:
    for loop in [s for s in walk(region.body) if s.code == "for"]:
        stores = [statement for statement in loop.bodies[0] if statement.code not in PURE]
        if not 0 < len(stores) <= table.ZEROED_MEMBERS or not all(_is_wide_zeroing(loop, s) for s in stores):
            continue
        writer = Writer([statement for statement in loop.bodies[0] if statement.code in PURE], loop.site)
        for store in stores:
            *where, zero = store.args
            seen = writer.emit("load", zero.dtype, *where, attribute=store.access)
            if zero.dtype.is_float:
                seen = writer.emit("bit_cast", BY_NAME[f"u{zero.dtype.bits}"], seen)
            writer.branch(writer.emit("ne", u1, seen, constant(0, seen.dtype)), [store])
            region.note(store, "cells of {} are zeroed only where a look shows that they are not zero")
        loop.bodies = (writer.out,)

"""Short loops that write. A masked store cannot be forwarded, so a load that overlaps it has to wait.

A run of unknown length gets a scalar copy for when it is short. Both compute the same.
"""

from __future__ import annotations

from sparsefield.dtypes import u1
from sparsefield.numba_ext.ir.effects import summarise
from sparsefield.numba_ext.ir.statements import Statement, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.cloning import choice_of, copy_with_ranges
from sparsefield.numba_ext.passes.costs import table
from sparsefield.numba_ext.passes.costs.trips import is_loaded, most_trips


def wait_after(loop: Statement, enclosing: list[Statement]) -> float:
    """What the masked store of a short loop costs. A load that meets it has to wait until it has gone out."""
    if most_trips(loop) >= table.LONG_LOOP or may_stall(loop) or not loop.effects.writes:
        return 0
    is_read = any(not loop.effects.writes.isdisjoint(outer.effects.reads) for outer in enclosing)
    return table.STALL if is_read else table.SHORT_STORE


def may_stall(loop: Statement) -> bool:
    """Whether it writes a run that may be short. The next run's vectors would overlap that, and wait."""
    return bool(loop.effects.writes) and is_loaded(loop.args[0]) and loop.turns is None


def unless_short(loop: Statement) -> Statement:
    writer, copy = Writer([], loop.site), copy_with_ranges(loop, {})
    length = writer.sum([(loop.args[1], 1), (loop.args[0], -1)])
    writer.out.append(choice_of(writer.emit("ge", u1, length, constant(table.SHORT_RUN)), [loop], [copy]))
    summarise([whole := Statement("block", None, [], 0, loop.site).holding(writer.out)])
    return whole

"""Make one atomic update of several that follow each other to the same cell.

Sound because their old values are unused and they commute, and nothing between them can see the cell or skip
the last one. Another thread may find them all made at once, as it could have before. Floats are regrouped
only under `fast_math`, as a running sum is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.effects import effects_of, summarise
from sparsefield.numba_ext.ir.statements import Region, Space, Statement
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.tracing.operations import PURE


def _merged(region: Region, body: list[Statement]) -> list[Statement]:
    writer, absorbed = Writer([]), set[Statement]()
    waiting: dict[Space, dict[Hashable, Statement]] = defaultdict(dict)
    for statement in body:
        if statement.code == "atomic" and statement.result is None:
            about, value = statement.access, statement.args[-1]
            cells, cell = waiting[about.space], (*statement.args[:3], about.at, value.dtype)
            if cells and next(iter(cells.values())).access.operator != about.operator:
                cells.clear()
            if (earlier := cells.get(cell)) and (region.fast_math or not value.dtype.is_float):
                absorbed.add(earlier)
                writer.site = statement.site
                statement.args[-1] = writer.emit(about.operator, value.dtype, earlier.args[-1], value)
                region.note(statement, "updates of {} that follow each other to one cell are made as one")
            cells[cell] = statement
        elif waiting and statement.code not in PURE:
            effects = effects_of([statement])
            if effects.leaves or effects.is_wild:
                waiting.clear()
            for space in effects.reads | effects.writes:
                waiting.pop(space, None)
        writer.out.append(statement)
    return [statement for statement in writer.out if statement not in absorbed]


def merge_updates(region: Region) -> None:
    summarise(region.body)
    for statement in walk(region.parallel_loops):
        statement.bodies = tuple(_merged(region, body) for body in statement.bodies)

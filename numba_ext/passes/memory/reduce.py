"""Make one atomic of many updates to one cell: all those of a loop, or those that follow each other.

Sound where they have the same operator and unused results, and nothing between them can see the cell: they
commute, and another thread could have found them all made at once. On the device, the partial results of a
whole parallel loop are first combined across each block. Without `fast_math`, floats are regrouped only from
one iteration of a parallel loop to the next, as threads would.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from sparsefield.dtypes import DataType, u1
from sparsefield.numba_ext.ir.bodies import bodies_in
from sparsefield.numba_ext.ir.effects import effects_of, summarise
from sparsefield.numba_ext.ir.footprints import only_accumulates
from sparsefield.numba_ext.ir.statements import Region, Slot, Space, Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer
from sparsefield.numba_ext.passes.common.nests import Nest, for_each_nest
from sparsefield.tracing.operations import PURE


def neutral_element(operator: str, dtype: DataType) -> Value:
    """`min` and `max` of floats pass over a NaN, so that is theirs."""
    highest, lowest = (math.nan, math.nan) if dtype.is_float else (dtype.max, dtype.min)
    return constant({"mul": 1, "min": highest, "max": lowest, "and": -1}.get(operator, 0), dtype)


def _gather(nest: Nest, accesses: list[Statement], is_across_block: bool) -> None:
    model = accesses[0]
    operator, dtype = model.access.operator, model.args[-1].dtype
    slot, neutral = Slot(dtype), neutral_element(operator, dtype)
    Writer(nest.before, model.site).set(slot, neutral)
    for access in accesses:
        writer = Writer(nest.replacements.setdefault(access, []), access.site)
        partial = writer.get(slot)
        total = writer.emit(operator, dtype, partial, access.args[-1], attribute="any order")
        writer.set(slot, total)
    after = Writer(nest.after, model.site)
    total = after.get(slot)
    if is_across_block and dtype.size >= 4:
        total = after.emit("across_block", dtype, total, neutral, attribute=operator)
    about = model.access._replace(method="reduced")
    update = Statement("atomic", None, [*model.args[:-1], total], about, model.site)
    after.branch(after.emit("ne", u1, total, neutral), [update])


def _is_uniform(values: list[Value]) -> bool:
    """Whether every thread computes the same values, from parameters alone."""
    pending, seen = list(values), set(values)
    while pending:
        if (source := pending.pop().source) is not None:
            if source.code not in ("parameter", "frame", "affine", "inside", "and", "mul"):
                return False
            pending += set(source.args) - seen
            seen.update(source.args)
    return True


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


def reduce(region: Region) -> None:
    def visit(nest: Nest, parent: Statement | None) -> None:
        effects, is_parallel = nest.loop.effects, parent is not None and parent.code == "parallel"
        for accesses in () if effects.leaves else nest.spaces.values():
            if effects.clears(accesses[0].storage.group) or accesses[0].access.space in effects.fenced:
                continue
            is_rounded = accesses[0].args[-1].dtype.is_float and accesses[0].access.operator in ("add", "mul")
            if is_rounded and not (region.fast_math or is_parallel):
                continue
            cells = defaultdict(list)
            for access in accesses if only_accumulates(accesses) else ():
                if nest.is_fixed(access.args[:-1]):
                    cells[(*access.args[:3], access.access.at, access.args[-1].dtype)].append(access)
            for group in cells.values():
                region.note(group[0], "updates of {} gathered in a register, with one atomic after the loop")
                _gather(nest, group, region.on_device and is_parallel and _is_uniform(group[0].args[:3]))

    for_each_nest(region, visit)
    summarise(region.body)
    for body in bodies_in(region.parallel_loops):
        body[:] = _merged(region, body)

"""Find the gathers whose lanes are likely to read within a few vectors of each other.

So they do in a small table, and where the index creeps along with the counter, as in resampling. Only guesses
are made here: the code tests each round, or an array's size, unless a whole field is in reach.
"""

from __future__ import annotations

import math
from collections import Counter

from sparsefield.numba_ext.ir.forms import form_of
from sparsefield.numba_ext.ir.lanes import CLUSTER, Cluster, Lanes, Rows, displacement, dtype_moved
from sparsefield.numba_ext.ir.statements import Statement, Value
from sparsefield.numba_ext.passes.costs import table
from sparsefield.routines.offsets import HEADER

_DEEPEST = 12
_KEEPING = frozenset("cast bounded floor ceil round rint trunc neg abs min max add sub mod".split())


def _pace(value: Value, lanes: Lanes, depth: int = _DEEPEST) -> float:
    """How far it may move from one lane to the next. A factor that is not known is taken to be 1."""
    if value not in lanes.varying:
        return abs(lanes.strides.get(value, 0))
    code, args = value.source.code, value.source.args
    if depth and code == "affine":
        return sum(_pace(atom, lanes, depth - 1) * abs(factor) for atom, factor in form_of(value)[0])
    if not depth or (code not in _KEEPING and code not in ("mul", "fma", "truediv", "floordiv")):
        return math.inf
    paces = [_pace(arg, lanes, depth - 1) for arg in args]
    if code in _KEEPING:
        return sum(paces)
    if paces[1] and (paces[0] or code.endswith("div")):
        return math.inf
    scale = abs(args[not paces[1]].constant or 1)
    return sum(paces[:2]) * (1 / scale if code.endswith("div") else scale) + sum(paces[2:])


def _cluster(load: Statement, lanes: Lanes, is_lone: bool) -> Cluster | None:
    """An array that only one row reads may be a table."""
    (block, offset), about, size = load.args[:2], load.access, dtype_moved(load).size
    if size < 4 or offset not in lanes.varying or lanes.differs(block) or block.is_nullable:
        return None
    if any(factor % size for atom, factor in form_of(offset)[0] if lanes.differs(atom)):
        return None
    most = table.CLUSTERS * CLUSTER
    if block.source.code == "parameter" and 0 < about.extent - HEADER <= most:
        return Cluster(math.ceil((about.extent - HEADER) / CLUSTER), is_table=True)
    if (reach := _pace(offset, lanes) * (64 // size) + size) <= most:
        return Cluster(math.ceil(reach / CLUSTER), is_table=False)
    is_short = about.size and about.size.factor * 2 <= most and about.size.factor % size == 0
    return Cluster(table.CLUSTERS, is_table=True) if is_lone and is_short else None


def find_clusters(loop: Statement, lanes: Lanes) -> dict[Statement, Cluster]:
    """By the first load of each row."""
    rows = [step.accesses for step in lanes.steps_within(loop) if isinstance(step, Rows)]
    counts = Counter(row[0].args[0] for row in rows)
    return {
        load: found
        for load, *others in rows
        if load.code == "load" and all(displacement(s) % dtype_moved(s).size == 0 for s in (load, *others))
        if (found := _cluster(load, lanes, counts[load.args[0]] == 1))
    }

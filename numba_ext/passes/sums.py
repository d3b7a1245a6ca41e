"""Keep the written order of float sums and products that no loop carries, even under `fast_math`.

This only takes a freedom away. LLVM would use it to vectorise across the terms of an unrolled sum, gathering
them lane by lane, which costs more than it saves. What starts from a variable keeps the freedom:
a loop needs it to vectorise.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Value, walk

_CARRYING = frozenset(("add", "sub", "mul", "select"))


def keep_order_of_sums(region: Region) -> None:
    carried: set[Value] = set()
    for statement in walk(region.body):
        code, result = statement.code, statement.result
        if result is None or not result.dtype.is_float:
            continue
        if code == "get" or (code in _CARRYING and not carried.isdisjoint(statement.args)):
            carried.add(result)
        elif code in ("add", "mul") and statement.attribute is None:
            statement.attribute = "in order"

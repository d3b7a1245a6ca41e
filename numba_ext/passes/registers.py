"""Keep a matrix variable in registers once every index into it has become a constant.

Sound where nothing but plain, unguarded loads and stores uses the variable's room on the stack.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sparsefield.numba_ext.ir.lanes import dtype_moved
from sparsefield.numba_ext.ir.statements import TRUE, Region, Slot, Statement, Value, walk


def _is_fixed(access: Statement) -> bool:
    return access.code in ("load", "store") and access.args[1].constant is not None and access.args[2] is TRUE


def keep_in_registers(region: Region) -> None:
    users: dict[Any, list[Statement]] = defaultdict(list)
    for statement in walk(region.body):
        for arg in statement.args:
            if arg.source is not None and arg.source.code == "stack":
                users[arg.source.attribute].append(statement)
    for accesses in users.values():
        if all(_is_fixed(s) and s.attribute.space[0] == "variable" for s in accesses):
            slots: dict[Value, Slot] = {}
            for access in accesses:
                access.attribute = slots.setdefault(access.args[1], Slot(dtype_moved(access)))
                access.code, access.args = ("get", []) if access.code == "load" else ("set", access.args[-1:])

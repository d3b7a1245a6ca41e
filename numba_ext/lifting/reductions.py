"""The numbers that a `prange` carries from one iteration to the next, which must be reductions.

Each is followed through its copies. Every use must combine it with something else, always by one operator,
and flow back into it. Then each thread can keep its own, and the parts can be combined afterwards.
"""

from __future__ import annotations

import operator
from collections.abc import Collection
from typing import Any

from numba.core import ir, types

from sparsefield.numba_ext.lifting.source import Source, operator_of
from sparsefield.numba_ext.types.frame import Unsupported

# What all threads but the first start from. For `min` and `max` they too start from the variable's value.
NEUTRAL = {"add": 0, "mul": 1}
_OPERATORS = {operator.add: "add", operator.sub: "add", operator.mul: "mul", min: "min", max: "max"}


def _combination(source: Source, value: Any, family: set[str]) -> str | None:
    """The operator by which an expression updates the family's value, or "" for a copy."""
    if isinstance(value, ir.Var):
        return "" if value.name in family else None
    if getattr(value, "op", "") in ("binop", "inplace_binop"):
        function, operands = operator_of(value), [value.lhs, value.rhs]
    elif (function := source.called(value)) in (min, max):
        operands = list(value.args)
    else:
        return None
    positions = [k for k, operand in enumerate(operands) if operand.name in family]
    is_fine = positions == [0] or (len(positions) == 1 and function is not operator.sub)
    return _OPERATORS.get(function) if is_fine else None


def _family(source: Source, statements: list[Any], name: str) -> tuple[set[str], str]:
    family, refusal = {name}, Unsupported(f"{name.partition('.')[0]}, which is not a plain reduction")
    while True:
        users = [s for s in statements if not family.isdisjoint(v.name for v in s.list_vars())]
        if not all(type(statement) is ir.Assign for statement in users):
            raise refusal
        if (grown := {statement.target.name for statement in users}) <= family:
            break
        family |= grown
    operators = {_combination(source, statement.value, family) for statement in users} - {""}
    kinds = {source.types[member] for member in family}
    if len(operators) != 1 or len(kinds) != 1 or not isinstance(kinds.pop(), types.Integer | types.Float):
        raise refusal
    if (found := operators.pop()) is None:
        raise refusal
    return family, found


def reductions_in(source: Source, members: Collection[int], carried: list[str]) -> dict[str, str]:
    """The operator of each carried variable, and of each copy of one."""
    statements = [statement for label in members for statement in source.blocks[label].body]
    reductions: dict[str, str] = {}
    for name in carried:
        family, combination = _family(source, statements, name)
        if not family.isdisjoint(reductions):
            raise Unsupported("reductions that depend on each other")
        reductions |= dict.fromkeys(family, combination)
    return reductions

"""Turn `if a and b: body`, where `b` needed a branch of its own, into `if a: if b: body`.

Sound because the body ran exactly where both held, with nothing in between. What `b` loaded and computed is
then visible in the body, so that it can be shared.
"""

from __future__ import annotations

from collections import Counter

from sparsefield.numba_ext.ir.statements import FALSE, Region, Statement, Value, walk


def _is_conjunction(first: Statement, read: Statement, second: Statement) -> bool:
    if (first.code, read.code, second.code) != ("if", "get", "if") or second.bodies[1]:
        return False
    other = first.bodies[1]
    ends = [
        arm[-1]
        for arm in first.bodies
        if arm and (arm[-1].code, arm[-1].attribute) == ("set", read.attribute)
    ]
    is_false = len(ends) == 2 and len(other) == 1 and other[0].args[0] in (first.args[0], FALSE)
    return is_false and second.args[0] is read.result


def _visit(body: list[Statement], uses: Counter[Value]) -> list[Statement]:
    out: list[Statement] = []
    for statement in body:
        statement.bodies = tuple(_visit(inner, uses) for inner in statement.bodies)
        out.append(statement)
        while len(out) > 2 and _is_conjunction(*out[-3:]) and uses[out[-2].result] == 1:
            second, _, taken = out.pop(), out.pop(), out[-1].bodies[0]
            second.args = list(taken[-1].args)
            taken.append(second)
    return out


def nest_conjunctions(region: Region) -> None:
    region.body = _visit(region.body, Counter(arg for s in walk(region.body) for arg in s.args))

"""Shape short loops of fixed length for LLVM's vectoriser.

Two perfectly nested loops become one where their counters only ever appear as `outer * width + inner`,
as over the cells of a block: the iterations and their order are the same. A short innermost loop of
plain loads and stores is kept from being unrolled, since LLVM vectorises the loop better than the copies.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Statement, constant, walk
from sparsefield.tracing.operations import PURE

_SHORT = range(8, 65)
_PLAIN = PURE | {"load", "store", "get", "set", "if"}


def length_of(loop: Statement) -> int:
    """Of a loop from 0 in steps of 1, and otherwise 0."""
    begin, end, step = (arg.constant for arg in loop.args)
    return max(end or 0, 0) if (begin, step) == (0, 1) else 0


def _collapse(outer: Statement) -> bool:
    inner = outer.bodies[0][0]
    if (
        len(outer.bodies[0]) > 1
        or inner.code != "for"
        or not length_of(outer)
        or not (width := length_of(inner))
    ):
        return False
    users = []
    for statement in walk(inner.bodies[0]):
        if statement.code == "leave" and statement.attribute == inner.attribute:
            return False
        if outer.result in statement.args or inner.result in statement.args:
            factors = (
                dict(zip(statement.args, statement.attribute[0], strict=True))
                if statement.code == "affine"
                else {}
            )
            if not factors or factors.get(outer.result) != width * factors.get(inner.result, 0):
                return False
            users.append(statement)
    for statement in users:
        (factors, shift), position = statement.attribute, statement.args.index(outer.result)
        statement.attribute = factors[:position] + factors[position + 1 :], shift
        del statement.args[position]
    for value in [statement.result for statement in walk(inner.bodies[0]) if statement.result]:
        if value.form:
            value.form = tuple(term for term in value.form[0] if term[0] is not outer.result), value.form[1]
    if outer.independence and inner.independence:
        outer.independence = inner.independence._replace(
            apart=outer.independence.apart & inner.independence.apart, keys={}
        )
    else:
        outer.independence = None
    inner.result.high = length_of(outer) * width - 1
    outer.args[1], outer.result, outer.bodies = constant(inner.result.high + 1), inner.result, inner.bodies
    return True


def _is_plain(loop: Statement) -> bool:
    for statement in walk(loop.bodies[0]):
        source = statement.args[0].source if statement.code in ("load", "store") else None
        if statement.code not in _PLAIN or (source is not None and source.code == "stack"):
            return False
    return True


def shape_rows(region: Region) -> None:
    if region.on_device:
        return
    for loop in reversed([statement for statement in walk(region.body) if statement.code == "for"]):
        if loop.bodies[0] and _collapse(loop):
            loop.flag = ""
        if length_of(loop) in _SHORT and _is_plain(loop):
            loop.flag = "rolled"

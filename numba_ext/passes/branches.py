"""Replace a short `if` that only computes and sets variables by selections.

Sound because pure statements are total, and each `set` keeps the old value where its arm is not taken.
A test on data, such as a cut-off distance, is mispredicted too often to be worth a branch.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.statements import Region, Statement, Writer
from sparsefield.tracing.operations import MATH, PURE

_CHEAP = PURE - MATH - {"truediv", "floordiv", "mod", "raw_div", "raw_mod", "sqrt"} | {"get", "set"}
_SIZE_LIMIT = 16


def _flattened(branch: Statement) -> list[Statement]:
    writer = Writer([], branch.site)
    for is_first, arm in zip((True, False), branch.bodies, strict=True):
        for statement in arm:
            if statement.code == "set":
                slot, new = statement.attribute, statement.args[0]
                old = writer.emit("get", slot.dtype, attribute=slot)
                pair = (new, old) if is_first else (old, new)
                statement.args = [writer.emit("select", slot.dtype, branch.args[0], *pair)]
            writer.out.append(statement)
    return writer.out


def _visit(body: list[Statement]) -> list[Statement]:
    out = []
    for statement in body:
        statement.bodies = tuple(map(_visit, statement.bodies))
        is_short = statement.code == "if" and sum(map(len, statement.bodies)) <= _SIZE_LIMIT
        is_flat = is_short and all(inner.code in _CHEAP for arm in statement.bodies for inner in arm)
        out += _flattened(statement) if is_flat else [statement]
    return out


def flatten_branches(region: Region) -> None:
    region.body = _visit(region.body)

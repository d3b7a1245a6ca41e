"""Replace a short `if` that only computes and sets variables by selections.

Sound because pure statements are total, and each `set` keeps the old value where its arm is not taken.
A test on data, such as a cut-off distance, is mispredicted too often to be worth a branch.
"""

from __future__ import annotations

from collections.abc import Callable

from sparsefield.dtypes import i32, i64
from sparsefield.numba_ext.ir.statements import Region, Slot, Statement, Value, Writer
from sparsefield.tracing.operations import CALLS, PURE

_CHEAP = PURE - CALLS - {"truediv", "floordiv", "mod", "raw_div", "raw_mod", "sqrt"} | {"get", "set"}
_SIZE_LIMIT = 16


def _flattened(branch: Statement) -> list[Statement]:
    writer, replaced = Writer([], branch.site), dict[Value, Value]()
    ends: tuple[dict[Slot, Value], ...] = {}, {}
    for arm, latest in zip(branch.bodies, ends, strict=True):
        for statement in arm:
            statement.args = [replaced.get(arg, arg) for arg in statement.args]
            if statement.code == "set":
                latest[statement.attribute] = statement.args[0]
            elif statement.code == "get" and statement.attribute in latest:
                replaced[statement.result] = latest[statement.attribute]
            else:
                writer.out.append(statement)
    for slot in ends[0] | ends[1]:
        pair = [latest.get(slot) or writer.emit("get", slot.dtype, attribute=slot) for latest in ends]
        writer.emit("set", None, writer.emit("select", slot.dtype, branch.args[0], *pair), attribute=slot)
    return writer.out


def _visit(body: list[Statement], admits: Callable[[Statement], bool]) -> list[Statement]:
    out = []
    for statement in body:
        statement.bodies = tuple(_visit(inner, admits) for inner in statement.bodies)
        is_short = statement.code == "if" and sum(map(len, statement.bodies)) <= _SIZE_LIMIT
        is_flat = is_short and all(
            inner.code in _CHEAP and admits(inner) for arm in statement.bodies for inner in arm
        )
        out += _flattened(statement) if is_flat else [statement]
    return out


def _may_make_index(statement: Statement) -> bool:
    return statement.code != "set" or statement.args[0].dtype in (i32, i64)


def flatten_index_branches(region: Region) -> None:
    """Early, so that the other passes can follow an index through its `if`s."""
    if not region.on_device:
        region.body = _visit(region.body, _may_make_index)


def flatten_branches(region: Region) -> None:
    region.body = _visit(region.body, lambda statement: True)

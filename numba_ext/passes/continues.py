"""Turn `if c: continue` and what follows it into `if not c:` round what follows, in loops over neighbours.

Sound where such `if`s are the only jumps to the end of the body. Every search then has the same shape.
"""

from __future__ import annotations

from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.ir.statements import Region, Statement, Writer, walk
from sparsefield.numba_ext.passes.trips import is_loaded


def _is_continue(statement: Statement, label: int) -> bool:
    arms = [[(inner.code, inner.attribute) for inner in arm] for arm in statement.bodies]
    return statement.code == "if" and arms == [[("leave", label)], []]


def _nested(block: Statement) -> list[Statement]:
    body, label = block.bodies[0], block.attribute
    tests = [statement for statement in body if _is_continue(statement, label)]
    if len(tests) != sum(s.code == "leave" and s.attribute == label for s in walk(body)):
        return [block]
    for test in reversed(tests):
        at, writer = body.index(test), Writer([], test.site)
        test.args, test.bodies = [writer.negate(test.args[0])], (body[at + 1 :], [])
        body = [*body[:at], *writer.out, test]
    return body


def nest_continues(region: Region) -> None:
    for loop in [s for s, is_inner in main_path(region.body) if is_inner and s.code == "for"]:
        body = loop.bodies[0]
        if region.vector_bits and is_loaded(loop.args[1]) and body and body[-1].code == "block":
            body[-1:] = _nested(body[-1])

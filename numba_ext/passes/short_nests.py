"""Make one loop of a nest of short ones round much arithmetic, as over a small block, so that lanes fill.

Sound because the iterations and their order are the same: each counter is worked out from the one that is
left. What stood between the loops only computes, so it can be done again in each iteration.
"""

from __future__ import annotations

from math import prod

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.rows import length_of
from sparsefield.tracing.operations import ACTIVATIONS, LOOPS, PURE

# A row this long fills the lanes by itself.
_LONG, _MOST_TURNS = 8, 4096
# The least number and share of operations on floats that repay giving up what was hoisted.
_HEAVY, _SHARE = 100, 0.5


def _nest(top: Statement) -> list[Statement]:
    """The short loops from this one inwards, each of which ends the body of the one before."""
    loops: list[Statement] = []
    while top.code == "for" and 0 < length_of(top) < _LONG and top.independence and top.bodies[0]:
        loops.append(top)
        *before, top = top.bodies[0]
        if not all(statement.code in PURE for statement in before):
            break
    return loops


def _is_worth_joining(loops: list[Statement]) -> bool:
    inner, labels = list(walk(loops[-1].bodies[0])), {loop.attribute for loop in loops}
    if any(
        s.code in LOOPS or s.code in ACTIVATIONS or (s.code == "leave" and s.attribute in labels)
        for s in inner
    ):
        return False
    arithmetic = sum(s.code in PURE and s.result.dtype.is_float for s in inner)
    return arithmetic >= max(_HEAVY, _SHARE * len(inner))


def _derive(counter: Value, rest: Value, length: int, writer: Writer) -> Value:
    """Make a loop's counter the last digit of a number. Gives the digits before that."""
    writer.emit("mod", i64, rest, constant(length))
    writer.out[-1].result, counter.source = counter, writer.out[-1]
    above = writer.emit("floordiv", i64, rest, constant(length))
    above.low, above.high = 0, rest.high // length
    return above


def _join(loops: list[Statement]) -> None:
    top, writer, turn = loops[0], Writer([], loops[0].site), Value(i64, loops[0])
    turn.low, turn.high, rest = 0, prod(map(length_of, loops)) - 1, turn
    for loop in reversed(loops):
        rest = _derive(loop.result, rest, length_of(loop), writer)
    between = [statement for loop in loops[:-1] for statement in loop.bodies[0][:-1]]
    shared = [loop.independence for loop in loops if loop.independence]
    top.independence = shared[-1]._replace(apart=frozenset.intersection(*[s.apart for s in shared]), keys={})
    top.args[1], top.result = constant(turn.high + 1), turn
    top.bodies = ([*writer.out, *between, *loops[-1].bodies[0]],)


def join_short_nests(region: Region) -> None:
    for top in list(walk(region.body)) if region.vector_bits else ():
        loops = _nest(top)
        if len(loops) > 1 and prod(map(length_of, loops)) <= _MOST_TURNS and _is_worth_joining(loops):
            region.note(top, "short nested loops run as one")
            _join(loops)
            for inner in loops[1:]:
                inner.independence = None

"""Let the lanes that have finished a `while` take the next iterations, so that none waits for the longest.

Sound for a parallel loop of which nothing has to keep an order: each iteration still does what it did, in one
lane. What it has computed before the `while` waits in variables. The loop becomes one round of lanes:

    while True:
        if this lane is idle: draw an iteration, or end; run what came before the `while`
        run the `while`, but pause it once few lanes are in it and there are iterations left
        if it has ended: run what came after it; this lane is idle
"""

from __future__ import annotations

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.lanes import Lanes, Rows
from sparsefield.numba_ext.ir.statements import (
    FALSE,
    TRUE,
    Region,
    Slot,
    Statement,
    Value,
    Writer,
    constant,
    walk,
)
from sparsefield.tracing.operations import LOOPS


def uneven_walk(loop: Statement, lanes: Lanes) -> Statement | None:
    """The loop's one `while`, if its lanes end apart and each gathers cells of its own on the way.

    Other loops are better off as they are, with neighbours in the lanes and their cells side by side.
    """
    whiles = [statement for statement in loop.bodies[0] if statement.code in LOOPS]
    if len(whiles) != 1 or whiles[0].code != "while" or whiles[0].label not in lanes.labels:
        return None
    steps = [
        step for s in walk(whiles) for arm in range(len(s.bodies)) for step in lanes.steps.get((s, arm), ())
    ]
    return whiles[0] if any(isinstance(step, Rows) for step in steps) else None


def _carried(before: list[Statement], after: list[Statement], saving: Writer, loading: Writer) -> list[Slot]:
    """Pass what `after` uses of `before` through variables."""
    made, replaced = {statement.result for statement in before}, dict[Value, Value]()
    for statement in walk(after):
        for value in statement.args:
            if value in made and value not in replaced:
                saving.set(slot := Slot(value.dtype), value)
                replaced[value] = kept = loading.get(slot)
                kept.low, kept.high, kept.is_nullable = value.low, value.high, value.is_nullable
        statement.args = [replaced.get(value, value) for value in statement.args]
    return [kept.source.slot for kept in replaced.values()]


def refill(region: Region, loop: Statement, inner: Statement, lanes: Lanes, width: int) -> None:
    body, (begin, end, _), site = loop.bodies[0], loop.args, loop.site
    top, turn, start, tail = (Writer([], site) for _ in range(4))
    is_busy, following, done, paused = Slot(u1), Slot(i64), region.new_label(), region.new_label()
    counter, before, after = loop.result, body[: body.index(inner)], body[body.index(inner) :]
    start.emit("draw", i64, attribute=following)
    start.out[-1].result, counter.source = counter, start.out[-1]
    counter.high += 2 * width
    start.branch(start.emit("ge", u1, counter, end), [Statement("leave", None, [], done, site)])
    # What is the same for all iterations, such as where each lane's own variables are, stays outside.
    fixed = [statement for statement in before if statement.code in ("stack", "lane")]
    start.out += [statement for statement in before if statement not in fixed]
    turn.branch(turn.negate(turn.get(is_busy)), start.out)
    kept = _carried(list(start.out), after, start, turn)
    turn.set(is_busy, TRUE)
    tail.branch(
        tail.emit("few_lanes", u1, end, attribute=following), [Statement("leave", None, [], paused, site)]
    )
    inner.bodies[0].extend(tail.out)
    after.append(Statement("set", None, [FALSE], is_busy, site))
    turn.out.append(Statement("block", None, [], paused, site).holding(after))
    top.out += fixed
    top.set(following, begin)
    own = [s.slot for s in walk(before) if s.code == "set" and s.slot not in lanes.reductions]
    for slot in dict.fromkeys([is_busy, *kept, *own]):
        top.set(slot, constant(0, slot.dtype))
    top.out.append(Statement("while", None, [], done, site).holding(turn.out))
    loop.args[:2], loop.result, loop.bodies = (constant(0), constant(width)), Value(i64, loop), (top.out,)
    region.note(inner, "lanes that have finished this loop take the next iterations")

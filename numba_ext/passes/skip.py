"""Run a loop that skips one iteration, as `if i != j` does, as the two stretches on either side of it.

Sound where the test compares the counter with a value that the loop does not change, and the skipped
iteration does nothing else. The body is not copied: an outer loop of two turns picks the stretch, and
the inner one is left with no branch to keep it from vectorising.
"""

from __future__ import annotations

from sparsefield.dtypes import i64, u1
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, Writer, constant, walk
from sparsefield.numba_ext.passes.arithmetic import wide_form
from sparsefield.numba_ext.passes.trips import is_loaded
from sparsefield.tracing.operations import PURE


def _is_short(loop: Statement) -> bool:
    """A loop over a few neighbours is better off with a mask."""
    return any(map(is_loaded, loop.args))


def _tests(statement: Statement, comparison: str) -> bool:
    return statement.code == "if" and getattr(statement.args[0].source, "code", "") == comparison


def _guarded_work(body: list[Statement]) -> tuple[Statement, list[Statement]] | None:
    """The test and the body without it, if all work is under `if a != b` or after `if a == b: continue`."""
    start = next((k for k, statement in enumerate(body) if statement.code not in PURE), len(body))
    if len(body) != start + 1:
        return None
    last = body[start]
    if _tests(last, "ne") and not last.bodies[1]:
        return last.args[0].source, body[:start] + last.bodies[0]
    for position, statement in enumerate(last.bodies[0] if last.code == "block" else ()):
        if statement.code in PURE:
            continue
        arms = [[(inner.code, inner.attribute) for inner in arm] for arm in statement.bodies]
        if _tests(statement, "eq") and arms == [[("leave", last.attribute)], []]:
            rest = last.bodies[0][:position] + last.bodies[0][position + 1 :]
            block = Statement("block", None, [], last.attribute, last.site).holding(rest)
            return statement.args[0].source, [*body[:start], block]
        break
    return None


def _skipped(loop: Statement, test: Statement) -> Value | None:
    varying = {statement.result for statement in walk([loop])}
    for counter, other in (test.args, test.args[::-1]):
        if (
            counter.dtype.is_signed
            and wide_form(counter) == (((loop.result, 1),), 0)
            and other not in varying
        ):
            return other
    return None


def _split(region: Region, loop: Statement) -> list[Statement]:
    found = _guarded_work(loop.bodies[0]) if loop.args[2].constant == 1 and not _is_short(loop) else None
    other = found and _skipped(loop, found[0])
    if not found or not other:
        return [loop]
    region.note(loop, "loop runs as two stretches round the iteration that it skips")
    before, inner, (begin, end, step) = Writer([], loop.site), Writer([], loop.site), loop.args
    skipped = before.emit("cast", i64, other)
    middle = before.emit("min", i64, skipped, end)
    # Stepping only from below the end cannot wrap.
    after = before.emit(
        "select", i64, before.emit("lt", u1, middle, end), before.emit("add", i64, middle, step), end
    )
    resumed = before.emit("max", i64, after, begin)
    turn = before.emit("for", i64, constant(0), constant(2), step, attribute=loop.attribute)
    before.out[-1].holding(inner.out).flag = "rolled"
    is_first = inner.emit("eq", u1, turn, constant(0))
    loop.args[:2] = (
        inner.emit("select", i64, is_first, begin, resumed),
        inner.emit("select", i64, is_first, middle, end),
    )
    loop.attribute, loop.bodies = 0, (found[1],)
    inner.out.append(loop)
    return before.out


def _visit(region: Region, body: list[Statement]) -> list[Statement]:
    out = []
    for statement in body:
        statement.bodies = tuple(_visit(region, inner) for inner in statement.bodies)
        out += (
            _split(region, statement) if statement.code == "for" and statement.attribute >= 0 else [statement]
        )
    return out


def split_round_skips(region: Region) -> None:
    if not region.on_device:
        region.body = _visit(region, region.body)

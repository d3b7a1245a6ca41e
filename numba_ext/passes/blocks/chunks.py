"""Walk a list chunk by chunk, so that finding the chunk leaves the loop over its elements.

A loop whose counter indexes a list becomes a loop over the chunks that the counter passes through, and
inside it the same loop cut to one chunk. The iterations and their order are the same. Indices other than
the counter itself, and counters that may be negative, are left alone.
"""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.bodies import rewrite, walk
from sparsefield.numba_ext.ir.statements import Region, Statement, Value, constant
from sparsefield.numba_ext.ir.writer import Writer

_LONGEST = 1 << 61


def _start_of(writer: Writer, chunk: Value, first_size: int) -> Value:
    doubled = writer.emit("shr", i64, writer.emit("shl", i64, constant(1), chunk), constant(1))
    return writer.emit("mul", i64, doubled, constant(first_size))


def _by_chunks(loop: Statement, uses: list[Statement]) -> list[Statement]:
    (begin, end, step), size = loop.args, uses[0].number
    before = Writer([], loop.site)
    last = before.emit("max", i64, before.emit("sub", i64, end, step), constant(0))
    first, final = (before.emit("chunk", i64, index, attribute=size) for index in (begin, last))
    chunks, inner = before.loop(first, before.emit("add", i64, final, step), label=loop.label)
    chunk = chunks.result
    loop.args[0] = inner.emit("max", i64, begin, _start_of(inner, chunk, size))
    loop.args[1] = inner.emit("min", i64, end, _start_of(inner, inner.emit("add", i64, chunk, step), size))
    loop.label = min(loop.label, 0)
    inner.out.append(loop)
    for use in uses:
        if use.number == size:
            use.become(chunk)
    return before.out


def _is_walk(loop: Statement) -> bool:
    begin, end, step = loop.args
    return step.constant == 1 and begin.low >= 0 and end.high < _LONGEST


def walk_lists_by_chunk(region: Region) -> None:
    statements = list(walk(region.body))
    needed = {statement.args[-1] for statement in statements if statement.code in ("lookup", "activate")}
    uses: dict[Value, list[Statement]] = {}
    for statement in statements:
        if statement.code == "chunk" and statement.result in needed:
            uses.setdefault(statement.args[0], []).append(statement)
    walks = {s: uses[s.result] for s in statements if s.code == "for" and s.result in uses and _is_walk(s)}
    if walks:
        rewrite(region.body, lambda s: _by_chunks(s, walks[s]) if s in walks else None)

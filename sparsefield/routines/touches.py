"""The table in which `debug` notes who has touched each cell, while a parallel loop runs on one thread.

An entry has a cell's key, the *mark* of its last store, and that of its first read. A mark is the time of an
iteration, plus a subject and a bit below that. Time never goes back, so the table is never cleared. A cell
that takes another's entry makes that one forgotten, which can hide a race and cannot make one up.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64, u64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.output import send
from sparsefield.tracing.context import TOUCHES

TICK = 1 << 22
# One cell in 64 has its entry in a part of its own, where it outlasts the others in a long loop.
_COMMON, _SAMPLED, _PAIRS, _ENTRY = 1 << 21, 1 << 19, 1 << 12, 24
_CLOCK, _TOLD, _ENTRIES = 0, 64, 64 + 8 * _PAIRS
SIZE = _ENTRIES + _ENTRY * (_COMMON + _SAMPLED)


@cold
def table_of(_: None, context: int) -> int:
    return raw.load(i64, context + TOUCHES)  # type: ignore[no-any-return]


@hot
def tick(_: None, table: int) -> int:
    now = raw.load(i64, table + _CLOCK) + TICK
    raw.store(i64, table + _CLOCK, now)
    return now  # type: ignore[no-any-return]


@func
def _entry(table: int, key: int) -> int:
    slot = _COMMON + (key >> 6 & _SAMPLED - 1) if key & 63 == 37 else key & _COMMON - 1
    return table + _ENTRIES + _ENTRY * slot


@func
def _is_between(mark: int, start: int, end: int) -> Any:
    """Time wraps."""
    return u64(mark - start) < u64(end - start)


@hot
def note_read(_: None, table: int, start: int, now: int, key: int, own: int) -> int:
    """Gives the mark of an earlier iteration's store, or 0. `start` is the time before the loop."""
    entry, other = _entry(table, key), 0
    if raw.load(i64, entry) != key:
        raw.store(i64, entry, key)
        raw.store(i64, entry + 8, 0)
        raw.store(i64, entry + 16, now + own)
    else:
        stored = raw.load(i64, entry + 8)
        # To read back one's own store is no race unless the stores are one.
        if not _is_between(stored, now, now + TICK):
            if not _is_between(raw.load(i64, entry + 16), start, now):
                raw.store(i64, entry + 16, now + own)
            other = stored if _is_between(stored, start, now) else 0
    return other


@hot
def note_store(_: None, table: int, start: int, now: int, key: int, own: int, changes: int) -> int:
    """Gives the mark of an earlier iteration's read, or of its store of another value, or 0."""
    entry, other = _entry(table, key), 0
    if raw.load(i64, entry) != key:
        raw.store(i64, entry, key)
        raw.store(i64, entry + 16, 0)
    else:
        stored, read = raw.load(i64, entry + 8), raw.load(i64, entry + 16)
        if changes != 0 and _is_between(stored, start, now):
            other = stored
        elif _is_between(read, start, now):
            other = read
    raw.store(i64, entry + 8, now + own)
    return other


@cold
def tell(_: None, context: int, site: int, mark: int, *values: int) -> int:
    """Send Python the subject of the other access and the values, unless it has heard of this pair."""
    other = (mark & TICK - 1) >> 1
    pair = (site * 0x2545F4914F6CDD1D ^ other) * 0x2545F4914F6CDD1D
    told = raw.load(i64, context + TOUCHES) + _TOLD + 8 * (pair >> 40 & _PAIRS - 1)
    if raw.load(i64, told) != pair:
        raw.store(i64, told, pair)
        send(None, context, site, other, *values)
    return 0

"""The thread pool. It is compiled like any routine, and its workers never hold the GIL.

Each thread starts on its own part of the range, so that repeated launches keep their caches, and then
takes shares from the others' parts. The caller works too, and waits only for workers that joined, so a
sleeping worker delays nothing. Workers spin briefly after a loop, then sleep until a bell rings.
`pacing` says when the caller does better alone.

Once a user's kernel should stop, no more shares of its loops are handed out. Routines always finish.
"""

from __future__ import annotations

from typing import Any

from sparsefield import platform
from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func, hot
from sparsefield.routines import pacing, scatter_tables
from sparsefield.tracing.context import INTERRUPT, POOL, TABLES
from sparsefield.tracing.program import CONTEXT, HEADER_WORDS, LAUNCH

# Byte offsets in a pool, which opens with the frame that its dispatcher is called with.
# A ticket is the number of the present crew of workers, above that of the next worker to start.
ENTRY, THREADS, HEARING, RINGING, _TICKET = 128, 136, 144, 152, 160
DISPATCH, SERVE, DISMISS = range(3)
_BODY, _FRAME, _BEGIN, _END, _GRAIN, _IS_PRIVATE, _PHASE, _TABLES = range(192, 256, 8)
_GENERATION, _INSIDE, _SLEEPERS, _SCRATCH, _PARTS = 256, 384, 512, 640, 1280
# On a cache line that no worker reads.
_TIME, _PATIENCE = 1216, 1232
PART = 128
THREAD_LIMIT = 512
_SHARES_EACH = 16
_SPINS = 400
_RECORDS = _PARTS + PART * THREAD_LIMIT
POOL_BYTES = _RECORDS + pacing.RECORDS_BYTES


@hot
def run(
    _: None,
    context: int,
    body: int,
    frame: int,
    begin: int,
    end: int,
    grain: int,
    is_private: int,
    patience: int,
) -> int:
    """Run `body(frame, begin, end, worker, is_alone)` over a range. `grain` iterations are worth a share."""
    pool = raw.load(i64, context + POOL)
    if pool != 0 and end - begin >= 2 * grain:
        raw.store(i64, pool + _BODY, body)
        raw.store(i64, pool + _FRAME, frame)
        raw.store(i64, pool + _BEGIN, begin)
        raw.store(i64, pool + _END, end)
        raw.store(i64, pool + _GRAIN, grain)
        raw.store(i64, pool + _IS_PRIVATE, is_private)
        raw.store(i64, pool + _PATIENCE, patience)
        raw.store(i64, pool + _TABLES, raw.load(i64, context + TABLES))
        raw.call(raw.load(i64, pool + ENTRY), pool)
    elif begin < end:
        raw.call(body, frame, begin, end, 0, 1)
    return 0


@func
def _merge(pool: int, part: int, phase: int) -> None:
    """The merge is a routine of its own, so that a program with no scattered adds does not compile it."""
    tables = raw.load(i64, pool + _TABLES)
    frame = tables + part * scatter_tables.TABLE + scatter_tables.FRAME
    raw.store(i64, frame + 8 * CONTEXT, raw.load(i64, pool + 8 * CONTEXT))
    raw.store(i64, frame + 8 * HEADER_WORDS, tables)
    raw.store(i64, frame + 8 * HEADER_WORDS + 8, part)
    raw.store(i64, frame + 8 * HEADER_WORDS + 16, raw.load(i64, pool + THREADS))
    raw.store(i64, frame + 8 * HEADER_WORDS + 24, phase - 1)
    raw.call(raw.load(i64, tables + scatter_tables.MERGER), frame)


@func
def _should_stop(pool: int) -> Any:
    """A loop with an iteration for each thread, such as applies their queued appends, is finished."""
    frame = raw.load(i64, pool + _FRAME)
    return (
        raw.load(i64, raw.load(i64, frame + 8 * CONTEXT) + INTERRUPT, "monotonic") != 0
        and raw.load(i64, frame + 8 * LAUNCH) != 0
        and raw.load(i64, pool + _END) - raw.load(i64, pool + _BEGIN) > raw.load(i64, pool + THREADS)
    )


@func
def _work(pool: int, worker: int) -> None:
    threads, grain = raw.load(i64, pool + THREADS), raw.load(i64, pool + _GRAIN)
    for step in range(threads):
        part = pool + _PARTS + PART * ((worker + step) % threads)
        end = raw.load(i64, part + 8)
        while raw.load(i64, part, "monotonic") < end:
            begin = raw.fetch("add", i64, part, grain)
            if begin >= end:
                break
            if raw.load(i64, pool + _PHASE) == 0:
                if _should_stop(pool):
                    break
                raw.call(
                    raw.load(i64, pool + _BODY),
                    raw.load(i64, pool + _FRAME),
                    begin,
                    min(begin + grain, end),
                    worker,
                    0,
                )
            else:
                _merge(pool, begin, raw.load(i64, pool + _PHASE))


@func
def _wake(pool: int) -> None:
    if raw.load(i64, pool + _SLEEPERS, "seq_cst") != 0:
        sleepers = raw.fetch("and", i64, pool + _SLEEPERS, 0, "seq_cst")
        platform.ring(raw.extern, raw.load(i64, pool + RINGING), pool + _SCRATCH, sleepers)


@func
def _run_phase(pool: int, phase: int, begin: int, count: int, grain: int) -> None:
    """The generation is odd while workers may join."""
    threads = raw.load(i64, pool + THREADS)
    for thread in range(threads):
        part = pool + _PARTS + PART * thread
        raw.store(i64, part, begin + count // threads * thread + min(thread, count % threads))
        raw.store(i64, part + 8, begin + count // threads * (thread + 1) + min(thread + 1, count % threads))
    raw.store(i64, pool + _PHASE, phase)
    raw.store(i64, pool + _GRAIN, max(count // (threads * _SHARES_EACH * grain), 1) * grain)
    raw.fetch("add", i64, pool + _GENERATION, 1, "seq_cst")
    _wake(pool)
    _work(pool, 0)
    raw.fetch("add", i64, pool + _GENERATION, 1, "seq_cst")
    while raw.load(i64, pool + _INSIDE, "seq_cst") != 0:
        raw.pause()


@func
def _share(pool: int, begin: int) -> None:
    grain, count = raw.load(i64, pool + _GRAIN), raw.load(i64, pool + _END) - begin
    for phase in range(3 if raw.load(i64, pool + _IS_PRIVATE) else 1):
        _run_phase(pool, phase, begin, count, grain)
        begin, count, grain = 0, raw.load(i64, pool + THREADS), 1


@func
def _now(pool: int) -> int:
    platform.read_clock(raw.extern, pool + _TIME)
    return raw.load(i64, pool + _TIME) * 1_000_000_000 + raw.load(i32, pool + _TIME + 8)


@func
def _run_alone(pool: int, record: int, begin: int, end: int) -> int:
    """In growing pieces, up to a thread's part, for as long as that pays. Gives where it has got to."""
    count, grain, then = end - begin, raw.load(i64, pool + _GRAIN), _now(pool)
    part = max(count // (raw.load(i64, pool + THREADS) * grain), 1)
    grains = max(part // 8, 1)
    while grains > 0 and begin < end and not _should_stop(pool):
        done = min(grains * grain, end - begin)
        raw.call(raw.load(i64, pool + _BODY), raw.load(i64, pool + _FRAME), begin, begin + done, 0, 1)
        now = _now(pool)
        grains = min(grains * pacing.note_alone(record, done, count, now - then), part)
        begin, then = begin + done, now
    pacing.finish_alone(record)
    return begin


@func
def _dispatch(pool: int) -> None:
    begin, end = raw.load(i64, pool + _BEGIN), raw.load(i64, pool + _END)
    record = pacing.record_of(pool + _RECORDS, raw.load(i64, pool + _BODY), end - begin)
    rest = begin
    if is_alone := pacing.goes_alone(record):
        rest = _run_alone(pool, record, begin, end)
    if rest < end:
        start = _now(pool)
        _share(pool, rest)
        if not is_alone:
            pacing.note_shared(record, end - begin, _now(pool) - start, raw.load(i64, pool + _PATIENCE))


@func
def _is_new(generation: int, seen: int) -> Any:
    return generation & 1 == 1 and generation != seen


def _crew(pool: Any) -> Any:
    return raw.load(i64, pool + _TICKET, "seq_cst") >> 16


@func
def _serve(pool: int) -> None:
    """Until its crew is dismissed. A thread that starts late takes a place in the next crew, or none."""
    ticket = raw.fetch("add", i64, pool + _TICKET, 1, "seq_cst")
    crew, worker, seen, spins = ticket >> 16, ticket & 0xFFFF, 0, 0
    while _crew(pool) == crew and worker < raw.load(i64, pool + THREADS):
        generation = raw.load(i64, pool + _GENERATION, "acquire")
        spins += 1
        if _is_new(generation, seen):
            raw.fetch("add", i64, pool + _INSIDE, 1, "seq_cst")
            if raw.load(i64, pool + _GENERATION, "seq_cst") == generation and _crew(pool) == crew:
                _work(pool, worker)
            raw.fetch("add", i64, pool + _INSIDE, -1, "seq_cst")
            seen, spins = generation, 0
        elif spins < _SPINS:
            raw.pause()
        else:
            raw.fetch("add", i64, pool + _SLEEPERS, 1, "seq_cst")
            if _is_new(raw.load(i64, pool + _GENERATION, "seq_cst"), seen) or _crew(pool) != crew:
                _wake(pool)
            platform.await_ring(raw.extern, raw.load(i64, pool + HEARING), pool + _SCRATCH + THREAD_LIMIT)
            spins = 0


@func
def _dismiss(pool: int) -> None:
    ticket = raw.load(i64, pool + _TICKET, "seq_cst")
    while raw.swap_if(i64, pool + _TICKET, ticket, (ticket | 0xFFFF) + 2) != ticket:
        ticket = raw.load(i64, pool + _TICKET, "seq_cst")
    raw.fetch("add", i64, pool + _SLEEPERS, 0, "seq_cst")
    _wake(pool)


def pool_main(pool: int, role: int) -> None:
    if role == DISPATCH:
        _dispatch(pool)
    elif role == SERVE:
        _serve(pool)
    else:
        _dismiss(pool)

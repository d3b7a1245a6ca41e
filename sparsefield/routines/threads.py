"""The thread pool. It is compiled like any routine, and its workers never hold the GIL.

Each thread starts on its own part of the range, so that repeated launches keep their caches, and then
takes shares from the others' parts. The caller works too, and waits only for workers that joined, so a
sleeping worker delays nothing. Workers spin briefly after a loop, then sleep on a pipe.
"""

from __future__ import annotations

from typing import Any

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func, hot
from sparsefield.routines import scatter_tables
from sparsefield.tracing.context import POOL, TABLES

# Byte offsets in a pool, which opens with the frame that its dispatcher is called with.
ENTRY, THREADS, READ_END, WRITE_END = 128, 136, 144, 152
_BODY, _FRAME, _BEGIN, _END, _GRAIN, _IS_PRIVATE, _PHASE, _TABLES = range(192, 256, 8)
_GENERATION, _INSIDE, _SLEEPERS, _SCRATCH, _PARTS = 256, 384, 512, 640, 1280
PART = 128
THREAD_LIMIT = 512
_SHARES_EACH = 16
_SPINS = 400


def pool_bytes(threads: int) -> int:
    return _PARTS + PART * threads


@hot
def run(
    _: None, context: int, body: int, frame: int, begin: int, end: int, grain: int, is_private: int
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
        raw.store(i64, pool + _TABLES, raw.load(i64, context + TABLES))
        raw.call(raw.load(i64, pool + ENTRY), pool)
    elif begin < end:
        raw.call(body, frame, begin, end, 0, 1)
    return 0


@hot
def _merge(_: None, pool: int, part: int) -> int:
    threads = raw.load(i64, pool + THREADS)
    for thread in range(threads):
        scatter_tables.merge(
            raw.load(i64, pool + _TABLES) + thread * scatter_tables.TABLE,
            part,
            threads,
            raw.load(i64, pool + _PHASE) - 1,
        )
    return 0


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
                raw.call(
                    raw.load(i64, pool + _BODY),
                    raw.load(i64, pool + _FRAME),
                    begin,
                    min(begin + grain, end),
                    worker,
                    0,
                )
            else:
                _merge(None, pool, begin)


@func
def _wake(pool: int) -> None:
    if raw.load(i64, pool + _SLEEPERS, "seq_cst") != 0:
        sleepers = raw.fetch("and", i64, pool + _SLEEPERS, 0, "seq_cst")
        platform.write_pipe(raw.extern, raw.load(i64, pool + WRITE_END), pool + _SCRATCH, sleepers)


@func
def _run_phase(pool: int, phase: int, begin: int, count: int, grain: int) -> None:
    """The generation is odd while workers may join."""
    threads = raw.load(i64, pool + THREADS)
    for thread in range(threads):
        part = pool + _PARTS + PART * thread
        raw.store(i64, part, begin + count // threads * thread + min(thread, count % threads))
        raw.store(i64, part + 8, begin + count // threads * (thread + 1) + min(thread + 1, count % threads))
    raw.store(i64, pool + _PHASE, phase)
    raw.store(i64, pool + _GRAIN, max(grain, count // (threads * _SHARES_EACH)))
    raw.fetch("add", i64, pool + _GENERATION, 1, "seq_cst")
    _wake(pool)
    _work(pool, 0)
    raw.fetch("add", i64, pool + _GENERATION, 1, "seq_cst")
    while raw.load(i64, pool + _INSIDE, "seq_cst") != 0:
        raw.pause()


@func
def _dispatch(pool: int) -> None:
    threads, tables = raw.load(i64, pool + THREADS), raw.load(i64, pool + _TABLES)
    begin, grain = raw.load(i64, pool + _BEGIN), raw.load(i64, pool + _GRAIN)
    count, merging = raw.load(i64, pool + _END) - begin, threads * raw.load(i64, pool + _IS_PRIVATE)
    for phase in range(3 if merging else 1):
        _run_phase(pool, phase, begin, count, grain)
        begin, count, grain = 0, threads, 1
    for thread in range(merging):
        scatter_tables.forget_slots(tables + thread * scatter_tables.TABLE)


@func
def _is_new(generation: int, seen: int) -> Any:
    return generation & 1 == 1 and generation != seen


@func
def _serve(pool: int, worker: int) -> None:
    """Until the pipe is closed."""
    seen, spins = 0, 0
    while True:
        generation = raw.load(i64, pool + _GENERATION, "acquire")
        spins += 1
        if _is_new(generation, seen):
            raw.fetch("add", i64, pool + _INSIDE, 1, "seq_cst")
            if raw.load(i64, pool + _GENERATION, "seq_cst") == generation:
                _work(pool, worker)
            raw.fetch("add", i64, pool + _INSIDE, -1, "seq_cst")
            seen, spins = generation, 0
        elif spins < _SPINS:
            raw.pause()
        else:
            raw.fetch("add", i64, pool + _SLEEPERS, 1, "seq_cst")
            if _is_new(raw.load(i64, pool + _GENERATION, "seq_cst"), seen):
                _wake(pool)
            if (
                platform.read_pipe(raw.extern, raw.load(i64, pool + READ_END), pool + _SCRATCH + THREAD_LIMIT)
                == 0
            ):
                break
            spins = 0


def pool_main(pool: int, worker: int) -> None:
    if worker == 0:
        _dispatch(pool)
    else:
        _serve(pool, worker)

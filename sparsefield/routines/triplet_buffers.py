"""Appending triplets. On the host each thread has a lane: a buffer of its own, cut into runs.

A run is a stretch of consecutive iterations, tagged with its loop's sequence number and its first
iteration, so that sorting the runs restores iteration order whichever threads ran them.
"""

from __future__ import annotations

from typing import NamedTuple

from sparsefield import platform
from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import faults
from sparsefield.routines.pools import MEMORY

# Byte offsets in a builder's header, which opens with a fault record.
TAKEN, LIMIT, ROWS, COLUMNS, VALUES, NUMBA_SEQUENCE, LANES = 256, 264, 272, 280, 288, 296, 384
# Byte offsets in a lane. Its triplets and its runs are each a (start, next, end) of addresses.
TRIPLETS, RUNS, SEQUENCE, ITERATION, OWNER, LANE = 0, 24, 48, 56, 64, 128
START, NEXT, END = 0, 8, 16
RUN = 24
# The first lanes belong to the pool's threads, and the rest to whichever threads Numba runs.
WORKER_LANES, LANE_COUNT = 512, 1024


class Width(NamedTuple):
    """The size of a triplet's value."""

    key: int


WIDTHS = {size: Width(size) for size in (4, 8)}


@cold
def grow(_: None, buffer: int, context: int, site: int, needed: int) -> int:
    """Make room for `needed` more bytes. Returns where they go, or 0 if memory has run out."""
    start = raw.load(i64, buffer + START)
    filled = raw.load(i64, buffer + NEXT) - start
    size = max(2 * filled, filled + needed, 4096)
    moved = raw.extern("realloc", start, size)
    if moved == 0:
        faults.record(None, context, MEMORY, site, size, 0)
        return 0
    if size >= platform.HUGE_FROM:
        platform.advise_pages(raw.extern, moved, size, 1)
    raw.store(i64, buffer + START, moved)
    raw.store(i64, buffer + NEXT, moved + filled)
    raw.store(i64, buffer + END, moved + size)
    return moved + filled


@func
def take(buffer: int, context: int, site: int, size: int) -> int:
    address = raw.load(i64, buffer + NEXT)
    if address + size > raw.load(i64, buffer + END):
        address = grow(None, buffer, context, site, size)
    if address != 0:
        raw.store(i64, buffer + NEXT, address + size)
    return address


@cold
def _open_run(_: None, lane: int, context: int, site: int, sequence: int, iteration: int) -> int:
    filled = raw.load(i64, lane + TRIPLETS + NEXT) - raw.load(i64, lane + TRIPLETS + START)
    run = raw.load(i64, lane + RUNS + NEXT) - RUN
    if run < raw.load(i64, lane + RUNS + START) or raw.load(i64, run + 16) != filled:
        run = take(lane + RUNS, context, site, RUN)
    if run != 0:
        raw.store(i64, run, sequence)
        raw.store(i64, run + 8, iteration)
        raw.store(i64, run + 16, filled)
        raw.store(i64, lane + SEQUENCE, sequence)
    return 0


@hot
def enter(_: None, builder: int, context: int, site: int, worker: int, sequence: int, iteration: int) -> int:
    """A thread's lane, with a run open that `iteration` continues."""
    lane = builder + LANES + worker * LANE
    step = iteration - raw.load(i64, lane + ITERATION)
    if raw.load(i64, lane + SEQUENCE) != sequence or step >> 1 != 0:
        _open_run(None, lane, context, site, sequence, iteration)
    raw.store(i64, lane + ITERATION, iteration)
    return lane


@hot
def enter_by_thread(_: None, builder: int) -> int:
    """The calling thread's lane, found by its identity. 0 if every lane is taken."""
    thread = platform.thread_identity(raw.extern)
    first = (thread >> 12) * 40503 >> 8
    for probe in range(LANE_COUNT - WORKER_LANES):
        worker = WORKER_LANES + (first + probe) % (LANE_COUNT - WORKER_LANES)
        owner = builder + LANES + worker * LANE + OWNER
        if raw.load(i64, owner) == thread or (
            raw.load(i64, owner) == 0 and raw.swap_if(i64, owner, 0, thread) == 0
        ):
            return enter(None, builder, builder, 0, worker, raw.load(i64, builder + NUMBA_SEQUENCE), 0)
    faults.record(None, builder, MEMORY, 0, LANE, 0)
    return 0


@hot
def push(width: Width, lane: int, context: int, site: int, row: int, column: int, bits: int) -> int:
    address = take(lane + TRIPLETS, context, site, 8 + width.key)
    if address != 0:
        raw.store(i32, address, row)
        raw.store(i32, address + 4, column)
        raw.store(static(i64 if width.key == 8 else i32), address + 8, bits)
    return 0


@hot
def push_on_device(width: Width, builder: int, row: int, column: int, bits: int) -> int:
    """The count goes on past the limit, so that `build` can say how many triplets there were."""
    index = raw.claim_in_warp(builder + TAKEN)
    if index < raw.load(i64, builder + LIMIT):
        raw.store(i32, raw.load(i64, builder + ROWS) + 4 * index, row)
        raw.store(i32, raw.load(i64, builder + COLUMNS) + 4 * index, column)
        raw.store(
            static(i64 if width.key == 8 else i32), raw.load(i64, builder + VALUES) + width.key * index, bits
        )
    return 0

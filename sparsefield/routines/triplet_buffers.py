"""Appending triplets. On the host each thread has a lane: a buffer of its own, cut into runs.

A run is a stretch of consecutive iterations, tagged with its loop's sequence number and its first
iteration, so that sorting the runs restores iteration order whichever threads ran them.

A builder may remember the (row, column) keys of its last matrix. A run then guesses where among those it
begins, and for as long as its keys agree it is an *echo*, which stores only values. A wrong guess costs
nothing but the saving: the first key that differs opens a plain run. `triplet_blocks` has a third kind.
"""

from __future__ import annotations

from typing import NamedTuple

from sparsefield import platform
from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import faults
from sparsefield.routines.pools import MEMORY, has_run_out, run_out

# Byte offsets in a builder's header, which opens with a fault record. As a context, it has 296 taken.
TAKEN, LIMIT, ROWS, COLUMNS, VALUES, NUMBA_SEQUENCE, LANES = 256, 264, 272, 280, 288, 344, 384
# On the host: where the remembered keys begin and end, and the same for a table of guides to them. A guide
# is a site, the address of the first key of its loop's iteration 0, and the bytes of keys in an iteration.
KEYS, KEYS_END, GUIDES, GUIDES_END = 304, 312, 320, 328
SIZE = 336  # of a value
WANTS_TRIPLETS = 352  # not 0 if blocks are to be appended as single triplets
GUIDE = 24
# Byte offsets in a lane. Its triplets, runs and blocks' values are each a (start, next, end) of addresses.
TRIPLETS, RUNS, BLOCKS, SEQUENCE, ITERATION, OWNER, LANE = 0, 24, 48, 72, 80, 88, 128
START, NEXT, END = 0, 8, 16
# In an echo, values may go to addresses below ECHO_END, and ECHO_SHIFT leads from one to its key.
ECHO_END, ECHO_SHIFT = 96, 104
# The `shape_code` of the open run if it has blocks; and whether one has had, since iterations last jumped.
SHAPE, HAS_HAD_BLOCKS = 112, 120
# A run is its sequence number, iteration, start in the buffer, first key if it is an echo, site if it begins
# that iteration, and if it has blocks their `shape_code` and the start of their values.
RUN_START, RUN_KEY, RUN_SITE, RUN_SHAPE, RUN_BLOCKS, RUN = 16, 24, 32, 40, 48, 56
NO_SITE = -1
# The first lanes belong to the pool's threads, and the rest to whichever threads Numba runs.
WORKER_LANES, LANE_COUNT = 512, 1024


class Width(NamedTuple):
    """The size of a triplet's value."""

    key: int


WIDTHS = {size: Width(size) for size in (4, 8)}


def shape_code(rows: int, columns: int) -> int:
    return (rows - 1) << 32 | columns - 1


@cold
def grow(_: None, buffer: int, context: int, site: int, needed: int) -> int:
    """Make room for `needed` more bytes. Returns where they go, or 0 if memory has run out."""
    start = raw.load(i64, buffer + START)
    filled = raw.load(i64, buffer + NEXT) - start
    size = max(2 * filled, filled + needed, 4096)
    moved = 0 if has_run_out(context) else raw.extern("realloc", start, size)
    if moved == 0:
        run_out(context, site, size)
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
def _new_run(_: None, lane: int, context: int, site: int, sequence: int, iteration: int) -> int:
    """A plain run's record, or 0 if memory has run out."""
    filled = raw.load(i64, lane + TRIPLETS + NEXT) - raw.load(i64, lane + TRIPLETS + START)
    run = raw.load(i64, lane + RUNS + NEXT) - RUN
    begins = NO_SITE
    if run < raw.load(i64, lane + RUNS + START) or raw.load(i64, run + RUN_START) != filled:
        run = take(lane + RUNS, context, site, RUN)
    else:
        begins = raw.load(i64, run + RUN_SITE)
    if run != 0:
        for position, word in static(enumerate((sequence, iteration, filled, 0, begins, 0, 0))):
            raw.store(i64, run + 8 * position, word)
        raw.store(i64, lane + SEQUENCE, sequence)
        raw.store(i64, lane + ECHO_END, 0)
        raw.store(i64, lane + SHAPE, 0)
    return run


@cold
def continue_run(_: None, lane: int, context: int, site: int) -> int:
    """`_new_run`, in the middle of an iteration."""
    return _new_run(
        None, lane, context, site, raw.load(i64, lane + SEQUENCE), raw.load(i64, lane + ITERATION)
    )


@cold
def _open_run(
    _: None, builder: int, lane: int, context: int, site: int, sequence: int, iteration: int
) -> int:
    run = _new_run(None, lane, context, site, sequence, iteration)
    if run != 0:
        raw.store(i64, run + RUN_SITE, site)
        raw.store(i64, lane + HAS_HAD_BLOCKS, 0)
    guide = raw.load(i64, builder + GUIDES)
    while guide < raw.load(i64, builder + GUIDES_END) and raw.load(i64, guide) != site:
        guide += GUIDE
    if run != 0 and guide < raw.load(i64, builder + GUIDES_END):
        key, size = (
            raw.load(i64, guide + 8) + iteration * raw.load(i64, guide + 16),
            raw.load(i64, builder + SIZE),
        )
        address = raw.load(i64, lane + TRIPLETS + NEXT)
        room = (raw.load(i64, lane + TRIPLETS + END) - address) // 8
        if raw.load(i64, builder + KEYS) <= key and key < raw.load(i64, builder + KEYS_END) and room > 0:
            raw.store(i64, run + RUN_KEY, key)
            raw.store(i64, lane + ECHO_SHIFT, key - address * (8 // size))
            raw.store(
                i64,
                lane + ECHO_END,
                address + min(room, (raw.load(i64, builder + KEYS_END) - key) // 8) * size,
            )
    return 0


@hot
def enter(_: None, builder: int, context: int, site: int, worker: int, sequence: int, iteration: int) -> int:
    """A thread's lane, with a run open that `iteration` continues."""
    lane = builder + LANES + worker * LANE
    step = iteration - raw.load(i64, lane + ITERATION)
    if raw.load(i64, lane + SEQUENCE) != sequence or step >> 1 != 0:
        _open_run(None, builder, lane, context, site, sequence, iteration)
    raw.store(i64, lane + ITERATION, iteration)
    return lane


@hot
def enter_by_thread(_: None, builder: int) -> int:
    """The calling thread's lane, found by its identity. 0 if every lane is taken, or memory has run out."""
    if has_run_out(builder):
        return 0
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


@cold
def _make_way(_: None, lane: int, context: int, site: int, size: int) -> int:
    """End any echo or blocks, and make room for a whole triplet. Returns where it goes, or 0."""
    if raw.load(i64, lane + ECHO_END) != 0:
        continue_run(None, lane, context, site)
    address = 0
    if raw.load(i64, lane + ECHO_END) == 0:
        address = take(lane + TRIPLETS, context, site, size)
    return address


@hot
def echo(width: Width, lane: int, row: int, column: int, bits: int) -> int:
    """Append only the value, if this is the key that the run expects. Returns whether it is."""
    size, kind = static(width.key, i64 if width.key == 8 else i32)
    address = raw.load(i64, lane + TRIPLETS + NEXT)
    if address < raw.load(i64, lane + ECHO_END):
        if raw.load(i64, address * (8 // size) + raw.load(i64, lane + ECHO_SHIFT)) == row | column << 32:
            raw.store(kind, address, bits)
            raw.store(i64, lane + TRIPLETS + NEXT, address + size)
            return 1
    return 0


@hot
def push_whole(width: Width, lane: int, context: int, site: int, row: int, column: int, bits: int) -> int:
    address, size = raw.load(i64, lane + TRIPLETS + NEXT), 8 + width.key
    if raw.load(i64, lane + ECHO_END) == 0 and address + size <= raw.load(i64, lane + TRIPLETS + END):
        raw.store(i64, lane + TRIPLETS + NEXT, address + size)
    else:
        address = _make_way(None, lane, context, site, size)
    if address != 0:
        raw.store(i32, address, row)
        raw.store(i32, address + 4, column)
        raw.store(static(i64 if width.key == 8 else i32), address + 8, bits)
    return 0


@hot
def push(width: Width, lane: int, context: int, site: int, row: int, column: int, bits: int) -> int:
    if echo(width, lane, row, column, bits) == 0:
        push_whole(width, lane, context, site, row, column, bits)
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

"""Pools of equal blocks, addressed by 32-bit ids. These routines run in kernels and in Python.

A pool grows by segments that double and never move. Its records also hold one list of all the ids that it
has ever handed out, PEAK of them: first the COUNT that are in use, then the free ones. While a loop runs
blocks are only taken, so one counter guards the list; `collection` reorders it between loops. A thread that
finds a slot empty first claims it with BUSY and only then takes a block, so that losers take nothing.
"""

from __future__ import annotations

from typing import Any

from sparsefield import platform
from sparsefield.dtypes import i32, i64, u32
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func
from sparsefield.frontend.markers import static
from sparsefield.routines import backgrounds, device_heap, faults, warps
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import (
    BLOCKS,
    CAPACITY,
    COUNT,
    DIRTY,
    FAILED,
    KEY,
    LOCK,
    PEAK,
    RECENT,
    RECORD,
    RECORDS,
    SLOT,
    SPARE,
    STRIPE,
    STRIPE_BYTES,
    STRIPES,
)
from sparsefield.tracing.context import INTERRUPT, OUT_OF_MEMORY
from sparsefield.values.scalar import binary, select

BUSY = 1 << 31
ID_LIMIT = (1 << 31) - 1
MEMORY = faults.KINDS.index("memory")
# How many places a thread takes from the shared counter at once, where threads have counters of their own.
_BATCH = 64
RECENT_BYTES = 1 << 18


def entry_of(block: Any) -> Any:
    """The byte offset of an id's segment in a pool's tables, which go by the id's leading zeros."""
    return 8 * (raw.leading_zeros(block) - 32)


def _margin(size: Any) -> Any:
    """The host reads up to a block past either end of a block in a stencil, and discards what it gets."""
    return 0 if raw.on_device() else (size + 63) // 64 * 64


def _records_start(blocks: Any, size: Any) -> Any:
    return (blocks * size + 63) // 64 * 64 + 2 * _margin(size)


def id_in(slot: Any, ordering: str = "") -> Any:
    """The id in a slot. BUSY has a segment of its own, which like that of 0 is the blank block."""
    return i64(raw.load(u32, slot, ordering))


def is_set(block: Any) -> Any:
    return i32(block) > 0


def record_of(pool: Any, block: Any) -> Any:
    return raw.load(i64, pool + RECORDS + entry_of(block)) + block * RECORD


def open_pool(pool: int, size: int, blank: int, zeros: int) -> None:
    for block in (0, BUSY):
        raw.store(i64, pool + BLOCKS + entry_of(block), blank - block * size)
    raw.store(i64, pool + RECORDS + entry_of(0), zeros)


def unmap_pool(pool: int, size: int) -> None:
    for bits in range(raw.load(i64, pool + CAPACITY).bit_length()):
        start = address_of(pool, size, 1 << bits) - _margin(size)
        platform.unmap_pages(raw.extern, start, _records_start(1 << bits, size) + (RECORD << bits))


def used(pool: Any) -> Any:
    """How many places in the list of ids are in use."""
    return binary("min", raw.load(i64, pool + COUNT), raw.load(i64, pool + CAPACITY))


def id_at(pool: Any, place: Any) -> Any:
    """The id at a place in the pool's list, from 1. One that was never collected is still at its own."""
    return select(place > raw.load(i64, pool + PEAK), place, raw.load(i64, record_of(pool, place) + SPARE))


@func
def address_of(pool: int, size: int, block: int) -> int:
    entry = pool + BLOCKS + entry_of(block)
    base = raw.load(i64, entry)
    if static(raw.on_device()):
        # A multiprocessor may have cached the table before another one added this segment.
        if base == 0:
            base = raw.load(i64, entry, "acquire")
    return base + block * size


@func
def _reserve(tree: int, size: int, is_filled: int) -> int:
    if static(raw.on_device()):
        # What is left must still hold the blocks' listing.
        return device_heap.carve(None, tree, size, size // 8)
    start = max(platform.map_pages(raw.extern, size), 0)
    if start != 0 and size >= platform.HUGE_FROM:
        platform.advise_pages(raw.extern, start, size, is_filled)
    return start


@func
def _grow(tree: int, pool: int, size: int, is_filled: int) -> None:
    first, start = raw.load(i64, pool + CAPACITY, "acquire") + 1, 0
    if first < ID_LIMIT:
        start = _reserve(tree, _records_start(first, size) + first * RECORD, is_filled)
    # Read again, so that it holds none of a device's registers meanwhile.
    first = raw.load(i64, pool + CAPACITY, "acquire") + 1
    records = _records_start(first, size)
    if start == 0:
        raw.store(i64, tree + DIRTY, 1)
        raw.store(i64, pool + FAILED, records + first * RECORD, "release")
    else:
        raw.store(i64, pool + BLOCKS + entry_of(first), start + _margin(size) - first * size)
        raw.store(i64, pool + RECORDS + entry_of(first), start + records - first * RECORD)
        raw.store(i64, pool + CAPACITY, 2 * first - 1, "release")


@func
def _lacks(pool: int, block: int) -> Any:
    return block > raw.load(i64, pool + CAPACITY, "acquire") and raw.load(i64, pool + FAILED, "acquire") == 0


@func
def is_striped(pool: int) -> Any:
    return raw.load(i64, pool + STRIPES) != 0 and raw.load(i64, pool + CAPACITY, "monotonic") > 64 * _BATCH


@func
def _next_place(pool: int) -> int:
    """What a thread leaves of its batch looks like dead blocks, and comes back at the next collection."""
    if static(not raw.on_device()):
        if is_striped(pool):
            stripes, thread = raw.load(i64, pool + STRIPES), platform.thread_identity(raw.extern)
            stripe = stripes + (thread * -0x61C8864680B583EB >> 40 & STRIPE_BYTES - STRIPE)
            # A stripe is the last place of a batch, above the count of those that are left.
            batch = raw.fetch("and", i64, stripe, 0)
            if batch & 255 == 0:
                batch = raw.fetch("add", i64, pool + COUNT, _BATCH) + _BATCH << 8 | _BATCH
            raw.store(i64, stripe, batch - 1, "monotonic")
            return (batch >> 8) - (batch & 255) + 1
    return raw.fetch("add", i64, pool + COUNT, 1) + 1


@func
def _take(tree: int, pool: int, size: int, holds_data: int) -> int:
    """The id of a block of zeros, or 0 if memory has run out."""
    place = _next_place(pool)
    while _lacks(pool, place):
        if raw.load(i64, pool + LOCK, "monotonic") == 0 and raw.swap_if(i64, pool + LOCK, 0, 1) == 0:
            if _lacks(pool, place):
                _grow(tree, pool, size, holds_data)
            raw.store(i64, pool + LOCK, 0, "release")
        else:
            raw.pause()
    if place > raw.load(i64, pool + CAPACITY, "acquire"):
        return 0
    if place > raw.load(i64, pool + PEAK):
        return place
    block = raw.load(i64, record_of(pool, place) + SPARE)
    # The host clears a block just before it is written, while the device has done so already.
    if static(not raw.on_device()):
        raw.zero(address_of(pool, size, block), size * holds_data)
    return block


@func
def _recent_entry(tree: int, slot: int) -> int:
    """Where the id that a slot was last given is noted. 0 unless blocks are waiting for a collection."""
    if static(raw.on_device()):
        return 0
    if raw.load(i64, tree + DIRTY, "monotonic") == 0:
        return 0
    return raw.load(i64, tree + RECENT) + 4 * ((slot >> 2) % (RECENT_BYTES // 4 - 15))


@func
def _take_for(slot: int, tree: int, pool: int, size: int, holds_data: int) -> int:
    """A cell that is emptied and filled again and again within one loop gets its own block back."""
    entry = _recent_entry(tree, slot)
    if entry != 0:
        earlier = i64(raw.load(i32, entry, "monotonic"))
        if 0 < earlier <= raw.load(i64, pool + CAPACITY, "acquire"):
            if raw.load(i64, record_of(pool, earlier) + SLOT) == slot:
                raw.zero(address_of(pool, size, earlier), size)
                return earlier
    block = _take(tree, pool, size, holds_data)
    if entry != 0:
        raw.store(i32, entry, block, "monotonic")
    return block


@func
def run_out(context: int, site: int, refused: int) -> None:
    """Record that this many bytes were refused, and on the host stop the kernel's loops."""
    faults.record(None, context, MEMORY, site, refused, raw.on_device())
    if static(not raw.on_device()):
        raw.store(i64, context + INTERRUPT, OUT_OF_MEMORY, "monotonic")


def has_run_out(context: Any) -> Any:
    """Loops that cannot be stopped ask this before they try again, since a refusal is slow."""
    return raw.load(i64, context, "monotonic") == MEMORY


@cold
def fill_slot(
    painter: Level | None,
    tree: int,
    context: int,
    site: int,
    slot: int,
    key: int,
    pool: int,
    size: int,
    holds_data: int,
    *stamp: int,
) -> int:
    """The address of the block in `slot`, which is given one if it is empty. 0 if memory has run out.

    A new block starts with the words `stamp` or the backgrounds of `painter`, which are there before any
    other thread can see the block. In a warp, one lane for each slot goes first, and the others then find it
    filled.
    """
    address = 0
    if static(warps.exist()):
        lanes = warps.arrived()
        is_first = warps.lowest(warps.alike(lanes, slot)) == warps.lane()
        for turn in range(2):
            if is_first == (turn == 0):
                address = _fill_slot(painter, tree, context, site, slot, key, pool, size, holds_data, stamp)
            warps.meet(lanes)
    else:
        address = _fill_slot(painter, tree, context, site, slot, key, pool, size, holds_data, stamp)
    return address


@func
def _fill_slot(
    painter: Level | None, tree: int, context: int, site: int, slot: int, key: int, pool: int, size: int,
    holds_data: int, stamp: Any,
) -> int:  # fmt: skip
    block = i64(raw.load(i32, slot, "acquire"))
    while block <= 0:
        if block == 0 and raw.swap_if(i32, slot, 0, BUSY) == 0:
            block = _take_for(slot, tree, pool, size, holds_data)
            if block != 0:
                raw.store(i64, record_of(pool, block) + SLOT, slot)
                raw.store(i64, record_of(pool, block) + KEY, key)
                if static(painter is not None):
                    backgrounds.wipe(painter, tree, address_of(pool, size, block), size)  # type: ignore[arg-type]
                for position, word in static(enumerate(stamp)):
                    raw.store(i64, address_of(pool, size, block) + 8 * position, word)
            raw.store(i32, slot, block, "release")
            if block == 0:
                run_out(context, site, raw.load(i64, pool + FAILED, "acquire"))
                return 0
        else:
            raw.pause()
            block = i64(raw.load(i32, slot, "acquire"))
    return address_of(pool, size, block)

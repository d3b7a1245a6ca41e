"""Returning unreachable blocks to their pools, between loops. The cost follows the blocks in use.

A block is live if looking up the coordinates in its record, from the root, leads back to its id.
So deactivating a cell frees everything under it without a walk, and a thread that was still
writing to a block when it was unlinked cannot spoil the block's next use by another cell.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold, func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import (
    COUNT,
    DEAD,
    DIRTY,
    EMPTIED,
    FAILED,
    FREED,
    IDLE,
    PEAK,
    POOL,
    RECORD,
    RESIDENT,
    SLOT,
    SPARE,
    STRIPE_BYTES,
    STRIPES,
)
from sparsefield.routines.pools import id_at, is_striped, record_of, used

# How many blocks one thread looks at together.
_SHARE = 1024
# A pool gives memory back once this many collections in a row have found over 3/4 and this much of it idle.
PATIENCE, IDLE_BYTES = 3, 16 << 20
# As the count of freed blocks, it makes a trim due at once.
_MANY = 1 << 50


@func
def release(level: Level, tree: int, chunk: int, block: int) -> Any:
    """Clear a dead block's id from the block that held it, which leaves tables of ids all zero.

    Gives whether the block was in use until now.
    """
    record = record_of(tree + level.pool + chunk * POOL, block)
    slot = raw.load(i64, record + SLOT)
    if slot != 0:
        if raw.load(i32, slot) == block:
            raw.store(i32, slot, 0)
        raw.store(i64, record + SLOT, 0)
    return slot != 0


@func
def _sweep(level: Level, tree: int, chunk: int, share: int) -> None:
    pool, dead = tree + level.pool + chunk * POOL, 0
    for place in range(share * _SHARE + 1, min((share + 1) * _SHARE, used(pool)) + 1):
        block = id_at(pool, place)
        raw.store(i64, record_of(pool, place) + SPARE, block)
        if not level.kind.survives(level, tree, chunk, block):
            release(level, tree, chunk, block)
            dead += 1
    if dead != 0:
        raw.fetch("add", i64, pool + DEAD, dead)


@func
def _sort_ids(pool: int, live: int) -> None:
    """Put the live ids first, each kind in order, so that neighbours in time are neighbours in memory."""
    first, second = 0, live
    for block in range(1, raw.load(i64, pool + PEAK) + 1):
        is_live = i64(raw.load(i64, record_of(pool, block) + SLOT) != 0)
        first, second = first + is_live, second + 1 - is_live
        raw.store(i64, record_of(pool, first if is_live else second) + SPARE, block)


@func
def _partition_ids(pool: int, taken: int) -> None:
    """Put the live ids first, and look at none that was free already."""
    front = 0
    for place in range(1, taken + 1):
        block = id_at(pool, place)
        if raw.load(i64, record_of(pool, block) + SLOT) != 0:
            front += 1
            raw.store(i64, record_of(pool, place) + SPARE, id_at(pool, front))
            raw.store(i64, record_of(pool, front) + SPARE, block)


def is_mostly_idle(taken: Any, resident: Any, size: Any) -> Any:
    return (4 * taken < resident) & ((resident - taken) * (size + RECORD) > IDLE_BYTES)


@cold
def _reopen(_: None, tree: int, pool: int, size: int) -> int:
    taken, dead = used(pool), raw.load(i64, pool + DEAD)
    raw.store(i64, pool + PEAK, max(raw.load(i64, pool + PEAK), taken))
    if 0 < dead < taken:
        if 4 * taken >= raw.load(i64, pool + PEAK):
            _sort_ids(pool, taken - dead)
        else:
            _partition_ids(pool, taken)
    raw.store(i64, pool + COUNT, taken - dead)
    raw.store(i64, pool + DEAD, 0)
    raw.store(i64, pool + FAILED, 0)
    if is_striped(pool):
        raw.zero(raw.load(i64, pool + STRIPES), STRIPE_BYTES)
    resident, idle = max(raw.load(i64, pool + RESIDENT), taken), 0
    if is_mostly_idle(taken, resident, size):
        idle = raw.load(i64, pool + IDLE) + 1
    elif is_mostly_idle(taken - dead, resident, size):
        raw.store(i64, tree + EMPTIED, 1)
    raw.store(i64, pool + RESIDENT, resident)
    raw.store(i64, pool + IDLE, idle)
    raw.store(i64, tree + FREED, _MANY if idle >= PATIENCE else raw.load(i64, tree + FREED) + dead)
    return 0


@func
def _collect(root: Level, tree: int, spread: Any) -> None:
    for level in static(root.layout.pooled):
        most = 0
        for chunk in range(len(level.pools)):
            most = max(most, used(tree + level.pool + chunk * POOL))
        for pools in static(level.kind.collection_rounds(level)):
            for share in spread((most + _SHARE - 1) // _SHARE):
                for chunk in range(pools.start, pools.stop):
                    _sweep(level, tree, chunk, share)
        for chunk in range(len(level.pools)):
            _reopen(None, tree, tree + level.pool + chunk * POOL, level.block_sizes[chunk])
    raw.store(i64, tree + DIRTY, 0)


def collect_serially(root: Level, tree: int) -> None:
    _collect(root, tree, range)


def collect_on_host(root: Level, tree: int) -> None:
    _collect(root, tree, parallel)

"""Returning unreachable blocks to their pools, between loops.

A block is live if looking up the coordinates in its record, from the root, leads back to its id.
So deactivating a cell frees everything under it without a walk, and a thread that was still
writing to a block when it was unlinked cannot spoil the block's next use.
"""

from __future__ import annotations

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import COUNT, DIRTY, FAILED, FREE, POOL, SLOT, SPARE
from sparsefield.routines.pools import address_of, record_of, used


@func
def _release(level: Level, tree: int, chunk: int, block: int) -> None:
    """Clear a dead block's id from the block that held it, which leaves tables of ids all zero."""
    pool = tree + level.pool + chunk * POOL
    record = record_of(pool, block)
    slot = raw.load(i64, record + SLOT)
    if slot != 0:
        if raw.load(i32, slot) == block:
            raw.store(i32, slot, 0)
        raw.store(i64, record + SLOT, 0)
        if static(raw.on_device() and (not level.holds_only_ids or len(level.pools) > 1)):
            size = level.block_sizes[chunk]
            raw.zero(address_of(pool, size, block), size)


@func
def _reopen(pool: int) -> None:
    raw.store(i64, pool + COUNT, used(pool))
    raw.store(i64, pool + FAILED, 0)
    raw.store(i64, pool + FREE, 0)


def collect_serially(root: Level, tree: int) -> None:
    """Stack the free ids so that the lowest is taken first."""
    for level in static(root.layout.pooled):
        for chunk in range(len(level.pools)):
            pool = tree + level.pool + chunk * POOL
            _reopen(pool)
            free = 0
            for block in range(used(pool), 0, -1):
                if not level.kind.survives(level, tree, chunk, block):
                    _release(level, tree, chunk, block)
                    free += 1
                    raw.store(i64, record_of(pool, free) + SPARE, block)
            raw.store(i64, pool + FREE, free)
    raw.store(i64, tree + DIRTY, 0)


def collect_in_parallel(root: Level, tree: int) -> None:
    is_dirty = raw.load(i64, tree + DIRTY) != 0
    for level in static(root.layout.pooled):
        most = 0
        if is_dirty:
            for chunk in range(len(level.pools)):
                _reopen(tree + level.pool + chunk * POOL)
                most = max(most, used(tree + level.pool + chunk * POOL))
        raw.store(i64, tree + DIRTY, 0)
        for pools in static(level.kind.collection_rounds(level)):
            for index in parallel(most):
                for chunk in range(pools.start, pools.stop):
                    pool = tree + level.pool + chunk * POOL
                    if index < used(pool) and not level.kind.survives(level, tree, chunk, index + 1):
                        _release(level, tree, chunk, index + 1)
                        raw.store(i64, record_of(pool, raw.claim_in_warp(pool + FREE) + 1) + SPARE, index + 1)

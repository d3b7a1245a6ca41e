"""`collection` on the device. Live ids are put from the front and free ones from the back, in any order.

A free block holds zeros. The thread that finds a small one dead wipes it, and warps share the large ones.
"""

from __future__ import annotations

from math import gcd
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import parallel, static
from sparsefield.routines.collection import release
from sparsefield.routines.device_limits import WARP
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import COUNT, DEAD, DIRTY, FAILED, PEAK, POOL, SLOT, SPARE
from sparsefield.routines.pools import address_of, record_of, used

# The bytes that one thread wipes alone.
_SMALL = 256
# A warp wipes a piece of a large block, in this many stores of each lane.
_STORES = 64
# In place of a slot's address: the block has died in the latest collection, and is large.
_TO_WIPE = 1


def _needs_wiping(level: Level) -> bool:
    """A table of ids is cleared by the release of the blocks in it."""
    return not level.holds_only_ids or len(level.pools) > 1


def _has_large_blocks(level: Level) -> bool:
    return _needs_wiping(level) and max(level.block_sizes) > _SMALL


def _store_bytes(level: Level) -> int:
    return gcd(16, *[size for size in level.block_sizes if size > _SMALL])


def _pieces(level: Level) -> tuple[int, ...]:
    """Of a block of each pool."""
    piece = WARP * _STORES * _store_bytes(level)
    return tuple(-(-size // piece) if size > _SMALL else 0 for size in level.block_sizes)


@func
def _free(level: Level, tree: int, chunk: int, block: int) -> None:
    pool, size = tree + level.pool + chunk * POOL, level.block_sizes[chunk]
    if release(level, tree, chunk, block):
        if static(_needs_wiping(level)):
            if size > _SMALL:
                raw.store(i64, record_of(pool, block) + SLOT, _TO_WIPE)
            else:
                raw.zero(address_of(pool, size, block), size)


@func
def _sweep(level: Level, tree: int, chunk: int, block: int) -> None:
    pool, place = tree + level.pool + chunk * POOL, 0
    if block <= raw.load(i64, pool + PEAK):
        if raw.load(i64, record_of(pool, block) + SLOT) == _TO_WIPE:
            raw.store(i64, record_of(pool, block) + SLOT, 0)
        if level.kind.survives(level, tree, chunk, block):
            place = raw.claim_in_warp(pool + COUNT) + 1
        else:
            _free(level, tree, chunk, block)
            place = raw.load(i64, pool + PEAK) - raw.claim_in_warp(pool + DEAD)
        raw.store(i64, record_of(pool, place) + SPARE, block)


@func
def _free_pieces(level: Level, tree: int, chunk: int) -> Any:
    return raw.load(i64, tree + level.pool + chunk * POOL + DEAD) * _pieces(level)[chunk]


@func
def _wipe(level: Level, tree: int, piece: int, lane: int) -> None:
    """The pieces of the free blocks of all pools are numbered through, from the last pool."""
    chunk, width = len(level.pools) - 1, static(_store_bytes(level))
    while chunk > 0 and piece >= _free_pieces(level, tree, chunk):
        piece, chunk = piece - _free_pieces(level, tree, chunk), chunk - 1
    pool, size, each = tree + level.pool + chunk * POOL, level.block_sizes[chunk], _pieces(level)[chunk]
    block = raw.load(i64, record_of(pool, raw.load(i64, pool + PEAK) - piece // each) + SPARE)
    if raw.load(i64, record_of(pool, block) + SLOT) == _TO_WIPE:
        first, start = (piece % each * _STORES * WARP + lane) * width, address_of(pool, size, block) & -width
        if first + (_STORES - 1) * WARP * width < size:
            for store in static(range(_STORES)):
                raw.zero(start + first + store * WARP * width, width)
        else:
            for distance in range(first, size, WARP * width):
                raw.zero(start + distance & -width, width)


def collect_in_parallel(root: Level, tree: int) -> None:
    is_dirty = raw.load(i64, tree + DIRTY) != 0
    for level in static(root.layout.pooled):
        most = 0
        if is_dirty:
            for chunk in range(len(level.pools)):
                pool = tree + level.pool + chunk * POOL
                raw.store(i64, pool + PEAK, max(raw.load(i64, pool + PEAK), used(pool)))
                for word in static((COUNT, DEAD, FAILED)):
                    raw.store(i64, pool + word, 0)
                most = max(most, raw.load(i64, pool + PEAK))
        raw.store(i64, tree + DIRTY, 0)
        for pools in static(level.kind.collection_rounds(level)):
            for index in parallel(most * len(pools)):
                _sweep(level, tree, pools.start + index // most, index % most + 1)
    for level in static(filter(_has_large_blocks, root.layout.pooled)):
        pieces = 0
        for chunk in range(len(level.pools) if is_dirty else 0):
            pieces += _free_pieces(level, tree, chunk)
        for index in parallel(pieces * WARP):
            _wipe(level, tree, index // WARP, index % WARP)

"""Where each part of a tree lies in memory. Code is generated from this, never from an instance.

A tree is one mapping: a header, the pools of its levels, the
root's cell, and a block of zeros. A level's *container* lies inside its parent's cell; each file in
`kinds` says what it holds.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from sparsefield.routines.kinds import KINDS
from sparsefield.routines.level import Level, Place
from sparsefield.routines.offsets import HEADER, LISTING, POOL
from sparsefield.values.positions import align

DEPTH_LIMIT = 32
BYTE_LIMIT = 1 << 46
TOO_LARGE = "a block of over 64 TiB cannot be addressed; split it with pointer nodes, or use a smaller shape"


class Layout:
    """The levels and places of one tree, numbered parents first, in the order declared."""

    kinds = KINDS

    def __init__(self, signature: tuple[Any, ...]) -> None:
        self.signature = signature
        self.levels: list[Level] = []
        self.places: list[Place] = []
        top = Level(self, None, ("dense", (), 0, (signature,)))
        end = HEADER
        for level in self.levels:
            if level.kind.is_sparse:
                level.listing, level.pool = end, end + LISTING
                end = level.pool + POOL * len(level.pools)
        self.is_dense = end == HEADER
        self.pooled = [level for level in self.levels if level.pools]
        self.root = align(end, 64)
        # Like every block, the zeros have a block's worth of readable memory on either side.
        largest = max((max(level.block_sizes) for level in self.pooled if level.kind.has_blocks), default=0)
        self.zeros = align(self.root + top.cell_size + largest, 64)
        self.size = self.zeros + 2 * largest
        if max([self.size, *(size for level in self.pooled for _, size in level.pools)]) > BYTE_LIMIT:
            raise ValueError(TOO_LARGE)


@lru_cache(maxsize=1024)
def layout_of(signature: tuple[Any, ...]) -> Layout:
    return Layout(signature)

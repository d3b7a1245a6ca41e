"""Telling a tree that was emptied for good from one that is about to be filled again.

Only launches can tell, and most never reach Python. So once a collection has left a large pool mostly free,
the tree asks for attention at each launch, until the pool has filled again or has waited long enough.
"""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.routines.collection import is_mostly_idle
from sparsefield.routines.layout import Layout
from sparsefield.routines.offsets import COUNT, RESIDENT
from sparsefield.runtime.memory import host

_FIRST_PATIENCE = 6


def idle_pools(layout: Layout, tree: int) -> list[tuple[int, int]]:
    """The address and the block size of each pool whose memory is mostly free."""
    pools = [(tree + pool, size) for level in layout.pooled for pool, size in level.pools]
    return [
        (pool, size)
        for pool, size in pools
        if is_mostly_idle(host.load(i64, pool + COUNT), host.load(i64, pool + RESIDENT), size)
    ]


class Wait:
    """It is twice as long after each time that it ran out, so a step that does refill soon pays no more."""

    def __init__(self) -> None:
        self.is_on, self._patience, self._looks, self._taken = False, _FIRST_PATIENCE, 0, 0

    def begin(self, pools: list[tuple[int, int]]) -> None:
        self.is_on, self._looks, self._taken = bool(pools), 0, _taken(pools)

    def is_over(self, pools: list[tuple[int, int]]) -> bool:
        """Count one more look at the idle pools, unless they have grown since the last."""
        before, self._taken = self._taken, _taken(pools)
        self._looks += self._taken <= before
        is_over = bool(pools) and self._looks >= self._patience
        self.is_on = bool(pools) and not is_over
        self._patience *= 2 if is_over else 1
        return is_over


def _taken(pools: list[tuple[int, int]]) -> int:
    return sum(host.load(i64, pool + COUNT) for pool, _ in pools)

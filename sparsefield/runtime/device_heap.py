"""The device memory that holds the blocks and listings of every sparse tree, within one limit.

A kernel cannot ask the driver for memory, so the heap holds ahead of time what its trees could come to need,
up to the limit. Trees take from it as they grow (see `routines.device_heap`), and it gets all that back when
they go. Slabs that are wholly free return to CuPy.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.routines import offsets
from sparsefield.routines.device_heap import ACCOUNT, ALIGNMENT, LOG, LOG_ROOM, LOGGED, RANGES
from sparsefield.routines.layout import Layout
from sparsefield.values.positions import align

# Kernels see this many free ranges. Where there are more, the smallest wait on the host.
_TABLE_ROOM = 1023
# Everything that is carved doubles from one time to the next: pools, listings and batches to lend.
_DOUBLINGS = 40
# For a loop that empties and fills cells again and again, whose old blocks wait until it has ended.
_SLACK = 64 << 20
Range = tuple[int, int]


@dataclass
class _Account:
    """`borrowers` is how many threads may hold a listing of their own at once."""

    record: Any
    address: int
    blocks: int
    lists: int
    borrowers: int = 0

    @property
    def most(self) -> int:
        return self.blocks + self.lists + 4 * self.borrowers * (self.lists + 4096)


def _most_bytes(layout: Layout, limit: int) -> tuple[int, int]:
    """For blocks, and for listings. Both grow by doubling, and deactivated blocks wait for a collection."""
    blocks = items = 0
    for level in layout.levels:
        for _, size in level.pools:
            blocks += 4 * level.kind.most_blocks(level) * (size + offsets.RECORD) + 8192
        if level.kind.is_sparse:
            items += level.kind.most_items(level, limit) + 64
    return blocks, 4 * offsets.ITEM * items


def _joined(ranges: Iterable[Range], slabs: Iterable[int]) -> list[Range]:
    """Neighbours as one range, except where the second begins a slab."""
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and joined[-1][1] == start and start not in slabs:
            joined[-1] = joined[-1][0], end
        elif start < end:
            joined.append((start, end))
    return joined


class Heap:
    """Its methods are called with `launching` held. A tree that goes only leaves its number in `retired`."""

    def __init__(self, memory: Any) -> None:
        self.memory, self.limit = memory, 0
        self.retired: list[int] = []
        self._accounts: dict[int, _Account] = {}
        self._slabs: dict[int, Any] = {}
        self._hidden: list[Range] = []
        self._table, self._address = memory.reserve(16 * (_TABLE_ROOM + 1), is_filled=False)

    @property
    def size(self) -> int:
        return sum(slab.nbytes for slab in self._slabs.values())

    def admit(self, tree: Any, address: int) -> Any:
        """Open an account for the tree at `address`. Returns what to call when the tree is destroyed."""
        layout, self.limit = tree.layout, self.memory.arena_limit(tree.settings)
        room = _DOUBLINGS * (sum(len(level.pools) + 1 for level in layout.levels) + _DOUBLINGS)
        record, start = self.memory.reserve(LOG + 16 * room, is_filled=False)
        for place, value in ((start + RANGES, self._address), (start + LOG_ROOM, room)):
            self.memory.store(i64, place, value)
        self.memory.store(i64, address + ACCOUNT, start)
        retire = weakref.finalize(tree, self.retired.append, tree.serial)
        retire.atexit = False
        self._accounts[tree.serial] = _Account(record, start, *_most_bytes(layout, self.limit))
        self.balance()
        return retire

    def expect_borrowers(self, trees: Iterable[Any], threads: int) -> None:
        accounts = [self._accounts[tree.serial] for tree in trees if tree.serial in self._accounts]
        if short := [account for account in accounts if account.borrowers < threads]:
            for account in short:
                account.borrowers = threads
            self.balance()

    def balance(self) -> None:
        """Take back the memory of trees that have gone, and hold what the others may need."""
        table = self.memory.fetch(self._address, (_TABLE_ROOM + 1, 2), np.int64)
        free = self._hidden + [(start, end) for start, end in table[1 : 1 + table[0, 0]].tolist()]
        free = self._reclaimed(free) if self.retired else free
        try:
            free += self._grow()
        finally:
            self._publish(free)

    def _reclaimed(self, free: list[Range]) -> list[Range]:
        returned: list[Range] = []
        while self.retired:
            returned += self._carved(self._accounts.pop(self.retired.pop()))
        free = _joined(free + returned, self._slabs)
        whole = {(start, start + slab.nbytes) for start, slab in self._slabs.items()}.intersection(free)
        for start, _ in whole:
            del self._slabs[start]
        for start, end in returned:
            if not any(low <= start < high for low, high in whole):
                self.memory.zero(start, end - start)
        return [span for span in free if span not in whole]

    def _carved(self, account: _Account) -> list[Range]:
        words = self.memory.fetch(account.address, account.record.nbytes // 8, np.int64)
        log = words[LOG // 8 :].reshape(-1, 2)[: words[LOGGED // 8]]
        return [(start, start + size) for start, size in log.tolist()]

    def _grow(self) -> list[Range]:
        most = align(sum(account.most for account in self._accounts.values()), ALIGNMENT)
        size = (min(most and most + _SLACK, self.limit) - self.size) // ALIGNMENT * ALIGNMENT
        if size <= 0:
            return []
        try:
            slab, start = self.memory.reserve(size, is_filled=False)
        except MemoryError as error:
            raise MemoryError(
                f"the device has no room for {size:,} bytes of sparse blocks; lower device_memory_GB in init"
            ) from error
        self._slabs[start] = slab
        return [(start, start + size)]

    def _publish(self, free: list[Range]) -> None:
        """Smallest first, so that the first range that fits is the closest fit."""
        free.sort(key=lambda span: span[1] - span[0])
        self._hidden, shown = free[:-_TABLE_ROOM], free[-_TABLE_ROOM:]
        self.memory.send(self._address, np.array([(len(shown), 0), *shown], np.int64))

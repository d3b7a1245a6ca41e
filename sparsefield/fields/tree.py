"""One child of the root with everything under it: its description, and its memory once it is used."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.frontend import raw
from sparsefield.routines import faults, offsets
from sparsefield.routines.kinds import KINDS
from sparsefield.routines.layout import Layout, layout_of
from sparsefield.routines.level import Level
from sparsefield.routines.pools import open_pool, unmap_pool
from sparsefield.runtime.backend import launching, living, memory_for
from sparsefield.runtime.memory import host
from sparsefield.settings import current
from sparsefield.tracing.buffers import watched
from sparsefield.values.positions import align

_serial_numbers = itertools.count()
# How many blocks are freed before large tables are first looked at for pages to give back.
_FIRST_TRIM = 4096


class Declaration:
    """A node or a place as declared. It points only downwards, so dropping a tree frees it at once."""

    def __init__(self, kind: str, split: tuple[tuple[int, int], ...] = (), chunk: int = 0) -> None:
        self.kind, self.split, self.chunk = kind, split, chunk
        self.dtype: DataType | None = None
        self.name = ""
        self.children: list[Declaration] = []
        self.number = -1

    @property
    def is_list(self) -> bool:
        return self.kind in KINDS and KINDS[self.kind].is_list

    def signature(self) -> Any:
        if self.dtype is not None:
            return self.dtype.name
        return self.kind, self.split, self.chunk, tuple(child.signature() for child in self.children)

    def assign_numbers(self, levels: Any, places: Any) -> None:
        self.number = next(levels if self.dtype is None else places)
        for child in self.children:
            child.assign_numbers(levels, places)


def _unmap_segments(layout: Layout, address: int, keep_mapped: Any) -> None:
    for level in layout.levels:
        if level.listing:
            host.extern("free", host.load(i64, address + level.listing + offsets.ITEMS))
        for pool, size in level.pools:
            with raw.interpreting(host):
                unmap_pool(address + pool, size)


def _arenas(layout: Layout, limit: int) -> tuple[int, int]:
    """Bytes on the device for blocks, and for listings of as many blocks as those bytes can hold.

    Pools and listings grow by doubling, and deactivated blocks wait for a collection; hence the factors.
    """
    blocks = items = 0
    for level in layout.levels:
        blocks += sum(
            4 * level.kind.most_blocks(level) * (size + offsets.RECORD) + 8192 for _, size in level.pools
        )
        if level.kind.is_sparse:
            items += level.kind.most_items(level, limit) + 64
    return align(min(blocks, limit), 256), align(64 * items, 256)


class Tree:
    """`needs_attention` tells a launch to call `check` and `collect` first; it is set rarely."""

    def __init__(self, top: Declaration) -> None:
        self.top, self.serial = top, next(_serial_numbers)
        self.settings = current()
        self.memory = memory_for(self.settings)
        self.bytes: Any = None
        self.start = self.address = 0
        self.is_frozen = self.is_destroyed = self.is_exposed = self.needs_attention = False
        self.listed: set[int] = set()
        self.views: dict[Any, Any] = {}
        # Python's writes since it last collected.
        self.changes = 0
        self._release: Any = None
        self._until_trim = _FIRST_TRIM
        # Objects in Numba that hold the address, and so delay the release of a destroyed tree.
        self.borrowers: weakref.WeakSet[Any] = weakref.WeakSet()
        living.add(self)

    @property
    def span(self) -> tuple[int, int]:
        """The addresses that a view of a dense field can lie between."""
        return (0, 0) if self.is_destroyed else (self.address, self.address + self.layout.size)

    def check(self) -> None:
        """Raise if the tree is gone, or if a fault from Numba's `prange` is waiting on it."""
        if self.is_destroyed:
            raise RuntimeError("this field was destroyed, by destroy(), init() or reset(); declare it again")
        if self.is_exposed:
            self.listed.clear()
            self.raise_fault()

    def raise_fault(self) -> None:
        error = self.take_fault()
        if error is not None:
            raise error

    def take_fault(self, name: str = "the field") -> Exception | None:
        if self.is_destroyed or not self.memory.load(i64, self.address):
            return None
        words = [self.memory.load(i64, self.address + 8 * word) for word in range(faults.WORDS)]
        self.memory.store(i64, self.address, 0)
        self.collect()
        return faults.exception(words, name)

    def ready(self) -> Tree:
        """Fix the layout and reserve the memory, if that has not happened yet."""
        if self.needs_attention:
            self.check()
        if not self.address:
            with launching:
                if not self.address:
                    self._materialise()
        return self

    def _materialise(self) -> None:
        self.layout = layout = layout_of(self.top.signature())
        self.top.assign_numbers(itertools.count(1), itertools.count())
        arena = lists = 0
        if self.memory.on_device and not layout.is_dense:
            arena, lists = _arenas(layout, self.memory.arena_limit(self.settings))
        # Equal indices of different fields should not compete for the same cache sets.
        self.start = offsets.MARGIN + -layout.root % 256 + 256 * (self.serial * 5 % 16)
        end = align(self.start + layout.size + offsets.MARGIN, 256)
        self.bytes, base = self.memory.reserve(end + arena + lists, is_filled=not layout.pooled)
        address = base + self.start
        for level in layout.pooled:
            for pool, size in level.pools:
                with raw.interpreting(self.memory):
                    open_pool(address + pool, size, address + layout.zeros)
        if lists:
            bounds = base + end, base + end + arena, base + end + arena, base + end + arena + lists
            for word, bound in enumerate(bounds):
                self.memory.store(i64, address + offsets.BLOCK_ARENA + 8 * word, bound)
        elif not layout.is_dense:
            self._release = weakref.finalize(self, _unmap_segments, layout, address, self.bytes)
            self._release.atexit = False
        self.is_frozen, self.address = True, address

    def destroy(self) -> None:
        with launching:
            if self._release is not None and not self.borrowers:
                self._release()
            self.is_destroyed = self.needs_attention = True
            self.bytes = self.bytes if self.borrowers else None
            self.views.clear()
            watched.discard(self)

    def interpret(self) -> int:
        """Point the interpreted routines at this tree's memory, and return its address."""
        raw.using(self.ready().memory)
        return self.address

    def collect(self) -> None:
        """Return the blocks that deactivation has unlinked to their pools."""
        self.needs_attention = self.is_exposed or self.is_destroyed
        if self.layout.pooled and (self.memory.on_device or host.load(i64, self.address + offsets.DIRTY)):
            from sparsefield.fields.upkeep import collect

            spare = self._spare_blocks()
            collect(self)
            self._until_trim -= self._spare_blocks() - spare
            if self._until_trim <= 0:
                from sparsefield.fields.trimming import trim

                self._until_trim = trim(self.layout, self.address)

    def _spare_blocks(self) -> int:
        """How many of the pointers' blocks are free. On the device, where nothing is trimmed, none count."""
        pointers = [] if self.memory.on_device else [v for v in self.layout.pooled if v.kind.has_blocks]
        return sum(max(host.load(i64, self.address + level.pool + offsets.FREE), 0) for level in pointers)

    def list_active(self, level: Level, site: int) -> None:
        """Bring a level's listing up to date."""
        if self.is_exposed or level.number not in self.listed:
            from sparsefield.fields.upkeep import list_active

            list_active(self, level, site)
            self.listed.add(level.number)

    def prepare_listing(self, number: int) -> None:
        from sparsefield.fields.upkeep import prepare_listing

        prepare_listing(self, self.layout.levels[number])

    def __reduce__(self) -> tuple[Any, ...]:
        from sparsefield.fields.pickling import reduce_tree

        return reduce_tree(self)

"""The container is a 32-bit block id for each cell. Id 0 is the blank block: zeros, or backgrounds."""

from __future__ import annotations

from math import prod
from typing import Any

from sparsefield.dtypes import i32
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.routines import keys
from sparsefield.routines.cells import container_of, open_container, restamp
from sparsefield.routines.kinds.base import Kind
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import RECORD
from sparsefield.routines.pools import address_of, fill_slot, id_in, is_set
from sparsefield.values.positions import ravel, unravel


class Pointer(Kind):
    """Cells that each take memory only while they are active."""

    name = "pointer"
    is_sparse = has_blocks = True

    def container(self, level: Level) -> tuple[int, int, int]:
        return 0, self.least_bytes(level.count), 4

    def least_bytes(self, count: int) -> int:
        return 4 * count

    def together(self, count: int, above: int) -> int:
        return 1

    def block_sizes(self, level: Level) -> tuple[int, ...]:
        return (level.cell_size,)

    def most_items(self, level: Level, limit: int) -> int:
        return min(4 * prod(level.shape), limit // (level.cell_size + RECORD))

    def slot_of(self, level: Level, tree: Any, at: Any) -> Any:
        return container_of(level, tree, at) + 4 * level.position(at)

    def open_slot(self, level: Level, tree: Any, context: Any, site: Any, container: Any, at: Any) -> Any:
        """`slot_of` in a container that is active, for writing. 0 if memory has run out."""
        return container + 4 * level.position(at)

    def block_at(self, level: Level, tree: Any, at: Any, block: Any) -> Any:
        return address_of(tree + level.pool, level.cell_size, block)

    @func
    def fill(self, level: Level, tree: int, context: int, site: int, at: Any) -> int:
        container = open_container(level, tree, context, site, level.within(level.parent, at))
        slot = 0 if container == 0 else self.open_slot(level, tree, context, site, container, at)
        if slot == 0:
            return 0
        restamp(tree)
        key, pool = self.key_for_record(level, tree, slot, at), tree + level.pool
        holds_data = not level.holds_only_ids
        return fill_slot(level.painter, tree, context, site, slot, key, pool, level.cell_size, holds_data)

    def key_for_record(self, level: Level, tree: Any, slot: Any, at: Any) -> Any:
        """What `coordinates_of` takes back to `at`."""
        if not level.layout.is_vast:
            return ravel(at, level.shape)
        return keys.key_of(level.parent, tree, level.within(level.parent, at)) * level.count + level.position(
            at
        )

    def coordinates_of(self, level: Level, tree: Any, key: Any, pool: Any) -> list[Any]:
        if not level.layout.is_vast:
            return unravel(key, level.shape)
        return keys.cell_under(level, tree, key // level.count, key % level.count)

    def is_active(self, level: Level, tree: Any, at: Any) -> Any:
        return is_set(id_in(self.slot_of(level, tree, at)))

    def clear(self, level: Level, tree: Any, at: Any) -> None:
        raw.store(i32, self.slot_of(level, tree, at), 0)

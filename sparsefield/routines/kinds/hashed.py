"""A pointer whose slots are found by hashing. The container is a table of links into a trie of entries.

An entry holds a cell's key, the slot for its block, and eight further links, among which the next three
bits of the hash choose. So the table grows an entry at a time, and no entry ever moves: threads insert by
claiming one link, as they claim a slot, while others read. A collection drops the entries that lead to no
live block.
"""

from __future__ import annotations

from math import prod
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.routines import cells
from sparsefield.routines.cells import container_of
from sparsefield.routines.kinds.pointer import Pointer
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import KEY, POOL
from sparsefield.routines.pools import address_of, fill_slot, id_in, is_set, record_of
from sparsefield.values.positions import unravel
from sparsefield.values.scalar import binary

# Byte offsets in an entry. Its key is the cell's position plus one, so that zeros match no cell.
_KEY, _SLOT, _IS_NEEDED, _LINKS, _ENTRY = 0, 8, 12, 16, 48
_DIGIT = 3
# An odd number, so that distinct keys have distinct hashes: 2**64 over the golden ratio, as a signed word.
_SPREAD = -0x61C8864680B583EB
# The most bits that index the container: of the only one in a tree, and of one among many.
_SOLE_BITS, _SHARED_BITS = 16, 4


def _bits(level: Level) -> int:
    most = _SOLE_BITS if prod(level.parent.shape) == 1 else _SHARED_BITS
    return max(1, min(most, level.count.bit_length() - 2))


def _first_link(level: Level, container: Any, key: Any) -> Any:
    return container + 4 * (key * _SPREAD >> 64 - _bits(level) & (1 << _bits(level)) - 1)


def _next_link(level: Level, entry: Any, key: Any, depth: Any) -> Any:
    shift = binary("max", 64 - _bits(level) - _DIGIT * depth, 0)
    return entry + _LINKS + 4 * (key * _SPREAD >> shift & (1 << _DIGIT) - 1)


@func
def _search(level: Level, tree: int, at: Any, keeps_path: Any) -> int:
    key, depth = level.position(at) + 1, 0
    link = id_in(_first_link(level, container_of(level, tree, at), key))
    while is_set(link):
        entry = address_of(tree + level.pool + POOL, _ENTRY, link)
        if keeps_path:
            raw.store(i32, entry + _IS_NEEDED, 1)
        if raw.load(i64, entry + _KEY) == key:
            return entry + _SLOT
        depth += 1
        link = id_in(_next_link(level, entry, key, depth))
    return tree + level.layout.zeros


class Hash(Pointer):
    """Like `pointer`, but memory follows the active cells, however many there could be."""

    name = "hash"

    def container(self, level: Level) -> tuple[int, int, int]:
        return 0, 4 << _bits(level), 4

    def least_bytes(self, count: int) -> int:
        return 8

    def block_sizes(self, level: Level) -> tuple[int, ...]:
        return level.cell_size, _ENTRY

    def counted_pools(self, level: Level) -> int:
        return 1

    def slot_of(self, level: Level, tree: Any, at: Any) -> Any:
        return _search(level, tree, at, False)

    @func
    def open_slot(self, level: Level, tree: int, context: int, site: int, container: int, at: Any) -> int:
        key, depth = level.position(at) + 1, 0
        link = _first_link(level, container, key)
        while True:
            entry = fill_slot(None, tree, context, site, link, 0, tree + level.pool + POOL, _ENTRY, 1, key)
            if entry == 0:
                return 0
            if raw.load(i64, entry + _KEY, "acquire") == key:
                return entry + _SLOT
            depth += 1
            link = _next_link(level, entry, key, depth)
        return 0

    def collection_rounds(self, level: Level) -> list[range]:
        return [range(1), range(1, 2)]

    @func
    def survives(self, level: Level, tree: int, pool: int, block: int) -> int:
        """Each live block marks the entries that lead to it, and in the second round those survive."""
        if pool == 1:
            flag = address_of(tree + level.pool + POOL, _ENTRY, block) + _IS_NEEDED
            is_needed = raw.load(i32, flag)
            raw.store(i32, flag, 0)
            return is_needed
        if not cells.is_live(level, tree, 0, block):
            return 0
        _search(
            level, tree, unravel(raw.load(i64, record_of(tree + level.pool, block) + KEY), level.shape), True
        )
        return 1

"""A pointer whose slots are found by hashing. The container is a table of links into a trie of entries.

An entry holds a cell's name, the slot for its block, and eight further links, among which the next three
bits of the hash choose. So the table grows an entry at a time, and no entry ever moves: threads insert by
claiming one link, as they claim a slot, while others read. A collection drops the entries that lead to no
live block.
"""

from __future__ import annotations

import operator
from functools import reduce
from math import prod
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.routines import cells, keys
from sparsefield.routines.cells import container_of
from sparsefield.routines.kinds.pointer import Pointer
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import POOL
from sparsefield.routines.pools import address_of, fill_slot, id_in, is_set
from sparsefield.values.scalar import binary

# Byte offsets in an entry, from the end of the name that it opens with.
_SLOT, _IS_NEEDED, _LINKS, _END = 0, 4, 8, 40
_DIGIT = 3
# An odd number, so that distinct keys have distinct hashes: 2**64 over the golden ratio, as a signed word.
_SPREAD = -0x61C8864680B583EB
# Another, which folds a name of several words into one key.
_FOLD = 0x2545F4914F6CDD1D
# The most bits that index the container: of the only one in a tree, and of one among many.
_SOLE_BITS, _SHARED_BITS = 16, 4


def _bits(level: Level) -> int:
    most = _SOLE_BITS if prod(level.parent.shape) == 1 else _SHARED_BITS
    return max(1, min(most, level.count.bit_length() - 2))


def _name(level: Level, at: Any) -> list[Any]:
    """The cell's position in its container, or in a vast layout its coordinates."""
    return list(at) if level.layout.is_vast else [level.position(at)]


def _name_bytes(level: Level) -> int:
    return 8 * len(level.shape) if level.layout.is_vast else 8


def _key(name: list[Any]) -> Any:
    return reduce(lambda key, word: key * _FOLD + word, name)


def _has_name(entry: Any, name: list[Any], ordering: str = "") -> Any:
    return reduce(
        operator.and_, [raw.load(i64, entry + 8 * k, ordering) == word for k, word in enumerate(name)]
    )


def _entry_at(level: Level, tree: Any, link: Any) -> Any:
    return address_of(tree + level.pool + POOL, level.block_sizes[1], link)


def _first_link(level: Level, container: Any, key: Any) -> Any:
    return container + 4 * (key * _SPREAD >> 64 - _bits(level) & (1 << _bits(level)) - 1)


def _next_link(level: Level, entry: Any, key: Any, depth: Any) -> Any:
    shift = binary("max", 64 - _bits(level) - _DIGIT * depth, 0)
    return entry + _name_bytes(level) + _LINKS + 4 * (key * _SPREAD >> shift & (1 << _DIGIT) - 1)


@func
def _search(level: Level, tree: int, at: Any, keeps_path: Any) -> int:
    name = static(_name(level, at))
    key, depth = _key(name), 0
    link = id_in(_first_link(level, container_of(level, tree, at), key))
    while is_set(link):
        entry = _entry_at(level, tree, link)
        if keeps_path:
            raw.store(i32, entry + _name_bytes(level) + _IS_NEEDED, 1)
        if _has_name(entry, name):
            return entry + _name_bytes(level) + _SLOT
        depth += 1
        link = id_in(_next_link(level, entry, key, depth))
    return tree + level.layout.zeros


class Hash(Pointer):
    """Like `pointer`, but memory follows the active cells, however many there could be."""

    name = "hash"
    spells_cells = True

    def container(self, level: Level) -> tuple[int, int, int]:
        return 0, 4 << _bits(level), 4

    def least_bytes(self, count: int) -> int:
        return 8

    def block_sizes(self, level: Level) -> tuple[int, ...]:
        return level.cell_size, _name_bytes(level) + _END

    def counted_pools(self, level: Level) -> int:
        return 1

    def slot_of(self, level: Level, tree: Any, at: Any) -> Any:
        return _search(level, tree, at, False)

    @func
    def open_slot(self, level: Level, tree: int, context: int, site: int, container: int, at: Any) -> int:
        name, pool = static(_name(level, at)), tree + level.pool + POOL
        key, depth = _key(name), 0
        link = _first_link(level, container, key)
        while True:
            entry = fill_slot(None, tree, context, site, link, 0, pool, level.block_sizes[1], 1, *name)
            if entry == 0:
                return 0
            if _has_name(entry, name, "acquire"):
                return entry + _name_bytes(level) + _SLOT
            depth += 1
            link = _next_link(level, entry, key, depth)
        return 0

    def key_for_record(self, level: Level, tree: Any, slot: Any, at: Any) -> Any:
        """In a vast layout, where the entry lies. It counts from the zeros, so a blank record is safe."""
        if not level.layout.is_vast:
            return super().key_for_record(level, tree, slot, at)
        return slot - _SLOT - _name_bytes(level) - (tree + level.layout.zeros)

    def coordinates_of(self, level: Level, tree: Any, key: Any, pool: Any) -> list[Any]:
        if not level.layout.is_vast:
            return super().coordinates_of(level, tree, key, pool)
        return [raw.load(i64, tree + level.layout.zeros + key + 8 * axis) for axis in range(len(level.shape))]

    def collection_rounds(self, level: Level) -> list[range]:
        return [range(1), range(1, 2)]

    @func
    def survives(self, level: Level, tree: int, pool: int, block: int) -> int:
        """Each live block marks the entries that lead to it, and in the second round those survive."""
        if pool == 1:
            flag = _entry_at(level, tree, block) + _name_bytes(level) + _IS_NEEDED
            is_needed = raw.load(i32, flag)
            raw.store(i32, flag, 0)
            return is_needed
        if not cells.is_live(level, tree, 0, block):
            return 0
        _search(level, tree, keys.cell_of_block(level, tree, block), True)
        return 1

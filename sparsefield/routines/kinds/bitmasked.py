"""The container is one bit for each cell, and then the cells.

An item of a listing is a container's key times its words plus a word's number, and that word's bits.
"""

from __future__ import annotations

from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.variables import declare
from sparsefield.routines.backgrounds import wipe
from sparsefield.routines.cells import container_of
from sparsefield.routines.keys import cell_under
from sparsefield.routines.kinds.base import Enter, Kind, put_item
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import RECORD
from sparsefield.values.control import counting, when
from sparsefield.values.scalar import unary


def _lowest(bits: Any) -> Any:
    return unary("popcnt", (bits & -bits) - 1)


class Bitmasked(Kind):
    """Cells that lie side by side, each with a bit that says whether it is active."""

    name = "bitmasked"
    is_sparse = marks_cells = True

    def parts(self, level: Level) -> int:
        return -(-level.count // 64)

    def container(self, level: Level) -> tuple[int, int, int]:
        header = 8 * self.parts(level)
        return header, header + level.count * level.cell_size, 8

    def most_items(self, level: Level, limit: int) -> int:
        holder, words = level.holder, prod(level.parent.shape) * self.parts(level)
        held = min(prod(holder.shape), limit // (holder.cell_size + RECORD) + 1)
        return words * held // prod(holder.shape)

    def is_active(self, level: Level, tree: Any, at: Any) -> Any:
        position = level.position(at)
        return raw.load(i64, container_of(level, tree, at) + position // 64 * 8) >> position % 64 & 1

    @func
    def mark(self, level: Level, tree: int, at: Any) -> None:
        position = level.position(at)
        word, bit = container_of(level, tree, at) + position // 64 * 8, i64(1 << position % 64)
        if raw.load(i64, word) & bit == 0:
            raw.fetch("or", i64, word, bit)

    def clear(self, level: Level, tree: Any, at: Any) -> None:
        container, position = container_of(level, tree, at), level.position(at)
        wipe(level, tree, container + level.header + position * level.cell_size, level.cell_size)
        raw.fetch("and", i64, container + position // 64 * 8, ~i64(1 << position % 64))

    @func
    def list_part(
        self, level: Level, container: int, above: int, part: int, items: int, count: int, window: Any = None
    ) -> int:
        bits = raw.load(i64, container + part * 8)
        if bits != 0:
            put_item(items, count, above * self.parts(level) + part, bits)
            count += 1
        return count

    def item_width(self, level: Level) -> int:
        return min(64, level.count)

    def _cell(self, level: Level, tree: Any, key: Any, bit: Any) -> list[Any]:
        words = self.parts(level)
        return cell_under(level, tree, key // words, key % words * 64 + bit)

    def walk_item(
        self, level: Level, tree: Any, enter: Enter, key: Any, extra: Any, thread: Any
    ) -> tuple[list[Any], list[Any]]:
        if thread is not None:
            enter(when(extra >> thread & 1))
            return self._cell(level, tree, key, thread), []
        rest = declare(extra)
        enter(counting(0, unary("popcnt", extra)))
        bit = _lowest(rest)
        rest.store(rest & rest - 1)
        return self._cell(level, tree, key, bit), []

    def start_of_item(self, extra: Any) -> Any:
        return extra

    def next_in_item(self, key: Any, rest: Any) -> tuple[Any, Any]:
        return key, rest & rest - 1

    def cell_in_item(self, level: Level, tree: Any, key: Any, rest: Any) -> list[Any]:
        return self._cell(level, tree, key, _lowest(rest))

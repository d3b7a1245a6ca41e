"""The container is one bit for each cell, and then the cells.

An item of a listing is a container's key times its words plus a word's number, and that word's bits.
"""

from __future__ import annotations

import operator
from math import prod
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.variables import declare
from sparsefield.routines.backgrounds import wipe
from sparsefield.routines.cells import container_of
from sparsefield.routines.keys import cell_at, cell_of, cell_under
from sparsefield.routines.kinds.base import Enter, Kind, put_item
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import RECORD
from sparsefield.values.control import counting, when
from sparsefield.values.scalar import Scalar, binary, bounded, select, typed, unary

_LONG_RUN = 3


def _lowest(bits: Any) -> Any:
    return unary("popcnt", (bits & -bits) - 1)


def _runs(bits: Scalar, base: Scalar, width: int) -> tuple[Scalar, Scalar]:
    """The first and the last bits of each run of active cells within a row. Such a run can take lanes.

    Where runs are short their lengths would be mispredicted, so each cell is a run of its own.
    """
    skipped, pattern = -base % width, i64.convert(sum(1 << bit for bit in range(0, 64, width)))
    rows = pattern if 64 % width == 0 else select(skipped < 64, typed(pattern, i64) << skipped, 0)
    starts, ends = bits & (~(bits << 1) | rows), bits & (binary("lshr", ~bits | rows, 1) | i64.min)
    are_long = unary("popcnt", bits) >= _LONG_RUN * unary("popcnt", starts)
    return select(are_long, starts, bits), select(are_long, ends, bits)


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
        words, axis = self.parts(level), max((k for k, size in enumerate(level.sizes) if size > 1), default=0)
        corner, base = (
            level.first_in(level.parent, cell_of(level.parent, tree, key // words)),
            key % words * 64,
        )
        starts, ends = map(declare, _runs(extra, base, level.sizes[axis]))
        enter(counting(0, unary("popcnt", starts)))
        low, high = _lowest(starts), _lowest(ends)
        for rest in (starts, ends):
            rest.store(rest & rest - 1)
        at = cell_at(base + low, level.sizes)
        at[axis] = enter(counting(at[axis], bounded(at[axis] + high - low + 1, 1, level.sizes[axis])))
        return list(map(operator.add, corner, at)), []

    def start_of_item(self, extra: Any) -> Any:
        return extra

    def next_in_item(self, key: Any, rest: Any) -> tuple[Any, Any]:
        return key, rest & rest - 1

    def cell_in_item(self, level: Level, tree: Any, key: Any, rest: Any) -> list[Any]:
        return self._cell(level, tree, key, _lowest(rest))

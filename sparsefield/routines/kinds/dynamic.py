"""The container is a length, and then a 32-bit id for each chunk. Chunk sizes go c, c, 2c, 4c, ...

An item of a listing is a run of elements in one chunk: its list's key times the capacity plus its first
index, and how many there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.routines import cells, keys
from sparsefield.routines.backgrounds import wipe
from sparsefield.routines.cells import container_in, open_container, unlinked
from sparsefield.routines.device_limits import RUN, WARP
from sparsefield.routines.kinds.base import Enter, Kind, put_item
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import FAILED, POOL, RECORD
from sparsefield.routines.pools import address_of, fill_slot, has_run_out, is_set
from sparsefield.values.control import counting
from sparsefield.values.scalar import binary, bounded, select


def _chunks(level: Level) -> int:
    return ((level.count - 1) // level.chunk).bit_length() + 1


def _chunk_of(level: Level, index: Any) -> Any:
    return 64 - raw.leading_zeros(index // level.chunk)


def _chunk_start(level: Level, chunk: Any) -> Any:
    return ((1 << chunk) >> 1) * level.chunk


def _chunk_bytes(level: Level, chunk: Any) -> Any:
    return binary("max", _chunk_start(level, chunk), level.chunk) * level.cell_size


def _longest_run() -> int:
    """The most elements in one item: a thread's share on the host, a warp's on the device."""
    return RUN if raw.on_device() else 4096


class Dynamic(Kind):
    """A list."""

    name = "dynamic"
    is_sparse = is_list = marks_cells = True

    def container(self, level: Level) -> tuple[int, int, int]:
        return 0, 8 + 4 * _chunks(level), 8

    def least_bytes(self, count: int) -> int:
        return 8

    def together(self, count: int, above: int) -> int:
        return count // 2

    def block_sizes(self, level: Level) -> tuple[int, ...]:
        return tuple((level.chunk << max(k - 1, 0)) * level.cell_size for k in range(_chunks(level)))

    def most_blocks(self, level: Level) -> int:
        return prod(level.parent.shape)

    def most_items(self, level: Level, limit: int) -> int:
        runs = limit // (level.block_sizes[0] + RECORD) + limit // (RUN * level.cell_size)
        return min(self.most_blocks(level) * (_chunks(level) + level.count // RUN + 1), runs)

    def block_coordinates(self, inner: Level, at: Sequence[Any]) -> list[Any]:
        *above, index = inner.within(inner.holder, at)
        return [*above, _chunk_of(inner.holder, index)]

    def slot_of(self, level: Level, tree: Any, at: Any) -> Any:
        return container_in(level, tree, at[:-1]) + 8 + 4 * at[-1]

    def block_at(self, level: Level, tree: Any, at: Any, block: Any) -> Any:
        chunk = address_of(tree + level.pool + at[-1] * POOL, _chunk_bytes(level, at[-1]), block)
        return chunk - _chunk_start(level, at[-1]) * level.cell_size

    @func
    def fill(self, level: Level, tree: int, context: int, site: int, at: Any) -> int:
        """Give a list every chunk up to this one, so that none is missing below its length.

        If memory runs out, the appends that have already counted themselves are taken back.
        """
        header = open_container(level, tree, context, site, at[:-1])
        if header == 0:
            return 0
        key, address = keys.key_of(level.parent, tree, at[:-1]), 0
        first = at[-1]
        while first > 0 and not is_set(raw.load(i32, header + 4 + 4 * first, "acquire")):
            first -= 1
        for chunk in range(first, at[-1] + 1):
            slot, pool = header + 8 + 4 * chunk, tree + level.pool + chunk * POOL
            address = 0
            if not (has_run_out(context) and raw.load(i64, pool + FAILED) != 0 and raw.load(i32, slot) == 0):
                size = _chunk_bytes(level, chunk)
                address = fill_slot(level.painter, tree, context, site, slot, key, pool, size, 1)
            if address == 0:
                raw.fetch("min", i64, header, _chunk_start(level, chunk))
                return 0
        return address - _chunk_start(level, at[-1]) * level.cell_size

    def coordinates_of(self, level: Level, tree: Any, key: Any, pool: Any) -> list[Any]:
        return [*keys.cell_of(level.parent, tree, key), pool]

    def is_active(self, level: Level, tree: Any, at: Any) -> Any:
        return at[-1] < cells.length(level, tree, *at[:-1])

    @func
    def mark(self, level: Level, tree: int, at: Any) -> None:
        header = container_in(level, tree, at[:-1])
        if raw.load(i64, header) <= at[-1]:
            raw.fetch("max", i64, header, at[-1] + 1)

    @func
    def clear(self, level: Level, tree: int, at: Any) -> None:
        header = container_in(level, tree, at)
        if raw.load(i64, header) != 0:
            unlinked(tree)
            raw.zero(header, level.size)

    @func
    def wipe_from(self, level: Level, tree: int, at: Any, step: int) -> None:
        for index in range(at[-1], cells.length(level, tree, *at[:-1]), step):
            if (cell := cells.for_reading(level, tree, [*at[:-1], index])) != 0:
                wipe(level, tree, cell, level.cell_size)

    @func
    def cut(self, level: Level, tree: int, at: Any) -> None:
        if at[-1] == 0:
            self.clear(level, tree, at[:-1])
        else:
            raw.store(i64, container_in(level, tree, at[:-1]), at[-1])

    @func
    def list_part(
        self, level: Level, container: int, above: int, part: int, items: int, count: int, window: Any = None
    ) -> int:
        begin, length = 0, min(raw.load(i64, container), level.count)
        if static(window is not None):
            begin, length = window[0], min(length, window[1])
        while begin < length:
            end = min(
                length, (begin | _longest_run() - 1) + 1, _chunk_start(level, _chunk_of(level, begin) + 1)
            )
            put_item(items, count, above * level.count + begin, end - begin)
            count += 1
            begin = end
        return count

    def measure_part(self, level: Level, container: Any, part: Any) -> tuple[Any, Any]:
        length = binary("min", raw.load(i64, container), level.count)
        return select(length == 0, 0, length // _longest_run() + _chunk_of(level, length) + 1), length

    def item_width(self, level: Level) -> int:
        return WARP

    def walk_item(
        self, level: Level, tree: Any, enter: Enter, key: Any, extra: Any, thread: Any
    ) -> tuple[list[Any], list[Any]]:
        *above, first = self.cell_in_item(level, tree, key, extra)
        end = bounded(first + extra, 0, level.count)
        index = enter(counting(first, end) if thread is None else counting(first + thread, end, WARP))
        return [*above, index], [first]

    def start_of_item(self, extra: Any) -> Any:
        return extra

    def cell_in_item(self, level: Level, tree: Any, key: Any, rest: Any) -> list[Any]:
        if not level.layout.is_vast:
            return keys.cell_at(key, level.shape)
        return keys.cell_under(level, tree, key // level.count, key % level.count)

"""Where each part of a tree lies in memory. Code is generated from this, never from an instance.

A tree is one mapping: a header, a pool for each pointer level and each size of list chunk, the
root's cell, and a block of zeros. A level's *container* lies inside its parent's cell:

    dense       its cells
    bitmasked   one bit for each cell, then its cells
    pointer     a 32-bit block id for each cell; 0 is the block of zeros
    dynamic     a length, then a 32-bit id for each chunk; chunk sizes go c, c, 2c, 4c, ...
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

from sparsefield.dtypes import BY_NAME, DataType

# Byte offsets in a tree's header, which opens with a fault record.
# An arena, used on the device, is its next free address and its end.
STAMP, DIRTY, BLOCK_ARENA, LISTING_ARENA, HEADER = 256, 264, 272, 288, 320
# Byte offsets in a pool. A segment holds the ids of one bit length; BLOCKS and RECORDS are tables of
# addresses by segment, biased so that adding id * size gives a block or its record.
COUNT, FREE, CAPACITY, LOCK, FAILED, BLOCKS, RECORDS, POOL = 0, 8, 16, 24, 32, 64, 328, 640
# Byte offsets in a block's record: where its id is stored, its coordinates, and one entry of the free stack.
SLOT, KEY, SPARE, RECORD = 0, 8, 16, 24
# Byte offsets in a level's listing of active cells.
ITEMS, ROOM, SEEN, LISTING = 0, 8, 16, 64

DEPTH_LIMIT = 32
BYTE_LIMIT = 1 << 46
TOO_LARGE = "a block of over 64 TiB cannot be addressed; split it with pointer nodes, or use a smaller shape"


def align(offset: int, multiple: int) -> int:
    return -(-offset // multiple) * multiple


def ravel(coordinates: Sequence[Any], shape: Sequence[Any]) -> Any:
    """The row-major position of `coordinates`, which may be numbers or run-time scalars."""
    position = 0
    for axis, (coordinate, extent) in enumerate(zip(coordinates, shape, strict=True)):
        position = position * extent + coordinate if axis else coordinate
    return position


def unravel(position: Any, shape: Sequence[Any]) -> list[Any]:
    coordinates = []
    for extent in reversed(shape[1:]):
        above = position // extent
        coordinates.append(position - above * extent)
        position = above
    return [position, *reversed(coordinates)] if shape else []


class Place(NamedTuple):
    """One scalar in each cell of a level."""

    level: Level
    dtype: DataType
    offset: int


class Level:
    """One node of a layout, built from `(kind, ((axis, size), ...), chunk, children)`."""

    def __init__(self, layout: Layout, parent: Level | None, signature: tuple[Any, ...]) -> None:
        self.kind, split, self.chunk, children = signature
        self.layout, self.number = layout, len(layout.levels)
        self.key = layout.signature, self.number
        layout.levels.append(self)
        self.path: tuple[Level, ...] = (*parent.path, self) if parent else (self,)
        above = dict(zip(parent.axes, parent.shape, strict=True)) if parent else {}
        self.axes: tuple[int, ...] = tuple(sorted({*above, *dict(split)}))
        self.sizes: tuple[int, ...] = tuple(dict(split).get(axis, 1) for axis in self.axes)
        self.shape: tuple[int, ...] = tuple(
            above.get(axis, 1) * size for axis, size in zip(self.axes, self.sizes, strict=True)
        )
        self.count = prod(self.sizes)
        self.offset = self.pool = self.listing = 0
        self.children: list[Level] = []
        self.places: list[int] = []
        self._ratios: dict[Level, tuple[int, ...]] = {}
        self._lay_out_cell(children)
        self._lay_out_container()

    def _lay_out_cell(self, children: tuple[Any, ...]) -> None:
        end, self.cell_alignment = 0, 1
        for child in children:
            if isinstance(child, str):
                dtype = BY_NAME[child]
                size = alignment = dtype.size
                self.places.append(len(self.layout.places))
                self.layout.places.append(Place(self, dtype, align(end, size)))
            else:
                level = Level(self.layout, self, child)
                size, alignment = level.size, level.alignment
                level.offset = align(end, alignment)
                self.children.append(level)
            end = align(end, alignment) + size
            self.cell_alignment = max(self.cell_alignment, alignment)
        self.cell_size = align(max(end, 1), self.cell_alignment)

    def _lay_out_container(self) -> None:
        self.words = -(-self.count // 64)
        self.header = 8 * self.words if self.kind == "bitmasked" else 0
        self.chunks = ((self.count - 1) // self.chunk).bit_length() + 1 if self.kind == "dynamic" else 0
        self.size: int = self.header + self.count * self.cell_size
        self.alignment: int = 8 if self.header else self.cell_alignment
        if self.kind == "pointer":
            self.size, self.alignment = 4 * self.count, 4
        elif self.kind == "dynamic":
            self.size, self.alignment = align(8 + 4 * self.chunks, 8), 8
        self.size = align(self.size, self.alignment)

    @cached_property
    def parent(self) -> Level:
        return self.path[-2]

    @cached_property
    def is_root(self) -> bool:
        return len(self.path) == 1

    def nearest(self, *kinds: str) -> Level:
        """The deepest level of one of these kinds from the root down to here, or else the root."""
        return next((level for level in reversed(self.path) if level.kind in kinds), self.path[0])

    @cached_property
    def holder(self) -> Level:
        """The level whose separately allocated block holds these cells."""
        return self.nearest("pointer", "dynamic")

    @cached_property
    def anchor(self) -> Level:
        """The level that decides whether these cells are active."""
        return self.nearest("pointer", "dynamic", "bitmasked")

    def descendants(self) -> Iterator[Level]:
        """This level and those under it, parents first."""
        yield self
        for child in self.children:
            yield from child.descendants()

    @property
    def holds_only_ids(self) -> bool:
        return not self.places and all(child.kind == "pointer" for child in self.children)

    @property
    def pools(self) -> list[tuple[int, int]]:
        """The offset in the tree and the block size of each of this level's pools."""
        if self.kind == "pointer":
            return [(self.pool, self.cell_size)]
        cells = [self.chunk << max(chunk - 1, 0) for chunk in range(self.chunks)]
        return [(self.pool + chunk * POOL, count * self.cell_size) for chunk, count in enumerate(cells)]

    def ratios(self, ancestor: Level) -> tuple[int, ...]:
        """For each of this level's axes, how many of its cells one cell of `ancestor` spans."""
        if ancestor not in self._ratios:
            above = dict(zip(ancestor.axes, ancestor.shape, strict=True))
            pairs = zip(self.axes, self.shape, strict=True)
            self._ratios[ancestor] = tuple(extent // above.get(axis, 1) for axis, extent in pairs)
        return self._ratios[ancestor]

    def within(self, ancestor: Level, coordinates: Sequence[Any]) -> list[Any]:
        """The coordinates of the cell of `ancestor` that holds one of this level's cells."""
        pairs = zip(self.axes, coordinates, self.ratios(ancestor), strict=True)
        return [c if ratio == 1 else c // ratio for axis, c, ratio in pairs if axis in ancestor.axes]

    def first_in(self, ancestor: Level, coordinates: Sequence[Any]) -> list[Any]:
        """The coordinates of this level's first cell inside a cell of `ancestor`."""
        above = dict(zip(ancestor.axes, coordinates, strict=True))
        return [above.get(axis, 0) * r for axis, r in zip(self.axes, self.ratios(ancestor), strict=True)]

    def position(self, coordinates: Sequence[Any]) -> Any:
        """Which cell of its container the cell at `coordinates` is."""
        split = [
            (c, n, whole) for c, n, whole in zip(coordinates, self.sizes, self.shape, strict=True) if n > 1
        ]
        local = [c if n == whole else c - c // n * n for c, n, whole in split]
        return ravel(local, [n for _, n, _ in split])

    def offset_in_block(self, coordinates: Sequence[Any]) -> Any:
        """Bytes from the holder's block to the cell at `coordinates`."""
        holder = self.holder
        if holder.kind == "dynamic":
            return coordinates[-1] * self.cell_size
        offset = self.layout.root if holder.is_root else 0
        for level in self.path[len(holder.path) :]:
            position = level.position(self.within(level, coordinates))
            offset = offset + (level.offset + level.header) + position * level.cell_size
        return offset


class Layout:
    """The levels and places of one tree, numbered parents first, in the order declared."""

    def __init__(self, signature: tuple[Any, ...]) -> None:
        self.signature = signature
        self.levels: list[Level] = []
        self.places: list[Place] = []
        top = Level(self, None, ("dense", (), 0, (signature,)))
        end = HEADER
        for level in self.levels:
            if level.kind != "dense":
                level.listing, level.pool = end, end + LISTING
                end = level.pool + POOL * len(level.pools)
        self.is_dense = end == HEADER
        self.pooled = [level for level in self.levels if level.pools]
        self.root = align(end, 64)
        # Like every block, the zeros have a block's worth of readable memory on either side.
        largest = max((level.cell_size for level in self.pooled if level.kind == "pointer"), default=0)
        self.zeros = align(self.root + top.cell_size + largest, 64)
        self.size = self.zeros + 2 * largest
        if max([self.size, *(size for level in self.pooled for _, size in level.pools)]) > BYTE_LIMIT:
            raise ValueError(TOO_LARGE)


@lru_cache(maxsize=1024)
def layout_of(signature: tuple[Any, ...]) -> Layout:
    return Layout(signature)

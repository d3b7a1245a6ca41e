"""One node of a layout, and the arithmetic between its coordinates and its addresses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from sparsefield.dtypes import BY_NAME, DataType
from sparsefield.routines.offsets import POOL
from sparsefield.values.positions import align, ravel

if TYPE_CHECKING:
    from sparsefield.routines.kinds.base import Kind
    from sparsefield.routines.layout import Layout


class Place(NamedTuple):
    """One scalar in each cell of a level."""

    level: Level
    dtype: DataType
    offset: int


class Slab(NamedTuple):
    """The bytes of a tree that hold all the cells whose first index is 0. Those of the others follow."""

    start: int
    size: int


class Level:
    """One node of a layout, built from `(kind, ((axis, size), ...), chunk, children)`.

    A child that is a place is its type's name, with its background if it has one: `"f32"` or `"f32=1.5"`.
    """

    def __init__(self, layout: Layout, parent: Level | None, signature: tuple[Any, ...]) -> None:
        name, split, chunk, children = signature
        self.kind: Kind = layout.kinds[name]
        self.chunk: int = chunk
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
        self.offset = self.pool = self.listing = self.blank = 0
        self.children: list[Level] = []
        self.places: list[int] = []
        self._ratios: dict[Level, tuple[int, ...]] = {}
        self._lay_out_cell(children)
        self.header, size, self.alignment = self.kind.container(self)
        self.size: int = align(size, self.alignment)
        self.block_sizes = self.kind.block_sizes(self)

    def _lay_out_cell(self, children: tuple[Any, ...]) -> None:
        end, self.cell_alignment = 0, 1
        for child in children:
            if isinstance(child, str):
                name, _, background = child.partition("=")
                dtype = BY_NAME[name]
                if background:
                    parse = float if dtype.is_float else int
                    self.layout.backgrounds[len(self.layout.places)] = parse(background)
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

    @cached_property
    def parent(self) -> Level:
        return self.path[-2]

    @cached_property
    def is_root(self) -> bool:
        return len(self.path) == 1

    def _nearest(self, test: Callable[[Kind], bool]) -> Level:
        """The deepest level of such a kind from the root down to here, or else the root."""
        return next((level for level in reversed(self.path) if test(level.kind)), self.path[0])

    @cached_property
    def enclosure(self) -> Level:
        """The nearest level that has a block for each of its cells."""
        return self._nearest(lambda kind: kind.has_blocks)

    @cached_property
    def holder(self) -> Level:
        """The level whose separately allocated block holds these cells."""
        return self._nearest(lambda kind: kind.is_holder)

    @cached_property
    def anchor(self) -> Level:
        """The level that decides whether these cells are active."""
        return self._nearest(lambda kind: kind.is_sparse)

    def descendants(self) -> Iterator[Level]:
        """This level and those under it, parents first."""
        yield self
        for child in self.children:
            yield from child.descendants()

    @property
    def holds_only_ids(self) -> bool:
        return not self.places and all(child.kind.has_blocks for child in self.children)

    @cached_property
    def has_background(self) -> bool:
        """Whether the bytes of one of its cells start as anything but zeros."""
        inside = [child for child in self.children if not child.kind.is_holder]
        return any(k in self.layout.backgrounds for k in self.places) or any(c.has_background for c in inside)

    @property
    def painter(self) -> Level | None:
        """For routines that levels without a background share."""
        return self if self.has_background else None

    @property
    def pools(self) -> list[tuple[int, int]]:
        """The offset in the tree and the block size of each of this level's pools."""
        return [(self.pool + number * POOL, size) for number, size in enumerate(self.block_sizes)]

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

    @cached_property
    def slab(self) -> Slab | None:
        """Where its first axis is the outermost, and is not split among levels."""
        top = next((level for level in self.path if level.count > 1), None)
        if (
            top is None
            or not self.holder.is_root
            or (top.axes[0], top.sizes[0]) != (self.axes[0], self.shape[0])
        ):
            return None
        return Slab(top.offset_in_block([0] * len(top.axes)), top.count // top.sizes[0] * top.cell_size)

    def offset_in_block(self, coordinates: Sequence[Any]) -> Any:
        """Bytes from the holder's block to the cell at `coordinates`."""
        holder = self.holder
        if holder.kind.is_list:
            offset = self.within(holder, coordinates)[-1] * holder.cell_size
        else:
            offset = self.layout.root if holder.is_root else 0
        for level in self.path[len(holder.path) :]:
            position = level.position(self.within(level, coordinates))
            offset = offset + (level.offset + level.header) + position * level.cell_size
        return offset

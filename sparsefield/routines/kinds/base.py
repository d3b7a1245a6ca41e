"""What a kind of node has to say about itself.

The methods that take a `tree` are in the kernel language, so they run in kernels on either target, in Numba
and in Python. `at` is a cell in the level's own coordinates; for a list's block it ends with the chunk.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from math import prod
from typing import Any, ClassVar

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.routines import cells, keys
from sparsefield.routines.level import Level
from sparsefield.routines.offsets import ITEM
from sparsefield.values.scalar import binary

Enter = Callable[[AbstractContextManager[Any]], Any]


class Kind:
    """A subclass's docstring describes the method of `SNode` that declares it."""

    name: ClassVar[str]
    # Whether its cells can be inactive.
    is_sparse = False
    # Whether each active cell is a block from a pool, and an inactive one the level's blank.
    has_blocks = False
    # Whether its cells are one list, in chunks, with a length.
    is_list = False
    # Whether a write has to `mark` its cell.
    marks_cells = False
    # Whether it keeps its cells' coordinates itself, so that a container may have any number of them.
    spells_cells = False

    def __str__(self) -> str:
        return self.name

    @property
    def is_holder(self) -> bool:
        """Whether its cells lie outside its container."""
        return self.has_blocks or self.is_list

    # Layout.

    def container(self, level: Level) -> tuple[int, int, int]:
        """The bytes before the first cell, the bytes in all, and the alignment."""
        raise NotImplementedError

    def least_bytes(self, count: int) -> int:
        """Of a container of this many cells, before anything is placed in them."""
        return count

    def together(self, count: int, above: int) -> int:
        """How many of its cells lie in one piece of memory, where `above` of its parent's do."""
        return count * above

    def block_sizes(self, level: Level) -> tuple[int, ...]:
        """One for each of its pools."""
        return ()

    def counted_pools(self, level: Level) -> int:
        """How many of its pools, from the first, hold cells."""
        return len(level.block_sizes)

    def most_blocks(self, level: Level) -> int:
        """That one of its pools can have in use."""
        return prod(level.shape)

    def most_items(self, level: Level, limit: int) -> int:
        """That a listing can have, where blocks take at most `limit` bytes."""
        raise NotImplementedError

    # Cells.

    def is_active(self, level: Level, tree: Any, at: Any) -> Any:
        raise NotImplementedError

    def mark(self, level: Level, tree: Any, at: Any) -> None:
        raise NotImplementedError

    def clear(self, level: Level, tree: Any, at: Any) -> None:
        """Make an active cell inactive, or empty the list in the parent's cell `at`."""
        raise NotImplementedError

    def wipe_from(self, level: Level, tree: Any, at: Any, step: Any) -> None:
        """Reset the cell `at` of a list, and every `step`th after it."""
        raise NotImplementedError

    def cut(self, level: Level, tree: Any, at: Any) -> None:
        """End a list just before its active cell `at`, from which on it has been wiped."""
        raise NotImplementedError

    # Blocks, for a holder.

    def block_coordinates(self, inner: Level, at: Sequence[Any]) -> list[Any]:
        """Of the block that holds the cell `at` of a level that it is the holder of."""
        return inner.within(inner.holder, at)

    def slot_of(self, level: Level, tree: Any, at: Any) -> Any:
        """Where a block's id is kept, or some word that is 0."""
        raise NotImplementedError

    def block_at(self, level: Level, tree: Any, at: Any, block: Any) -> Any:
        """The address of the block with this id."""
        raise NotImplementedError

    def fill(self, level: Level, tree: Any, context: Any, site: Any, at: Any) -> Any:
        """Activate a block and the path to it, and give its address. 0 if memory has run out."""
        raise NotImplementedError

    def coordinates_of(self, level: Level, tree: Any, key: Any, pool: Any) -> list[Any]:
        """Of the block that has this key in its record."""
        raise NotImplementedError

    def collection_rounds(self, level: Level) -> list[range]:
        """Its pools, in groups that a collection has to finish one after the other."""
        return [range(len(level.block_sizes))]

    def survives(self, level: Level, tree: Any, pool: Any, block: Any) -> Any:
        """Whether a collection keeps a block. It asks once for each."""
        return cells.is_live(level, tree, pool, block)

    # Listings. An item is two words, `key` and `extra`. With `has_blocks` it is a cell's key and id.

    def parts(self, level: Level) -> int:
        """Into how many parts a container is cut for `list_part`."""
        return 1

    def list_part(
        self, level: Level, container: Any, above: Any, part: Any, items: Any, count: Any, window: Any = None
    ) -> Any:
        """Put the items of one part after `count` others, and give the new count. `above` is a key.

        Of a list it takes only the elements between the two ends of a `window`, if there is one.
        """
        raise NotImplementedError

    def measure_part(self, level: Level, container: Any, part: Any) -> tuple[Any, Any]:
        """At least as many items as a part has, and the length of a list."""
        return self.list_part(level, container, 0, part, 0, 0), 0

    def item_width(self, level: Level) -> int:
        """How many of a device's threads share an item. 0 where an item is one cell."""
        return 0

    def walk_item(
        self, level: Level, tree: Any, enter: Enter, key: Any, extra: Any, thread: Any
    ) -> tuple[list[Any], list[Any]]:
        """Enter loops over an item's cells, or over one `thread`'s. Gives the cell, and a list's first."""
        return keys.cell_of(level, tree, key), []

    def start_of_item(self, extra: Any) -> Any:
        """For a cursor, what remains of an item at first. It is 0 once nothing does."""
        return 1

    def next_in_item(self, key: Any, rest: Any) -> tuple[Any, Any]:
        return key + 1, binary("max", rest - 1, 0)

    def cell_in_item(self, level: Level, tree: Any, key: Any, rest: Any) -> list[Any]:
        return keys.cell_of(level, tree, key)


@func
def put_item(items: int, index: int, key: int, extra: int) -> None:
    """Nothing is stored while `items` is 0, as it is when they are only counted."""
    if items != 0:
        raw.store(i64, items + ITEM * (index + 1), key)
        raw.store(i64, items + ITEM * (index + 1) + 8, extra)

"""Cells that start at their places' backgrounds instead of zeros.

A sparse level with a background in its cell has a *blank*: one such cell, which lies in the tree. A new block
or chunk is a copy of it before its id is published, and so is a bitmasked cell once it is cleared. For a
pointer, id 0 is the blank, so reads need no branch and active cells hold plain values.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NAME
from sparsefield.frontend import raw
from sparsefield.routines.level import Level
from sparsefield.values.control import counting
from sparsefield.values.scalar import Index, tracing

# From this many bytes on, the host calls the C library.
_LARGE = 128


def painted_views(
    level: Level, start: int, shape: tuple[int, ...] = (), strides: tuple[int, ...] = ()
) -> Iterator[tuple[float, int, np.dtype, tuple[int, ...], tuple[int, ...]]]:
    """For a cell at `start`: each background, and the start, type, shape and strides of its uses."""
    layout = level.layout
    for number in level.places:
        if number in layout.backgrounds:
            place = layout.places[number]
            yield layout.backgrounds[number], start + place.offset, place.dtype.dtype, shape, strides
    for child in level.children:
        if not child.kind.is_holder:
            first = start + child.offset + child.header
            yield from painted_views(child, first, (*shape, child.count), (*strides, child.cell_size))


@lru_cache(maxsize=16)
def blank_bytes(level: Level) -> np.ndarray:
    cell = np.zeros(level.cell_size, np.uint8)
    for background, start, dtype, shape, strides in painted_views(level, 0):
        np.ndarray(shape, dtype, cell, start, strides).fill(background)
    return cell


def wipe(level: Level, tree: Index, address: Index, size: Any) -> None:
    """Make `size` bytes of a level's cells hold what inactive ones do."""
    if not level.has_background:
        raw.zero(address, size)
    elif not tracing():
        raw.interpreted.memory.send(address, np.tile(blank_bytes(level), size // level.cell_size))
    else:
        with counting(0, size, level.cell_size) as start:
            _copy(level, address + start, tree + level.blank)


def _copy(level: Level, target: Index, source: Index) -> None:
    if level.cell_size >= _LARGE and not raw.on_device():
        raw.extern("memmove", target, source, level.cell_size)
        return
    word = BY_NAME[f"u{8 * level.cell_alignment}"]
    with counting(0, level.cell_size, word.size) as at:
        # LLVM takes a routine's plain stores to touch no cell that a kernel reads.
        raw.store(word, target + at, raw.load(word, source + at), "monotonic")

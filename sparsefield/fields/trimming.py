"""Giving back the pages of large pointer tables that hold no ids any more.

Scattered blocks each touch a page of their table, and would keep it after they have gone. A page of
zeros reads the same after it is dropped, so this is safe whenever no kernel is running.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.routines.layout import Layout
from sparsefield.routines.offsets import CAPACITY
from sparsefield.routines.pools import address_of
from sparsefield.runtime import memory
from sparsefield.runtime.memory import host
from sparsefield.values.positions import align

# Tables that occupy less than this are left alone: touching their pages again would cost more.
THRESHOLD = 16 << 20
_PAGE, _SLICE = platform.PAGE, 1 << 30


def _tables(layout: Layout, tree: int) -> Iterator[tuple[int, int]]:
    """The address and size of each stretch of memory that holds tables of over a page."""
    top = layout.levels[0]
    for level in layout.levels:
        if level.kind.has_blocks and level.parent.holder is top:
            outermost = level.path[1]
            if outermost.size > _PAGE:
                yield tree + layout.root, outermost.size
            break
    for level in layout.pooled:
        if level.kind.has_blocks and level.holds_only_ids and level.cell_size > _PAGE:
            for bits in range(host.load(i64, tree + level.pool + CAPACITY).bit_length()):
                with raw.interpreting(host):
                    start = address_of(tree + level.pool, level.cell_size, 1 << bits)
                yield start, level.cell_size << bits


def _slices(layout: Layout, tree: int) -> Iterator[tuple[int, int]]:
    """The tables' whole pages, as the first address and the count of each slice."""
    for start, size in _tables(layout, tree):
        end = (start + size) // _PAGE * _PAGE
        for first in range(align(start, _PAGE), end, _SLICE):
            yield first, min(_SLICE, end - first) // _PAGE


def _resident(first: int, count: int) -> np.ndarray:
    flags = np.zeros(count, np.uint8)
    platform.find_resident(first, count, memory.address_of(flags))
    return np.flatnonzero(flags & 1)


def _drop_zeros(first: int, count: int, resident: np.ndarray) -> int:
    """Returns how many pages stay."""
    described = {"data": (first, True), "shape": (count, _PAGE // 8), "typestr": "<i8", "version": 3}
    pages = np.asarray(type("Pages", (), {"__array_interface__": described})())
    batches = np.array_split(resident, len(resident) // 64 + 1)
    kept = np.concatenate([batch[pages[batch].any(axis=1)] for batch in batches])
    bounds = np.concatenate([[-1], kept, [count]])
    for gap in np.unique(np.searchsorted(kept, np.setdiff1d(resident, kept))).tolist():
        begin, end = int(bounds[gap]) + 1, int(bounds[gap + 1])
        platform.drop_pages(first + begin * _PAGE, end - begin)
    return len(kept)


def trim(layout: Layout, tree: int) -> int:
    """Returns how many blocks should be freed before the next trim, to pay for what it will look at."""
    slices = list(_slices(layout, tree))
    pages = sum(count for _, count in slices)
    spacing = max(THRESHOLD // _PAGE, pages // 32)
    if pages * _PAGE <= THRESHOLD:
        return spacing
    found = [(first, count, _resident(first, count)) for first, count in slices]
    if sum(len(resident) for _, _, resident in found) * _PAGE <= THRESHOLD:
        return spacing
    return max(spacing, sum(_drop_zeros(*part) for part in found))

"""Scattered adds to whole dense trees and arrays: a thread adds into a mirror of each, at the same offsets.

That takes no lookup and no branch. A byte is marked for each piece in which a window of adds starts, so that
merging costs what was touched. All the mirrors of a loop share one set of marks.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64, u8
from sparsefield.frontend import raw
from sparsefield.frontend.func import apart, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines import block_shadows
from sparsefield.routines.scatter_claims import ALONE, ROOM, SUMS, drain

MOST = 64
PIECE_BITS, PAGE = 7, 4096
# So many pieces in a row are merged by one thread.
_GROUP = 64
# In an entry: a tree's address, its mirror's, its number of pieces, and the kind of its sums.
_TREE, _MIRROR, _PIECES, _KIND, _ENTRY = range(0, 40, 8)
# Byte offsets in a table: how many entries are in use, and the most pieces that one has.
_COUNT, _LONGEST = block_shadows.END, block_shadows.END + 8
_ENTRIES = block_shadows.END + 64
MARKS = _ENTRIES + _ENTRY * MOST + 64
END = MARKS + (ROOM >> PIECE_BITS) + _GROUP


def room_for(size: int) -> int:
    """The extra lines keep one cell of several mirrors out of one set of the cache."""
    return size // PAGE * PAGE + PAGE + (3 << PIECE_BITS)


@hot
def mirror(_: None, table: int, tree: int, number: int, place: int, size: int, kind: int) -> int:
    """Where this thread adds to a tree. One that has no table adds in place."""
    if table == 0:
        return tree
    entry, pieces = table + _ENTRIES + _ENTRY * number, (size >> PIECE_BITS) + 1
    raw.store(i64, entry + _TREE, tree)
    raw.store(i64, entry + _MIRROR, table + SUMS + place)
    raw.store(i64, entry + _PIECES, pieces)
    raw.store(i64, entry + _KIND, kind)
    raw.store(i64, table + _COUNT, max(raw.load(i64, table + _COUNT), number + 1))
    raw.store(i64, table + _LONGEST, max(raw.load(i64, table + _LONGEST), pieces))
    return table + SUMS + place


@apart
def mark(_: None, table: int, first: int, last: int, size: int) -> int:
    """Adds may start at any of the offsets from `first` to `last` that lie within a tree of this size."""
    if table != 0:
        for piece in range(max(first, 0) >> PIECE_BITS, (min(last, size - 1) >> PIECE_BITS) + 1):
            raw.store(u8, table + MARKS + piece, 1)
    return 0


@func
def _has_marks(table: int, group: int) -> Any:
    bits = 0
    for word in static(range(0, _GROUP, 8)):
        bits |= raw.load(i64, table + MARKS + group + word)
    return bits != 0


@func
def _merge_pieces(table: int, begin: int, end: int) -> None:
    for entry in range(table + _ENTRIES, table + _ENTRIES + _ENTRY * raw.load(i64, table + _COUNT), _ENTRY):
        start, size = begin << PIECE_BITS, min(end, raw.load(i64, entry + _PIECES)) - begin << PIECE_BITS
        if size > 0:
            source, target = raw.load(i64, entry + _MIRROR) + start, raw.load(i64, entry + _TREE) + start
            drain(ALONE, source, target, size, raw.load(i64, entry + _KIND))


@func
def merge(table: int, part: int, parts: int) -> None:
    """Add one part of a table's mirrors to memory. A window may reach into the piece after its mark."""
    for group in range(part * _GROUP, raw.load(i64, table + _LONGEST), parts * _GROUP):
        if _has_marks(table, group) or raw.load(u8, table + MARKS + group - 1) != 0:
            begin = group
            for piece in range(group, group + _GROUP + 1):
                marks = raw.load(u8, table + MARKS + piece) | raw.load(u8, table + MARKS + piece - 1)
                if marks == 0 or piece == group + _GROUP:
                    if begin < piece:
                        _merge_pieces(table, begin, piece)
                    begin = piece + 1


@func
def forget(table: int) -> None:
    for group in range(0, raw.load(i64, table + _LONGEST), _GROUP):
        if _has_marks(table, group):
            raw.zero(table + MARKS + group, _GROUP)
    raw.store(i64, table + _COUNT, 0)
    raw.store(i64, table + _LONGEST, 0)

"""One cell at a time from Python, by compiled code. One routine serves every field of a level."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence

from sparsefield.dtypes import i64, u8
from sparsefield.frontend import raw
from sparsefield.routines import cells
from sparsefield.routines.level import Level, Place
from sparsefield.runtime.arguments import word_format
from sparsefield.runtime.memory import address_of
from sparsefield.runtime.routine import Routine

# A message is 64-bit words. The first says whether it writes and, once answered, whether the cell was found.
# The coordinates start at this byte, and a word for each scalar follows them.
_COORDINATES = 8


def _move(level: Level, tree: int, message: int, places: int, count: int) -> None:
    """Copy scalars between a message and a cell. `places` has the offset and the size of each."""
    at = [raw.load(i64, message + _COORDINATES + 8 * axis) for axis in range(len(level.shape))]
    is_write = raw.load(i64, message) != 0
    cell = cells.for_writing(level, tree, tree, 0, at) if is_write else cells.for_reading(level, tree, at)
    raw.store(i64, message, cell != 0)
    if cell != 0:
        for scalar in range(count):
            word = message + _COORDINATES + 8 * (len(level.shape) + scalar)
            place = cell + raw.load(i64, places + 16 * scalar)
            source, target = (word, place) if is_write else (place, word)
            for byte in range(raw.load(i64, places + 16 * scalar + 8)):
                raw.store(u8, target + byte, raw.load(u8, source + byte))


_MOVE = Routine(_move, is_hot=False)


class Mover:
    """Reads and writes some places of one level of a tree on the host. Its callers hold `launching`."""

    def __init__(self, tree: int, places: Sequence[Place]) -> None:
        level, words = places[0].level, "".join(word_format(place.dtype) for place in places)
        request, skipped = "=q" + "q" * len(level.shape), _COORDINATES + 8 * len(level.shape)
        self._ask, self._give = struct.Struct(request).pack_into, struct.Struct(request + words).pack_into
        self._take = struct.Struct(f"={skipped}x{words}").unpack_from
        self._message = array("q", bytes(skipped + 8 * len(places)))
        self._places = array("q", [word for place in places for word in (place.offset, place.dtype.size)])
        addresses = self._message.buffer_info()[0], self._places.buffer_info()[0]
        self._function, self._frame = _MOVE.bound(level, tree, *addresses, len(places))
        self._frame_address = address_of(self._frame)

    def read(self, at: Sequence[int]) -> list[float]:
        """No scalars where the cell lies in a chunk that does not exist."""
        self._ask(self._message, 0, False, *at)
        self._function(self._frame_address)
        return list(self._take(self._message)) if self._message[0] else []

    def write(self, at: Sequence[int], scalars: Sequence[float]) -> bool:
        """False if memory has run out, which leaves a fault on the tree."""
        self._give(self._message, 0, True, *at, *scalars)
        self._function(self._frame_address)
        return bool(self._message[0])

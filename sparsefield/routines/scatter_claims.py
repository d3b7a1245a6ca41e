"""Which thread may add in place to which memory, during one parallel loop.

Shadowing pays for a small or contended target, but costs more than it saves on a large one that each thread
visits a part of. So the first thread to touch a region claims it, and one that keeps finding regions
unclaimed starts adding to its own in place. An atomic is safe only once every thread has given that up.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sparsefield import platform
from sparsefield.dtypes import DataType, f16, f32, f64, i8, i16, i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import apart, func
from sparsefield.frontend.markers import static

# At most eight. Windows has no library that converts `f16` for the processors that cannot.
_KINDS_OF_SUMS = f32, f64, i32, i64, i16, i8, *[f16] * (not platform.IS_WINDOWS)
LINE, REGION = 256, 1 << 14
# How many regions have owners of their own, and how many lines are shadowed before any is added to in place.
_OWNERS, TRIAL = 1 << 14, 512
# Byte offsets in a thread's table: its number; the first thread's table; the mark of its regions while it
# adds in place, else -1; whether it is counted as doing so; its regions, and its lines in those of others.
_WORKER, FIRST, MARK, _IS_COUNTED, CLAIMED, _FOREIGN = range(0, 48, 8)
# Of the first table, for all: the loop's number, whether adding in place is to end (1) or has (2), how many
# threads are still counted, and the regions' owners.
_ROUND, _ENDING, _IN_PLACE, _OWNER = 128, 136, 144, 256
END = _OWNER + 8 * _OWNERS
# Where a table has its sums, and how many bytes of them. A loop keeps one sort there, and leaves zeros.
SUMS, ROOM = 8 << 20, 64 << 20


def kind_of(dtype: DataType) -> int:
    """The number for sums of this type, or -1 if they cannot be private. Signs make no difference."""
    sorts = [(kind.is_float, kind.bits) for kind in _KINDS_OF_SUMS]
    return sorts.index((dtype.is_float, dtype.bits)) if (dtype.is_float, dtype.bits) in sorts else -1


def _owner_of(first: Any, address: Any) -> Any:
    return first + _OWNER + 8 * (address // REGION & _OWNERS - 1)


def is_in_place(table: Any, address: Any) -> Any:
    owner = raw.load(i64, _owner_of(raw.load(i64, table + FIRST), address), "monotonic")
    return owner == raw.load(i64, table + MARK)


@func
def claim(table: int, address: int, lines: int, is_tried: Any) -> Any:
    """Claim a region if nobody has, and say whether to add in place to so many lines of it."""
    first = raw.load(i64, table + FIRST)
    this_round, owner = (raw.load(i64, first + _ROUND) + 1) << 16, _owner_of(first, address)
    mark, seen = this_round + raw.load(i64, table + _WORKER), raw.load(i64, owner, "monotonic")
    if seen < this_round and raw.swap_if(i64, owner, seen, mark) == seen:
        seen = mark
        raw.store(i64, table + CLAIMED, raw.load(i64, table + CLAIMED) + 1)
    if seen != mark:
        raw.store(i64, table + _FOREIGN, raw.load(i64, table + _FOREIGN) + lines)
    is_apart = raw.load(i64, table + _FOREIGN) < raw.load(i64, table + CLAIMED) * (REGION // LINE // 2)
    is_due = is_apart and is_tried and raw.load(i64, first + _ENDING, "monotonic") == 0
    if is_due and raw.load(i64, table + _IS_COUNTED) == 0:
        raw.fetch("add", i64, first + _IN_PLACE, 1, "seq_cst")
        raw.store(i64, table + _IS_COUNTED, 1)
        is_due = raw.load(i64, first + _ENDING, "seq_cst") == 0
    raw.store(i64, table + MARK, mark if is_due else -1)
    return is_due and seen == mark


def start_share(table: Any, first: Any, worker: Any) -> None:
    for place, word in ((FIRST, first), (MARK, -1), (_WORKER, worker)):
        raw.store(i64, table + place, word)


@func
def stop_adding_in_place(table: int) -> None:
    """The thread must be done with every address that it was given for adding in place."""
    if raw.load(i64, table + _IS_COUNTED) != 0:
        raw.store(i64, table + MARK, -1)
        raw.store(i64, table + _IS_COUNTED, 0)
        raw.fetch("add", i64, raw.load(i64, table + FIRST) + _IN_PLACE, -1, "seq_cst")


@func
def ask_all_to_stop(table: int) -> None:
    raw.store(i64, table + MARK, -1)
    if raw.load(i64, raw.load(i64, table + FIRST) + _ENDING, "monotonic") == 0:
        raw.fetch("max", i64, raw.load(i64, table + FIRST) + _ENDING, 1, "seq_cst")


@func
def allow_atomics(table: int) -> None:
    """Stop, and wait until the others have, which they do by the end of their shares."""
    first = raw.load(i64, table + FIRST)
    stop_adding_in_place(table)
    if raw.load(i64, first + _ENDING, "acquire") < 2:
        ask_all_to_stop(table)
        while raw.load(i64, first + _IN_PLACE, "seq_cst") != 0:
            raw.pause()
        raw.store(i64, first + _ENDING, 2, "release")


def forget(table: Any) -> None:
    for word in (CLAIMED, _FOREIGN, _ENDING):
        raw.store(i64, table + word, 0)
    raw.store(i64, table + _ROUND, raw.load(i64, table + _ROUND) + 1)


# A shadow is tested for zeros so many bytes at a time. Its room is a multiple of this.
_PIECE = 32


class Manner(NamedTuple):
    """Whether other threads may be adding to the target."""

    key: bool


ALONE, ATOMICALLY = Manner(False), Manner(True)


@func
def _drain_piece(manner: Manner, dtype: Any, source: int, target: int, size: int) -> None:
    for entry in range(size // dtype.size):
        value, place = raw.load(dtype, source + entry * dtype.size), target + entry * dtype.size
        if value != 0:
            if static(manner.key):
                raw.fetch("add", dtype, place, value)
            else:
                raw.store(dtype, place, raw.load(dtype, place) + value)


@apart
def drain(manner: Manner, source: int, target: int, size: int, kind: int) -> int:
    """Add what is not zero, and clear it. The rest of the target may not even be the loop's to touch."""
    for start in range(0, size, _PIECE):
        bits = 0
        for word in static(range(0, _PIECE, 8)):
            bits |= raw.load(i64, source + start + word)
        if bits != 0:
            for number, dtype in static(enumerate(_KINDS_OF_SUMS)):
                if kind == number:
                    _drain_piece(manner, dtype, source + start, target + start, min(_PIECE, size - start))
    raw.zero(source, size)
    return 0

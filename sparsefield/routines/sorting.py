"""One pass of a stable radix sort of a listing's items, in parts that threads can take separately."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold
from sparsefield.routines.offsets import ITEM
from sparsefield.values.positions import quotient

DIGIT = 8
# The bytes of one part's counts of each digit.
TALLY = 8 << DIGIT


def share_of(count: Any, part: Any, parts: Any) -> tuple[Any, Any]:
    return quotient(count * part, parts), quotient(count * (part + 1), parts)


def _entry(tally: Any, key: Any, shift: Any) -> Any:
    return tally + 8 * (key >> shift & (1 << DIGIT) - 1)


@cold
def tally_digits(_: None, items: int, begin: int, end: int, tally: int, shift: int) -> int:
    raw.zero(tally, TALLY)
    for index in range(begin, end):
        entry = _entry(tally, raw.load(i64, items + ITEM * (index + 1)), shift)
        raw.store(i64, entry, raw.load(i64, entry) + 1)
    return 0


@cold
def counts_to_starts(_: None, tallies: int, digits: int, parts: int, stride: int) -> int:
    """Replace each count by the sum of those before it, digit by digit and part by part. Gives the total."""
    total = 0
    for digit in range(digits):
        for part in range(parts):
            entry = tallies + part * stride + 8 * digit
            here = raw.load(i64, entry)
            raw.store(i64, entry, total)
            total += here
    return total


@cold
def move_items(_: None, items: int, begin: int, end: int, tally: int, shift: int, target: int) -> int:
    for index in range(begin, end):
        key = raw.load(i64, items + ITEM * (index + 1))
        entry = _entry(tally, key, shift)
        place = raw.load(i64, entry) + 1
        raw.store(i64, entry, place)
        raw.store(i64, target + ITEM * place, key)
        raw.store(i64, target + ITEM * place + 8, raw.load(i64, items + ITEM * (index + 1) + 8))
    return 0

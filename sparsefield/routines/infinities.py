"""Telling when a loop adds infinities of both signs to one cell, whose sum several threads may hold."""

from __future__ import annotations

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import unobtrusive
from sparsefield.tracing.context import INFINITIES, INFINITY_BITS


@unobtrusive
def meets_opposite(_: None, context: int, key: int, is_negative: int) -> int:
    """`key` names the cell, the loop and the launch. Only the latest few are remembered."""
    mixed = key * 0x2545F4914F6CDD1D
    slot = context + INFINITIES + 8 * (mixed >> 64 - INFINITY_BITS & (1 << INFINITY_BITS) - 1)
    word, before = mixed * 2 + is_negative, raw.load(i64, slot, "monotonic")
    found = raw.swap_if(i64, slot, before, word)
    return 1 if before == word ^ 1 or found == word ^ 1 else 0

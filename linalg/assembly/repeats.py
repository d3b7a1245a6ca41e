"""Finding the stretches of a build's keys that a plan has too, as a compressor finds repeated text.

Keys are compared one for one while they agree. After a difference the two are tried again in step, which
finds the end of a change, and against a hash table of *anchors* in the plan, which finds the end of an
insertion, a gap or a move. Every key of a stretch has been compared, here or as it was appended, so a wrong
guess loses only time.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.fields.triplets import (
    COLUMNS,
    COUNT,
    KEY_AT,
    KEY_STEP,
    ROWS,
    SITE,
    VALUE_AT,
    VALUE_STEP,
)
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.assembly.plan import Plan
from sparsefield.linalg.assembly.runs import ECHO_STEP
from sparsefield.linalg.csr.chunks import chunk_count
from sparsefield.routines.triplet_buffers import NO_SITE
from sparsefield.runtime.routine import parallel, routine

APART = 32  # keys from one anchor to the next
WINDOW = 16  # keys that must agree at an anchor
HASHED = 0, 5, WINDOW - 1
NEW = -1


class Matcher:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._anchors = plan, np.empty(0, np.int64)

    def __call__(self, table: np.ndarray, most_new: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The runs cut into pieces, and where in the plan each begins, or NEW.

        None if more than `most_new` of the keys of the plan's shape are new.
        """
        plan, count = self._plan, int(table[:, COUNT].sum())
        if not len(self._anchors):
            self._anchors = np.full(1 << (2 * len(plan.keys) // APART).bit_length(), NEW)
            _set_anchors(plan.keys, self._anchors)
        chunks = chunk_count(count)
        found = np.empty((chunks, count // chunks // APART + len(table) + APART, 4), np.int64)
        tally = np.empty((chunks, 2), np.int64)
        _match(
            table, count, *plan.block, plan.keys, self._anchors, most_new, found.reshape(chunks, -1), tally
        )
        if tally[:, 1].sum() > most_new:
            return None
        runs, skipped, counts, firsts = np.concatenate([found[t, : tally[t, 0]] for t in range(chunks)]).T
        pieces = table[runs]
        pieces[:, [KEY_AT, VALUE_AT]] += skipped[:, None] * pieces[:, [KEY_STEP, VALUE_STEP]]
        pieces[:, COUNT], pieces[skipped > 0, SITE] = counts, NO_SITE
        return pieces, firsts.copy()


@func
def _slot(address: Any, step: Any, anchors: Any) -> Any:
    mixed = i64(0)
    for k in static(HASHED):
        mixed = (mixed + raw.load(i64, address + k * step)) * 0x2545F4914F6CDD1D
        mixed ^= mixed >> 32
    return mixed & (len(anchors) - 1)


@routine
def _set_anchors(keys: Any, anchors: Any) -> None:
    for j in range(0, len(keys) - WINDOW + 1, APART):
        anchors[_slot(keys.data + 8 * j, 8, anchors)] = j


@func
def _agreeing(address: Any, step: Any, keys: Any, j: Any, most: Any) -> Any:
    """How many keys from `address` on are the plan's from j on."""
    count, limit = i64(0), min(i64(most), len(keys) - j)
    while count < limit and raw.load(i64, address + count * step) == keys[j + count]:
        count += 1
    return count


@func
def _differing(address: Any, step: Any, keys: Any, anchors: Any, j: Any, left: Any, most: Any) -> Any:
    """How many of the `left` keys come before the plan is met again, and where it is."""
    count, met = i64(0), i64(NEW)
    while count < min(left, most) and met == NEW:
        at = address + count * step
        anchor = anchors[_slot(at, step, anchors)] if count + WINDOW <= left else i64(NEW)
        if j + count < len(keys) and raw.load(i64, at) == keys[j + count]:
            met = j + count
        elif anchor != NEW and _agreeing(at, step, keys, anchor, WINDOW) == WINDOW:
            met = anchor
        else:
            count += 1
    return count, j + count if met == NEW else met


@routine
def _match(
    table: Any,
    total: int,
    height: int,
    width: int,
    keys: Any,
    anchors: Any,
    most_new: int,
    found: Any,
    tally: Any,
) -> None:
    """A thread's row of `found` gets (run, keys before, count, first) for each piece."""
    chunks = i64(tally.shape[0])
    for t in parallel(chunks):
        skip, stop = total * t // chunks, total * (t + 1) // chunks
        j, taken, new = skip, 0, 0
        for run in range(table.shape[0]):
            k, end, step = max(skip, 0), min(stop, table[run, COUNT]), table[run, KEY_STEP]
            while k < end and new <= most_new:
                address, first, count = table[run, KEY_AT] + k * step, i64(NEW), end - k
                if step == ECHO_STEP and keys.data <= address and address < keys.data + 8 * len(keys):
                    first = (address - keys.data) // 8
                elif table[run, ROWS] == height and table[run, COLUMNS] == width:
                    count = _agreeing(address, step, keys, j, end - k)
                    if count > 0:
                        first = j
                    else:
                        count, j = _differing(address, step, keys, anchors, j, end - k, most_new + 1 - new)
                        new += count
                j = j if first == NEW else first + count
                if 4 * taken == found.shape[1]:
                    new = most_new + 1
                elif count > 0:
                    for position, word in static(enumerate((run, k, count, first))):
                        found[t, 4 * taken + position] = word
                    taken += 1
                k += count
            skip, stop = skip - table[run, COUNT], stop - table[run, COUNT]
        tally[t, 0], tally[t, 1] = taken, new

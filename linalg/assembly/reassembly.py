"""Building without a sort, when the triplets have the same keys, in the same order, as the last time.

The second such build finds each triplet's place in the last pattern, and later ones add straight into those
places. Every key is compared, here or as it was appended. Each entry is summed by one thread in the
triplets' order, so the bits are those that sorting gives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.fields.triplets import COUNT, KEY_AT, KEY_STEP, VALUE_AT, VALUE_STEP, Triplets
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.assembly import compress
from sparsefield.linalg.csr.chunks import chunk_count
from sparsefield.linalg.csr.storage import Csr
from sparsefield.routines.csr_search import search
from sparsefield.runtime.routine import parallel, routine

FEWEST_TRIPLETS = 4096  # fewer are sorted in less time than it takes to call a routine twice
SPAN = 256  # triplets that a thread takes or skips together
LONGEST_PAUSE = 16


class Plan(NamedTuple):
    keys: np.ndarray
    places: np.ndarray  # of each triplet's entry in the matrix
    reaches: np.ndarray  # the lowest and the highest place in each span


class Assembler:
    """What a builder keeps between builds. The matrices share their index arrays with it."""

    def __init__(self) -> None:
        self._scratch = compress.Scratch()
        self._indptr = self._indices = np.empty(0, np.int32)
        self._count = 0
        self._plan: Plan | None = None
        # A pattern that keeps changing is tested less and less often.
        self._pause = self._paused = 0

    def build(self, triplets: Triplets) -> Csr:
        """The matrix of the triplets, which are then cleared."""
        table, had_plan = triplets.run_table(), self._plan is not None
        count = int(table[:, COUNT].sum())
        data = self._repeat(table, triplets.dtype.dtype) if count == self._count >= FEWEST_TRIPLETS else None
        if data is None:
            self._plan, self._count = None, 0
            csr = compress.compress(triplets.runs(table), triplets.shape, triplets.record, self._scratch)
            self._indptr, self._indices, self._count, data = csr.indptr, csr.indices, count, csr.data
        triplets.clear()
        if self._plan is None:
            if had_plan:
                triplets.expect(np.empty(0, np.int64), table[:0])
        elif not had_plan or (table[:, KEY_STEP] != 8).any():
            triplets.expect(self._plan.keys, table)
        return Csr(triplets.shape, self._indptr, self._indices, data)

    def _repeat(self, table: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
        """The values, if the pattern is the last one."""
        if self._paused:
            self._paused -= 1
            return None
        starts = np.append(0, np.cumsum(table[:, COUNT]))
        plan, chunks = self._plan or self._new_plan(table, starts), chunk_count(self._count)
        data = np.empty(len(self._indices) if plan else 0, dtype)
        if plan is None or _add_up(table, starts, *plan, data, np.zeros(chunks, np.int64)):
            self._paused, self._pause = self._pause, min(2 * self._pause + 1, LONGEST_PAUSE)
            return None
        self._plan, self._pause = plan, 0
        self._scratch.give_up()
        return data

    def _new_plan(self, table: np.ndarray, starts: np.ndarray) -> Plan | None:
        count = self._count
        plan = Plan(
            np.empty(count, np.int64), np.empty(count, np.int32), np.empty((-(-count // SPAN), 2), np.int32)
        )
        is_used, missing = np.zeros(len(self._indices), np.uint8), np.zeros(1, np.int64)
        _locate(table, starts, self._indptr, self._indices, *plan, is_used, missing, chunk_count(count))
        return plan if not missing[0] and is_used.all() else None


@routine
def _locate(
    table: Any, starts: Any, indptr: Any, indices: Any, keys: Any, places: Any, reaches: Any,
    is_used: Any, missing: Any, chunks: int,
) -> None:  # fmt: skip
    spans = i64(reaches.shape[0])
    for t in parallel(chunks):
        run = 0
        for span in range(spans * t // chunks, spans * (t + 1) // chunks):
            if raw.load(i64, raw.address(missing), "monotonic") != 0:
                break
            lowest, highest = i64(len(indices)), 0
            for k in range(span * SPAN, min((span + 1) * SPAN, i64(len(keys)))):
                while starts[run + 1] <= k:
                    run += 1
                key = raw.load(i64, table[run, KEY_AT] + (k - starts[run]) * table[run, KEY_STEP])
                place = search(None, indptr.data, indices.data, i64(i32(key)), key >> 32)
                keys[k], places[k] = key, place
                lowest, highest = min(lowest, place), max(highest, place)
                is_used[max(place, 0)] = 1
            reaches[span, 0], reaches[span, 1] = lowest, highest
            if lowest < 0:
                raw.store(i64, raw.address(missing), 1, "monotonic")


@func
def _differences(table: Any, keys: Any, run: Any, origin: Any, begin: Any, end: Any) -> Any:
    """Not 0 if any of the triplets `begin:end` of a run that starts at `origin` has a new key."""
    found = 0
    step = table[run, KEY_STEP]
    base = table[run, KEY_AT] - origin * step
    if base != keys.data or step != 8:
        for k in range(begin, end):
            found |= raw.load(i64, base + k * step) ^ keys[k]
    return found


@routine
def _add_up(table: Any, starts: Any, keys: Any, places: Any, reaches: Any, data: Any, changed: Any) -> int:
    """Each thread sums a range of the entries. Returns whether any key has changed."""
    chunks = i64(len(changed))
    for t in parallel(chunks):
        low, high = len(data) * i64(t) // chunks, len(data) * i64(t + 1) // chunks
        cleared, found = low, 0
        for run in range(table.shape[0]):
            begin, step = starts[run], table[run, VALUE_STEP]
            base = table[run, VALUE_AT] - begin * step
            while begin < starts[run + 1] and found == 0:
                end = min((begin // SPAN + 1) * SPAN, starts[run + 1])
                lowest, highest = i64(reaches[begin // SPAN, 0]), i64(reaches[begin // SPAN, 1])
                if lowest < high and highest >= low:
                    # Adding to -0 changes no value, not even -0.
                    for p in range(cleared, min(highest + 1, high)):
                        data[p] = -0.0
                    cleared = max(cleared, min(highest + 1, high))
                    if lowest >= low:
                        found = _differences(table, keys, run, starts[run], begin, end)
                    if lowest >= low and highest < high:
                        for k in range(begin, end):
                            data[places[k]] += raw.load(data.dtype, base + k * step)
                    else:
                        for k in range(begin, end):
                            if low <= places[k] and places[k] < high:
                                data[places[k]] += raw.load(data.dtype, base + k * step)
                begin = end
        changed[t] = found
    total = 0
    for t in range(chunks):
        total |= changed[t]
    return total

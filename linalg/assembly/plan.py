"""What a builder remembers of one build: its keys in order, and each one's place in its pattern.

A plan is for blocks of one shape, which may be 1 x 1. Its pattern has an entry for each block's corner.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.fields.triplets import COUNT, KEY_AT, KEY_STEP
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.assembly.runs import key_of, starts_of
from sparsefield.linalg.csr.chunks import chunk_count, lower_bound
from sparsefield.linalg.csr.storage import Csr
from sparsefield.routines.csr_search import search
from sparsefield.runtime.routine import parallel, routine

SPAN = 256  # keys that a thread takes or skips together
SAMPLES = 64


class Plan:
    """`is_exact` says that every key of the runs is in the pattern, and every entry has a key."""

    def __init__(self, table: np.ndarray, block: tuple[int, int], pattern: Csr) -> None:
        starts = starts_of(table[:, COUNT])
        count = int(starts[-1])
        self.block, self.indptr, self.indices = block, pattern.indptr, pattern.indices
        self.keys, self.places = np.empty(count, np.int64), np.empty(count, np.int32)
        # The lowest and the highest place in each span.
        self.reaches = np.empty((-(-count // SPAN), 2), np.int32)
        is_used, missing = np.zeros(len(self.indices), np.uint8), np.zeros(1, np.int64)
        _locate(
            table, starts, self.indptr, self.indices, self.keys, self.places, self.reaches,
            is_used, missing, chunk_count(count),
        )  # fmt: skip
        self.is_exact = not missing[0] and bool(is_used.all())

    @cached_property
    def _uses(self) -> np.ndarray:
        uses = np.zeros(len(self.indices), np.int32 if len(self.keys) < 2**31 else np.int64)
        _count_uses(self.places, np.array([[0, len(self.keys), 1]]), uses)
        return uses

    def uses_by(self, firsts: np.ndarray, counts: np.ndarray) -> np.ndarray | None:
        """How often these stretches of the keys meet each entry. None if they take every key."""
        edges = np.concatenate([[0, len(self.keys)], firsts, firsts + counts])
        order = np.argsort(edges)
        surplus = np.repeat([-1, 1, 1, -1], [1, 1, len(firsts), len(firsts)])[order].cumsum()
        stretches = np.stack([edges[order[:-1]], edges[order[1:]], surplus[:-1]], axis=1)
        stretches = stretches[(stretches[:, 0] < stretches[:, 1]) & (stretches[:, 2] != 0)]
        if not (stretches[:, 2] < 0).any():
            return None
        uses = self._uses.copy()
        _count_uses(self.places, stretches, uses)
        return uses


def share_found(table: np.ndarray, pattern: Csr) -> float:
    """Of a sample of the runs' keys, how many are in a pattern."""
    return _sample(table, starts_of(table[:, COUNT]), pattern.indptr, pattern.indices) / SAMPLES


@func
def _place(indptr: Any, indices: Any, key: Any) -> Any:
    return search(None, indptr.data, indices.data, i64(i32(key)), key >> 32)


@routine
def _sample(table: Any, starts: Any, indptr: Any, indices: Any) -> int:
    found = 0
    for sample in range(SAMPLES):
        k = sample * 2654435761 % starts[len(starts) - 1]
        run = lower_bound(starts, 0, len(starts), k + 1) - 1
        found += i64(_place(indptr, indices, key_of(table, run, k - starts[run])) >= 0)
    return found


@routine
def _count_uses(places: Any, stretches: Any, uses: Any) -> None:
    for stretch in range(stretches.shape[0]):
        change = uses.dtype(stretches[stretch, 2])
        for k in range(stretches[stretch, 0], stretches[stretch, 1]):
            uses[places[k]] += change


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
            begin, stop = i64(span * SPAN), min((span + 1) * SPAN, i64(len(keys)))
            while begin < stop:
                while starts[run + 1] <= begin:
                    run += 1
                end, step = min(stop, starts[run + 1]), table[run, KEY_STEP]
                base = table[run, KEY_AT] - starts[run] * step
                for k in range(begin, end):
                    key = raw.load(i64, base + k * step)
                    place = _place(indptr, indices, key)
                    keys[k], places[k] = key, place
                    lowest, highest = min(lowest, place), max(highest, place)
                begin = end
            # Apart from the searches, whose loads would each wait for the address of this store.
            for k in range(span * SPAN, stop):
                is_used[max(places[k], 0)] = 1
            reaches[span, 0], reaches[span, 1] = lowest, highest
            if lowest < 0:
                raw.store(i64, raw.address(missing), 1, "monotonic")

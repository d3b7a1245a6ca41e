"""Triplets that come a row at a time, as element matrices do.

A *stretch* is a run of consecutive triplets of one row. It is recorded as if it were a triplet itself:
(row, length, address). Sorting these by row moves far less memory than sorting the triplets, which are
then read where they lie.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.csr.chunks import sum_before
from sparsefield.runtime.routine import parallel, routine

RECORD = 16
# Fewer triplets than this are sorted within the processor's caches.
FEWEST_TRIPLETS = 1 << 18
# A thread gives up once it has found more than SLACK stretches beyond one for every MEAN_LENGTH triplets.
MEAN_LENGTH, SLACK = 4, 4096
LONGEST = 1 << 30
AHEAD = 24


def find(runs: np.ndarray, count: int, size: int, chunks: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Runs of stretches and the memory that holds them, or None where they would not pay."""
    if count < FEWEST_TRIPLETS:
        return None
    room = np.empty((chunks, count // chunks // MEAN_LENGTH + SLACK + 3, RECORD), np.uint8)
    found = np.empty((chunks, 2), np.int64)
    _find(runs, count, size, room, found)
    return (found, room) if found[:, 1].min() >= 0 else None


@routine
def _find(runs: Any, count: int, size: int, room: Any, found: Any) -> None:
    chunks = i64(found.shape[0])
    for t in parallel(chunks):
        skip = count * t // chunks
        stop = count * (t + 1) // chunks
        first = raw.address(room) + t * room.shape[1] * RECORD
        taken = 0
        for run in range(runs.shape[0]):
            at = max(skip, 0)
            end = min(stop, runs[run, 1])
            while at < end and taken >= 0:
                address = runs[run, 0] + at * size
                row = raw.load(i32, address)
                most = min(end - at, i64(LONGEST))
                length = 1
                while length < most and raw.load(i32, address + length * size) == row:
                    length += 1
                raw.store(i32, first + taken * RECORD, row)
                raw.store(i32, first + taken * RECORD + 4, length)
                raw.store(i64, first + taken * RECORD + 8, address)
                at += length
                taken = taken + 1 if (taken - SLACK) * MEAN_LENGTH < at - skip else -1
            skip -= runs[run, 1]
            stop -= runs[run, 1]
        found[t, 0] = first
        found[t, 1] = taken


@routine
def count_triplets(first: Any, lengths: Any, indptr: Any, totals: Any) -> None:
    """Where each row's triplets would begin, from where its stretches do."""
    parts, rows = i64(len(totals)), i64(len(first)) - 1
    indptr[0] = 0
    for part in parallel(parts - 1):
        total = 0
        for stretch in range(first[rows * part // parts], first[rows * (part + 1) // parts]):
            total += lengths[stretch]
        totals[part] = total
    for part in parallel(parts):
        total = sum_before(totals, part)
        for row in range(rows * part // parts, rows * (part + 1) // parts):
            for stretch in range(first[row], first[row + 1]):
                total += lengths[stretch]
            indptr[row + 1] = total


@func
def prefetch(lengths: Any, addresses: Any, size: Any, stretch: Any) -> None:
    """Ask for a stretch that will be read soon after this one: no hardware prefetcher follows them."""
    coming = min(i64(stretch) + AHEAD, i64(len(addresses)) - 1)
    span = lengths[coming] * size
    raw.prefetch(addresses[coming])
    raw.prefetch(addresses[coming] + span // 2)
    raw.prefetch(addresses[coming] + span - 1)

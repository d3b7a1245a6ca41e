"""Triplets to CSR on the device, with one wait.

The first build is one stable sort of the keys `row * columns + column`, and a segmented sum. The host does
not learn how many entries there are, so `indices` and `data` come back as long as the triplets; the matrix is
their first `indptr[-1]` entries. Later builds first try the last pattern: each triplet looks for its entry
and adds to it, in any order. That stands if every triplet has found an entry and every entry a triplet.

A triplet whose row is negative is a void, which a faulty store has left.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.fields.triplets import Triplets
from sparsefield.frontend import raw
from sparsefield.frontend.markers import parallel
from sparsefield.linalg.csr.device_search import position_of
from sparsefield.linalg.csr.storage import MAX_INDEX, Csr, check_entry_count, empty
from sparsefield.routines.triplet_buffers import TAKEN
from sparsefield.runtime.backend import backend_for
from sparsefield.runtime.device_routine import add_to, device_routine

# About as many threads as a large device runs at once.
_THREADS = 1 << 18
# The words of the verdict on a pattern.
_TRIPLETS, _ENTRIES, _DIFFERS = range(3)


class Compressor:
    """Builds one builder's matrices, and keeps a copy of the latest pattern."""

    def __init__(self) -> None:
        self._pattern: tuple[Any, Any] | None = None

    def __call__(self, triplets: Triplets) -> Csr:
        count = None
        if self._pattern is not None:
            csr, count = self._into_pattern(triplets, *self._pattern)
            if csr is not None:
                return csr
        self._pattern = None
        csr = _sorted(triplets.shape, *triplets.device_triplets(count))
        if len(csr.data):
            self._pattern = csr.indptr.copy(), csr.indices.copy()
        return csr

    def _into_pattern(self, triplets: Triplets, indptr: Any, indices: Any) -> tuple[Csr | None, int]:
        """The matrix, if it has this pattern, and how many triplets there are."""
        memory, arrays = backend_for("cuda").memory, triplets.device_triplets(triplets.capacity)
        xp, counter, room = memory.xp, triplets.address + TAKEN, len(indices)
        data, is_met = xp.zeros(room, arrays[2].dtype), xp.zeros(room, np.uint8)
        verdict, copies = xp.zeros(3, np.int64), (xp.empty_like(indptr), xp.empty_like(indices))
        _add_to_entries(*arrays, counter, indptr, indices, data, is_met, verdict)
        _judge(counter, indptr, indices, *copies, is_met, verdict)
        count, entries, differs = memory.download(verdict).tolist()
        if differs or count > triplets.capacity:
            return None, count
        if entries == room:
            return Csr(triplets.shape, *copies, data), count
        self._pattern = indptr, indices[:entries].copy()
        return Csr(triplets.shape, copies[0], copies[1][:entries].copy(), data[:entries].copy()), count


def _sorted(shape: tuple[int, int], rows: Any, cols: Any, values: Any) -> Csr:
    xp, count = backend_for("cuda").memory.xp, len(values)
    if count == 0:
        return empty(shape, values.dtype, xp)
    check_entry_count(count)
    # A radix sort takes half as many passes over keys of half the width.
    keys = xp.empty(count, np.int32 if shape[0] * shape[1] <= MAX_INDEX else np.int64)
    _make_keys(rows, cols, *shape, keys)
    order, is_new = xp.argsort(keys), xp.empty(count, np.int32)
    _find_firsts(keys, order, shape[0] * shape[1], is_new)
    ranks = xp.cumsum(is_new, dtype=np.int32)
    csr = Csr(shape, xp.empty(shape[0] + 1, np.int32), is_new, xp.zeros(count, values.dtype))
    _fill(keys, order, ranks, values, *shape, *csr[1:])
    return csr


@device_routine
def _make_keys(rows: Any, cols: Any, height: int, width: int, keys: Any) -> None:
    for t in parallel(len(keys)):
        keys[t] = keys.dtype(height * width if rows[t] < 0 else i64(rows[t]) * width + cols[t])


@device_routine
def _find_firsts(keys: Any, order: Any, void: int, is_new: Any) -> None:
    for t in parallel(len(keys)):
        key = keys[order[t]]
        is_new[t] = i32(key != void and (t == 0 or key != keys[order[t - 1]]))


@device_routine
def _fill(
    keys: Any,
    order: Any,
    ranks: Any,
    values: Any,
    height: int,
    width: int,
    indptr: Any,
    indices: Any,
    data: Any,
) -> None:
    """`ranks[t]` counts the entries of the sorted triplets up to and including t."""
    for t in parallel(max(len(keys), height + 1)):
        if t < len(keys) and keys[order[t]] != height * width:
            indices[ranks[t] - 1] = i32(keys[order[t]] % width)
            add_to(data[ranks[t] - 1], values[order[t]])
        if t <= height:
            low, high = 0, i64(len(keys))
            while low < high:
                middle = (low + high) >> 1
                if keys[order[middle]] < t * width:
                    low = middle + 1
                else:
                    high = middle
            indptr[t] = ranks[low - 1] if low > 0 else i32(0)


@device_routine
def _add_to_entries(
    rows: Any,
    cols: Any,
    values: Any,
    counter: int,
    indptr: Any,
    indices: Any,
    data: Any,
    is_met: Any,
    verdict: Any,
) -> None:
    """Only the device knows how many triplets there are, so each thread strides through them."""
    for thread in parallel(min(len(rows), _THREADS)):
        for t in range(thread, min(raw.load(i64, counter), len(rows)), _THREADS):
            if rows[t] >= 0:
                position = position_of(indptr, indices, rows[t], cols[t])
                if position < 0:
                    verdict[_DIFFERS] = 1
                    break
                add_to(data[position], values[t])
                is_met[position] = 1


@device_routine
def _judge(
    counter: int, indptr: Any, indices: Any, new_indptr: Any, new_indices: Any, is_met: Any, verdict: Any
) -> None:
    """Copy the pattern for the new matrix, and look for entries that no triplet has met."""
    for k in parallel(max(len(indptr), len(indices))):
        entries = indptr[len(indptr) - 1]
        if k < len(indptr):
            new_indptr[k] = indptr[k]
        if k < entries:
            new_indices[k] = indices[k]
            if is_met[k] == 0:
                verdict[_DIFFERS] = 1
        if k == 0:
            verdict[_TRIPLETS], verdict[_ENTRIES] = raw.load(i64, counter), i64(entries)

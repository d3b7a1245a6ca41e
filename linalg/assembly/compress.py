"""Triplets to CSR on the CPU, in time linear in triplets plus rows.

A stable counting sort groups the triplets by row, or else their `stretches`. Each row's duplicates are
then summed in the order they came, and its columns sorted. No sum depends on where the threads' shares
were cut, so the bits are the same at any thread count. Nothing here grows with the number of columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.assembly import row_runs
from sparsefield.linalg.csr import row_sort
from sparsefield.linalg.csr.chunks import chunk_count, first_row, sum_before
from sparsefield.linalg.csr.row_sort import LANES, sort_row, sum_few
from sparsefield.linalg.csr.storage import MAX_INDEX, Csr, check_entry_count, empty
from sparsefield.runtime.routine import parallel, routine

# Columns of the table of shares: a thread's first row and first triplet, where its hash table
# begins, that table's size as a power of two, and the distinct entries that it found.
ROW, START, TABLE, BITS, KEPT = range(5)
MIN_BITS = 12
_FEW_CHUNKS = 4
SCRAMBLE = 2654435761


class Scratch:
    """Room for the grouped triplets, kept between builds: fresh pages cost as much as the sort."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []

    def take(self, count: int, dtype: np.dtype) -> list[np.ndarray]:
        if not self._arrays or not count <= len(self._arrays[0]) <= count + count // 8:
            self._arrays.clear()
            self._arrays += [np.empty(count, np.int32), np.empty(count, dtype)]
        return [array[:count] for array in self._arrays]

    def give_up(self) -> None:
        self._arrays.clear()


def compress(runs: np.ndarray, shape: tuple[int, int], record: np.dtype, scratch: Scratch) -> Csr:
    """The matrix of the triplets in `runs`, rows of (address, count) of `record`s, which stay as they are."""
    count, dtype = int(runs[:, 1].sum()), record["value"]
    if count == 0:
        return empty(shape, dtype)
    chunks = chunk_count(count)
    offset = np.int32 if count <= MAX_INDEX else np.int64
    cols, values = scratch.take(count, dtype)
    by_row = _stretches_by_row(runs, count, record.itemsize, shape[0], offset)
    if len(by_row[0]):
        indptr = np.empty(shape[0] + 1, offset)
        row_runs.count_triplets(*by_row[:2], indptr, np.empty(chunk_count(len(by_row[1])), np.int64))
    else:
        indptr = _grouped(runs, record.itemsize, shape[0], offset, cols, values)

    shares = np.empty((chunks + 1, 5), np.int64)
    table = np.zeros(_share_rows(indptr, shape[1], shares), offset)
    few = LANES if shape[1] <= row_sort.FEW_WIDTH and not len(by_row[0]) else 0
    room = row_sort.workspace(chunks, dtype)
    kept = _merge_rows(shares, indptr, cols, values, table, *by_row, record.itemsize, few, *room)
    del table, by_row
    check_entry_count(kept)
    # The matrix takes the scratch arrays for its own, unless that would strand much memory,
    # or keep many threads waiting while one closes the gaps.
    if kept == count or (4 * kept > 3 * count and chunks <= _FEW_CHUNKS):
        scratch.give_up()
        indices, data = _close_gaps(shares, cols), _close_gaps(shares, values)
    else:
        indices, data = np.empty(kept, np.int32), np.empty(kept, dtype)
        _copy_out(shares, indptr, cols, values, indices, data)
    return Csr(shape, indptr.astype(np.int32, copy=False), indices, data)


def _grouped(
    runs: np.ndarray, size: int, rows: int, offset: Any, cols: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Sort records by row into `cols` and `values`, and return where each row begins."""
    # A sorting thread has a counter for every row: use no more of them than there are records.
    cursors = np.zeros((max(1, min(chunk_count(len(cols)), len(cols) // rows)), rows + 1), offset)
    _group_by_row(runs, len(cols), size, cursors, np.empty(chunk_count(cursors.size), np.int64), cols, values)
    return cursors[-1].copy() if len(cursors) > 1 else cursors[0]


def _stretches_by_row(runs: np.ndarray, count: int, size: int, rows: int, offset: Any) -> list[np.ndarray]:
    """Each row's first stretch, and the stretches' lengths and addresses. All empty if they do not pay."""
    found = (
        row_runs.find(runs, count, size, chunk_count(count)) if rows * row_runs.MEAN_LENGTH <= count else None
    )
    total = int(found[0][:, 1].sum()) if found else 0
    lengths, addresses = np.empty(total, np.int32), np.empty(total, np.int64)
    if not found:
        return [np.empty(0, offset), lengths, addresses]
    return [_grouped(found[0], row_runs.RECORD, rows, offset, lengths, addresses), lengths, addresses]


def _close_gaps(shares: np.ndarray, entries: np.ndarray) -> np.ndarray:
    at = 0
    for start, kept in shares[:-1, (START, KEPT)].tolist():
        entries[at : at + kept] = entries[start : start + kept]
        at += kept
    return entries[:at]


@routine
def _copy_out(shares: Any, indptr: Any, cols: Any, values: Any, indices: Any, data: Any) -> None:
    for t in parallel(shares.shape[0] - 1):
        source = shares[t, START]
        target = i64(indptr[shares[t, ROW]])
        for k in range(shares[t, KEPT]):
            indices[target + k] = cols[source + k]
            data[target + k] = values[source + k]


@func
def _count_run(address: Any, start: Any, stop: Any, size: Any, cursors: Any, t: Any) -> None:
    """Triplets often come a row at a time, so the current row's counter is kept in a register."""
    slot = 0
    since = start
    for k in range(start, stop):
        after = i64(raw.load(i32, address + k * size)) + 1
        if after != slot:
            cursors[t, slot] += k - since
            slot = after
            since = k
    cursors[t, slot] += max(0, stop - since)


@func
def _scatter_run(
    address: Any, start: Any, stop: Any, size: Any, cursors: Any, t: Any, cols: Any, values: Any
) -> None:
    slot = 0
    at = 0
    for k in range(start, stop):
        after = i64(raw.load(i32, address + k * size)) + 1
        if after != slot:
            cursors[t, slot] = at
            slot = after
            at = i64(cursors[t, slot])
        cols[at] = raw.load(i32, address + k * size + 4)
        values[at] = raw.load(values.dtype, address + k * size + 8)
        at += 1
    cursors[t, slot] = at


@routine
def _group_by_row(
    runs: Any, count: int, size: int, cursors: Any, totals: Any, cols: Any, values: Any
) -> None:
    """Afterwards the last row of `cursors` points to each matrix row's triplets, as an indptr."""
    chunks = i64(cursors.shape[0])
    for t in parallel(chunks):
        skip = count * t // chunks
        stop = count * (t + 1) // chunks
        for run in range(runs.shape[0]):
            _count_run(runs[run, 0], max(skip, 0), min(stop, runs[run, 1]), size, cursors, t)
            skip -= runs[run, 1]
            stop -= runs[run, 1]
    parts, rows = i64(len(totals)), i64(cursors.shape[1]) - 1
    for part in parallel(parts - 1):
        total = 0
        for t in range(chunks):
            for row in range(1 + rows * part // parts, 1 + rows * (part + 1) // parts):
                total += cursors[t, row]
        totals[part] = total
    for part in parallel(parts):
        total = sum_before(totals, part)
        for row in range(1 + rows * part // parts, 1 + rows * (part + 1) // parts):
            for t in range(chunks):
                here = cursors[t, row]
                cursors[t, row] = total
                total += here
    for t in parallel(chunks):
        skip = count * t // chunks
        stop = count * (t + 1) // chunks
        for run in range(runs.shape[0]):
            _scatter_run(runs[run, 0], max(skip, 0), min(stop, runs[run, 1]), size, cursors, t, cols, values)
            skip -= runs[run, 1]
            stop -= runs[run, 1]


@routine
def _share_rows(indptr: Any, width: int, shares: Any) -> int:
    """Give each thread its rows and a hash table for the longest. Returns the tables' total size."""
    chunks = i64(shares.shape[0]) - 1
    for t in range(chunks + 1):
        shares[t, ROW] = first_row(indptr, t, chunks)
        shares[t, START] = indptr[shares[t, ROW]]
    for t in parallel(chunks):
        longest = 0
        for row in range(shares[t, ROW], shares[t + 1, ROW]):
            longest = max(longest, i64(indptr[row + 1] - indptr[row]))
        bits = i64(MIN_BITS)
        while (i64(1) << bits) < min(width, longest + longest // 8):
            bits += 1
        shares[t, BITS] = bits
    slots = 0
    for t in range(chunks):
        shares[t, TABLE] = slots
        slots += i64(1) << shares[t, BITS]
    return slots


@func
def _add(
    cols: Any, values: Any, begin: Any, end: Any, col: Any, value: Any, table: Any, base: Any, bits: Any
) -> Any:
    """Add a triplet to a row's distinct entries `begin:end`, and return where they end now.

    A slot holds an entry's position plus one, so that earlier rows' slots read as free.
    Neighbouring columns get neighbouring slots, and a collision steps by a second hash.
    """
    mask = (i64(1) << bits) - 1
    slot = (col + (col >> bits) * SCRAMBLE) & mask
    at = i64(table[base + slot]) - 1
    while at >= begin and cols[at] != col:
        slot = (slot + ((col * SCRAMBLE >> 15) | 1)) & mask
        at = i64(table[base + slot]) - 1
    if at >= begin:
        values[at] += value
    else:
        cols[end] = col
        values[end] = value
        end += 1
        table[base + slot] = end
    return end


@func
def _sum_grouped(
    cols: Any, values: Any, begin: Any, start: Any, stop: Any, table: Any, base: Any, bits: Any
) -> Any:
    """Sum the triplets `start:stop` into distinct entries from `begin` on; return where those end."""
    end = i64(begin)
    last = i64(len(cols)) - 1
    # Each column is read a step early, so that the load need not wait for the stores before it.
    coming = i64(cols[min(start, last)])
    for p in range(start, stop):
        col = coming
        coming = i64(cols[min(p + 1, last)])
        end = _add(cols, values, begin, end, col, values[p], table, base, bits)
    return end


@func
def _sum_stretches(
    cols: Any, values: Any, begin: Any, start: Any, stop: Any, table: Any, base: Any, bits: Any,
    lengths: Any, addresses: Any, size: Any,
) -> Any:  # fmt: skip
    """The same for the stretches `start:stop`."""
    end = i64(begin)
    for stretch in range(start, stop):
        row_runs.prefetch(lengths, addresses, size, stretch)
        address = addresses[stretch]
        for k in range(lengths[stretch]):
            col = i64(raw.load(i32, address + k * size + 4))
            value = raw.load(values.dtype, address + k * size + 8)
            end = _add(cols, values, begin, end, col, value, table, base, bits)
    return end


@routine
def _merge_rows(
    shares: Any, indptr: Any, cols: Any, values: Any, table: Any,
    first: Any, lengths: Any, addresses: Any, size: int, few: int, keys: Any, spare: Any,
) -> int:  # fmt: skip
    """Leave each share's finished rows at its front, and `indptr` as it will be without the gaps."""
    chunks = i64(shares.shape[0]) - 1
    for t in parallel(chunks):
        origin, base, bits = shares[t, START], shares[t, TABLE], shares[t, BITS]
        start = origin
        begin = origin
        for row in range(shares[t, ROW], shares[t + 1, ROW]):
            stop = i64(indptr[row + 1])
            end = begin
            if stop - start <= few and start + LANES <= len(cols):
                end = sum_few(cols, values, begin, start, stop, keys, spare, t)
            else:
                if len(first) > 0:
                    end = _sum_stretches(
                        cols, values, begin, first[row], first[row + 1], table, base, bits,
                        lengths, addresses, size,
                    )  # fmt: skip
                else:
                    end = _sum_grouped(cols, values, begin, start, stop, table, base, bits)
                sort_row(cols, values, begin, end, keys, spare, t)
            indptr[row + 1] = end - origin
            start = stop
            begin = end
        shares[t, KEPT] = begin - origin
    for t in parallel(chunks):
        before = 0
        for earlier in range(t):
            before += shares[earlier, KEPT]
        for row in range(shares[t, ROW], shares[t + 1, ROW]):
            indptr[row + 1] += before
    return indptr[len(indptr) - 1]

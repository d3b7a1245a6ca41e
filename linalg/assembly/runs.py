"""Reading a builder's table of runs: its keys one by one, and echoes and blocks spelled out as triplets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i32, i64
from sparsefield.fields.triplets import COLUMNS, COUNT, KEY_AT, KEY_STEP, ROWS, VALUE_AT, VALUE_STEP
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.csr.chunks import chunk_count
from sparsefield.runtime.routine import parallel, routine

ECHO_STEP = 8  # between the keys of an echo


class Whole(NamedTuple):
    runs: np.ndarray  # the address and count of each stretch of records, in order
    spelled: np.ndarray  # the memory of those that had to be made


def sizes(table: np.ndarray) -> np.ndarray:
    """How many triplets each run stands for."""
    return table[:, COUNT] * table[:, ROWS] * table[:, COLUMNS]


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each begins if they are laid end to end, and then the total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    counts.cumsum(out=starts[1:])
    return starts


def whole(table: np.ndarray, record: np.dtype) -> Whole:
    """All the runs as records of (row, column, value)."""
    runs, counts = table[:, [KEY_AT, COUNT]].copy(), sizes(table)
    is_short = (table[:, KEY_STEP] == ECHO_STEP) | (counts != table[:, COUNT])
    if not is_short.any():
        return Whole(runs, np.empty(0, record))
    spelled = spelled_out(table[is_short], record)
    runs[is_short, 0] = spelled.ctypes.data + starts_of(counts[is_short])[:-1] * record.itemsize
    runs[:, 1] = counts
    return Whole(runs, spelled)


def spelled_out(table: np.ndarray, record: np.dtype) -> np.ndarray:
    starts = starts_of(sizes(table))
    records = np.empty(starts[-1], record)
    if len(records):
        _spell(table, starts, records.view(np.uint8), np.empty(0, record["value"]), chunk_count(len(records)))
    return records


@func
def key_of(table: Any, run: Any, k: Any) -> Any:
    """The row is its lower half, and the column its upper."""
    return raw.load(i64, table[run, KEY_AT] + k * table[run, KEY_STEP])


@routine
def _spell(table: Any, starts: Any, records: Any, like: Any, chunks: int) -> None:
    size = like.dtype.size
    for t in parallel(chunks):
        for run in range(table.shape[0]):
            area, count = table[run, ROWS] * table[run, COLUMNS], table[run, COUNT]
            begin, end = count * t // chunks, count * (t + 1) // chunks
            at = raw.address(records) + (starts[run] + begin * area) * (8 + size)
            for k in range(begin, end):
                key, value = key_of(table, run, k), table[run, VALUE_AT] + k * table[run, VALUE_STEP]
                for i in range(table[run, ROWS]):
                    for j in range(table[run, COLUMNS]):
                        raw.store(i32, at, i32(key) + i)
                        raw.store(i32, at + 4, (key >> 32) + j)
                        raw.store(like.dtype, at + 8, raw.load(like.dtype, value))
                        at, value = at + 8 + size, value + size

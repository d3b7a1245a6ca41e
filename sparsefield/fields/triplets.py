"""The storage behind a sparse matrix builder: triplets that kernels, Numba and Python append."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from sparsefield import door
from sparsefield.dtypes import as_dtype, i64
from sparsefield.errors import CapacityError
from sparsefield.fields.recorded import recorded
from sparsefield.frontend import raw
from sparsefield.frontend.storage import Storage, TripletOwner
from sparsefield.routines import faults, kernel_builder, triplet_buffers
from sparsefield.runtime.backend import backend_for, hand_back, launching, memory_for, next_launch
from sparsefield.runtime.memory import host, words_at
from sparsefield.settings import current
from sparsefield.tracing.buffers import in_cupy

_BUFFERS = [
    offset // 8 for offset in (triplet_buffers.TRIPLETS, triplet_buffers.RUNS, triplet_buffers.BLOCKS)
]
_SEQUENCE = triplet_buffers.SEQUENCE // 8
# The columns of `_run_table`. A run has COUNT keys, each a row and a column of 32 bits, and for each the
# values of a block of ROWS x COLUMNS.
KEY_AT, KEY_STEP, VALUE_AT, VALUE_STEP, COUNT, ROWS, COLUMNS, SEQUENCE, ITERATION, SITE = range(10)
MOST_GUIDES = 16


def _free(table: np.ndarray) -> None:
    starts = table[:, _BUFFERS]
    for start in starts[starts != 0].tolist():
        host.extern("free", start)


def _at(address: int, size: int, dtype: Any) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype)


class Triplets(TripletOwner):
    def __init__(self, rows: int, cols: int, capacity: int, dtype: Any) -> None:
        self.shape, self.dtype = (rows, cols), as_dtype(dtype)
        self.record = np.dtype([("row", "i4"), ("col", "i4"), ("value", self.dtype.dtype)])
        self._memory = memory = memory_for(current())
        self.on_device: bool = memory.on_device
        size = triplet_buffers.LANES + (
            0 if self.on_device else triplet_buffers.LANE_COUNT * triplet_buffers.LANE
        )
        self._header, self.address = memory.reserve(size, is_filled=False)
        if self.on_device:
            self.capacity = capacity
            self._arrays = [memory.xp.empty(capacity, self.record[name]) for name in ("row", "col", "value")]
            memory.store(i64, self.address + triplet_buffers.LIMIT, capacity)
            for offset, array in zip(
                (triplet_buffers.ROWS, triplet_buffers.COLUMNS, triplet_buffers.VALUES),
                self._arrays,
                strict=True,
            ):
                memory.store(i64, self.address + offset, memory.address_of(array))
        else:
            self._lanes = (
                self._header[triplet_buffers.LANES :].view(np.int64).reshape(triplet_buffers.LANE_COUNT, -1)
            )
            self._keys = self._guides = np.empty(0, np.int64)
            self._outdated: list[np.ndarray] = []
            host.store(i64, self.address + triplet_buffers.SIZE, self.dtype.size)
            weakref.finalize(self, _free, self._lanes).atexit = False

    def words(self) -> list[int]:
        """What a kernel is passed."""
        if not self.on_device:
            self.raise_fault()
        return [self.address, *self.shape]

    def _in_kernel(self) -> Storage:
        return kernel_builder.captured(self)

    def take_fault(self) -> Exception | None:
        if not host.load(i64, self.address):
            return None
        words = words_at(self.address, faults.WORDS)
        host.store(i64, self.address, 0)
        return faults.exception(words, "being built")

    def raise_fault(self) -> None:
        """Raise a fault that Numba's `prange` left here."""
        if (error := self.take_fault()) is not None:
            raise error

    def _run_table(self) -> np.ndarray:
        """A row for each run of triplets, in iteration order."""
        self.raise_fault()
        words = triplet_buffers.RUN // 8
        found, ends = [np.empty((0, words), np.int64)], [np.empty(0, np.int64)]
        for start, filled, _, first, last, _, blocks in self._lanes[
            self._lanes[:, _SEQUENCE] != 0, :7
        ].tolist():
            runs = np.frombuffer(ctypes.string_at(first, last - first), np.int64).reshape(-1, words).copy()
            runs += 0, 0, start, 0, 0, 0, blocks
            found.append(runs)
            ends += [runs[1:, 2], np.array([filled])]
        sequence, iteration, address, echoed, site, shape, values = np.concatenate(found).T
        is_plain, rows, columns = echoed == 0, (shape >> 32) + 1, (shape & 0xFFFFFFFF) + 1
        step = self.dtype.size + 8 * is_plain
        keys = np.where(is_plain, (address, step), (echoed, np.full_like(step, 8)))
        values = np.where(shape, (values, rows * columns * self.dtype.size), (address + 8 * is_plain, step))
        count = (np.concatenate(ends) - address) // step
        table = np.array([*keys, *values, count, rows, columns, sequence, iteration, site]).T
        order = np.lexsort((iteration, sequence))
        return np.ascontiguousarray(table[order[count[order] > 0]])

    def _want_no_blocks(self) -> None:
        """Let later fills append their blocks as single triplets."""
        host.store(i64, self.address + triplet_buffers.WANTS_TRIPLETS, 1)

    def _expect(self, keys: np.ndarray, table: np.ndarray, firsts: np.ndarray) -> None:
        """Let later fills echo `keys`. The runs of `table` each began an iteration, at `keys[firsts]`."""
        starts, guides = keys.ctypes.data + 8 * firsts, []
        _, begins, lengths = np.unique(table[:, SEQUENCE], return_index=True, return_counts=True)
        # Of two launches of one kernel, the larger gets the guide.
        sizes = np.add.reduceat(table[:, COUNT], begins) if len(table) else lengths
        for loop in np.argsort(-sizes)[:MOST_GUIDES]:
            first, last = begins[loop], begins[loop] + lengths[loop] - 1
            (site, begin), end = table[first, [SITE, ITERATION]], table[last, ITERATION]
            stride = (starts[last] - starts[first]) // 8 // max(1, end - begin) * 8
            guides.append((site, starts[first] - begin * stride, stride))
        # Runs that are not yet cleared may point into the keys before these.
        self._outdated.append(self._keys)
        self._keys, self._guides = keys, np.array(guides, np.int64)
        for offset, array in ((triplet_buffers.KEYS, keys), (triplet_buffers.GUIDES, self._guides)):
            host.store(i64, self.address + offset, array.ctypes.data)
            host.store(i64, self.address + offset + 8, array.ctypes.data + array.nbytes)

    def device_triplets(self, count: int | None = None) -> tuple[Any, ...]:
        """Rows, columns and values on the device. Too many triplets raise, and empty the builder."""
        if count is None:
            count = self._memory.load(i64, self.address + triplet_buffers.TAKEN)
        if count > self.capacity:
            self.clear()
            raise CapacityError(
                f"{count} triplets were added to a builder with room for {self.capacity}; "
                f"make one with max_num_triplets={count} or more, and fill it again"
            )
        return tuple(array[:count] for array in self._arrays)

    def extend(self, rows: Any, cols: Any, values: Any) -> None:
        """Append triplets from three arrays of one length. Nothing is appended if one is out of range."""
        xp = self._memory.xp
        given = [xp.asarray(in_cupy(array)) for array in (rows, cols, values)]
        if any(array.ndim != 1 or len(array) != len(given[0]) for array in given):
            raise ValueError(
                f"triplets come as three 1-D arrays of one length, not {[a.shape for a in given]}"
            )
        if not len(given[0]):
            return
        if (
            given[0].dtype.kind not in "iu"
            or given[1].dtype.kind not in "iu"
            or given[2].dtype.kind not in "biuf"
        ):
            raise TypeError(
                f"triplets are two integers and a real value, not {[a.dtype.name for a in given]}"
            )
        wrong = (given[0] < 0) | (given[0] >= self.shape[0]) | (given[1] < 0) | (given[1] >= self.shape[1])
        if wrong.any():
            index = [int(array[int(wrong.argmax())]) for array in given[:2]]
            raise IndexError(faults.outside("the matrix", index, self.shape))
        with launching:
            for target, array in zip(self._room(len(given[0])), given, strict=True):
                target[...] = array
        hand_back(rows, cols, values)

    def _room(self, count: int) -> list[Any]:
        if self.on_device:
            taken = self._memory.load(i64, self.address + triplet_buffers.TAKEN)
            if taken + count > len(self._arrays[0]):
                raise CapacityError(f"this needs a builder with max_num_triplets={taken + count} or more")
            self._memory.store(i64, self.address + triplet_buffers.TAKEN, taken + count)
            return [array[taken : taken + count] for array in self._arrays]
        raw.using(host)
        size = count * self.record.itemsize
        lane = triplet_buffers.enter(
            None,
            self.address,
            self.address,
            triplet_buffers.NO_SITE,
            0,
            next_launch(backend_for("cpu")) << 20,
            0,
        )
        start = triplet_buffers.take(lane + triplet_buffers.TRIPLETS, self.address, 0, size)
        self.raise_fault()
        records = _at(start, size, self.record)
        return [records[name] for name in ("row", "col", "value")]

    @recorded("clear_builder")
    def clear(self) -> None:
        """Forget the triplets and keep their memory."""
        if self.on_device:
            self._memory.zero(self.address + triplet_buffers.TAKEN, 8)
            return
        self._outdated.clear()
        for lane in np.flatnonzero(self._lanes[:, _SEQUENCE]).tolist():
            words = self._lanes[lane]
            words[1:_SEQUENCE:3], words[_SEQUENCE:] = words[:_SEQUENCE:3], 0

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

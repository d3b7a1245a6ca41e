"""The matrix of runs that mostly follow a plan, with the bits that sorting them would give.

Pieces that repeat the plan are added into its places. The *rest* are spelled out as triplets. One that falls
in a block that the repeats still use is added there in its turn; the others share no entry with the repeats,
and are sorted by themselves. Each entry is summed by one thread, in the triplets' order.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i32, i64, u32
from sparsefield.fields.triplets import COUNT, VALUE_AT, VALUE_STEP
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static, template
from sparsefield.linalg.assembly import compress
from sparsefield.linalg.assembly.plan import SPAN, Plan
from sparsefield.linalg.assembly.repeats import NEW
from sparsefield.linalg.assembly.runs import sizes, spelled_out, starts_of
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.storage import Csr, check_entry_count
from sparsefield.routines.csr_search import search
from sparsefield.runtime.routine import Routine, parallel, routine
from sparsefield.values.matrix import Vector

# An argument that stays known at compile time.
if TYPE_CHECKING:
    Constant = int
else:
    Constant = template


class _Routines(NamedTuple):
    place_rest: Routine
    add_up: Routine
    count_rows: Routine
    lay_out: Routine


class Summer:
    def __init__(self, plan: Plan, shape: tuple[int, int], record: np.dtype) -> None:
        self._plan, self._shape, self._record = plan, shape, record
        self._routines, self._area = _routines_for(*plan.block), plan.block[0] * plan.block[1]
        self._sums: np.ndarray | None = None

    def __call__(self, pieces: np.ndarray, firsts: np.ndarray) -> Csr:
        plan, is_new = self._plan, firsts == NEW
        uses = plan.uses_by(firsts[~is_new], pieces[~is_new, COUNT])
        uses = np.empty(0, np.int32) if uses is None else uses
        rest = spelled_out(pieces[is_new], self._record)
        places = np.empty(len(rest), np.int64)
        if len(rest):
            where = rest.ctypes.data, rest.itemsize
            self._routines.place_rest(*where, plan.indptr, plan.indices, uses, places, chunk_count(len(rest)))
            # Such a piece now reads the rest, and its `first` tells where in that.
            pieces, firsts, counts = pieces.copy(), firsts.copy(), sizes(pieces[is_new])
            before = starts_of(counts)[:-1]
            pieces[is_new, VALUE_AT] = rest.ctypes.data + 8 + before * rest.itemsize
            pieces[is_new, VALUE_STEP], pieces[is_new, COUNT], firsts[is_new] = (
                rest.itemsize,
                counts,
                -1 - before,
            )

        # Fresh pages cost as much as the sums.
        sums = (
            np.empty(len(plan.indices) * self._area, self._record["value"])
            if self._sums is None
            else self._sums
        )
        chunks = chunk_count(len(plan.keys) * self._area)
        self._routines.add_up(pieces, firsts, plan.places, plan.reaches, places, sums, chunks)
        outside = rest[places < 0]
        if self._area == 1 and not len(outside) and uses.all():
            self._sums = None
            return Csr(self._shape, plan.indptr, plan.indices, sums)
        self._sums = sums
        runs = np.array([[outside.ctypes.data, len(outside)]])
        return self._joined(
            sums, uses, compress.compress(runs, self._shape, self._record, compress.Scratch())
        )

    def _joined(self, sums: np.ndarray, uses: np.ndarray, others: Csr) -> Csr:
        plan, indptr, chunks = self._plan, np.zeros(self._shape[0] + 1, np.int32), chunk_count(len(sums))
        self._routines.count_rows(plan.indptr, uses, others.indptr, indptr, chunks)
        count = int(indptr.sum(dtype=np.int64))
        check_entry_count(count)
        joined = Csr(
            self._shape, indptr.cumsum(out=indptr), np.empty(count, np.int32), np.empty(count, sums.dtype)
        )
        self._routines.lay_out((plan.indptr, plan.indices, sums), uses, others[1:], joined[1:], chunks)
        return joined


@func
def _is_used(uses: Any, place: Any) -> Any:
    return len(uses) == 0 or uses[place] > 0


@func
def _add_block(sums: Any, place: Any, address: Any, area: Constant) -> None:
    """All is read before anything is written, so that the values can go together in vectors."""
    at = i64(place) * area
    totals = Vector(
        [sums[at + k] + raw.load(sums.dtype, address + k * sums.dtype.size) for k in static(range(area))]
    )
    for k in static(range(area)):
        sums[at + k] = totals[k]


@func
def _clear(sums: Any, cleared: Any, stop: Any, area: Constant) -> Any:
    """Blocks are cleared just before they are needed. Adding to -0 changes no value, not even -0."""
    for p in range(cleared * area, stop * area):
        sums[p] = -0.0
    return max(cleared, stop)


@func
def _add_repeats(
    address: Any, step: Any, first: Any, count: Any, places: Any, reaches: Any, sums: Any,
    low: Any, high: Any, cleared: Any, area: Constant,
) -> Any:  # fmt: skip
    """Those of a piece whose places are `low:high`. Returns how far the sums are cleared."""
    begin, base, reached = i64(first), address - first * step, i64(cleared)
    while begin < first + count:
        end = min((begin // SPAN + 1) * SPAN, first + count)
        lowest, highest = i64(reaches[begin // SPAN, 0]), i64(reaches[begin // SPAN, 1])
        if lowest < high and highest >= low:
            reached = _clear(sums, reached, min(highest + 1, high), area)
            if lowest >= low and highest < high:
                for k in range(begin, end):
                    _add_block(sums, places[k], base + k * step, area)
            else:
                for k in range(begin, end):
                    if low <= places[k] and places[k] < high:
                        _add_block(sums, places[k], base + k * step, area)
        begin = end
    return reached


@func
def _copy_before(column: Any, others: Any, q: Any, stop: Any, joined: Any, at: Any) -> Any:
    """Copy the other entries from q on that come before a column. Returns how many."""
    count = i64(0)
    while q + count < stop and others[1][q + count] < column:
        joined[1][at + count], joined[2][at + count] = others[1][q + count], others[2][q + count]
        count += 1
    return count


@functools.cache
def _routines_for(height: int, width: int) -> _Routines:
    area = height * width

    @routine
    def place_rest(
        address: int, size: int, indptr: Any, indices: Any, uses: Any, places: Any, chunks: int
    ) -> None:
        """Each triplet's position in the sums, or -1. Those of one block share a search."""
        for t in parallel(chunks):
            last, place = i64(-1), i64(-1)
            for k in range(len(places) * t // chunks, len(places) * (t + 1) // chunks):
                row, column = raw.load(u32, address + k * size), raw.load(u32, address + k * size + 4)
                i, j = i64(row % u32(height)), i64(column % u32(width))
                if (row - i | column - j << 32) != last:
                    last, place = (
                        row - i | column - j << 32,
                        search(None, indptr.data, indices.data, row - i, column - j),
                    )
                    place = place if place >= 0 and _is_used(uses, place) else i64(-1)
                places[k] = place * area + i * width + j if place >= 0 else i64(-1)

    @routine
    def add_up(
        pieces: Any, firsts: Any, places: Any, reaches: Any, rest: Any, sums: Any, chunks: int
    ) -> None:
        """Each thread sums a range of the blocks."""
        for t in parallel(chunks):
            low, high = len(sums) // area * i64(t) // chunks, len(sums) // area * i64(t + 1) // chunks
            cleared = low
            for piece in range(len(firsts)):
                address, step, count = (
                    pieces[piece, VALUE_AT],
                    pieces[piece, VALUE_STEP],
                    pieces[piece, COUNT],
                )
                first = firsts[piece]
                if first >= 0:
                    cleared = _add_repeats(
                        address, step, first, count, places, reaches, sums, low, high, cleared, area
                    )
                for k in range(count if first < 0 else 0):
                    at = rest[k - 1 - first]
                    if low * area <= at and at < high * area:
                        cleared = _clear(sums, cleared, at // area + 1, area)
                        sums[at] += raw.load(sums.dtype, address + k * step)

    @routine
    def count_rows(indptr: Any, uses: Any, others: Any, lengths: Any, chunks: int) -> None:
        for t in parallel(chunks):
            for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
                begin, end = indptr[row - row % height], indptr[row - row % height + 1]
                blocks = end - begin
                for p in range(begin, end if len(uses) > 0 else begin):
                    blocks -= i32(uses[p] == 0)
                lengths[row + 1] = blocks * width + others[row + 1] - others[row]

    @routine
    def lay_out(planned: Any, uses: Any, others: Any, joined: Any, chunks: int) -> None:
        """Each argument is the three arrays of compressed rows."""
        indptr, corners, sums = static(planned)
        for t in parallel(chunks):
            for row in range(first_row(joined[0], t, chunks), first_row(joined[0], t + 1, chunks)):
                i, at, q, stop = row % height, i64(joined[0][row]), i64(others[0][row]), others[0][row + 1]
                begin, end = i64(indptr[row - i]), i64(indptr[row - i + 1])
                if q == stop and joined[0][row + 1] - at == (end - begin) * width:
                    for p in range(begin, end):
                        _copy_strip(corners, sums, p, i, joined, at + (p - begin) * width, height, width)
                else:
                    for p in range(begin, end):
                        if _is_used(uses, p):
                            copied = _copy_before(corners[p], others, q, stop, joined, at)
                            _copy_strip(corners, sums, p, i, joined, at + copied, height, width)
                            q, at = q + copied, at + copied + width
                    _copy_before(i64(1) << 31, others, q, stop, joined, at)

    return _Routines(place_rest, add_up, count_rows, lay_out)


@func
def _copy_strip(
    corners: Any, sums: Any, p: Any, i: Any, joined: Any, at: Any, height: Constant, width: Constant
) -> None:
    """Row i of block p."""
    for j in static(range(width)):
        joined[1][at + j], joined[2][at + j] = corners[p] + j, sums[(p * height + i) * width + j]

"""The many products of one matrix whose values stay as they are, each with the arithmetic that follows it.

On a grid, most rows are the row before moved along by one. A *slice* of LANES such rows reads x in vectors,
with one index for all of them, and has its values copied to match.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.csr.blocks import FEWEST_ENTRIES
from sparsefield.linalg.csr.chunks import chunk_count, first_row, prefetch
from sparsefield.linalg.csr.host_algebra import row_times
from sparsefield.linalg.csr.storage import Csr, Vector, array_module
from sparsefield.linalg.matrix import algebra
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values import matrix

LANES = 8
AHEAD = 24  # slices
PRODUCT, RESIDUAL, RELAX, CORRECT = range(4)


class Stepper:
    """Calling it gives A x. Each result goes into `out`, which is none of the other vectors."""

    def __init__(self, a: Csr) -> None:
        self._a, self._times, self._none = a, algebra(a.on_device).Multiplier(a), np.empty(0, a.data.dtype)
        self._is_fused, self._chunks = not a.on_device and self._times.block is None, chunk_count(len(a.data))
        self._slices = np.empty(0, np.uint8), np.empty(0, np.int32), self._none.copy()
        if self._is_fused and a.shape[0] == a.shape[1] and len(a.data) >= FEWEST_ENTRIES:
            slices = (
                np.empty(a.shape[0] // LANES, np.uint8),
                np.empty(len(a.data) // LANES, np.int32),
                np.empty_like(a.data),
            )
            _find_slices(*a[1:], *slices, self._chunks)
            self._slices = slices if slices[0].mean() > 0.5 else self._slices

    def __call__(self, x: Vector, out: Vector) -> Vector:
        return self._fused(PRODUCT, x, self._none, out) if len(self._slices[0]) else self._times(x, out)

    def residual(self, x: Vector, b: Vector, out: Vector) -> Vector:
        """b - A x."""
        if self._is_fused:
            return self._fused(RESIDUAL, x, b, out)
        return array_module(self._a.on_device).subtract(b, self._times(x, out), out=out)

    def relax(self, x: Vector, b: Vector, out: Vector, weights: Vector) -> Vector:
        """x + weights (b - A x)."""
        if self._is_fused:
            return self._fused(RELAX, x, b, out, weights)
        self.residual(x, b, out)
        out *= weights
        out += x
        return out

    def correct(self, x: Vector, b: Vector, out: Vector) -> Vector:
        """b + A x."""
        if self._is_fused:
            return self._fused(CORRECT, x, b, out)
        return array_module(self._a.on_device).add(b, self._times(x, out), out=out)

    def _fused(self, step: int, x: Vector, b: Vector, out: Vector, weights: Vector | None = None) -> Vector:
        weights = self._none if weights is None else weights
        _step(*self._a[1:], *self._slices, step, x, b, weights, out, self._chunks)
        return out


@routine
def _find_slices(
    indptr: Any, indices: Any, data: Any, is_slice: Any, heads: Any, across: Any, chunks: int
) -> None:
    """`across` gets a slice's values where `data` has them, with the k-th of every row side by side, and
    `heads` its first row's columns."""
    for t in parallel(chunks):
        for number in range(len(is_slice) * t // chunks, len(is_slice) * (t + 1) // chunks):
            start = i64(indptr[number * LANES])
            length, flaw = indptr[number * LANES + 1] - start, 0
            for lane in static(range(2, LANES + 1)):
                flaw |= indptr[number * LANES + lane] - start - lane * length
            for k in range(length if flaw == 0 else 0):
                for lane in static(range(1, LANES)):
                    flaw |= indices[start + lane * length + k] - indices[start + k] - lane
            is_slice[number] = flaw == 0
            for k in range(length if flaw == 0 else 0):
                heads[start // LANES + k] = indices[start + k]
                for lane in static(range(LANES)):
                    across[start + k * LANES + lane] = data[start + lane * length + k]


@func
def _lanes(array: Any, start: Any, like: Any) -> Any:
    return matrix.Vector([array[start + lane] for lane in static(range(like.n))])


@func
def _finish(step: Any, products: Any, x: Any, b: Any, weights: Any, out: Any, row: Any) -> None:
    result = products
    if step == RELAX:
        result = _lanes(x, row, result) + _lanes(weights, row, result) * (_lanes(b, row, result) - products)
    elif step != PRODUCT:
        result = _lanes(b, row, result) + out.dtype(1 if step == CORRECT else -1) * products
    for lane in static(range(result.n)):
        out[row + lane] = result[lane]


@routine
def _step(
    indptr: Any, indices: Any, data: Any, is_slice: Any, heads: Any, across: Any,
    step: int, x: Any, b: Any, weights: Any, out: Any, chunks: int,
) -> None:  # fmt: skip
    for t in parallel(chunks):
        begin, end = [(first_row(indptr, t + k, chunks) + LANES - 1) // LANES for k in static(range(2))]
        for number in range(begin, end):
            first = number * LANES
            if number + AHEAD < len(is_slice):
                # Slices and other rows take turns, which the hardware's prefetcher does not follow.
                coming, after = indptr[first + AHEAD * LANES], indptr[first + (AHEAD + 1) * LANES]
                if is_slice[number + AHEAD] != 0:
                    prefetch(across, coming, after)
                else:
                    prefetch(indices, coming, after)
                    prefetch(data, coming, after)
            if number < len(is_slice) and is_slice[number] != 0:
                start, totals = i64(indptr[first]), matrix.Vector.zero(data.dtype, LANES)
                head, stop = start // LANES, i64(indptr[first + LANES])
                # No column is negative: the second test leaves LLVM the lanes to vectorise, not this loop.
                while start < stop and heads[head] >= 0:
                    totals += _lanes(across, start, totals) * _lanes(x, i64(heads[head]), totals)
                    start, head = start + LANES, head + 1
                _finish(step, totals, x, b, weights, out, first)
            else:
                for row in range(first, min(first + LANES, i64(len(out)))):
                    _finish(
                        step,
                        matrix.Vector([row_times(indptr, indices, data, x, row)]),
                        x,
                        b,
                        weights,
                        out,
                        row,
                    )

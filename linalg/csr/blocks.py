"""Matrices made of full 2 x 2 or 3 x 3 blocks, which are multiplied a block at a time.

The values stay where CSR has them. What is saved is the indices, of which a block needs one, and the loads of
x, which a block's rows share.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.storage import Csr
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.matrix import Vector

SIDES = (3, 2)
FEWEST_ENTRIES = 20_000


class Blocks(NamedTuple):
    side: int
    indptr: np.ndarray  # of the rows of blocks
    corners: np.ndarray  # each block's first column

    def times(self, a: Csr, x: np.ndarray, out: np.ndarray) -> None:
        _product_for(self.side)(self.indptr, self.corners, a.data, x, out, chunk_count(len(a.data)))


def find(a: Csr) -> Blocks | None:
    for side in SIDES if len(a.data) >= FEWEST_ENTRIES else ():
        if a.shape[0] % side or len(a.data) % side**2 or (a.indptr[:256:side] % side**2).any():
            continue
        corners, flaws = (
            np.empty(len(a.data) // side**2, np.int32),
            np.zeros(chunk_count(len(a.data)), np.int64),
        )
        _list_corners(side, a.indptr, a.indices, corners, flaws)
        if not flaws.any():
            return Blocks(side, a.indptr[::side] // side**2, corners)
    return None


@func
def _list_row(side: Any, indptr: Any, indices: Any, corners: Any, row: Any) -> Any:
    """List the blocks whose first row this is. Returns 0 if they are all that their rows hold."""
    start = i64(indptr[row])
    length = indptr[row + 1] - start
    flaw = start % side**2 | length % side
    for i in range(1, side):
        flaw |= indptr[row + i + 1] - indptr[row + i] - length
    for block in range(length // side if flaw == 0 else 0):
        corner = indices[start + block * side]
        corners[start // side**2 + block] = corner
        for i in range(side):
            for j in range(side):
                flaw |= indices[start + i * length + block * side + j] - corner - j
    return flaw


@routine
def _list_corners(side: int, indptr: Any, indices: Any, corners: Any, flaws: Any) -> None:
    chunks, rows = i64(len(flaws)), i64(len(indptr) - 1) // side
    for t in parallel(chunks):
        for row in range(rows * t // chunks, rows * (t + 1) // chunks):
            if _list_row(side, indptr, indices, corners, row * side) != 0:
                flaws[t] = 1
                break


@functools.cache
def _product_for(side: int) -> Any:
    @routine
    def times(indptr: Any, corners: Any, data: Any, x: Any, y: Any, chunks: int) -> None:
        for t in parallel(chunks):
            for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
                first = i64(indptr[row])
                length = (indptr[row + 1] - first) * side
                totals = Vector.zero(data.dtype, side)
                for block in range(first, i64(indptr[row + 1])):
                    p = first * side * side + (block - first) * side
                    near = Vector([x[corners[block] + j] for j in static(range(side))])
                    for i in static(range(side)):
                        totals[i] += Vector([data[p + i * length + j] for j in static(range(side))]).dot(near)
                for i in static(range(side)):
                    y[row * side + i] = totals[i]

    return times

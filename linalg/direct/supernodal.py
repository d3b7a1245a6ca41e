"""P A Pᵀ = L S Lᵀ by the left-looking supernodal method, with S a diagonal of signs.

A positive definite matrix has S = I, which is LLT; otherwise this is LDLT with the square root of
|D| kept in L. A sign of 0 marks a pinned unknown, whose column of L is that of the identity.
Each panel gathers the updates of earlier panels, factorizes its diagonal block, and divides
the rows below by it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.blas import (
    CALL_BYTES,
    ITEM,
    ONE,
    TRANSPOSED,
    ZERO,
    entry_points,
    gemm,
    single_threaded,
    trsm,
)
from sparsefield.linalg.csr.chunks import lower_bound
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct import substitution
from sparsefield.linalg.direct.schedule import DIVIDE, GATHER, PIVOT, Schedule
from sparsefield.linalg.direct.symbolic import (
    ENTRIES,
    FIRST,
    HEIGHT,
    MAX_WIDTH,
    ROWS,
    UPDATES,
    VALUES,
    WIDTH,
    Analysis,
    check_fits,
    too_large,
)
from sparsefield.linalg.direct.vector_solve import VectorSolve
from sparsefield.runtime.routine import parallel, routine
from sparsefield.settings import current
from sparsefield.values.functions import sqrt

TILE = 512  # rows of one update that are computed before they are added to the panel
SIGNED = TILE * MAX_WIDTH  # where a thread's buffer keeps a block of L S, after a tile
SMALL = 300  # multiplications under which a loop beats a call to BLAS


class SupernodalFactor:
    """The sparse form of `symmetric.SignedFactor`."""

    def __init__(self, a: Csr, diagonal: np.ndarray, analysis: Analysis) -> None:
        self._data, self._analysis = a.data, analysis
        self._vector_solve: VectorSolve | None = None
        self.order = analysis.order
        self.diagonal = diagonal[self.order]
        self.signs = np.ones_like(self.diagonal)
        check_fits(analysis.size * a.data.itemsize)
        try:
            self._values = np.empty(analysis.size, a.data.dtype)
        except MemoryError:
            raise too_large(analysis.size * a.data.itemsize) from None
        self._factorize()

    def _factorize(self) -> None:
        analysis, dtype = self._analysis, self._values.dtype
        schedule = Schedule(analysis, current().threads)
        where = np.empty((schedule.threads, TILE + len(self.order)), np.int32)
        buffer = np.empty((schedule.threads, SIGNED + MAX_WIDTH**2), dtype)
        calls = np.empty((schedule.threads, CALL_BYTES), np.uint8)
        with single_threaded:
            for tasks in schedule.rounds():
                _run_tasks(
                    tasks, schedule.sequence, analysis.panels, analysis.rows, analysis.updates,
                    analysis.entries, self._data, self.diagonal, float(np.finfo(dtype).eps),
                    self._values, self.signs, where, buffer, calls, entry_points(dtype),
                )  # fmt: skip

    def pin(self, columns: np.ndarray) -> None:
        self.signs[columns] = 0
        panels = self._analysis.panels
        root_panels = np.flatnonzero(self._analysis.parent == len(panels) - 1)
        # Nothing was computed from the last column of a tree, so pinning it changes nothing else.
        if not np.isin(columns, panels[root_panels + 1, FIRST] - 1).all():
            self._factorize()

    def forward(self, b: np.ndarray) -> np.ndarray:
        return substitution.forward(self._analysis, self._values, b)

    def solve(self, b: np.ndarray) -> np.ndarray:
        if b.size > len(b):
            return substitution.solve(self._analysis, self._values, self.signs, b)
        if self._vector_solve is None or self._vector_solve.threads != current().threads:
            self._vector_solve = VectorSolve(self._analysis, current().threads)
        return self._vector_solve(self._values, self.signs, b.ravel()).reshape(b.shape)


@func
def _load(
    panels: Any, entries: Any, data: Any, diagonal: Any, values: Any, s: Any, low: Any, high: Any
) -> None:
    """Set rows `low:high` of panel s to the matrix's entries."""
    base = panels[s, VALUES]
    height = panels[s, HEIGHT]
    for c in range(panels[s, WIDTH]):
        for p in range(base + c * height + low, base + c * height + high):
            values[p] = 0
        if low <= c and c < high:
            values[base + c * height + c] = diagonal[panels[s, FIRST] + c]
    for e in range(panels[s, ENTRIES], panels[s + 1, ENTRIES]):
        if low <= entries[e, 1] and entries[e, 1] < high:
            values[base + entries[e, 2] * height + entries[e, 1]] = data[entries[e, 0]]


@func
def _signed_block(
    panels: Any, values: Any, signs: Any, buffer: Any, item: Any, t: Any, d: Any, offset: Any, count: Any
) -> Any:
    """The address and stride of `count` rows of panel d times S: a copy, unless its signs are all 1."""
    start = panels[d, VALUES] + offset
    stride = panels[d, HEIGHT]
    address = raw.address(values) + start * item
    first = panels[d, FIRST]
    others = 0
    for k in range(panels[d, WIDTH]):
        others += i64(signs[first + k] < 0)
    if others > 0:
        for k in range(panels[d, WIDTH]):
            for j in range(count):
                buffer[t, SIGNED + k * count + j] = values[start + k * stride + j] * signs[first + k]
        address = raw.address(buffer) + (t * buffer.shape[1] + SIGNED) * item
        stride = count
    return address, stride


@func
def _update_tile(
    panels: Any, rows: Any, values: Any, signs: Any, where: Any, buffer: Any, blas: Any, call: Any,
    t: Any, s: Any, d: Any, offset: Any, count: Any, top: Any, m: Any,
) -> None:  # fmt: skip
    """Panel s -= (rows `top:top + m` of panel d) S (its rows `offset:offset + count`)ᵀ."""
    height = panels[s, HEIGHT]
    width = panels[d, WIDTH]
    stride = panels[d, HEIGHT]
    source = panels[d, VALUES]
    columns = panels[d, ROWS] + offset
    origin = panels[s, VALUES] - panels[s, FIRST] * height
    for i in range(m):
        where[t, i] = where[t, TILE + rows[panels[d, ROWS] + top + i]]
    if m * count * width <= SMALL or width == 1:
        for j in range(count):
            target = origin + rows[columns + j] * height
            for k in range(width):
                scale = values[source + k * stride + offset + j] * signs[panels[d, FIRST] + k]
                for i in range(max(0, offset + j - top), m):
                    values[target + where[t, i]] -= values[source + k * stride + top + i] * scale
    else:
        item = blas[ITEM]
        b, ldb = _signed_block(panels, values, signs, buffer, item, t, d, offset, count)
        c = raw.address(buffer) + t * buffer.shape[1] * item
        in_place = (
            where[t, m - 1] - where[t, 0] == m - 1 and rows[columns + count - 1] - rows[columns] < count
        )
        if in_place:
            c = raw.address(values) + (origin + rows[columns] * height + where[t, 0]) * item
        a = raw.address(values) + (source + top) * item
        beta = ONE if in_place else ZERO
        gemm(blas, call, TRANSPOSED, m, count, width, a, stride, b, ldb, beta, c, height if in_place else m)
        if not in_place:
            for j in range(count):
                target = origin + rows[columns + j] * height
                for i in range(max(0, offset + j - top), m):
                    values[target + where[t, i]] += buffer[t, j * m + i]


@func
def _gather(
    panels: Any, rows: Any, updates: Any, values: Any, signs: Any, where: Any, buffer: Any,
    blas: Any, call: Any, t: Any, s: Any, low: Any, high: Any,
) -> None:  # fmt: skip
    """Apply every earlier panel's update to rows `low:high` of panel s."""
    own = panels[s, ROWS]
    for r in range(low, high):
        where[t, TILE + rows[own + r]] = r
    for u in range(panels[s, UPDATES], panels[s + 1, UPDATES]):
        d = updates[u, 0]
        offset = i64(updates[u, 1])
        base = panels[d, ROWS]
        top = offset
        bottom = panels[d, HEIGHT]
        if high - low < panels[s, HEIGHT]:
            top = lower_bound(rows, base + top, base + bottom, rows[own + low]) - base
            bottom = lower_bound(rows, base + top, base + bottom, rows[own + high - 1] + 1) - base
        while top < bottom:
            m = min(i64(TILE), bottom - top)
            count = min(i64(updates[u, 2]), top + m - offset)
            _update_tile(
                panels, rows, values, signs, where, buffer, blas, call, t, s, d, offset, count, top, m
            )
            top += m


@func
def _pivot(panels: Any, diagonal: Any, eps: Any, values: Any, signs: Any, s: Any, depth: Any) -> None:
    """Factorize the first `depth` rows of panel s. A pivot lost to rounding pins its unknown."""
    height = panels[s, HEIGHT]
    first = panels[s, FIRST]
    for j in range(panels[s, WIDTH]):
        column = panels[s, VALUES] + j * height
        for k in range(j):
            earlier = panels[s, VALUES] + k * height
            scale = values[earlier + j] * signs[first + k]
            for i in range(j, depth):
                values[column + i] -= values[earlier + i] * scale
        pivot = values[column + j]
        root = values.dtype(1)
        sign = values.dtype(0)
        if signs[first + j] != 0 and not abs(pivot) <= eps * abs(diagonal[first + j]):
            root = sqrt(abs(pivot))
            sign = values.dtype(1 if pivot > 0 else -1)
        signs[first + j] = sign
        values[column + j] = root
        inverse = sign / root
        for i in range(j + 1, depth):
            values[column + i] *= inverse


@func
def _divide(panels: Any, values: Any, signs: Any, blas: Any, call: Any, s: Any, low: Any, high: Any) -> None:
    """Rows `low:high` of panel s, below its diagonal block L, become themselves times L⁻ᵀ S."""
    base = panels[s, VALUES]
    height = panels[s, HEIGHT]
    block = raw.address(values) + base * blas[ITEM]
    trsm(
        blas, call, TRANSPOSED, high - low, panels[s, WIDTH], block, height, block + low * blas[ITEM], height
    )
    for j in range(panels[s, WIDTH]):
        sign = signs[panels[s, FIRST] + j]
        if sign != 1:
            for p in range(base + j * height + low, base + j * height + high):
                values[p] *= sign


@routine(reassociate=True)
def _run_tasks(
    tasks: Any, sequence: Any, panels: Any, rows: Any, updates: Any, entries: Any, data: Any,
    diagonal: Any, eps: float, values: Any, signs: Any, where: Any, buffer: Any, calls: Any, blas: Any,
) -> None:  # fmt: skip
    for task in parallel(tasks.shape[0]):
        t = i64(task)
        call = raw.address(calls) + t * CALL_BYTES
        steps = tasks[t, 4]
        for position in range(tasks[t, 0], tasks[t, 1]):
            s = sequence[position]
            width = panels[s, WIDTH]
            low = tasks[t, 2]
            high = min(tasks[t, 3], panels[s, HEIGHT])
            if (steps & GATHER) != 0:
                _load(panels, entries, data, diagonal, values, s, low, high)
                _gather(panels, rows, updates, values, signs, where, buffer, blas, call, t, s, low, high)
            if (steps & PIVOT) != 0:
                # A narrow panel is divided on the way, without BLAS.
                low = high if (steps & DIVIDE) != 0 and width <= 8 else width
                _pivot(panels, diagonal, eps, values, signs, s, low)
            if (steps & DIVIDE) != 0 and low < high:
                _divide(panels, values, signs, blas, call, s, low, high)

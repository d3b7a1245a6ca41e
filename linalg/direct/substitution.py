"""x = Pᵀ U⁻¹ S L⁻¹ P b. Several right-hand sides go through BLAS, each thread with some of them."""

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
    PLAIN,
    TRANSPOSED,
    ZERO,
    entry_points,
    gemm,
    require_room,
    single_threaded,
    stay_on_this_thread,
    trsm,
)
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, ROWS, VALUES, WIDTH, Analysis
from sparsefield.linalg.direct.turns import Triangle, turn
from sparsefield.linalg.direct.vector_solve import VectorSolve
from sparsefield.runtime.routine import parallel, routine
from sparsefield.settings import current

MIN_COLUMNS = 8  # right-hand sides for one thread
NARROW = 2  # the widest panel for which loops beat two calls to BLAS


class Substitution:
    """Solves with the factors of one analysis."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._vector_solve: VectorSolve | None = None

    def __call__(self, lower: Triangle, signs: np.ndarray, upper: Triangle, b: np.ndarray) -> np.ndarray:
        analysis = self._analysis
        if b.size == len(b):
            if self._vector_solve is None or self._vector_solve.threads != current().threads:
                self._vector_solve = VectorSolve(analysis, current().threads)
            return self._vector_solve(lower, signs, upper, b.ravel()).reshape(b.shape)
        x = np.empty(b.shape, b.dtype)
        y = sweep(analysis, lower, np.ascontiguousarray(b.take(analysis.order, axis=0)), backward=False)
        y *= signs[:, None]
        x[analysis.order] = sweep(analysis, upper, y, backward=True)
        return x


def sweep(analysis: Analysis, triangle: Triangle, x: np.ndarray, backward: bool) -> np.ndarray:
    """L⁻¹ x, or `backward` L⁻ᵀ x, in place, for a contiguous 2-D array in the factor's order."""
    threads = max(1, min(current().threads, x.shape[1] // MIN_COLUMNS))
    share = -(-x.shape[1] // threads)
    buffer = np.empty((threads, share * analysis.panels[:, HEIGHT].max()), x.dtype)
    calls = np.empty((threads, CALL_BYTES), np.uint8)
    require_room(threads)
    with single_threaded:
        _sweep_columns(
            analysis.panels, analysis.rows, *triangle, x, int(backward), buffer, calls, entry_points(x.dtype)
        )
    return x


@func
def _sweep_narrow_panel(
    panels: Any, rows: Any, values: Any, x: Any, backward: Any, s: Any, low: Any, count: Any
) -> None:
    """Panel s's step for columns `low:low + count` of x."""
    width = panels[s, WIDTH]
    height = panels[s, HEIGHT]
    for step in range(width):
        j = width - 1 - step if backward else step
        column = panels[s, VALUES] + j * height
        own = panels[s, FIRST] + j
        inverse = 1 / values[column + j]
        if not backward:
            for k in range(count):
                x[own, low + k] *= inverse
        for i in range(j + 1, height):
            other = i64(rows[panels[s, ROWS] + i])
            target = own if backward else other
            source = other if backward else own
            entry = values[column + i]
            for k in range(count):
                x[target, low + k] -= entry * x[source, low + k]
        if backward:
            for k in range(count):
                x[own, low + k] *= inverse


@func
def _sweep_panel(
    panels: Any, rows: Any, values: Any, x: Any, backward: Any, buffer: Any, blas: Any, call: Any,
    t: Any, s: Any, low: Any, count: Any,
) -> None:  # fmt: skip
    """The same through BLAS, to which x is its own transpose."""
    item = blas[ITEM]
    width = panels[s, WIDTH]
    height = panels[s, HEIGHT]
    below = height - width
    others = panels[s, ROWS] + width
    block = raw.address(values) + panels[s, VALUES] * item
    rest = block + width * item
    ldx = x.shape[1]
    own = raw.address(x) + (panels[s, FIRST] * ldx + low) * item
    spare = raw.address(buffer) + t * buffer.shape[1] * item
    if backward:
        for i in range(below):
            for k in range(count):
                buffer[t, i * count + k] = x[rows[others + i], low + k]
        gemm(blas, call, PLAIN, count, width, below, spare, count, rest, height, ONE, own, ldx)
        trsm(blas, call, PLAIN, count, width, block, height, own, ldx)
    else:
        trsm(blas, call, TRANSPOSED, count, width, block, height, own, ldx)
        gemm(blas, call, TRANSPOSED, count, below, width, own, ldx, rest, height, ZERO, spare, count)
        for i in range(below):
            for k in range(count):
                x[rows[others + i], low + k] += buffer[t, i * count + k]


@func
def _turn_rows(panels: Any, turns: Any, x: Any, backward: Any, s: Any, low: Any, count: Any) -> None:
    if len(turns) > 0:
        own = raw.address(x) + (panels[s, FIRST] * x.shape[1] + low) * x.dtype.size
        turn(turns, panels[s, FIRST], panels[s, WIDTH], backward, own, x.shape[1], count)


@routine
def _sweep_columns(
    panels: Any, rows: Any, values: Any, turns: Any, x: Any, backward: int, buffer: Any, calls: Any, blas: Any
) -> None:
    threads = i64(buffer.shape[0])
    last = i64(panels.shape[0]) - 2
    for task in parallel(threads):
        t = i64(task)
        low = x.shape[1] * t // threads
        count = x.shape[1] * (t + 1) // threads - low
        call = raw.address(calls) + t * CALL_BYTES
        stay_on_this_thread(blas)
        for step in range(last + 1):
            s = last - step if backward != 0 else step
            if backward == 0:
                _turn_rows(panels, turns, x, False, s, low, count)
            if panels[s, WIDTH] <= NARROW:
                _sweep_narrow_panel(panels, rows, values, x, backward != 0, s, low, count)
            else:
                _sweep_panel(panels, rows, values, x, backward != 0, buffer, blas, call, t, s, low, count)
            if backward != 0:
                _turn_rows(panels, turns, x, True, s, low, count)

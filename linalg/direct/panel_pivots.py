"""Supernodal LDLT and LU that pivot inside each panel, on the layout of a Cholesky factor.

No pivot comes from another panel, so the analysis holds whatever the values. A pivot that is still tiny is
replaced by a small one, as Schenk and Gärtner proposed; the factor is then that of a nearby matrix, and
`refinement` makes up the difference. The matrix must be scaled to entries of about 1.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.blas import CALL_BYTES, stay_on_this_thread
from sparsefield.linalg.direct.panel_updates import allocate, divide, gather, load, run_rounds
from sparsefield.linalg.direct.schedule import DIVIDE, GATHER, PIVOT
from sparsefield.linalg.direct.substitution import Substitution
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, VALUES, WIDTH, Analysis
from sparsefield.linalg.direct.turns import COSINE, MATE, SINE, SWAP, Triangle, mix, no_turns, swap, turn
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.functions import sqrt

# The diagonal is the pivot wherever it is at least this share of the largest entry under it in the block.
STRONG = 0.5


class PivotedPanels:
    """`data` has a row of values for the analysis's entries: one for LDLT, or L's and Uᵀ's for LU."""

    def __init__(self, analysis: Analysis, data: np.ndarray, diagonal: np.ndarray) -> None:
        dtype, n = data.dtype, len(diagonal)
        values, turns = allocate(len(data) * analysis.size, dtype), np.empty((n, 4), dtype)
        self._signs, perturbed = np.ones(n, dtype), np.zeros(1, np.int64)
        tiny, upper = float(np.finfo(dtype).eps) ** 0.5, len(values) - analysis.size
        arguments = data.ravel(), diagonal[analysis.order], tiny, upper, values, self._signs, turns, perturbed
        run_rounds(_run_tasks, analysis, dtype, *arguments)
        self.is_perturbed = bool(perturbed[0])
        self._lower = Triangle(values[: analysis.size], turns)
        self._upper = Triangle(values[upper:], no_turns(dtype) if upper else turns)
        self._substitute = Substitution(analysis)

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        first, second = (self._upper, self._lower) if transposed else (self._lower, self._upper)
        return self._substitute(first, self._signs, second, b)


@func
def _largest(block: Any, t: Any, width: Any, j: Any, column: Any) -> Any:
    """The largest magnitude off the diagonal in a column of the block, from row j on, and its row."""
    largest = block.dtype(0)
    row = i64(column)
    for i in range(j, width):
        if abs(block[t, column * width + i]) > largest and i != column:
            largest = abs(block[t, column * width + i])
            row = i
    return largest, row


@func
def _rook_search(block: Any, t: Any, width: Any, j: Any) -> Any:
    """A strong diagonal entry's column, twice; or two whose shared entry is the largest of both."""
    column = i64(j)
    mate = i64(j)
    reached = block.dtype(0)
    while True:
        largest, row = _largest(block, t, width, j, column)
        if not abs(block[t, column * width + column]) < STRONG * largest:
            mate = column
            break
        if largest <= reached:
            break
        mate, column, reached = column, row, largest
    return column, mate


@func
def _choose(block: Any, turns: Any, t: Any, first: Any, width: Any, j: Any, is_symmetric: Any) -> None:
    """Bring the next pivot to the block's place (j, j), and record the turn."""
    item = block.dtype.size
    start = raw.address(block) + t * block.shape[1] * item
    chosen, mate = i64(j), i64(j)
    if is_symmetric:
        chosen, mate = _rook_search(block, t, width, j)
        mate = j if mate == chosen else chosen if mate == j else mate
        swap(block.dtype, start + j * width * item, start + chosen * width * item, 1, width)
    else:
        largest, row = _largest(block, t, width, j, j)
        chosen = row if abs(block[t, j * width + j]) < STRONG * largest else j
    swap(block.dtype, start + j * item, start + chosen * item, width, width)
    cosine, sine = block.dtype(1), block.dtype(0)
    if mate != j:
        # The eigenvector of the 2 x 2 pivot's larger eigenvalue.
        a, b, d = block[t, j * width + j], block[t, j * width + mate], block[t, mate * width + mate]
        slope = (d - a) / (2 * b)
        slope += sqrt(slope * slope + 1) * (1 if (a + d >= 0) == (b > 0) else -1)
        cosine = block.dtype(1 / sqrt(slope * slope + 1))
        sine = block.dtype(slope * cosine)
        mix(block.dtype, start + j * width * item, start + mate * width * item, 1, width, cosine, sine)
        mix(block.dtype, start + j * item, start + mate * item, width, width, cosine, sine)
    turns[first + j, SWAP], turns[first + j, MATE] = chosen, mate
    turns[first + j, COSINE], turns[first + j, SINE] = cosine, sine


@func
def _eliminate(block: Any, perturbed: Any, tiny: Any, t: Any, width: Any, j: Any) -> None:
    column = j * width
    if abs(block[t, column + j]) < tiny:
        block[t, column + j] = tiny if block[t, column + j] > 0 else -tiny
        perturbed[0] = 1
    inverse = 1 / block[t, column + j]
    for i in range(j + 1, width):
        block[t, column + i] *= inverse
    for k in range(j + 1, width):
        scale = block[t, k * width + j]
        for i in range(j + 1, width):
            block[t, k * width + i] -= block[t, column + i] * scale


@func
def _pivot(
    panels: Any, values: Any, signs: Any, turns: Any, perturbed: Any, block: Any,
    tiny: Any, upper: Any, t: Any, s: Any,
) -> None:  # fmt: skip
    """Factorize panel s's diagonal block, as a whole square in the thread's buffer."""
    first, width, height, base = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT], panels[s, VALUES]
    for j in range(width):
        for i in range(j, width):
            block[t, i * width + j] = values[upper + base + j * height + i]
            block[t, j * width + i] = values[base + j * height + i]
    for j in range(width):
        _choose(block, turns, t, first, width, j, upper == 0)
        _eliminate(block, perturbed, tiny, t, width, j)
    for j in range(width):
        root = values.dtype(1)
        if upper == 0:
            root = sqrt(abs(block[t, j * width + j]))
            signs[first + j] = 1 if block[t, j * width + j] > 0 else -1
        else:
            for i in range(j, width):
                values[upper + base + j * height + i] = block[t, i * width + j]
        values[base + j * height + j] = root
        for i in range(j + 1, width):
            values[base + j * height + i] = block[t, j * width + i] * root


@routine(reassociate=True)
def _run_tasks(
    tasks: Any, sequence: Any, panels: Any, rows: Any, updates: Any, entries: Any, data: Any,
    diagonal: Any, tiny: float, upper: int, values: Any, signs: Any, turns: Any, perturbed: Any,
    where: Any, buffer: Any, calls: Any, blas: Any,
) -> None:  # fmt: skip
    """`upper` is where Uᵀ begins in `values`, or 0 for LDLT."""
    sets = 2 if upper > 0 else 1
    for task in parallel(tasks.shape[0]):
        t = i64(task)
        call = raw.address(calls) + t * CALL_BYTES
        stay_on_this_thread(blas)
        steps = tasks[t, 4]
        for position in range(tasks[t, 0], tasks[t, 1]):
            s = sequence[position]
            width, height = panels[s, WIDTH], panels[s, HEIGHT]
            low, high = tasks[t, 2], min(tasks[t, 3], height)
            for k in range(sets if (steps & GATHER) != 0 else 0):
                own = k * upper
                load(panels, entries, data, diagonal, values, s, low, high, own, k * (len(data) // 2))
                gather(
                    panels, rows, updates, values, signs, where, buffer, blas, call,
                    t, s, low, high, own, upper - own,
                )  # fmt: skip
            if (steps & PIVOT) != 0:
                _pivot(panels, values, signs, turns, perturbed, buffer, tiny, upper, t, s)
                low = width
            if (steps & DIVIDE) != 0 and low < high:
                below = raw.address(values) + (upper + panels[s, VALUES] + low) * values.dtype.size
                turn(turns, panels[s, FIRST], width, False, below, height, high - low)
                for k in range(sets):
                    divide(panels, values, signs, blas, call, s, low, high, k * upper, upper - k * upper)

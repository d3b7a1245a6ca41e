"""x = Pᵀ U⁻¹ S L⁻¹ P b for one right-hand side. Memory bounds it, so it takes plain loops.

Each thread sweeps whole subtrees. Going forward it keeps what it subtracts from later rows in a vector of
its own. A large panel above the subtrees is shared: by rows going forward, and by columns going back.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.direct.schedule import split_tree
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, ROWS, VALUES, WIDTH, Analysis
from sparsefield.linalg.direct.turns import Triangle, turn
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.matrix import Vector

# A task is a row (begin, end, part, parts, steps): do `steps` on one of `parts` shares of each of the panels
# `sequence[begin:end]`. A round is a list of tasks, one for each thread.
CLEAR, MERGE, TRIANGLE, BELOW, BACKWARD = 1, 2, 4, 8, 16
WHOLE = TRIANGLE | BELOW
SHARE = 32_768  # the fewest values that are worth a thread
TOGETHER = 4  # columns that are read side by side


Round = list[tuple[int, int, int, int, int]]


def _top_rounds(shares: list[int], top: int) -> Iterator[Round]:
    """The rounds for the panels from `top` on, given how many threads each is worth."""
    for is_shared, group in groupby(range(top, len(shares)), lambda at: shares[at] > 1):
        positions = list(group)
        if not is_shared:
            yield [(positions[0], positions[-1] + 1, 0, 1, WHOLE)]
        for at in positions if is_shared else ():
            yield [(at, at + 1, 0, 1, TRIANGLE)]
            yield [(at, at + 1, part, shares[at], BELOW) for part in range(shares[at])]


class VectorSolve:
    def __init__(self, analysis: Analysis, threads: int) -> None:
        self._analysis, self.threads = analysis, threads
        sizes = np.diff(analysis.panels[:, VALUES])
        self._parts = parts = max(1, min(threads, analysis.size // (8 * SHARE)))
        self._sequence, cuts = split_tree(analysis.parent, sizes.astype(float), parts)
        subtrees = [(begin, end, 0, 1, WHOLE) for begin, end in pairwise(cuts)]
        top = list(_top_rounds(np.minimum(sizes[self._sequence] // SHARE, parts).tolist(), cuts[-1]))
        rounds = [subtrees, [(cuts[-1], len(sizes), 0, 1, MERGE)], *top, *top[::-1], subtrees]
        self._tasks, self._starts = np.concatenate(rounds), np.cumsum([0, *map(len, rounds)])
        self._tasks[:parts, 4] |= CLEAR
        self._tasks[self._starts[2 + len(top)] :, 4] |= BACKWARD
        self._height = int(analysis.panels[:, HEIGHT].max())

    def __call__(self, lower: Triangle, signs: np.ndarray, upper: Triangle, b: np.ndarray) -> np.ndarray:
        analysis, x = self._analysis, np.empty_like(b)
        y = b.take(analysis.order)
        pending, front = (np.empty((self._parts, length), b.dtype) for length in (len(b), self._height))
        _run_round.steps(
            len(self._starts) - 1, self._starts, self._tasks, self._sequence, analysis.panels, analysis.rows,
            *lower, signs, *upper, y, pending, front,
        )  # fmt: skip
        x[analysis.order] = y
        return x


@func
def _forward_narrow(panels: Any, rows: Any, values: Any, y: Any, pending: Any, t: Any, s: Any) -> None:
    first, height = panels[s, FIRST], panels[s, HEIGHT]
    for j in range(panels[s, WIDTH]):
        column = panels[s, VALUES] + j * height
        known = (y[first + j] - pending[t, first + j]) / values[column + j]
        y[first + j] = known
        for i in range(j + 1, height):
            pending[t, rows[panels[s, ROWS] + i]] += values[column + i] * known


@func
def _backward_narrow(panels: Any, rows: Any, values: Any, signs: Any, y: Any, s: Any) -> None:
    first, height = panels[s, FIRST], panels[s, HEIGHT]
    for j in range(panels[s, WIDTH] - 1, -1, -1):
        column = panels[s, VALUES] + j * height
        total = y[first + j] * signs[first + j]
        for i in range(j + 1, height):
            total -= values[column + i] * y[rows[panels[s, ROWS] + i]]
        y[first + j] = total / values[column + j]


@func
def _forward_triangle(panels: Any, values: Any, y: Any, pending: Any, t: Any, s: Any) -> None:
    first, width = panels[s, FIRST], panels[s, WIDTH]
    for j in range(width):
        y[first + j] -= pending[t, first + j]
    for j in range(width):
        column = panels[s, VALUES] + j * panels[s, HEIGHT]
        known = y[first + j] / values[column + j]
        y[first + j] = known
        for i in range(j + 1, width):
            y[first + i] -= values[column + i] * known


@func
def _forward_below(
    panels: Any, rows: Any, values: Any, y: Any, pending: Any, front: Any,
    t: Any, owner: Any, s: Any, part: Any, parts: Any,
) -> None:  # fmt: skip
    first, width, height = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT]
    low, high = width + (height - width) * part // parts, width + (height - width) * (part + 1) // parts
    for i in range(low, high):
        front[t, i] = 0
    j = 0
    for count in static((TOGETHER, 1)):
        while j + count <= width:
            column = panels[s, VALUES] + j * height
            for i in range(low, high):
                for k in static(range(count)):
                    front[t, i] += values[column + k * height + i] * y[first + j + k]
            j += count
    for i in range(low, high):
        pending[owner, rows[panels[s, ROWS] + i]] += front[t, i]


@func
def _backward_below(
    panels: Any, rows: Any, values: Any, signs: Any, y: Any, front: Any, t: Any, s: Any, part: Any, parts: Any
) -> None:
    first, width, height = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT]
    for i in range(width, height):
        front[t, i] = y[rows[panels[s, ROWS] + i]]
    j = width * part // parts
    for count in static((TOGETHER, 1)):
        while j + count <= width * (part + 1) // parts:
            column = panels[s, VALUES] + j * height
            totals = Vector.zero(values.dtype, count)
            for i in range(width, height):
                for k in static(range(count)):
                    totals[k] += values[column + k * height + i] * front[t, i]
            for k in static(range(count)):
                y[first + j + k] = y[first + j + k] * signs[first + j + k] - totals[k]
            j += count


@func
def _backward_triangle(panels: Any, values: Any, y: Any, s: Any) -> None:
    first, width = panels[s, FIRST], panels[s, WIDTH]
    for j in range(width - 1, -1, -1):
        column = panels[s, VALUES] + j * panels[s, HEIGHT]
        total = values.dtype(0)
        for i in range(j + 1, width):
            total += values[column + i] * y[first + i]
        y[first + j] = (y[first + j] - total) / values[column + j]


@func
def _turn_panel(panels: Any, turns: Any, y: Any, backward: Any, s: Any) -> None:
    first = panels[s, FIRST]
    turn(turns, first, panels[s, WIDTH], backward, raw.address(y) + first * y.dtype.size, 1, 1)


@routine(reassociate=True)
def _run_round(
    number: int, starts: Any, tasks: Any, sequence: Any, panels: Any, rows: Any,
    lower: Any, turns: Any, signs: Any, upper: Any, turns_back: Any, y: Any, pending: Any, front: Any,
) -> None:  # fmt: skip
    for task in parallel(starts[number + 1] - starts[number]):
        t = i64(task)
        begin, end, part, parts, steps = [tasks[starts[number] + t, k] for k in static(range(5))]
        for i in range(len(y) if (steps & CLEAR) != 0 else 0):
            pending[t, i] = 0
        for position in range(begin, end):
            s = sequence[begin + end - 1 - position if (steps & BACKWARD) != 0 else position]
            is_narrow = (steps & WHOLE) == WHOLE and panels[s, WIDTH] < TOGETHER
            if (steps & (TRIANGLE | BACKWARD)) == TRIANGLE and len(turns) > 0:
                for i in range(panels[s, FIRST], panels[s + 1, FIRST]):
                    y[i] -= pending[t, i]
                    pending[t, i] = 0
                _turn_panel(panels, turns, y, False, s)
            if (steps & MERGE) != 0:
                for other in range(1, pending.shape[0]):
                    for i in range(panels[s, FIRST], panels[s + 1, FIRST]):
                        pending[0, i] += pending[other, i]
            elif (steps & BACKWARD) == 0 and is_narrow:
                _forward_narrow(panels, rows, lower, y, pending, t, s)
            elif is_narrow:
                _backward_narrow(panels, rows, upper, signs, y, s)
            elif (steps & BACKWARD) == 0:
                if (steps & TRIANGLE) != 0:
                    _forward_triangle(panels, lower, y, pending, t, s)
                if (steps & BELOW) != 0:
                    _forward_below(panels, rows, lower, y, pending, front, t, t - part, s, part, parts)
            else:
                if (steps & BELOW) != 0:
                    _backward_below(panels, rows, upper, signs, y, front, t, s, part, parts)
                if (steps & TRIANGLE) != 0:
                    _backward_triangle(panels, upper, y, s)
            if (steps & (TRIANGLE | BACKWARD)) == TRIANGLE | BACKWARD and len(turns_back) > 0:
                _turn_panel(panels, turns_back, y, True, s)

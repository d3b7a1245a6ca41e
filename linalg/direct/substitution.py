"""x = Pᵀ U⁻¹ S L⁻¹ P b, as rounds of tasks over the panels.

Of several right-hand sides, each thread takes some. For a single one each thread sweeps whole subtrees, and
going forward all but the first keep what they take from later rows in a copy of their own. A large panel
above the subtrees is then shared: by rows going forward, and by columns going back.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.blas import (
    CALL_BYTES,
    entry_points,
    require_room,
    single_threaded,
    stay_on_this_thread,
)
from sparsefield.linalg.direct import panel_solves
from sparsefield.linalg.direct.schedule import split_tree
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, VALUES, WIDTH, Analysis
from sparsefield.linalg.direct.turns import Triangle, turn
from sparsefield.runtime.routine import parallel, routine
from sparsefield.settings import current

# A task is a row (begin, end, part, parts, steps): do `steps` on the panels `sequence[begin:end]`, for one of
# `parts` shares of the right-hand sides, or of each panel. A round is a list of tasks, one for each thread.
OWN_COPY, MERGE, TRIANGLE, BELOW, BACKWARD = 1, 2, 4, 8, 16
WHOLE = TRIANGLE | BELOW
SHARE = 32_768  # the fewest values that are worth a thread
MIN_COLUMNS = 8  # right-hand sides for one thread

Round = list[tuple[int, int, int, int, int]]


class _Rounds(NamedTuple):
    threads: int
    starts: np.ndarray
    tasks: np.ndarray
    sequence: np.ndarray


def _both_ways(threads: int, forward: list[Round], sequence: np.ndarray) -> _Rounds:
    backward = [[(*task[:4], task[4] & WHOLE | BACKWARD) for task in tasks] for tasks in reversed(forward)]
    rounds = forward + [tasks for tasks in backward if tasks[0][4] & WHOLE]
    return _Rounds(threads, np.cumsum([0, *map(len, rounds)]), np.concatenate(rounds), sequence)


def _top_rounds(shares: list[int], top: int) -> Iterator[Round]:
    """The rounds for the panels from `top` on, given how many threads each is worth."""
    for is_shared, group in groupby(range(top, len(shares)), lambda at: shares[at] > 1):
        positions = list(group)
        if not is_shared:
            yield [(positions[0], positions[-1] + 1, 0, 1, WHOLE)]
        for at in positions if is_shared else ():
            yield [(at, at + 1, 0, 1, TRIANGLE)]
            yield [(at, at + 1, part, shares[at], BELOW) for part in range(shares[at])]


def _by_subtrees(analysis: Analysis, threads: int) -> _Rounds:
    sizes = np.diff(analysis.panels[:, VALUES])
    sequence, cuts = split_tree(analysis.parent, sizes.astype(float), threads)
    subtrees = [(*ends, 0, 1, WHOLE | OWN_COPY * (t > 0)) for t, ends in enumerate(pairwise(cuts))]
    top = _top_rounds(np.minimum(sizes[sequence] // SHARE, threads).tolist(), cuts[-1])
    return _both_ways(threads, [subtrees, [(cuts[-1], len(sizes), 0, 1, MERGE)], *top], sequence)


def _by_columns(analysis: Analysis, threads: int) -> _Rounds:
    count = len(analysis.panels) - 1
    return _both_ways(threads, [[(0, count, t, threads, WHOLE) for t in range(threads)]], np.arange(count))


class Substitution:
    """Solves with the factors of one analysis."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._height = analysis, int(analysis.panels[:, HEIGHT].max())
        self._for_vectors: _Rounds | None = None

    def __call__(self, lower: Triangle, signs: np.ndarray, upper: Triangle, b: np.ndarray) -> np.ndarray:
        order, x, factors = self._analysis.order, np.empty(b.shape, b.dtype), (lower, signs, upper)
        if b.size != len(b):
            x[order] = self._on_columns(factors, np.ascontiguousarray(b.take(order, axis=0)), sweeps=2)
            return x
        threads = max(1, min(current().threads, self._analysis.size // (8 * SHARE)))
        if (rounds := self._for_vectors) is None or rounds.threads != threads:
            self._for_vectors = rounds = _by_subtrees(self._analysis, threads)
        y = np.empty(threads * len(b), b.dtype)
        b.ravel().take(order, out=y[: len(b)], mode="clip")
        self._run(len(rounds.starts) - 1, rounds, factors, y, 1, self._height, None, None)
        x.ravel()[order] = y[: len(b)]
        return x

    def forward(self, lower: Triangle, signs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """L⁻¹ y in place, for a contiguous 2-D array in the factor's order."""
        return self._on_columns((lower, signs, lower), y, sweeps=1)

    def _on_columns(
        self, factors: tuple[Triangle, np.ndarray, Triangle], y: np.ndarray, sweeps: int
    ) -> np.ndarray:
        threads = max(1, min(current().threads, y.shape[1] // MIN_COLUMNS))
        rounds, room = _by_columns(self._analysis, threads), -(-y.shape[1] // threads) * self._height
        calls = np.empty((threads, CALL_BYTES), np.uint8)
        require_room(threads)
        with single_threaded:
            self._run(sweeps, rounds, factors, y.reshape(-1), y.shape[1], room, calls, entry_points(y.dtype))
        return y

    def _run(
        self, count: int, rounds: _Rounds, factors: tuple[Triangle, np.ndarray, Triangle], y: np.ndarray,
        columns: int, room: int, calls: np.ndarray | None, blas: np.ndarray | None,
    ) -> None:  # fmt: skip
        (lower, signs, upper), analysis = factors, self._analysis
        _run_round.steps(
            count, *rounds[1:], analysis.panels, analysis.rows, *lower, signs, *upper,
            y, columns, np.empty((rounds.threads, room), y.dtype), calls, blas,
        )  # fmt: skip


@func
def _collect(panels: Any, y: Any, copy: Any, s: Any) -> None:
    for i in range(panels[s, FIRST], panels[s + 1, FIRST]):
        y[i] += y[copy + i]


@func
def _sweep_panel(
    panels: Any, rows: Any, values: Any, turns: Any, signs: Any, y: Any, columns: Any, front: Any,
    calls: Any, blas: Any, is_backward: Any, t: Any, s: Any, copy: Any, part: Any, parts: Any, steps: Any,
) -> None:  # fmt: skip
    first, width = panels[s, FIRST], panels[s, WIDTH]
    ld, low, count, begin, end = 1, 0, 1, 0, width
    if static(blas is not None):
        ld, low = columns, columns * part // parts
        count = columns * (part + 1) // parts - low
    elif parts > 1:
        begin, end = width * part // parts, width * (part + 1) // parts
    own, is_turned = (
        raw.address(y) + (first * ld + low) * y.dtype.size,
        (steps & TRIANGLE) != 0 and len(turns) > 0,
    )
    if is_turned and not is_backward:
        turn(turns, first, width, False, own, ld, count)
    if is_backward and (steps & BELOW) != 0:
        for row in range(first + begin, first + end):
            for k in range(count if signs[row] != 1 else 0):
                y[row * ld + low + k] *= signs[row]
    if (steps & WHOLE) == WHOLE and width < panel_solves.TOGETHER:
        panel_solves.narrow(panels, rows, values, y, blas, is_backward, s, copy, ld, low, count)
    elif static(blas is not None):
        call = raw.address(calls) + t * CALL_BYTES
        panel_solves.through_blas(
            panels, rows, values, y, front, blas, call, is_backward, t, s, ld, low, count
        )
    else:
        if is_backward and (steps & BELOW) != 0:
            panel_solves.backward_below(panels, rows, values, y, front, t, s, part, parts)
        if is_backward and (steps & TRIANGLE) != 0:
            panel_solves.backward_triangle(panels, values, y, s)
        if not is_backward and (steps & TRIANGLE) != 0:
            panel_solves.forward_triangle(panels, values, y, s)
        if not is_backward and (steps & BELOW) != 0:
            panel_solves.forward_below(panels, rows, values, y, front, t, s, copy, part, parts)
    if is_turned and is_backward:
        turn(turns, first, width, True, own, ld, count)


@routine(reassociate=True)
def _run_round(
    number: int, starts: Any, tasks: Any, sequence: Any, panels: Any, rows: Any, lower: Any, turns: Any,
    signs: Any, upper: Any, turns_back: Any, y: Any, columns: int, front: Any, calls: Any, blas: Any,
) -> None:  # fmt: skip
    """`blas` is None for a single right-hand side."""
    n = i64(len(signs))
    for task in parallel(starts[number + 1] - starts[number]):
        t = i64(task)
        begin, end, part, parts, steps = [tasks[starts[number] + t, k] for k in static(range(5))]
        copy = t * n if (steps & OWN_COPY) != 0 else 0
        for i in range(n if copy != 0 else 0):
            y[copy + i] = 0
        if static(blas is not None):
            stay_on_this_thread(blas)
        for position in range(begin, end):
            s = sequence[begin + end - 1 - position if (steps & BACKWARD) != 0 else position]
            if (steps & MERGE) != 0:
                for other in range(n, len(y), n):
                    _collect(panels, y, other, s)
            elif (steps & BACKWARD) != 0:
                _sweep_panel(
                    panels, rows, upper, turns_back, signs, y, columns, front, calls, blas,
                    True, t, s, copy, part, parts, steps,
                )  # fmt: skip
            else:
                if copy != 0:
                    _collect(panels, y, copy, s)
                _sweep_panel(
                    panels, rows, lower, turns, signs, y, columns, front, calls, blas,
                    False, t, s, copy, part, parts, steps,
                )  # fmt: skip

"""Who factorizes which panels, and when.

Subtrees of the elimination tree do not read one another, so each thread takes whole ones. The panels
above them go one at a time, a large one shared among the threads by rows. Work is cut into
rounds; between two the interpreter runs, and sees Ctrl-C.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparsefield.linalg.direct.symbolic import HEIGHT, WIDTH, Analysis
from sparsefield.runtime.routine import routine

# A task is a row (begin, end, low, high, steps): do `steps` on rows `low:high` of the panels
# `sequence[begin:end]`. A round is an array of tasks, one for each thread.
GATHER, PIVOT, DIVIDE = 1, 2, 4
ALL_STEPS = GATHER | PIVOT | DIVIDE
ALL_ROWS = 2**31

ROUND_WORK = 4e9  # multiplications by one thread in one round: a fraction of a second
SHARE_WORK = 5e5  # the least that is worth waking a thread for


def split_tree(parent: np.ndarray, work: np.ndarray, threads: int) -> tuple[np.ndarray, np.ndarray]:
    """The panels with small subtrees first, and cuts of those into equal shares at the ends of subtrees."""
    below = np.append(work, 0)
    _sum_subtrees(parent, below)
    is_top = below > work.sum() / (8 * threads)
    is_top[-1] = True
    low, top = np.flatnonzero(~is_top[:-1]), np.flatnonzero(is_top[:-1])
    done = np.append(0, np.cumsum(work[low]))
    ends = np.append(0, np.flatnonzero(is_top[parent[low]]) + 1)
    nearest = np.rint(np.interp(np.linspace(0, done[-1], threads + 1), done[ends], np.arange(len(ends))))
    return np.concatenate([low, top]), ends[nearest.astype(np.int64)]


class Schedule:
    def __init__(self, analysis: Analysis, threads: int) -> None:
        self.threads = max(1, min(threads, int(analysis.work.sum() / SHARE_WORK)))
        self._panels = analysis.panels
        self.sequence, self._cuts = split_tree(analysis.parent, analysis.work, self.threads)
        self._work = analysis.work[self.sequence]
        self._done = np.append(0, np.cumsum(self._work))

    def rounds(self) -> Iterator[np.ndarray]:
        yield from self._whole_panels(self._cuts[:-1], self._cuts[1:])
        at = int(self._cuts[-1])
        if self.threads > 1:
            for large in (at + np.flatnonzero(self._work[at:] > 2 * SHARE_WORK)).tolist():
                if at < large:
                    yield from self._whole_panels(np.array([at]), np.array([large]))
                yield from self._shared_panel(large)
                at = large + 1
        yield from self._whole_panels(np.array([at]), np.array([len(self.sequence)]))

    def _whole_panels(self, begins: np.ndarray, ends: np.ndarray) -> Iterator[np.ndarray]:
        while (begins < ends).any():
            stops = np.minimum(ends, np.searchsorted(self._done, self._done[begins] + ROUND_WORK))
            yield np.array([(b, e, 0, ALL_ROWS, ALL_STEPS) for b, e in zip(begins, stops, strict=True)])
            begins = stops

    def _shared_panel(self, at: int) -> Iterator[np.ndarray]:
        width, height = self._panels[self.sequence[at], (WIDTH, HEIGHT)].tolist()
        parts = min(self.threads, int(self._work[at] / SHARE_WORK))

        def shares(low: int, steps: int) -> np.ndarray:
            cuts = [low + (height - low) * part // parts for part in range(parts + 1)]
            return np.array([(at, at + 1, cuts[part], cuts[part + 1], steps) for part in range(parts)])

        gathering = shares(0, GATHER)
        if gathering[0, 3] >= width:
            gathering[0, 4] |= PIVOT
            yield gathering
        else:
            yield gathering
            yield np.array([(at, at + 1, 0, width, PIVOT)])
        if height > width:
            yield shares(width, DIVIDE)


@routine
def _sum_subtrees(parent: Any, work: Any) -> None:
    for s in range(len(parent)):
        work[parent[s]] += work[s]

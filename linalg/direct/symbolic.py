"""Everything about a supernodal Cholesky factor that follows from the pattern.

The factor is stored as *panels*: runs of columns that share their rows, each a dense column-major
block whose first rows are its own columns. A few zeros are stored to make narrow panels wider,
and wide ones are cut, which bounds the workspace and the time between two checks for Ctrl-C.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.elimination_tree import Tree, elimination_tree
from sparsefield.linalg.ordering.choice import fill_reducing_order, order_in_pairs
from sparsefield.linalg.ordering.graph import Graph, lower_graph
from sparsefield.platform import physical_memory
from sparsefield.runtime.routine import routine

MAX_WIDTH = 128

# Columns of the panel table. After the first three, each says where the panel's part of an array
# begins; a last row closes them all.
FIRST, WIDTH, HEIGHT, ROWS, VALUES, UPDATES, ENTRIES = range(7)


class Analysis(NamedTuple):
    order: np.ndarray  # the unknown of each column
    panels: np.ndarray
    parent: np.ndarray  # of each panel; the number of panels for a root
    rows: np.ndarray
    updates: np.ndarray  # (earlier panel, the first of its rows that is a column here, how many are)
    entries: np.ndarray  # (position in the matrix, row in the panel, column in the panel)
    work: np.ndarray  # roughly the multiplications that each panel takes

    @property
    def size(self) -> int:
        """How many values the factor stores."""
        return int(self.panels[-1, VALUES])

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)


def analyse(a: Csr, ordering: str, mates: np.ndarray | None = None) -> Analysis:
    """An unknown shares a panel with its entry in `mates`: a neighbour, whose mate it is, or itself."""
    graph = lower_graph(a)
    if mates is None:
        tree = elimination_tree(graph, fill_reducing_order(graph, ordering))
    else:
        tree = elimination_tree(graph, order_in_pairs(graph, ordering, mates))
    is_joined = np.zeros(graph.size + 1, np.int8)
    if mates is not None:
        is_joined[1:-1] = mates[tree.order[1:]] == tree.order[:-1]
    panels = _lay_out(tree, is_joined)
    check_fits(int(panels[-1, VALUES]) * a.data.itemsize)
    count, n = len(panels) - 1, graph.size
    panel_of = np.repeat(np.arange(count + 1, dtype=np.int32), np.append(panels[:-1, WIDTH], 1))
    parent = panel_of[tree.parent[panels[1:, FIRST] - 1]]

    rows = np.empty(panels[-1, ROWS], np.int32)
    updates, work = np.empty((len(rows) - n, 3), np.int32), np.zeros(count)
    progress = np.full((count, 3), -1, np.int64)
    _find_rows(*graph[:2], *tree[:2], panel_of, parent, panels, rows, updates, progress, work)
    updates = updates[: panels[-1, UPDATES]].copy()
    return Analysis(tree.order, panels, parent, rows, updates, _entries(graph, tree, panels, rows), work)


def check_fits(nbytes: int) -> None:
    if nbytes > physical_memory():
        raise too_large(nbytes)


def too_large(nbytes: int) -> MemoryError:
    return MemoryError(
        f"the factor needs {nbytes / 1e9:.3g} GB, which does not fit in memory; "
        'use sf.linalg.cg, which needs no factor, or try ordering="METIS"'
    )


def _lay_out(tree: Tree, is_joined: np.ndarray) -> np.ndarray:
    firsts = np.zeros(len(tree.order) + 1, np.int64)
    count = _cut_panels(tree.parent, tree.counts, is_joined, firsts)
    panels = np.zeros((count + 1, 7), np.int64)
    panels[:, FIRST] = firsts = firsts[: count + 1]
    panels[:-1, WIDTH] = widths = np.diff(firsts)
    panels[:-1, HEIGHT] = heights = widths + tree.counts[firsts[1:] - 1] - 1
    panels[1:, ROWS] = np.cumsum(heights)
    panels[1:, VALUES] = np.cumsum(widths * heights)
    return panels


def _entries(graph: Graph, tree: Tree, panels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    entries = np.empty((len(graph.sources) // 2, 3), np.int32)
    _place_entries(*graph, tree.order, tree.column, panels, rows, np.empty(graph.size, np.int32), entries)
    return entries


@func
def _worth_merging(width: Any, zeros: Any, stored: Any) -> Any:
    share = 0.5 if width <= 8 else 0.3 if width <= 24 else 0.1 if width <= 64 else 0.03
    return zeros <= share * stored


@routine
def _cut_panels(parent: Any, counts: Any, is_joined: Any, firsts: Any) -> int:
    """Put each panel's first column in `firsts`, and n after them. Returns the number of panels.

    No panel begins at a column that `is_joined` to the one before.
    """
    n = i64(len(parent))
    panels = 0
    begin = 0
    while begin < n:
        end = begin
        needed = 0
        while end < n and (end == begin or parent[end - 1] == end):
            # Consider the next run of columns that share their rows exactly.
            stop = end + 1
            more = i64(counts[end])
            while stop < n and parent[stop - 1] == stop:
                if counts[stop - 1] != counts[stop] + 1 and is_joined[stop] == 0:
                    break
                more += counts[stop]
                stop += 1
            width = stop - begin
            stored = width * (width - 1) // 2 + width * counts[stop - 1]
            if end > begin and not _worth_merging(width, stored - needed - more, stored):
                break
            needed += more
            end = stop
        pieces = (end - begin + MAX_WIDTH - 2) // (MAX_WIDTH - 1)
        for piece in range(pieces):
            panels += 1
            cut = begin + (end - begin) * (piece + 1) // pieces
            firsts[panels] = cut - is_joined[cut]
        begin = end
    return panels


@routine
def _find_rows(
    indptr: Any, neighbours: Any, order: Any, column: Any, panel_of: Any, parent: Any,
    panels: Any, rows: Any, updates: Any, progress: Any, work: Any,
) -> None:  # fmt: skip
    """Append each row to the panels on the paths from its entries up to its own.

    Rows come in order, so the lists are sorted and the updates are grouped by their target.
    `progress[d]` is panel d's latest row, how many rows it has, and its latest update.
    """
    count = 0
    for s in range(len(parent)):
        first = panels[s, FIRST]
        width = panels[s, WIDTH]
        progress[s, 1] = width
        work[s] = (0.5 * width + 30.0) * width * panels[s, HEIGHT] + 2000.0
        for i in range(first, first + width):
            rows[panels[s, ROWS] + i - first] = i
            for p in range(indptr[order[i]], indptr[order[i] + 1]):
                d = panel_of[column[neighbours[p]]]
                while d < s and progress[d, 0] != i:
                    at = progress[d, 1]
                    if progress[d, 0] < first:
                        updates[count, 0] = d
                        updates[count, 1] = at
                        updates[count, 2] = 0
                        progress[d, 2] = count
                        count += 1
                    updates[progress[d, 2], 2] += 1
                    work[s] += (panels[d, HEIGHT] - at + 10.0) * (panels[d, WIDTH] + 15.0)
                    rows[panels[d, ROWS] + at] = i
                    progress[d, 0] = i
                    progress[d, 1] = at + 1
                    d = parent[d]
        panels[s + 1, UPDATES] = count


@routine
def _place_entries(
    indptr: Any, neighbours: Any, sources: Any, order: Any, column: Any,
    panels: Any, rows: Any, where: Any, entries: Any,
) -> None:  # fmt: skip
    count = 0
    for s in range(panels.shape[0] - 1):
        for r in range(panels[s, HEIGHT]):
            where[rows[panels[s, ROWS] + r]] = r
        for c in range(panels[s, WIDTH]):
            j = panels[s, FIRST] + c
            for p in range(indptr[order[j]], indptr[order[j] + 1]):
                i = column[neighbours[p]]
                if i > j:
                    entries[count, 0] = sources[p]
                    entries[count, 1] = where[i]
                    entries[count, 2] = c
                    count += 1
        panels[s + 1, ENTRIES] = count

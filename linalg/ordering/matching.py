"""One entry in each row and column, with the largest product, after Duff and Koster.

With costs -log|a|, this is an assignment problem. Each row that the greedy start leaves over takes the
shortest path, by reduced costs, to a free column. The dual variables scale the matrix so that the matched
entries are 1 and none is larger.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.runtime.routine import routine

NONE = -1
# What a search keeps for each column: the row it was reached from, its place in the heap (SETTLED once it
# has left), and two lists of columns: the heap, and all that were reached.
FROM, PLACE, HEAP, REACHED = range(4)
SETTLED = -2
TIE = 1e-9


class Matching(NamedTuple):
    columns: np.ndarray  # of each row, or NONE where the pattern allows no more
    row_logs: np.ndarray  # the base-2 logarithms of the scales
    column_logs: np.ndarray


def largest_product(matrix: Any) -> Matching:
    """For a square SciPy CSR matrix with entries of about 1 at most."""
    n = matrix.shape[0]
    with np.errstate(divide="ignore"):
        costs = -np.log2(abs(matrix.data), dtype=np.float64)
    found = Matching(np.full(n, NONE, np.int32), np.zeros(n), np.zeros(n))
    rows, search = np.full(n, NONE, np.int32), np.full((n, 4), NONE, np.int32)
    _match(matrix.indptr, matrix.indices, costs, *found, rows, search, np.full(n, np.inf))
    return found


def pairs(columns: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """A symmetric matrix's matching as 2 x 2 pivots: each unknown's mate, or itself.

    The matching's cycles are cut into pairs. One of odd length leaves out its strongest diagonal entry.
    """
    mates = np.full(len(columns), NONE, np.int32)
    _cut_cycles(columns, strengths.astype(np.float64), mates)
    return mates


@routine
def _cut_cycles(columns: Any, strengths: Any, mates: Any) -> None:
    for start in range(len(columns)):
        if mates[start] == NONE:
            length, strongest, at = 1, i64(start), i64(columns[start])
            while at != start and at != NONE and mates[at] == NONE:
                strongest = at if strengths[at] > strengths[strongest] else strongest
                length += 1
                at = columns[at]
            at = i64(columns[strongest]) if at == start and length % 2 == 1 else i64(start)
            for _ in range(length // 2):
                mates[at] = columns[at]
                mates[columns[at]] = at
                at = columns[columns[at]]
            if length % 2 == 1:
                mates[at] = at


@func
def _rise(search: Any, distance: Any, column: Any, place: Any) -> None:
    at = i64(place)
    while at > 0 and distance[search[(at - 1) >> 1, HEAP]] > distance[column]:
        search[at, HEAP] = search[(at - 1) >> 1, HEAP]
        search[search[at, HEAP], PLACE] = at
        at = (at - 1) >> 1
    search[at, HEAP] = column
    search[column, PLACE] = at


@func
def _remove_nearest(search: Any, distance: Any, size: Any) -> None:
    """`size` is the heap's size afterwards."""
    nearest, last = search[0, HEAP], search[size, HEAP]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and distance[search[child + 1, HEAP]] < distance[search[child, HEAP]]:
            child += 1
        search[at, HEAP] = search[child, HEAP]
        search[search[at, HEAP], PLACE] = at
        at = child
    _rise(search, distance, last, at)
    search[nearest, PLACE] = SETTLED


@func
def _search(
    indptr: Any, indices: Any, costs: Any, u: Any, v: Any, rows: Any, search: Any, distance: Any, root: Any
) -> Any:
    """Dijkstra's search from a row. Returns the nearest free column, and how many columns were reached."""
    row, size, reached, free, so_far, best = i64(root), 0, 0, NONE, 0.0, math.inf
    while True:
        for p in range(indptr[row], indptr[row + 1]):
            column = indices[p]
            length = so_far + max(0.0, costs[p] - u[row] - v[column])
            if length < min(best, distance[column]) and search[column, PLACE] != SETTLED:
                if distance[column] == math.inf:
                    search[reached, REACHED] = column
                    reached += 1
                distance[column] = length
                search[column, FROM] = row
                if rows[column] == NONE:
                    free, best = column, length
                else:
                    is_new = search[column, PLACE] == NONE
                    _rise(search, distance, column, size if is_new else i64(search[column, PLACE]))
                    size += i64(is_new)
        if size == 0 or distance[search[0, HEAP]] >= best - TIE:
            break
        row, so_far = rows[search[0, HEAP]], distance[search[0, HEAP]]
        size -= 1
        _remove_nearest(search, distance, size)
    return free, reached


@func
def _start_greedily(indptr: Any, indices: Any, costs: Any, columns: Any, u: Any, rows: Any) -> None:
    """Give each row its largest entry if that is free: first the diagonal ones, then the others."""
    for row in range(len(columns)):
        least = math.inf
        for p in range(indptr[row], indptr[row + 1]):
            least = min(least, costs[p])
        u[row] = least if least < math.inf else 0.0
    for sweep in range(2):
        for row in range(len(columns)):
            for p in range(indptr[row], indptr[row + 1]):
                is_open = columns[row] == NONE and rows[indices[p]] == NONE
                if is_open and costs[p] <= u[row] + TIE and (sweep == 1 or indices[p] == row):
                    columns[row] = indices[p]
                    rows[indices[p]] = row


@routine
def _match(
    indptr: Any, indices: Any, costs: Any, columns: Any, u: Any, v: Any, rows: Any, search: Any, distance: Any
) -> None:
    _start_greedily(indptr, indices, costs, columns, u, rows)
    for root in range(len(columns)):
        if columns[root] == NONE:
            free, reached = _search(indptr, indices, costs, u, v, rows, search, distance, root)
            # No path leads out of what a failed search has reached, so that stays settled for good.
            if free != NONE:
                best = distance[free]
                u[root] += best
                for k in range(reached):
                    column = search[k, REACHED]
                    if search[column, PLACE] == SETTLED:
                        v[column] -= best - distance[column]
                        u[rows[column]] += best - distance[column]
                    distance[column] = math.inf
                    search[column, PLACE] = NONE
                while free != NONE:
                    row = search[free, FROM]
                    rows[free] = row
                    columns[row], free = free, columns[row]

"""The elimination tree of a Cholesky factor and the length of each of its columns.

Both come from the graph alone, in time almost linear in its edges: the tree by Liu's method, the
counts by that of Gilbert, Ng and Peyton.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.linalg.ordering.graph import Graph
from sparsefield.runtime.routine import routine


class Tree(NamedTuple):
    """Columns in postorder, so that a subtree is a range that ends at its root."""

    order: np.ndarray  # the vertex of each column
    column: np.ndarray  # the column of each vertex
    parent: np.ndarray  # n for a root
    counts: np.ndarray  # entries in each column, with the diagonal


def elimination_tree(graph: Graph, order: np.ndarray) -> Tree:
    n = graph.size
    parent, ancestor = np.full(n, n, np.int32), np.full(n, n, np.int32)
    _find_parents(graph.indptr, graph.neighbours, order, _inverse(order), parent, ancestor)

    sizes, place = np.ones(n + 1, np.int32), np.empty(n + 1, np.int32)
    _postorder(parent, sizes, place, np.empty(n + 1, np.int32))
    was = _inverse(place[:n])
    order, parent = order[was], place[parent[was]]
    column = _inverse(order)
    first = np.arange(1, n + 1, dtype=np.int32) - sizes[was]

    counts, last = np.zeros(n + 1, np.int32), np.full((n, 2), -1, np.int32)
    merged = np.arange(n + 1, dtype=np.int32)
    _count_columns(graph.indptr, graph.neighbours, order, column, parent, first, last, merged, counts)
    return Tree(order, column, parent, counts[:n])


def _inverse(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation), dtype=np.int32)
    return inverse


@routine
def _find_parents(indptr: Any, neighbours: Any, order: Any, column: Any, parent: Any, ancestor: Any) -> None:
    """Row i adopts the root of every tree that it touches; `ancestor` shortens later climbs."""
    for i in range(len(order)):
        for p in range(indptr[order[i]], indptr[order[i] + 1]):
            j = column[neighbours[p]]
            while j < i:
                above = ancestor[j]
                ancestor[j] = i
                if above > i:
                    parent[j] = i
                j = above


@routine
def _postorder(parent: Any, sizes: Any, place: Any, free: Any) -> None:
    """Deal each node's range out to its children from the top down, the latest child last."""
    n = i64(len(parent))
    for j in range(n):
        sizes[parent[j]] += sizes[j]
    place[n] = n
    free[n] = n
    for j in range(n - 1, -1, -1):
        place[j] = free[parent[j]] - 1
        free[parent[j]] -= sizes[j]
        free[j] = place[j]


@routine
def _count_columns(
    indptr: Any, neighbours: Any, order: Any, column: Any, parent: Any,
    first: Any, last: Any, merged: Any, counts: Any,
) -> None:  # fmt: skip
    """Column j's count is the number of row subtrees that hold j.

    Each row subtree puts +1 on its leaves, and -1 on the meeting point of consecutive leaves and
    above its root; a sum over j's descendants then counts it once or not at all.
    `last[i]` is row i's latest entry and its latest leaf.
    """
    n = i64(len(order))
    for j in range(n):
        counts[j] += i64(first[j] == j)
        for p in range(indptr[order[j]], indptr[order[j] + 1]):
            i = column[neighbours[p]]
            if i > j:
                if last[i, 0] < first[j]:
                    counts[j] += 1
                    meeting = last[i, 1]
                    if meeting >= 0:
                        while merged[meeting] != meeting:
                            merged[meeting] = merged[merged[meeting]]
                            meeting = merged[meeting]
                        counts[meeting] -= 1
                    last[i, 1] = j
                last[i, 0] = j
        merged[j] = parent[j]
        if parent[j] < n:
            counts[parent[j]] += counts[j] - 1

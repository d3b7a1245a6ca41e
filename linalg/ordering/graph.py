"""The undirected graph of a square matrix's strict lower triangle."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.linalg.csr.storage import Csr
from sparsefield.runtime.routine import routine


class Graph(NamedTuple):
    """Vertex v's edges are `indptr[v]:indptr[v + 1]`; `sources` says where the matrix stores each."""

    indptr: np.ndarray
    neighbours: np.ndarray
    sources: np.ndarray

    @property
    def size(self) -> int:
        return len(self.indptr) - 1


def lower_graph(a: Csr) -> Graph:
    cursor = np.zeros(a.shape[0] + 2, np.int64)
    edges = _count_edges(a.indptr, a.indices, cursor)
    neighbours, sources = np.empty(edges, np.int32), np.empty(edges, np.int32)
    _place_edges(a.indptr, a.indices, cursor, neighbours, sources)
    return Graph(cursor[:-1], neighbours, sources)


@routine
def _count_edges(indptr: Any, indices: Any, cursor: Any) -> int:
    n = i64(len(indptr)) - 1
    for row in range(n):
        for p in range(indptr[row], indptr[row + 1]):
            if indices[p] < row:
                cursor[row + 2] += 1
                cursor[i64(indices[p]) + 2] += 1
    for v in range(2, n + 2):
        cursor[v] += cursor[v - 1]
    return cursor[n + 1]


@routine
def _place_edges(indptr: Any, indices: Any, cursor: Any, neighbours: Any, sources: Any) -> None:
    for row in range(len(indptr) - 1):
        for p in range(indptr[row], indptr[row + 1]):
            col = indices[p]
            if col < row:
                neighbours[cursor[row + 1]] = col
                sources[cursor[row + 1]] = p
                cursor[row + 1] += 1
                neighbours[cursor[col + 1]] = row
                sources[cursor[col + 1]] = p
                cursor[col + 1] += 1

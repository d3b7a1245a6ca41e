"""Fill-reducing orders for a symmetric pattern."""

from __future__ import annotations

import numpy as np

from sparsefield.linalg.ordering.amd import amd
from sparsefield.linalg.ordering.graph import Graph

ORDERINGS = ("AMD", "COLAMD", "METIS")


def fill_reducing_order(graph: Graph, ordering: str) -> np.ndarray:
    """The vertices in elimination order. COLAMD is for LU's columns; on a graph it means AMD."""
    if ordering == "METIS" and len(graph.neighbours):
        return _nested_dissection(graph)
    return amd(graph)


def order_in_pairs(graph: Graph, ordering: str, mates: np.ndarray) -> np.ndarray:
    """The same, with each vertex next to its mate: the order of the graph in which pairs are merged."""
    import scipy.sparse

    vertices = np.arange(graph.size)
    is_first = vertices <= mates
    pair = (np.cumsum(is_first, dtype=np.int32) - 1)[np.minimum(vertices, mates)]
    ends = np.repeat(pair, np.diff(graph.indptr)), pair[graph.neighbours]
    kept, count = ends[0] != ends[1], int(is_first.sum())
    edges = scipy.sparse.csr_array((kept[kept], (ends[0][kept], ends[1][kept])), shape=(count, count))
    neighbours = edges.indices.astype(np.int32)
    rank = np.empty(count, np.int64)
    rank[fill_reducing_order(Graph(edges.indptr.astype(np.int64), neighbours, neighbours), ordering)] = (
        np.arange(count)
    )
    return np.argsort(rank[pair], kind="stable").astype(np.int32)


def _nested_dissection(graph: Graph) -> np.ndarray:
    try:
        import pymetis
    except ImportError as error:
        raise ImportError('ordering="METIS" needs pymetis: pip install "sparsefield[metis]"') from error

    index = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(index), graph.neighbours.astype(index))
    order, _ = pymetis.nested_dissection(adjacency)
    return np.array(order, np.int32)

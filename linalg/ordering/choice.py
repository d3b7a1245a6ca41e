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


def _nested_dissection(graph: Graph) -> np.ndarray:
    try:
        import pymetis
    except ImportError as error:
        raise ImportError('ordering="METIS" needs pymetis: pip install "sparsefield[metis]"') from error

    index = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(index), graph.neighbours.astype(index))
    order, _ = pymetis.nested_dissection(adjacency)
    return np.array(order, np.int32)

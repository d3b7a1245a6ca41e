"""The triangles that a surface has in one cube, for each set of corners that lie inside it.

Corner `4i + 2j + k` is at `(i, j, k)`. On each face the surface cuts off the runs of inside corners. That
depends on the face alone, so neighbours agree. The cuts join into loops, and each loop becomes a fan.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

import numpy as np

Edge = frozenset[int]
MOST_TRIANGLES = 5


def _faces() -> Iterator[list[int]]:
    """The corners of each, anticlockwise from outside."""
    for normal, u, v in ((4, 2, 1), (2, 1, 4), (1, 4, 2)):
        yield [0, v, u + v, u]
        yield [normal, normal + u, normal + u + v, normal + v]


_FACES = list(_faces())


def _cuts(case: int) -> dict[Edge, Edge]:
    """From the edge where a walk round a face goes inside, to the edge where it next comes out."""
    cuts = {}
    for face in _FACES:
        steps = zip(face, face[1:] + face[:1], strict=True)
        crossed = [(Edge((a, b)), case >> b & 1) for a, b in steps if (case >> a ^ case >> b) & 1]
        for (edge, enters), (following, _) in zip(crossed, crossed[1:] + crossed[:1], strict=True):
            if enters:
                cuts[edge] = following
    return cuts


def _fan(loop: list[Edge]) -> list[Edge]:
    """Of which no diagonal lies in a face, where the next cube could have it too."""
    turns = (loop[k:] + loop[:k] for k in range(len(loop)))
    apex, *rim = next(
        turn for turn in turns if not any((turn[0] | edge).issubset(f) for edge in turn[2:-1] for f in _FACES)
    )
    return [edge for pair in zip(rim, rim[1:], strict=False) for edge in (apex, *pair)]


@cache
def table() -> np.ndarray:
    """A row for each case. Each vertex is 8 times its edge's lower corner plus the upper one; 0 ends them."""
    rows = np.zeros((256, 3 * MOST_TRIANGLES + 1), np.int8)
    for case, row in enumerate(rows):
        cuts, edges = _cuts(case), []
        while cuts:
            loop = [next(iter(cuts))]
            while (edge := cuts.pop(loop[-1])) != loop[0]:
                loop.append(edge)
            edges += _fan(loop)
        row[: len(edges)] = [8 * min(edge) + max(edge) for edge in edges]
    return rows

"""Many cells of one shape, as an array of *positions* that is quick to sort.

A position is a cell's row-major number. Where that would not fit a word, it is the row of its coordinates.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from sparsefield.routines.layout import INDEX_LIMIT
from sparsefield.values.positions import ravel, unravel


def room_for(count: int, shape: Sequence[int]) -> np.ndarray:
    return np.empty(count if prod(shape) < INDEX_LIMIT else (count, len(shape)), np.int64)


def positions_of(coordinates: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Of an `(n, ndim)` array."""
    positions = room_for(len(coordinates), shape)
    positions[...] = ravel(list(coordinates.T), shape) if positions.ndim == 1 else coordinates
    return positions


def coordinates_of(positions: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    coordinates = np.empty((len(positions), len(shape)), np.int64)
    for axis, column in enumerate(unravel(positions, shape) if positions.ndim == 1 else positions.T):
        coordinates[:, axis] = column
    return coordinates


def in_order(positions: np.ndarray) -> np.ndarray:
    """It may sort in place."""
    if positions.ndim > 1:
        return positions[np.lexsort(positions.T[::-1])]
    positions.sort()
    return positions


def distinct(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each position once, in order, and where it came first."""
    return np.unique(positions, return_index=True, axis=0 if positions.ndim > 1 else None)


def among(positions: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each position is one of the others."""
    if positions.ndim > 1:
        row = f"V{8 * positions.shape[1]}"
        positions, others = (np.ascontiguousarray(rows).view(row).ravel() for rows in (positions, others))
    return np.isin(positions, others)

"""The list jobs on arrays allocated at full capacity."""

import numba
import numpy as np


@numba.njit(parallel=True)
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in numba.prange(len(source)):
        target[i] = source[i]


@numba.njit
def sort(cell: np.ndarray, lists: np.ndarray, lengths: np.ndarray) -> None:
    """Serial, because Numba has no atomics on the CPU."""
    lengths[:] = 0
    for p in range(len(cell)):
        i, j = cell[p, 0], cell[p, 1]
        lists[i, j, lengths[i, j]] = p + 1
        lengths[i, j] += 1


def prepare_copy(values: np.ndarray, dynamic: bool) -> tuple:
    target = np.zeros_like(values)
    return lambda: copy(values.ravel(), target.ravel()), target.copy


def prepare_bins(cell: np.ndarray, side: int, capacity: int) -> tuple:
    lists, lengths = np.zeros((side, side, capacity), np.int32), np.zeros((side, side), np.int32)
    return lambda: sort(cell, lists, lengths), lists.copy

"""Finding entries and rows of a CSR matrix, inside routines on the device."""

from __future__ import annotations

from typing import Any

from sparsefield.frontend.func import func


@func
def first_not_below(values: Any, low: int, high: int, sought: int) -> int:
    """The position among `values[low:high]`, which ascend, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < sought:
            low = middle + 1
        else:
            high = middle
    return low


@func
def position_of(indptr: Any, indices: Any, row: int, column: int) -> int:
    """Where an entry is stored, or -1."""
    position = first_not_below(indices, indptr[row], indptr[row + 1], column)
    return position if position < indptr[row + 1] and indices[position] == column else -1


@func
def row_of(indptr: Any, position: int) -> int:
    return first_not_below(indptr, 0, len(indptr), position + 1) - 1

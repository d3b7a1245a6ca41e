"""Sorting and prefix sums of 1-D fields and arrays, in place: `sf.algorithms`. They run on the host.

Of a sparse field or a list they see only the active cells, and those stay the active ones.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsefield.fields import bulk
from sparsefield.fields.field import Field
from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.rows import Rows, active_rows, is_list, picked, put, taken
from sparsefield.tracing.program import require_python

__all__ = ["PrefixSumExecutor", "parallel_sort"]


def _rows(sequence: Any, name: str) -> Rows:
    require_python("sf.algorithms")
    if not isinstance(sequence, np.ndarray | Field | Ndarray):
        raise TypeError(f"{name} must be a field or an array, not {type(sequence).__name__}")
    if len(sequence.shape) != 1 and not (isinstance(sequence, np.ndarray) and sequence.ndim):
        raise ValueError(f"{name} must have one axis, not the shape {sequence.shape}")
    return active_rows(sequence)


def _contents(sequence: Any, rows: Rows) -> Any:
    if rows is not None or isinstance(sequence, np.ndarray):
        return taken(rows, sequence)
    return bulk.to_numpy(sequence) if isinstance(sequence, Field) else sequence.to_numpy()


def _scalars(sequence: Any, rows: Rows, name: str) -> np.ndarray:
    contents = _contents(sequence, rows)
    if isinstance(contents, dict) or contents.ndim != 1 or contents.dtype.names:
        raise TypeError(f"{name} must hold scalars along one axis")
    return contents  # type: ignore[no-any-return]


def _put(sequence: Any, rows: Rows, contents: Any) -> None:
    if isinstance(sequence, np.ndarray):
        sequence[... if rows is None else rows] = contents
    elif isinstance(sequence, Field):
        bulk.from_numpy(sequence, contents) if rows is None else put(rows, sequence, contents)
    elif rows is None:
        sequence.from_numpy(contents)
    else:
        _put(whole := sequence.to_numpy(), rows, contents)
        sequence.from_numpy(whole)


def _rows_of_values(values: Any, keys: Any, rows: Rows, count: int) -> Rows:
    """A key's value has the key's index. Or else there are just as many values as keys, in their order."""
    own = _rows(values, "values")
    given = values.shape[0] if own is None else len(own)
    if values.shape[0] == keys.shape[0] and not is_list(values):
        return rows
    if is_list(values) and rows is not None and given > rows.max(initial=-1):
        return rows
    if given != count:
        raise ValueError(f"there are {count} keys and {given} values; give one value a key")
    return own


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sort `keys` upwards, and move `values` with them. Equal keys keep their order, and NaN goes last."""
    rows = _rows(keys, "keys")
    numbers = _scalars(keys, rows, "keys")
    if values is None or values is keys:
        return _put(keys, rows, np.sort(numbers))
    moved, order = _rows_of_values(values, keys, rows, len(numbers)), np.argsort(numbers, kind="stable")
    _put(values, moved, picked(_contents(values, moved), order))
    _put(keys, rows, numbers[order])


class PrefixSumExecutor:
    """Replaces each of the first `length` elements by the sum of those up to and including it."""

    def __init__(self, length: int) -> None:
        self.length = operator.index(length)

    def run(self, input_arr: Any) -> None:
        """Sum in place, in the elements' own type."""
        rows = _rows(input_arr, "the input")
        if not 0 <= self.length <= input_arr.shape[0]:
            raise ValueError(
                f"this executor sums {self.length} elements, and the input has {input_arr.shape[0]}"
            )
        rows = None if rows is None else rows[rows < self.length]
        numbers = _scalars(input_arr, rows, "the input")
        np.cumsum(numbers[: self.length], dtype=numbers.dtype, out=numbers[: self.length])
        _put(input_arr, rows, numbers)

"""Sorting and prefix sums of 1-D fields and arrays, in place: `sf.algorithms`. They run on the host."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsefield.tracing.program import require_python

__all__ = ["PrefixSumExecutor", "parallel_sort"]


def _contents(sequence: Any, name: str) -> Any:
    require_python("sf.algorithms")
    if not isinstance(sequence, np.ndarray) and not hasattr(sequence, "from_numpy"):
        raise TypeError(f"{name} must be a field or an array, not {type(sequence).__name__}")
    if len(sequence.shape) != 1 and not (isinstance(sequence, np.ndarray) and sequence.ndim):
        raise ValueError(f"{name} must have one axis, not the shape {sequence.shape}")
    return sequence if isinstance(sequence, np.ndarray) else sequence.to_numpy()


def _scalars(sequence: Any, name: str) -> np.ndarray:
    contents = _contents(sequence, name)
    if isinstance(contents, dict) or contents.ndim != 1 or contents.dtype.names:
        raise TypeError(f"{name} must hold scalars along one axis")
    return contents  # type: ignore[no-any-return]


def _put(sequence: Any, contents: Any) -> None:
    if isinstance(sequence, np.ndarray):
        sequence[...] = contents
    else:
        sequence.from_numpy(contents)


def _taken(contents: Any, order: np.ndarray) -> Any:
    if isinstance(contents, dict):
        return {name: _taken(member, order) for name, member in contents.items()}
    return contents[order]


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sort `keys` upwards, and move `values` with them. Equal keys keep their order, and NaN goes last."""
    numbers = _scalars(keys, "keys")
    if values is None or values is keys:
        return _put(keys, np.sort(numbers))
    contents, order = _contents(values, "values"), np.argsort(numbers, kind="stable")
    if values.shape[0] != len(numbers):
        raise ValueError(f"there are {len(numbers)} keys and {values.shape[0]} values; give one value a key")
    _put(values, _taken(contents, order))
    _put(keys, numbers[order])


class PrefixSumExecutor:
    """Replaces each of the first `length` elements by the sum of those up to and including it."""

    def __init__(self, length: int) -> None:
        self.length = operator.index(length)

    def run(self, input_arr: Any) -> None:
        """Sum in place, in the elements' own type."""
        numbers = _scalars(input_arr, "the input")
        if not 0 <= self.length <= len(numbers):
            raise ValueError(f"this executor sums {self.length} elements, and the input has {len(numbers)}")
        np.cumsum(numbers[: self.length], dtype=numbers.dtype, out=numbers[: self.length])
        _put(input_arr, numbers)

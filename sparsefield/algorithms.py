"""Sorting and prefix sums of 1-D fields and arrays, in place: `sf.algorithms`.

Of a sparse field or a list they see only the active cells, and those stay the active ones. What is on
the device stays there.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsefield.fields import active, bulk, bulk_kernels
from sparsefield.fields.field import Field, StructField
from sparsefield.fields.ndarray import Ndarray
from sparsefield.fields.recorded import recorded
from sparsefield.fields.rows import Rows, active_rows, is_list, picked, put, taken
from sparsefield.fields.views import packed_view
from sparsefield.routines.layout import INDEX_LIMIT
from sparsefield.runtime import recording
from sparsefield.runtime.backend import backend_for, launching
from sparsefield.tracing.buffers import is_cupy_array
from sparsefield.tracing.program import require_python

__all__ = ["PrefixSumExecutor", "parallel_sort"]


@recorded("view")
def _heard(array: np.ndarray) -> np.ndarray:
    """A tape gives a view that tells it what is done."""
    return array


@recorded("rewrite")
def _on_the_device(*sequences: Any) -> _OnDevice:
    return _OnDevice()


class _OnHost:
    """Takes the rows of a sequence out, as an array or a dict of them, and puts them back."""

    xp: Any = np

    def rows(self, sequence: Any) -> Rows:
        return active_rows(sequence)

    def contents(self, sequence: Any, rows: Rows) -> Any:
        if rows is not None or isinstance(sequence, np.ndarray):
            return taken(rows, _heard(sequence) if isinstance(sequence, np.ndarray) else sequence)
        return bulk.to_numpy(sequence) if isinstance(sequence, Field) else sequence.to_numpy()

    def put(self, sequence: Any, rows: Rows, contents: Any) -> None:
        if isinstance(sequence, np.ndarray):
            _heard(sequence)[... if rows is None else rows] = contents
        elif isinstance(sequence, Field):
            bulk.from_numpy(sequence, contents) if rows is None else put(rows, sequence, contents)
        elif rows is None:
            sequence.from_numpy(contents)
        else:
            self.put(whole := sequence.to_numpy(), rows, contents)
            sequence.from_numpy(whole)


class _OnDevice:
    """The same in CuPy's arrays. A field of vectors or structs is a dict of its scalars."""

    def __init__(self) -> None:
        self.xp = backend_for("cuda").memory.xp

    def rows(self, sequence: Any) -> Any:
        if not isinstance(sequence, Field) or bulk.is_dense(sequence):
            return None
        each = []
        for node in [part.snode for part in bulk.parts(sequence)]:
            with launching:
                each.append(self.xp.empty(active.count(node.tree, node.level), np.int64))
                bulk_kernels.list_positions(node.tree, node.level.number, each[-1])
        return self.xp.sort(each[0]) if len(each) == 1 else self.xp.unique(self.xp.concatenate(each))

    def contents(self, sequence: Any, rows: Any) -> Any:
        if not isinstance(sequence, Field):
            return _array_of(sequence)[... if rows is None else rows]
        if isinstance(sequence, StructField) or bulk.element_shape(sequence):
            return {k: self.contents(scalars, rows) for k, scalars in enumerate(sequence._scalars)}
        if rows is None:
            return packed_view(sequence.components).reshape(-1)
        values = self.xp.empty((len(rows), 1), sequence.dtype.dtype)
        bulk_kernels.gather(sequence, rows, values)
        return values.reshape(-1)

    def put(self, sequence: Any, rows: Any, contents: Any) -> None:
        if not isinstance(sequence, Field):
            _array_of(sequence)[... if rows is None else rows] = contents
        elif isinstance(contents, dict):
            for scalars, part in zip(sequence._scalars, contents.values(), strict=True):
                self.put(scalars, rows, part)
        elif rows is None:
            view = packed_view(sequence.components)
            view[...] = contents.reshape(view.shape)
        else:
            bulk_kernels.scatter(sequence, rows, contents.reshape(len(rows), 1))


def _array_of(sequence: Any) -> Any:
    return sequence.array if isinstance(sequence, Ndarray) else sequence


def _suits_the_device(sequence: Any) -> bool:
    """CuPy cannot reorder records."""
    if isinstance(sequence, Field):
        return bool(sequence.components[0].resolve()[0].memory.on_device) and sequence.shape[0] < INDEX_LIMIT
    return is_cupy_array(_array_of(sequence)) and not _array_of(sequence).dtype.names


def _place_for(**sequences: Any) -> _OnHost | _OnDevice:
    require_python("sf.algorithms")
    for name, sequence in sequences.items():
        is_plain = isinstance(sequence, np.ndarray) or is_cupy_array(sequence)
        if not (is_plain or isinstance(sequence, Field | Ndarray)):
            raise TypeError(f"{name} must be a field or an array, not {type(sequence).__name__}")
        if len(sequence.shape) != 1 and not (is_plain and sequence.ndim):
            raise ValueError(f"{name} must have one axis, not the shape {sequence.shape}")
    has_cupy = any(map(is_cupy_array, sequences.values()))
    # A tape follows NumPy, and not CuPy.
    if all(map(_suits_the_device, sequences.values())) and (has_cupy or recording.recorder is None):
        return _on_the_device(*sequences.values())
    if has_cupy:
        raise TypeError(
            "a CuPy array is sorted only with numbers that are on the device too; pass its .get()"
        )
    return _OnHost()


def _scalars(contents: Any, name: str) -> Any:
    if isinstance(contents, dict) or contents.ndim != 1 or contents.dtype.names:
        raise TypeError(f"{name} must hold scalars along one axis")
    return contents


def _rows_of_values(place: _OnHost | _OnDevice, values: Any, keys: Any, rows: Rows, count: int) -> Any:
    """A key's value has the key's index. Or else there are just as many values as keys, in their order."""
    if values.shape[0] == keys.shape[0] and not is_list(values):
        return rows
    own = place.rows(values)
    given = values.shape[0] if own is None else len(own)
    if is_list(values) and rows is not None and (not count or given > int(rows[-1])):
        return rows
    if given != count:
        raise ValueError(f"there are {count} keys and {given} values; give one value a key")
    return own


def parallel_sort(keys: Any, values: Any = None) -> None:
    """Sort `keys` upwards, and move `values` with them. Equal keys keep their order, and NaN goes last."""
    place = _place_for(keys=keys, values=keys if values is None else values)
    rows = place.rows(keys)
    numbers = _scalars(place.contents(keys, rows), "keys")
    if values is None or values is keys:
        return place.put(keys, rows, place.xp.sort(numbers))
    moved, order = (
        _rows_of_values(place, values, keys, rows, len(numbers)),
        place.xp.argsort(numbers, kind="stable"),
    )
    # The keys may be a member of the values, and `numbers` a view of them.
    numbers = numbers[order]
    place.put(values, moved, picked(place.contents(values, moved), order))
    place.put(keys, rows, numbers)


class PrefixSumExecutor:
    """Replaces each of the first `length` elements by the sum of those up to and including it."""

    def __init__(self, length: int) -> None:
        self.length = operator.index(length)

    def run(self, input_arr: Any) -> None:
        """Sum in place, in the elements' own type."""
        place = _place_for(input_arr=input_arr)
        if not 0 <= self.length <= input_arr.shape[0]:
            raise ValueError(
                f"this executor sums {self.length} elements, and the input has {input_arr.shape[0]}"
            )
        rows = place.rows(input_arr)
        if rows is not None and self.length < input_arr.shape[0]:
            rows = rows[rows < self.length]
        numbers = _scalars(place.contents(input_arr, rows), "the input")
        place.xp.cumsum(numbers[: self.length], dtype=numbers.dtype, out=numbers[: self.length])
        place.put(input_arr, rows, numbers)

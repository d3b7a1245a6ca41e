"""Where the derivative of some data is kept, and how one such depends on others.

The same rule serves both modes. It gives its result's derivative as a sum of *terms*, each a linear function
of one operand's. Forward mode applies those functions, and reverse mode their transposes.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sparsefield.ad.transform.activity import GradientError

Linear = Callable[[np.ndarray], Any]


def floats_in(array: Any) -> Iterator[Any]:
    """The array, or of an array of records each member of floats."""
    for name in array.dtype.names or ():
        yield from floats_in(array[name])
    if array.dtype.kind == "f":
        yield array


def is_zero(change: np.ndarray) -> bool:
    return not any(part.any() for part in floats_in(change))


def fitted(change: Any, shape: tuple[int, ...] | None) -> np.ndarray:
    """In another shape: reshaped, broadcast to it, or summed over the axes that it was broadcast along."""
    array = np.asarray(change)
    if shape is None or array.size == prod(shape):
        return array if shape is None else array.reshape(shape)
    if array.size < prod(shape) or 0 in shape:
        return np.broadcast_to(array, shape) if array.size else np.zeros(shape)
    padded = (1,) * (array.ndim - len(shape)) + shape
    return array.sum(axis=tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


class Slot:
    """It takes and gives arrays of its `shape` on the host. Without one, any shape will do."""

    shape: tuple[int, ...] | None = None

    @property
    def is_told(self) -> bool:
        """Whether it only stands for a warning, which has been given."""
        return False

    def get(self) -> np.ndarray:
        raise NotImplementedError

    def add(self, change: np.ndarray) -> None:
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError


class Lost(Slot):
    """Stands for a derivative that cannot be found. That is an error only if the loss turns out to need it.

    Forward mode takes NaN from it, and looks for that at the end among the `taken`.
    """

    def __init__(self, message: str, taken: list[str]) -> None:
        self.message, self.taken = message, taken

    def get(self) -> np.ndarray:
        self.taken.append(self.message)
        return np.array(np.nan)

    def add(self, change: np.ndarray) -> None:
        if not is_zero(change):
            raise GradientError(self.message)


# Python's record of the warnings that it has shown, so that fields made in a loop give each only once.
_SHOWN: dict[str | tuple[str, type[Warning], int], int] = {}


class Dropped(Slot):
    """Stands for the derivative of a field that has none, though it was computed from some that do."""

    def __init__(self, message: str, place: tuple[str, int]) -> None:
        self.message, self.place = message, place
        self._filters: object = None

    @property
    def is_told(self) -> bool:
        """`catch_warnings` has filters of its own, and is told again."""
        return self._filters is warnings.filters

    def get(self) -> np.ndarray:
        if not self.is_told:
            warnings.warn_explicit(self.message, RuntimeWarning, *self.place, registry=_SHOWN)
            self._filters = warnings.filters
        return np.array(0.0)

    def add(self, change: np.ndarray) -> None:
        if not is_zero(change):
            self.get()


def _unchanged(change: np.ndarray) -> np.ndarray:
    return change


class Term(NamedTuple):
    """`push` takes the source's derivative to the result's, and `pull` is its transpose."""

    source: Slot | None
    push: Linear = _unchanged
    pull: Linear = _unchanged


def scaled(source: Slot | None, factor: Any) -> Term:
    """No change stays none, even by an infinite factor; and a factor of 0 hides even NaN."""

    def scale(change: np.ndarray) -> Any:
        with np.errstate(all="ignore"):
            return np.where((change == 0) | (factor == 0), 0, change * factor)

    return Term(source, scale, scale)


def picked(source: Slot | None, origins: np.ndarray, count: int) -> Term:
    """Each of the result's numbers is the one at its origin among the source's `count`, or none at -1."""
    origins = origins.ravel()

    def push(change: np.ndarray) -> Any:
        return np.where(origins < 0, 0, fitted(change, (count,))[origins]) if count else 0.0

    return Term(source, push, lambda change: np.bincount(origins + 1, change.ravel(), count + 1)[1:])


def put(source: Slot | None, targets: np.ndarray, count: int) -> Term:
    """The transpose of `picked`: each of the source's numbers is added to one of the result's `count`."""
    _, pull, push = picked(source, targets, count)
    return Term(source, lambda change: push(fitted(change, (targets.size,))), pull)

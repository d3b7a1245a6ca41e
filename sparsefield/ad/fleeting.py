"""The matrices, factors and solutions that checkpointed steps make.

Running a step again makes them anew, so a gradient that reached the first ones would be lost.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from sparsefield.ad.transform.activity import GradientError
from sparsefield.frontend.storage import ArrayOwner, FieldStorage
from sparsefield.tracing.buffers import buffer_of, is_array


def array_in(given: Any) -> Any:
    """The array of a vector or of a matrix's entries, or None."""
    if isinstance(given, FieldStorage | type):
        return None
    if hasattr(type(given), "_csr"):
        return given._csr.data
    return given.array if isinstance(given, ArrayOwner) else given if is_array(given) else None


class Fleeting:
    """Each is kept by its identity, with a token for the step that made it."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[weakref.ref[Any], object]] = {}

    def add(self, things: Iterable[Any], token: object) -> None:
        for thing in things:
            if type(thing).__weakrefoffset__:
                forget = lambda _, made=self._made, key=id(thing): made.pop(key, None)  # noqa: E731, B008
                self._made[id(thing)] = weakref.ref(thing, forget), token

    def discard(self, things: Iterable[Any]) -> None:
        for thing in things:
            self._made.pop(id(thing), None)

    def has(self, thing: Any) -> bool:
        return id(thing) in self._made

    def addresses(self, things: Iterable[Any]) -> set[int]:
        arrays = [array_in(thing) for thing in things if self.has(thing)]
        return {buffer_of(array, "it").address for array in arrays if array is not None}

    def require_usable(self, things: Iterable[Any], token: object) -> None:
        if self._made and any(self.has(thing) and self._made[id(thing)][1] is not token for thing in things):
            raise GradientError(
                "a matrix, a factor or a solution that a checkpointed step made is used after that step; "
                "copy a solution into a field or an ndarray that was made before, and factorize in each step"
            )

"""Choosing among scalars by an index that is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import i32, promote
from sparsefield.tracing.program import active
from sparsefield.values.control import when
from sparsefield.values.locals import declare_entries
from sparsefield.values.scalar import Reference, Scalar, assign, dtype_of, inside, read, report, select, typed


class _Picked(Reference):
    """One of several scalars, chosen at run time by comparing the index with each position."""

    __slots__ = ("entries", "index")

    def __init__(self, entries: Sequence[Any], index: Scalar) -> None:
        self.entries, self.index, self.value = entries, index, None
        self.dtype = dtype_of(entries[0])
        for entry in entries:
            self.dtype = promote(self.dtype, dtype_of(entry))

    def read(self) -> Scalar:
        chosen = typed(0, self.dtype)
        for position, entry in enumerate(self.entries):
            chosen = select(self.index == position, typed(entry, self.dtype), chosen)
        return chosen

    def store(self, value: Any) -> None:

        value = read(value)
        for position, entry in enumerate(self.entries):
            with when(self.index == position):
                assign(entry, value)

    def atomic(self, operator: str, value: Any) -> Scalar:

        value, old = read(value), declare_entries([typed(0, self.dtype)])[0]
        for position, entry in enumerate(self.entries):
            with when(self.index == position):
                if not isinstance(entry, Reference):
                    assign(entry, value)
                old.store(entry.atomic(operator, value))
        return old.read()


def pick(entries: Sequence[Any], index: Any) -> Any:
    """The entry at an index that may be known only at run time."""
    index = read(index)
    if dtype_of(index).is_float:
        raise TypeError("an index must be an integer; write int(index)")
    if not isinstance(index, Scalar):
        return entries[index]
    if index.value is not None and 0 <= index.value < len(entries):
        return entries[int(index.value)]
    if index.dtype.bits < 32:
        index = typed(index, i32)
    if active().settings.out_of_bounds == "raise":
        report(inside(index, len(entries)), "entry", "", index, len(entries))
    direct = entries[0].pick(entries, index) if isinstance(entries[0], Reference) else None
    return _Picked(list(entries), index) if direct is None else direct

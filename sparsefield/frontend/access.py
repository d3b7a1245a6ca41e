"""Cells of fields and arrays, as references that a kernel reads and writes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, cast

from sparsefield.dtypes import DataType, i64
from sparsefield.tracing.program import active
from sparsefield.values.entries import INTEGERS
from sparsefield.values.locals import atomic_operand, converted
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import Reference, Scalar, dtype_of, effect, emit, inside, typed

# Where a choice among an element's entries starts, and for each run-time index its step and its extent.
# A position is a place of a tree, or an index into an array's element.
Position = tuple[int, ...]
Picking = tuple[Position, tuple[tuple[Position, int], ...]]


class Entry(NamedTuple):
    """An entry of a located element, moved on by each of `indices` times its step."""

    element: Scalar
    start: Position
    steps: tuple[tuple[Position, int], ...] = ()
    indices: tuple[Scalar, ...] = ()
    # Of an array's element.
    shape: tuple[int, ...] = ()


def _moved(start: Position, step: Position, count: int) -> Position:
    return tuple(at + count * delta for at, delta in zip(start, step, strict=True))


class Cell(Reference):
    """One scalar of a located cell: place number `place`, `at` bytes into it."""

    __slots__ = ("_located", "operand", "where", "entry")

    def __init__(
        self,
        cell: Scalar | None,
        operand: int,
        dtype: DataType,
        place: int,
        at: int,
        entry: Entry | None = None,
    ) -> None:
        """An entry of an array's element, or one that is picked at run time, is located when it is used."""
        self._located, self.operand, self.where = cell, operand, (place, at)
        self.dtype, self.value, self.entry = dtype, None, entry or Entry(cast(Scalar, cell), (place,))

    @property
    def cell(self) -> Scalar:
        element, start, steps, indices, _ = self.entry
        if not steps:
            return emit("entry", i64, element, attribute=start) if self._located is None else self._located
        tests = [inside(index, extent) for index, (_, extent) in zip(indices, steps, strict=True)]
        return emit("pick", i64, element, reduce(and_, tests), *indices, attribute=(start, steps))

    def pick(self, entries: Sequence[Any], index: Scalar) -> Reference | None:
        if len(entries) < 2 or not all(isinstance(entry, Cell) for entry in entries):
            return None
        own, (place, at) = self.entry, self.where
        step = _moved(entries[1].entry.start, own.start, -1)
        for count, other in enumerate(entries):
            element, start, steps, indices, _ = other.entry
            is_alike = (element.id, steps, other.dtype) == (own.element.id, own.steps, self.dtype)
            is_alike &= [index.id for index in indices] == [index.id for index in own.indices]
            is_even = other.where[1] - at == (other.where[0] - place) * self.dtype.size
            if not (is_alike and is_even and start == _moved(own.start, step, count) and min(step) >= 0):
                return None
        if self._located is not None and active().operands[self.operand][0] != "tree":
            return None
        # An index past the end of a slice would be taken for a good one into the whole.
        if any(delta and extent != len(entries) for delta, extent in zip(step, own.shape, strict=False)):
            return None
        picked = own._replace(
            steps=(*own.steps, (step, len(entries))), indices=(*own.indices, typed(index, i64))
        )
        return Cell(None, self.operand, self.dtype, place, at, picked)

    def read(self) -> Scalar:
        return emit("load", self.dtype, self.cell, attribute=self.where)

    def store(self, value: Any) -> None:
        effect("store", self.cell, converted(value, self.dtype), attribute=self.where)
        self._note_write()

    def _note_write(self) -> None:
        program = active()
        program.written.add(self.operand)
        program.changed[self.operand, self.where[0]] = program.clock

    def atomic(self, operator: str, value: Any) -> Scalar:
        if active().is_routine:
            return super().atomic(operator, value)
        operator, operand = atomic_operand(operator, value, self.dtype)
        old = emit("atomic", self.dtype, self.cell, operand, attribute=(*self.where, operator))
        self._note_write()
        return old


def flat_index(key: Any) -> list[Any]:
    """The integers in a subscript, with vectors spread out. `None` indexes a field of no axes."""
    if type(key) is int:
        return [key]
    if type(key) is tuple and INTEGERS.issuperset(map(type, key)):
        return list(key)
    if isinstance(key, Matrix):
        return list(key.entries)
    if isinstance(key, tuple | list) or getattr(key, "ndim", None):
        return [entry for part in key for entry in flat_index(part)]
    return [] if key is None else [key]


def index_values(index: Sequence[Any], count: int, what: str) -> list[Scalar]:
    if len(index) != count:
        form = f"{count} indices" if count > 1 else "one index" if count else "the index None"
        raise IndexError(f"{what} takes {form}, not {len(index)}")
    if any(isinstance(entry, slice) for entry in index):
        raise TypeError(f"{what} cannot be sliced in a kernel; index one cell at a time")
    if any(dtype_of(entry).is_float for entry in index):
        raise TypeError(f"{what} needs integer indices; write int(...) round the index")
    return [typed(entry) if isinstance(entry, Scalar) else typed(entry, i64) for entry in index]

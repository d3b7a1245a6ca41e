"""A sparse matrix builder as a kernel sees it."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend.access import flat_index, index_values
from sparsefield.frontend.storage import Accumulator, Storage
from sparsefield.routines import triplet_buffers
from sparsefield.tracing.program import active
from sparsefield.values.control import when
from sparsefield.values.labels import labelled
from sparsefield.values.matrix import as_matrix
from sparsefield.values.parameters import add_operand, context, next_word, sequence, site_of
from sparsefield.values.scalar import bit_cast, effect, inside, read, select, typed


class Builder(Storage):
    def __init__(self, triplets: Any, is_captured: bool) -> None:
        words = triplets.words() if is_captured else [None] * 3
        self.dtype = triplets.dtype
        self.address = next_word(captured=words[0])
        self.shape = tuple(next_word(i32, (0, i32.max), extent) for extent in words[1:])
        self.operand = add_operand(triplets if is_captured else None, ("builder", self.address.id))

    def __getitem__(self, key: Any) -> Entry:
        return Entry(self, index_values(flat_index(key), 2, "a matrix builder"))

    def add_block(self, row: Any, column: Any, block: Any) -> None:
        """Add a small matrix whose first entry goes to `[row, column]`."""
        block, row, column = as_matrix(block), read(row), read(column)
        for position, value in enumerate(list(block.entries)):
            self[row + position // block.m, column + position % block.m].augment("add", value)

    def _lane(self, subject: int) -> Any:
        """This thread's buffer, with a run open that the current iteration continues."""
        program = active()
        iteration = program.iteration
        if iteration is None:
            return triplet_buffers.enter(None, self.address, context(), site_of(subject), 0, sequence(), 0)
        if self not in iteration.prepared:
            with program.inside(iteration.start):
                place = iteration.worker, sequence(), iteration.position()
                iteration.prepared[self] = triplet_buffers.enter(
                    None, self.address, context(), site_of(subject), *place
                )
        return iteration.prepared[self]

    def _checked(self, row: Any, column: Any, subject: int) -> Any:
        ok = inside(row, self.shape[0]) & inside(column, self.shape[1])
        facts = [typed(number, i64) for number in (row, column, *self.shape)]
        effect("check", ok, *facts, attribute=("triplet", subject))
        return ok

    def add(self, row: Any, column: Any, value: Any) -> None:
        program = active()
        subject = program.subject()
        value = labelled(
            typed(value, self.dtype), "triplet", self.operand, about=(typed(row, i64), typed(column, i64))
        )
        bits = bit_cast(value, i64 if self.dtype.size == 8 else i32)
        width, site = triplet_buffers.WIDTHS[self.dtype.size], site_of(subject)
        if program.on_device:
            # Row -1 marks a void, which the build drops.
            row = select(self._checked(row, column, subject), row, -1)
            triplet_buffers.push_on_device(width, self.address, row, column, bits)
            return
        lane = self._lane(subject)
        if row.dtype is i32 and column.dtype is i32:
            # Two such indices that make a remembered key are inside the matrix.
            with (
                when(triplet_buffers.echo(width, lane, row, column, bits) == 0),
                when(self._checked(row, column, subject)),
            ):
                triplet_buffers.push_whole(width, lane, context(), site, row, column, bits)
        else:
            with when(self._checked(row, column, subject)):
                triplet_buffers.push(width, lane, context(), site, row, column, bits)


class Entry(Accumulator):
    """`A[i, j]`, which can only be added to."""

    def __init__(self, builder: Builder, index: list[Any]) -> None:
        self.builder, self.index = builder, index

    def augment(self, operator: str, value: Any) -> None:
        if operator not in ("add", "sub"):
            raise TypeError("a matrix builder only takes `A[i, j] += value` and `A[i, j] -= value`")
        value = typed(value, self.builder.dtype)
        self.builder.add(self.index[0], self.index[1], value if operator == "add" else -value)


def captured(triplets: Any) -> Builder:
    program = active()
    if id(triplets) not in program.handles:
        program.handles[id(triplets)] = Builder(triplets, is_captured=True)
    return program.handles[id(triplets)]  # type: ignore[no-any-return]

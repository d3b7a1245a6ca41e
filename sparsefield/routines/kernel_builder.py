"""A sparse matrix builder as a kernel sees it."""

from __future__ import annotations

import itertools
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend.access import flat_index, index_values
from sparsefield.frontend.storage import Accumulator, Storage
from sparsefield.routines import triplet_blocks, triplet_buffers
from sparsefield.tracing.program import active
from sparsefield.values.control import when
from sparsefield.values.labels import labelled
from sparsefield.values.matrix import Matrix, as_matrix
from sparsefield.values.parameters import add_operand, context, next_word, sequence, site_of
from sparsefield.values.scalar import Scalar, bit_cast, effect, inside, read, select, typed


def is_listed(index: Any) -> bool:
    return isinstance(index, Matrix | tuple | list)


def block_indices(row: Any, column: Any, block: Any) -> tuple[Matrix, list[Scalar], list[Scalar]]:
    """The arguments of `add_block`: the matrix, and the index of each of its rows and columns."""
    block, axes = as_matrix(block), []
    for index, count, name in ((row, block.n, "rows"), (column, block.m, "columns")):
        if not is_listed(index):
            (first,) = index_values([read(index)], 1, "add_block")
            axes.append([first + k if k else first for k in range(count)])
        elif len(given := list(as_matrix(index).entries)) == count:
            axes.append(index_values([read(each) for each in given], count, "add_block"))
        else:
            raise ValueError(f"add_block has {len(given)} indices for the {count} {name} of its matrix")
    return block, axes[0], axes[1]


def _first_outside(indices: list[Scalar], extent: Scalar) -> Scalar:
    """Or else the last."""
    found = typed(indices[-1], i64)
    for index in reversed(indices[:-1]):
        found = select(inside(index, extent), found, typed(index, i64))
    return found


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
        """Add a small matrix. `row` is that of its first entry, or a vector of rows; `column` likewise."""
        block, rows, columns = block_indices(row, column, block)
        if active().on_device or len(block.entries) == 1:
            for (i, j), value in zip(itertools.product(rows, columns), list(block.entries), strict=True):
                self.add(i, j, value)
        else:
            self._add_whole(rows, columns, block, not (is_listed(row) or is_listed(column)))

    def _add_whole(self, rows: list[Scalar], columns: list[Scalar], block: Matrix, has_corner: bool) -> None:
        n, m, subject = len(rows), len(columns), active().subject()
        side = next(side for side in (3, 2, 1) if n % side == m % side == 0)
        tiling = triplet_blocks.Tiling(self.dtype.size, n, m, *((n, m) if has_corner else (side, side)))
        places = list(itertools.product(range(n), range(m)))
        bits = [
            self._bits(rows[a], columns[b], v) for (a, b), v in zip(places, list(block.entries), strict=True)
        ]
        lane, site, widths = self._lane(subject), site_of(subject), triplet_buffers.WIDTHS
        worst = [
            _first_outside(indices[:: max(1, len(indices) - 1) if has_corner else 1], extent)
            for indices, extent in zip((rows, columns), self.shape, strict=True)
        ]
        with when(self._checked(worst[0], worst[1], subject)):
            address = triplet_blocks.room(tiling, lane, context(), site)
            with when(address != 0):
                for (a, b), value in zip(places, bits, strict=True):
                    triplet_blocks.put(widths[self.dtype.size], address + tiling.offset_of(a, b), value)
                if has_corner:
                    triplet_blocks.push_block(
                        tiling, self.address, lane, context(), site, rows[0], columns[0]
                    )
                else:
                    for k, index in enumerate(rows + columns):
                        triplet_blocks.put(widths[4], address + (tiling.value_bytes + 4 * k), index)
                    triplet_blocks.push_element(tiling, self.address, lane, context(), site)

    def _lane(self, subject: int) -> Any:
        """This thread's buffer, with a run open that the current iteration continues."""
        program = active()
        iteration = program.iteration
        if iteration is None:
            return triplet_buffers.enter(None, self.address, context(), site_of(subject), 0, sequence(), 0)
        if self not in iteration.prepared:
            # Where every iteration comes here, the work before this can still run in vector lanes.
            is_certain = program.region is iteration.start.parent and not program.may_have_left
            with program.inside(program.gap() if is_certain else iteration.start):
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

    def _bits(self, row: Any, column: Any, value: Any) -> Any:
        about = typed(row, i64), typed(column, i64)
        value = labelled(typed(value, self.dtype), "triplet", self.operand, about=about)
        return bit_cast(value, i64 if self.dtype.size == 8 else i32)

    def add(self, row: Any, column: Any, value: Any) -> None:
        program = active()
        subject, bits = program.subject(), self._bits(row, column, value)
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

"""A `SparseMatrix` as a kernel sees it: its values can change, and its pattern cannot."""

from __future__ import annotations

import copy
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend import raw
from sparsefield.frontend.access import flat_index, index_values
from sparsefield.frontend.arrays import Array
from sparsefield.frontend.captured import How, Step
from sparsefield.frontend.captures import Reader, recording
from sparsefield.frontend.func import func, hot
from sparsefield.frontend.markers import loop_config
from sparsefield.frontend.storage import MatrixOwner, Sequenced, Storage
from sparsefield.routines.csr_search import search
from sparsefield.routines.kernel_builder import block_indices, is_listed
from sparsefield.tracing.buffers import buffer_of
from sparsefield.tracing.program import active, writing
from sparsefield.values.control import when
from sparsefield.values.matrix import Matrix
from sparsefield.values.parameters import next_word
from sparsefield.values.scalar import Reference, Scalar, effect, inside, read, select, typed


@hot
def _search_near(_: None, indptr: int, indices: int, row: int, column: int, offset: int) -> int:
    """`search`, which first tries the entry that lies `offset` into the row."""
    place = -1
    if row >= 0:
        place = raw.load(i32, indptr + 4 * row) + offset
        is_in_row = offset >= 0 and place < raw.load(i32, indptr + 4 * row + 4)
        if not (is_in_row and raw.load(i32, indices + 4 * place) == column):
            place = search(None, indptr, indices, row, column)
    return place


@func
def _value_at(data: Any, place: Any) -> Any:
    return data[place] if place >= 0 else data.dtype(0)


@func
def _update(data: Any, place: Any, operator: Any, value: Any) -> Any:
    return data[place].atomic(operator, value) if place >= 0 else data.dtype(0)


@func
def _fill(data: Any, value: Any) -> None:
    for place in range(data.shape[0]):
        data[place] = value


@func
def _add_element(matrix: Any, rows: Any, columns: Any, block: Any) -> None:
    """In loops, since an element's searches would take long to compile one by one."""
    loop_config(serialize=True)
    for b in range(columns.n):
        offset = i64(-1)
        for a in range(rows.n):
            offset = matrix._add_near(rows[a], columns[b], offset, block[a, b])


class KernelMatrix(Storage):
    def __init__(self, indptr: Any, indices: Any, data: Any, columns: Any) -> None:
        self.indptr, self.indices, self.data, self.dtype = indptr, indices, data, data.dtype
        self.n, self.m = self.shape = indptr.shape[0] - 1, read(columns)
        self.nnz = data.shape[0]

    def checked_row(self, row: Any, column: Any, subject: int) -> Any:
        """The row, or -1 and a fault if the index is outside the matrix."""
        ok = inside(row, self.n) & inside(column, self.m)
        facts = [typed(number, i64) for number in (row, column, *self.shape)]
        effect("check", ok, *facts, attribute=("triplet", subject))
        return select(ok, typed(row, i64), -1)

    def __getitem__(self, key: Any) -> Entry:
        return Entry(self, *index_values(flat_index(key), 2, "a sparse matrix"))

    def add_block(self, row: Any, column: Any, block: Any) -> None:
        """Add a small matrix. `row` is that of its first entry, or a vector of its rows; `column` likewise.

        Each entry is first looked for below the one above. So one search finds a whole block, wherever its
        rows have the same columns.
        """
        block, rows, columns = block_indices(row, column, block)
        if is_listed(row) or is_listed(column):
            _add_element(
                self, Matrix(rows), Matrix(columns), Matrix.of(list(block.entries), (block.n, block.m))
            )
            return
        offset = self._add_near(rows[0], columns[0], None, block.entries[0])
        for position, value in list(enumerate(block.entries))[1:]:
            a, b = divmod(position, block.m)
            self._add_near(rows[a], columns[b], offset + b, value)

    def _add_near(self, row: Any, column: Any, offset: Any, value: Any) -> Scalar:
        """Returns how far into its row the entry lies."""
        entry = Entry(self, read(row), read(column), offset)
        entry.atomic("add", read(value))
        return entry.place - self.indptr[select(entry.place >= 0, entry.index[0], 0)]

    def row(self, row: Any) -> Row:
        """For `for j, v in A.row(i)`: the columns and values of a row's stored entries."""
        (row,) = index_values([read(row)], 1, "row")
        is_inside = self.checked_row(row, 0, active().subject()) >= 0
        ends = (self.indptr[select(is_inside, row + step, 0)] for step in (0, 1))
        return Row(self, *map(read, ends))

    def fill(self, value: Any) -> None:
        _fill(self.data, value)


def captured(matrix: MatrixOwner) -> KernelMatrix:
    """A matrix that a kernel names. Its sizes are run-time values, so that another one reuses the code."""
    program = active()
    if id(matrix) not in program.handles:
        with writing(None):
            *parts, columns = matrix._parts()
        indptr, indices, data = [
            Array(buffer_of(part, "a captured matrix"), None, is_captured=True) for part in parts
        ]
        program.handles[id(matrix)] = (
            KernelMatrix(indptr, indices, data, next_word(i32, captured=columns)),
            matrix,
        )
        if captures := recording.captures:
            captures.add_root(matrix)
            captures.read(matrix, Step(How.ATTRIBUTE, "_edition"), Reader())
    seen: KernelMatrix = program.handles[id(matrix)][0]
    if program.static_depth:
        seen = copy.copy(seen)
        vars(seen).update({name: getattr(matrix, name) for name in ("n", "m", "shape", "nnz")})
    return seen


class Entry(Reference):
    """`A[i, j]`. It reads 0 where nothing is stored, and changing it there is a fault."""

    __slots__ = ("matrix", "index", "place", "subject")

    def __init__(self, matrix: KernelMatrix, row: Any, column: Any, offset: Any = None) -> None:
        self.matrix, self.index, self.subject = matrix, (row, column), active().subject()
        self.dtype, self.value = matrix.dtype, None
        where = matrix.indptr.data, matrix.indices.data, matrix.checked_row(row, column, self.subject), column
        self.place = search(None, *where) if offset is None else _search_near(None, *where, offset)

    def _require_stored(self) -> None:
        index = [typed(number, i64) for number in self.index]
        effect("check", self.place >= 0, *index, attribute=("absent", self.subject))

    def read(self) -> Scalar:
        return _value_at(self.matrix.data, self.place)

    def store(self, value: Any) -> None:
        self._require_stored()
        with when(self.place >= 0):
            self.matrix.data[self.place].store(value)

    def atomic(self, operator: str, value: Any) -> Scalar:
        self._require_stored()
        return _update(self.matrix.data, self.place, operator, value)


class Row(Sequenced):
    def __init__(self, matrix: KernelMatrix, start: Any, stop: Any) -> None:
        self._matrix, self.bounds = matrix, (start, stop)

    def _at(self, position: Any) -> list[Any]:
        return [read(self._matrix.indices[position]), read(self._matrix.data[position])]

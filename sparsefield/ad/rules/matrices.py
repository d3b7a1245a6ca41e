"""Assembly, a matrix's entries, and its arithmetic. A matrix's derivative has its pattern."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsefield.ad.assemblies import Assembly, assembly_of
from sparsefield.ad.books import Books
from sparsefield.ad.ledger import Ledger
from sparsefield.ad.rules.fields import gathered, scattered
from sparsefield.ad.rules.operands import Entries, given_back, on_host, vector, without_tensors
from sparsefield.ad.rules.table import Call, rule
from sparsefield.ad.slots import Slot, Term, picked, put, scaled
from sparsefield.ad.strays import Use
from sparsefield.ad.traced import traced
from sparsefield.fields import active, bulk
from sparsefield.fields.protocols import is_field
from sparsefield.linalg.csr.storage import array_module, move
from sparsefield.linalg.matrix import SparseMatrix, is_sparse
from sparsefield.tracing.buffers import buffer_of

Map = Callable[[Any, Any, Any], Any]
# For each operand of an operation on matrices a and b: what a change in it does, and the transpose of that.
_ARITHMETIC: dict[str, tuple[tuple[Map, Map], ...]] = {
    "add": ((lambda t, a, b: t, lambda g, a, b: g),) * 2,
    "sub": ((lambda t, a, b: t, lambda g, a, b: g), (lambda t, a, b: -t, lambda g, a, b: -g)),
    "mul": ((lambda t, a, b: t * b,) * 2, (lambda t, a, b: t * a,) * 2),  # type: ignore[dict-item]
    "matmul": (
        (lambda t, a, b: t @ b, lambda g, a, b: g @ b.T),
        (lambda t, a, b: a @ t, lambda g, a, b: a.T @ g),
    ),
}


def made(tape: Books, matrix: Any, terms: list[Term]) -> Any:
    if terms := [term for term in terms if term.source]:
        tape.link_array(matrix._csr.data, terms)
    return matrix


class _Published(Slot):
    """Takes a matrix's gradient, and lays it out for `records.matrix_entry`."""

    def __init__(self, ledger: Ledger, assembly: Assembly, entries: Entries, on_device: bool) -> None:
        self.ledger = ledger
        self.assembly, self.stored, self.on_device = assembly, entries.stored, on_device

    def get(self) -> np.ndarray:
        return np.zeros(())

    def add(self, change: np.ndarray) -> None:
        stored = self.stored
        arrays = [stored.indptr.astype(np.int64), stored.indices.astype(np.int64), change.astype(float)]
        arrays = [move(array, self.on_device) for array in arrays]
        header = np.array([stored.shape[0], *[buffer_of(array, "it").address for array in arrays]])
        header = move(header, self.on_device)
        self.assembly.address, self.assembly.kept = buffer_of(header, "it").address, (header, arrays)
        self.assembly.round = self.ledger.round


@rule("add_triplets")
def _add_triplets(tape: Books, call: Call, builder: Any, rows: Any, columns: Any, values: Any) -> None:
    without_tensors(call)()
    if (source := vector(tape, values)) is not None:
        rows, columns, spread = np.broadcast_arrays(on_host(rows), on_host(columns), on_host(values))
        origins = np.broadcast_to(
            np.arange(np.prod(source.shape or 1)).reshape(on_host(values).shape), spread.shape
        )
        if now := tape.temporary((spread.size,), [picked(source, origins, int(np.prod(source.shape or 1)))]):
            assembly_of(tape, builder).triplets.append((rows.ravel(), columns.ravel(), now))


@rule("build")
def _build(tape: Books, call: Call, builder: Any, *options: Any) -> Any:
    matrix, assembly = call(), tape.assemblies.pop(id(builder), None)
    if assembly is None or not tape.is_following:
        return matrix
    entries = Entries(tape, matrix).keep()
    terms = [
        put(slot, entries.places(rows, columns), matrix.nnz) for rows, columns, slot in assembly.triplets
    ]
    terms += [
        Term(_Published(tape.ledger, assembly, entries, builder.on_device)),
        *map(Term, assembly.unknown),
    ]
    return made(tape, matrix, terms)


@rule("clear_builder")
def _clear(tape: Books, call: Call, builder: Any) -> None:
    call()
    tape.assemblies.pop(id(builder), None)


def _of_two(tape: Books, name: str, call: Call, first: Any, second: Any) -> Any:
    result, operands = call(), [Entries(tape, first), Entries(tape, second)]
    if not any(operand.source for operand in operands):
        return result
    whole, values = Entries(tape, result).keep(), [operand.keep().values for operand in operands]

    def term(operand: Entries, push: Map, pull: Map) -> Term:
        return Term(
            operand.source,
            lambda change: whole.sampled(push(operand.matrix_of(change), *values)),
            lambda change: operand.sampled(pull(whole.matrix_of(change), *values)),
        )

    return made(
        tape,
        result,
        [term(operand, *maps) for operand, maps in zip(operands, _ARITHMETIC[name], strict=True)],
    )


def _entrywise(tape: Books, call: Call, matrix: Any, slope: Callable[[], Any], *more: Term) -> Any:
    result, source = call(), Entries(tape, matrix).source
    return made(tape, result, [scaled(source, slope()) if source else Term(None), *more])


def _data(matrix: Any) -> np.ndarray:
    return np.array(move(matrix._csr.data, on_device=False))


@rule("add")
def _add(tape: Books, call: Call, matrix: Any, other: Any) -> Any:
    return _of_two(tape, "add", call, matrix, other) if is_sparse(other) else call()


@rule("sub")
def _sub(tape: Books, call: Call, matrix: Any, other: Any) -> Any:
    return _of_two(tape, "sub", call, matrix, other) if is_sparse(other) else call()


@rule("mul")
def _mul(tape: Books, call: Call, matrix: Any, other: Any) -> Any:
    if not isinstance(other, numbers.Real):
        return _of_two(tape, "mul", call, matrix, other)
    terms = [scaled(term.source, _data(matrix)) for term in tape.incoming(other)]
    return _entrywise(tape, call, matrix, lambda: float(other), *terms)


@rule("div")
def _div(tape: Books, call: Call, matrix: Any, other: Any) -> Any:
    if not isinstance(other, numbers.Real) or not other:
        return call()
    terms = [scaled(term.source, -_data(matrix) / float(other) ** 2) for term in tape.incoming(other)]
    return _entrywise(tape, call, matrix, lambda: 1 / float(other), *terms)


@rule("neg")
def _neg(tape: Books, call: Call, matrix: Any) -> Any:
    return _entrywise(tape, call, matrix, lambda: -1.0)


@rule("abs")
def _abs(tape: Books, call: Call, matrix: Any) -> Any:
    return _entrywise(tape, call, matrix, lambda: np.sign(_data(matrix)))


@rule("copy")
def _copy(tape: Books, call: Call, matrix: Any, *options: Any) -> Any:
    return _entrywise(tape, call, matrix, lambda: 1.0)


@rule("become")
def _become(tape: Books, call: Call, matrix: Any, result: Any) -> Any:
    """The derivative goes with the array of entries."""
    return call()


@rule("move_entries", only_reads=True)
def _move(tape: Books, call: Call, matrix: Any, *options: Any) -> Any:
    """A function that only moves entries. Where each goes is found by moving their numbers."""
    result, source = call(), Entries(tape, matrix).source
    if source is None:
        return result
    csr = matrix._csr
    numbered = matrix._of(csr.with_values(array_module(csr.on_device).arange(1.0, matrix.nnz + 1)))
    origins = call.function(numbered, *options)
    if isinstance(result, SparseMatrix):
        return made(tape, result, [picked(source, _data(origins).astype(np.int64) - 1, matrix.nnz)])
    return traced(tape, result, [picked(source, np.asarray(origins, np.int64) - 1, matrix.nnz)], Use())


@rule("sum", only_reads=True)
def _sum(
    tape: Books, call: Call, matrix: Any, axis: int | None = None, dtype: Any = None, out: Any = None
) -> Any:
    result, entries = call(), Entries(tape, matrix)
    if entries.source is None:
        return result
    entries.keep()
    targets = 0 * entries.rows if axis is None else entries.rows if axis % 2 else entries.columns
    return traced(tape, result, [put(entries.source, targets, np.size(result))], Use())


@rule("export", only_reads=True)
def _export(tape: Books, call: Call, matrix: Any, *options: Any) -> Any:
    if Entries(tape, matrix).source is not None:
        tape.strays.exported = f"{call.function.__name__} has handed out a matrix that has a derivative"
        tape.strays.note(Use(), is_direct=True)
    return call()


@rule("fill_matrix")
def _fill(tape: Books, call: Call, matrix: Any, value: Any) -> None:
    terms = tape.incoming(value)
    tape.prepare_write(matrix._csr.data)
    call()
    tape.define(matrix._csr.data, terms, is_update=False)


@rule("set_entry")
def _set_entry(tape: Books, call: Call, matrix: Any, index: Any, value: Any) -> None:
    terms, (*_, position, is_stored) = tape.incoming(value), matrix._find(index)
    source = None if is_stored else Entries(tape, matrix).source
    tape.prepare_write(matrix._csr.data[position : position + is_stored])
    call()
    if source is not None:
        made(
            tape, matrix, [picked(source, np.insert(np.arange(matrix.nnz - 1), position, -1), matrix.nnz - 1)]
        )
    tape.define(matrix._csr.data[position : position + 1], terms)


@rule("matmul")
def _matmul(tape: Books, call: Call, matrix: Any, other: Any) -> Any:
    if is_sparse(other):
        return _of_two(tape, "matmul", call, matrix, other)
    result, entries, source = without_tensors(call)(), Entries(tape, matrix), vector(tape, other, matrix.m)
    if not (entries.source or source):
        return given_back(tape, result, other, [])
    values = on_host(other, matrix.m)
    return given_back(
        tape, result, other, [entries.keep().times(values), entries.applied(source, values.shape)]
    )


@rule("gather_unknowns", only_reads=True)
def _gather(tape: Books, call: Call, unknowns: Any, field: Any) -> Any:
    unknowns._element_shape(field)
    return gathered(tape, call, field, active.positions_at(field, unknowns.indices))


@rule("scatter_unknowns")
def _scatter(tape: Books, call: Call, unknowns: Any, values: Any, field: Any) -> None:
    unknowns._element_shape(field)
    with tape.switched(tape.local.mode, is_busy=False):
        values = bulk.to_numpy(values) if is_field(values) else values
    scattered(tape, without_tensors(call), field, active.positions_at(field, unknowns.indices), values)

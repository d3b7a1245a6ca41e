"""Eigenvalues and eigenvectors of a symmetric matrix, in a kernel.

Householder's reflections make it tridiagonal, and QR steps with Wilkinson's shift make that diagonal. The
shift is subtracted explicitly, so a step may pass through a zero coupling and no block has to be searched
for. Every index is then the same in all vector lanes. Loops walk the rows and each row is written out, so
the code grows only as a row does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.tracing.program import active
from sparsefield.values import algebra
from sparsefield.values.control import counting, leave, when
from sparsefield.values.locals import Local, Variable, declare_entries
from sparsefield.values.scalar import Index, Scalar, binary, select, typed, unary

Row = list[Scalar]
# An eigenvalue takes two or three. The cap only guarantees an end.
MAX_STEPS = 40


class Table:
    """Rows of `width` scalars that are indexed at run time, without checks."""

    def __init__(self, variable: Variable, width: int = 1) -> None:
        self.variable, self.width = variable, width

    @staticmethod
    def of(entries: Sequence[Scalar], width: int = 1) -> Table:
        return Table(declare_entries(entries)[0].variable, width)

    def __getitem__(self, position: Index) -> Scalar:
        return self.variable.at(typed(position, i64))

    def __setitem__(self, position: Index, value: Scalar) -> None:
        self.variable.set_at(typed(position, i64), value)

    def row(self, i: Index) -> Row:
        start = i * self.width
        return [self[start + j] for j in range(self.width)]

    def put(self, i: Index, row: Row) -> None:
        start = i * self.width
        for j, value in enumerate(row):
            self[start + j] = value


def _assign(places: Sequence[Local], values: Sequence[Scalar]) -> None:
    for place, value in zip(places, values, strict=True):
        place.store(value)


def _read(places: Sequence[Local]) -> Row:
    return [place.read() for place in places]


def _combination(rows: Table, weight: Callable[[Scalar], Scalar], first: Index = 0) -> Row:
    """The sum of the rows from `first` on, each times its weight."""
    total = declare_entries([typed(0, rows.variable.dtype)] * rows.width)
    with counting(first, rows.width) as i:
        factor = weight(i)
        _assign(total, [so_far + factor * entry for so_far, entry in zip(total, rows.row(i), strict=True)])
    return _read(total)


def _reflect(A: Table, basis: Table, k: Scalar, least: float) -> Scalar:
    """Clear row and column `k` beyond the entry beside the diagonal, and give that entry."""
    n, below = A.width, k + 1
    tail = [select(k < j, entry, 0) for j, entry in enumerate(A.row(k))]
    head, square = A[k * n + below], algebra.dot(tail, tail)
    length = binary("copysign", unary("sqrt", square), head)
    inverse = select(square > least * least, 1 / (square + head * length), 0)
    normal = Table.of(tail)
    normal[below] = head + length
    u = [normal[j] for j in range(n)]

    p = [entry * inverse for entry in _combination(A, normal.__getitem__, below)]
    half = algebra.dot(u, p) * inverse * 0.5
    partner = Table.of(q := [a - half * b for a, b in zip(p, u, strict=True)])
    with counting(below, n) as i:
        u_i, q_i = normal[i], partner[i]
        A.put(i, [entry - u_i * q[j] - q_i * u[j] for j, entry in enumerate(A.row(i))])

    w = _combination(basis, normal.__getitem__, below)
    with counting(below, n) as i:
        factor = normal[i] * inverse
        basis.put(i, [entry - factor * w[j] for j, entry in enumerate(basis.row(i))])
    return -length  # type: ignore[no-any-return]


Mix = Callable[[Scalar, Scalar], tuple[Scalar, Scalar]]


@contextmanager
def _sweep(basis: Table, last: Scalar) -> Iterator[tuple[Scalar, Callable[[Mix], None]]]:
    """A loop that mixes each row up to `last` with the next. One of the two stays in registers."""
    held = declare_entries(basis.row(0))

    def mix(pair: Mix) -> None:
        done, following = zip(*map(pair, _read(held), basis.row(i + 1)), strict=True)
        basis.put(i, list(done))
        _assign(held, following)

    with counting(0, last) as i:
        yield i, mix
    basis.put(last, _read(held))


def _qr_step(diagonal: Table, couplings: Table, basis: Table, last: Scalar, least: float) -> None:
    """On the rows up to `last`. Coupling `i` joins rows `i - 1` and `i`."""
    corner, coupling = diagonal[last], couplings[last]
    half, square = (diagonal[last - 1] - corner) * 0.5, coupling * coupling
    shift = corner - square / (half + binary("copysign", unary("sqrt", half * half + square), half))
    state = declare_entries([diagonal[0] - shift, typed(1, shift.dtype), typed(0, shift.dtype)])
    with _sweep(basis, last) as (i, mix):
        pivot, c_before, s_before = _read(state)
        a, b = diagonal[i + 1] - shift, couplings[i + 1]
        is_coupled, length = abs(b) > least, unary("sqrt", pivot * pivot + b * b)
        inverse = 1 / length
        c, s = select(is_coupled, pivot * inverse, 1), select(is_coupled, b * inverse, 0)
        beside = c_before * b
        couplings[i] = s_before * select(is_coupled, length, pivot)
        diagonal[i] = c_before * pivot + s * (c * beside + s * a) + shift
        _assign(state, [c * a - s * beside, c, s])
        mix(lambda x, y: (c * x + s * y, c * y - s * x))
    pivot, c, s = _read(state)
    couplings[last], diagonal[last] = s * pivot, c * pivot + shift


def _sort(diagonal: Table, basis: Table) -> None:
    with counting(1, basis.width) as turn, _sweep(basis, basis.width - turn) as (i, mix):
        a, b = diagonal[i], diagonal[i + 1]
        swap = a > b
        diagonal[i], diagonal[i + 1] = select(swap, b, a), select(swap, a, b)
        mix(lambda x, y: (select(swap, y, x), select(swap, x, y)))


def _normalise(A: Table) -> Scalar:
    """Scale the largest entry to 1, and give what it was. That is NaN if any entry is not finite."""
    dtype = A.variable.dtype
    largest, spoilt = declare_entries([typed(np.finfo(dtype.dtype).tiny, dtype), typed(0, dtype)])
    with counting(0, A.width) as i:
        row = A.row(i)
        largest.store(binary("max", largest, algebra.fold("max", map(abs, row))))
        spoilt.store(spoilt + algebra.dot(row, [0] * A.width))
    inverse = 1 / (scale := largest + spoilt)
    with counting(0, A.width) as i:
        A.put(i, [entry * inverse for entry in A.row(i)])
    return scale  # type: ignore[no-any-return]


def diagonalise(entries: Sequence[Scalar], n: int) -> tuple[Row, Row]:
    """The eigenvalues in ascending order, and the entries of a matrix with the vector of each as a column."""
    dtype = entries[0].dtype
    eps, zeros = float(np.finfo(dtype.dtype).eps), [typed(0, dtype)] * n
    A, basis = Table.of(entries, n), Table(Variable(dtype, n * n), n)
    scale, diagonal, couplings = _normalise(A), Table.of(zeros), Table.of(zeros)
    basis.variable.fill(lambda _: scale * 0)
    with counting(0, n) as i:
        basis[i * (n + 1)] = scale * 0 + 1
    with counting(0, n - 1) as k:
        diagonal[k] = A[k * (n + 1)]
        couplings[k + 1] = _reflect(A, basis, k, eps / 16)
    diagonal[n - 1] = A[n * n - 1]
    with counting(1, n) as turn, counting(0, MAX_STEPS, 1, label := active().new_label()):
        last = n - turn
        size = abs(diagonal[last]) + abs(diagonal[last - 1]) + 0.5
        with when(unary("not", abs(couplings[last]) > size * (eps / 2))):
            leave(label)
        _qr_step(diagonal, couplings, basis, last, eps / 16)
    _sort(diagonal, basis)
    return [diagonal[i] * scale for i in range(n)], [basis[j * n + i] for i in range(n) for j in range(n)]


def drop_negative(whole: Table, values: Row, vectors: Row) -> None:
    """Make a matrix's negative eigenvalues 0, given what `diagonalise` gave for it."""
    n = whole.width
    basis = Table.of([entry for j in range(n) for entry in vectors[j::n]], n)
    weights = Table.of([select(value < 0, 0, value) for value in values])
    with when(unary("not", values[0] >= 0)), counting(0, n) as i:
        whole.put(i, _combination(basis, lambda k: weights[k] * basis[k * n + i]))

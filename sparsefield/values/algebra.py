"""Linear algebra on plain lists of scalars, each a Python number or a run-time value."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from sparsefield.dtypes import carried, u1
from sparsefield.values import numbers
from sparsefield.values.control import counting
from sparsefield.values.entries import PLAIN
from sparsefield.values.locals import Local, Variable, common_type, declare_entries, holder_of, may_use_loops
from sparsefield.values.scalar import Scalar, binary, resolve, select, tracing, typed, unary

Rows = Sequence[Sequence[Any]]
# A product with more multiplications than this is a loop.
_MOST_UNROLLED = 600
# As many as keep two adders busy, and still leave some of 16 registers for the terms.
_SUMS_TOGETHER = 10


def fold(operation: str, scalars: Iterable[Any]) -> Any:
    """The scalars combined from left to right by the named binary operation, which is no division."""
    total, *rest = scalars
    is_plain = type(total) in PLAIN and PLAIN.issuperset(map(type, rest))
    combine = numbers.binary_function(operation) if is_plain else functools.partial(binary, operation)
    return functools.reduce(combine, rest, total)


def divide(a: Any, b: Any) -> Any:
    """a / b. In Python as in a kernel, dividing by zero gives an infinity or NaN."""
    if type(a) in PLAIN and type(b) in PLAIN and b:
        return a / b
    if not tracing() and b == 0:
        return carried("truediv", float(np.float64(a) / float(b)), a, b)
    return binary("truediv", a, b)


def dot(a: Sequence[Any], b: Sequence[Any]) -> Any:
    return fold("add", list(starmap(operator.mul, zip(a, b, strict=True))))


def _dots(pairs: list[tuple[Sequence[Any], Sequence[Any]]]) -> list[Any]:
    """Several sums advance together, so that a processor need not wait for each addition."""
    totals = [a[0] * b[0] for a, b in pairs]
    for k in range(1, len(pairs[0][0])):
        totals = [total + a[k] * b[k] for total, (a, b) in zip(totals, pairs, strict=True)]
    return totals


def _in_memory(values: list[Scalar]) -> Variable:
    return holder_of(values) or declare_entries(values)[0].variable  # type: ignore[no-any-return]


def _product_by_loops(a: Sequence[Any], b: Sequence[Any], inner: int, columns: int) -> list[Any]:
    """Each entry is summed in the same order as it would be unrolled, but a row at a time."""
    dtype = common_type([*a, *b])
    dtype = resolve(int) if dtype is u1 else dtype
    left, right = (_in_memory([typed(entry, dtype) for entry in side]) for side in (a, b))
    result = Variable(dtype, len(a) // inner * columns)
    result.fill(lambda _: typed(-0.0, dtype))
    with counting(0, len(a) // inner) as i, counting(0, inner) as k:
        factor = left.at(i * inner + k)
        with counting(0, columns) as j:
            result.set_at(i * columns + j, result.at(i * columns + j) + factor * right.at(k * columns + j))
    return [Local(result, position).read() for position in range(result.size)]


def product(a: Sequence[Any], b: Sequence[Any], inner: int, columns: int) -> list[Any]:
    """The row-major entries of a matrix product."""
    are_values = all(any(isinstance(x, Scalar) for x in side) for side in (a, b))
    if len(a) * columns > _MOST_UNROLLED and columns > 1 and are_values and may_use_loops():
        return _product_by_loops(a, b, inner, columns)
    pairs = [(a[i : i + inner], b[j::columns]) for i in range(0, len(a), inner) for j in range(columns)]
    size = -(-len(pairs) // -(-len(pairs) // _SUMS_TOGETHER))
    return [entry for start in range(0, len(pairs), size) for entry in _dots(pairs[start : start + size])]


def cofactor(rows: Rows, i: int, j: int) -> Any:
    n = len(rows)
    if n == 1:
        return 1
    if n == 3:
        # Taken cyclically, the remaining rows and columns carry the sign themselves.
        a, b, p, q = rows[(i + 1) % 3], rows[(i + 2) % 3], (j + 1) % 3, (j + 2) % 3
        return a[p] * b[q] - a[q] * b[p]
    minor = determinant([[*row[:j], *row[j + 1 :]] for k, row in enumerate(rows) if k != i])
    return -minor if (i + j) % 2 else minor


def determinant(rows: Rows) -> Any:
    if len(rows) == 1:
        return rows[0][0]
    if len(rows) == 2:
        return rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0]
    return dot(rows[0], [cofactor(rows, 0, j) for j in range(len(rows))])


def inverse(rows: Rows) -> list[Any]:
    """The row-major entries of the adjugate over the determinant."""
    n = len(rows)
    adjugate = [cofactor(rows, j, i) for i in range(n) for j in range(n)]
    scale = divide(1, dot(rows[0], adjugate[::n]))
    return [entry * scale for entry in adjugate]


def eliminate(augmented: Rows) -> list[Any]:
    """The x of A x = b, given the rows of [A | b]. Partial pivoting is done by selects, with no branch."""
    rows, n = [list(row) for row in augmented], len(augmented)
    for k, pivot in enumerate(rows):
        for row in rows[k + 1 :]:
            larger = unary("abs", row[k]) > unary("abs", pivot[k])
            for j in range(k, n + 1):
                pivot[j], row[j] = select(larger, row[j], pivot[j]), select(larger, pivot[j], row[j])
        for row in rows[k + 1 :]:
            ratio = divide(row[k], pivot[k])
            for j in range(k + 1, n + 1):
                row[j] = row[j] - ratio * pivot[j]
    x: list[Any] = []
    for k in reversed(range(n)):
        rest = rows[k][n] - dot(rows[k][k + 1 : n], x) if x else rows[k][n]
        x.insert(0, divide(rest, rows[k][k]))
    return x

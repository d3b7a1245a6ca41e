"""How the factors of a small matrix change with it, as linear functions of the matrix.

Only the derivatives of these functions are used, so they serve both directions. Where two singular values
or eigenvalues agree to rounding, their vectors are not determined, and are taken not to turn into each other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from sparsefield.ad.transform.graph import Value, apply, constant, make, select

Square = list[list[Value]]


def _square(n: int, entry: Callable[[int, int], Value]) -> Square:
    return [[entry(i, j) for j in range(n)] for i in range(n)]


def _rows(entries: Sequence[Value], n: int) -> Square:
    return _square(n, lambda i, j: entries[i * n + j])


def _transposed(a: Square) -> Square:
    return _square(len(a), lambda i, j: a[j][i])


def _product(a: Square, b: Square) -> Square:
    return _square(len(a), lambda i, j: reduce(add, [a[i][k] * b[k][j] for k in range(len(a))]))


def _entries(*squares: Square) -> list[Value]:
    return [entry for square in squares for row in square for entry in row]


def _noise(values: Sequence[Value]) -> Value:
    largest = reduce(lambda a, b: apply("max", a, b), [apply("abs", value) for value in values])
    return largest * (8 * float(np.finfo(largest.dtype.dtype).eps))


def _over(gap: Value, noise: Value) -> Value:
    return select(apply("gt", apply("abs", gap), noise), 1 / gap, 0)


def _antisymmetric(n: int, upper: dict[tuple[int, int], Value]) -> Square:
    zero = constant(0, upper[0, 1].dtype)
    return _square(n, lambda i, j: zero if i == j else upper[i, j] if i < j else -upper[j, i])


def _pairs(n: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(n) for j in range(i + 1, n)]


def _svd(A: Square, found: Sequence[Value]) -> list[Value]:
    """U and V turn by half the sum and half the difference of two angles. `U @ V.T` has only the second."""
    n = len(A)
    U, S, V = (_rows(found[k * n * n :], n) for k in range(3))
    P, s = _product(_product(_transposed(U), A), V), [S[i][i] for i in range(n)]
    noise, left, right = _noise(s), {}, {}
    for i, j in _pairs(n):
        together = (P[i][j] + P[j][i]) * (0.5 * _over(s[j] - s[i], noise))
        apart = (P[i][j] - P[j][i]) * (0.5 * _over(s[j] + s[i], noise))
        left[i, j], right[i, j] = together + apart, together - apart
    diagonal = _square(n, lambda i, j: P[i][i] if i == j else S[i][j])
    return _entries(_product(U, _antisymmetric(n, left)), diagonal, _product(V, _antisymmetric(n, right)))


def _spin(M: Square, S: Square) -> dict[tuple[int, int], Value]:
    """The antisymmetric W of W S + S W = M - M.T."""
    n = len(S)
    trace = reduce(add, [S[i][i] for i in range(n)])
    noise = _noise(_entries(S))
    if n == 2:
        return {(0, 1): (M[0][1] - M[1][0]) * _over(trace, noise)}
    unit = _over(trace, noise)
    G = _square(3, lambda i, j: (trace - S[i][i] if i == j else -S[i][j]) * unit)
    cofactors = _square(3, lambda i, j: G[i - 2][j - 2] * G[i - 1][j - 1] - G[i - 2][j - 1] * G[i - 1][j - 2])
    determinant = reduce(add, [G[0][k] * cofactors[0][k] for k in range(3)])
    factor = unit * _over(determinant, _noise([constant(1, unit.dtype)]))
    axial = [M[k - 2][k - 1] - M[k - 1][k - 2] for k in range(3)]
    w = [reduce(add, [axial[k] * (cofactors[i][k] * factor) for k in range(3)]) for i in range(3)]
    return {(1, 2): w[0], (0, 2): -w[1], (0, 1): w[2]}


def _polar(A: Square, found: Sequence[Value]) -> list[Value]:
    n = len(A)
    R, S = _rows(found, n), _rows(found[n * n :], n)
    M = _product(_transposed(R), A)
    W = _antisymmetric(n, _spin(M, S))
    turned = _product(W, S)
    return _entries(_product(R, W), _square(n, lambda i, j: M[i][j] - turned[i][j]))


def _sym_eig(A: Square, found: Sequence[Value]) -> list[Value]:
    """Only the upper triangle is read."""
    n = len(A)
    values, V = found[:n], _rows(found[n:], n)
    P = _product(_product(_transposed(V), _square(n, lambda i, j: A[min(i, j)][max(i, j)])), V)
    noise = _noise(values)
    turns = {(i, j): P[i][j] * _over(values[j] - values[i], noise) for i, j in _pairs(n)}
    return [P[i][i] for i in range(n)] + _entries(_product(V, _antisymmetric(n, turns)))


def linearised(kind: str, n: int, about: Sequence[Value]) -> list[Value]:
    """A value for each entry of the factors. `about` has the matrix's entries, and then theirs."""
    found = [make("frozen", value.dtype, value) for value in about[n * n :]]
    return {"svd": _svd, "polar": _polar, "sym_eig": _sym_eig}[kind](_rows(about, n), found)

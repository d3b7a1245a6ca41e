"""How the factors of a small matrix change with it, in both directions.

Vectors turn into each other at a rate that is divided by the gap between their values. In a smooth result,
such as `U f(S) V.T`, what is divided vanishes with the gap, and the quotient is a divided difference of `f`.
Where the gap is too small to divide by, l'Hôpital's rule gives it: the values move apart at the rates of
`speed`, and a `limit` node says how fast the numerator grows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from sparsefield.ad.transform.graph import Node, Value, apply, constant, make, select, zero_like
from sparsefield.ad.transform.squares import Square, entries, product, rows, square, transposed

Pair = tuple[int, int]
# In units of the rounding of one operation.
_NOISE = 8


def speed(position: int) -> int:
    return position + 1


def spectrum(node: Node) -> list[Value]:
    """The singular values or eigenvalues among the results of a node."""
    if node.code != "factors" or node.attribute[0] == "polar":
        return []
    kind, n = node.attribute
    return node.results[:n] if kind == "sym_eig" else node.results[n * n : 2 * n * n : n + 1]


def vectors(node: Node) -> list[Value]:
    """The entries of the vectors that go with `spectrum`."""
    kind, n = node.attribute
    return node.results[n:] if kind == "sym_eig" else node.results[: n * n] + node.results[2 * n * n :]


def largest(values: Iterable[Value]) -> Value:
    sizes = [apply("abs", value) for value in values if value.constant != 0]
    return make("frozen", sizes[0].dtype, reduce(lambda a, b: apply("max", a, b), sizes))


def _epsilon(like: Value) -> float:
    return float(np.finfo(like.dtype.dtype).eps)


def _over(gap: Value, noise: Value) -> Value:
    return select(apply("gt", apply("abs", gap), noise), 1 / gap, 0)


def _antisymmetric(n: int, upper: dict[Pair, Value], like: Value) -> Square:
    return square(n, lambda i, j: zero_like(like) if i == j else upper[i, j] if i < j else -upper[j, i])


class _Gap:
    """The difference of two values, or with `sign` 1 their sum. `scale` is the largest value."""

    def __init__(
        self, values: Sequence[Value], pair: Pair, sign: int, scale: Value, takes_limits: bool
    ) -> None:
        self.size, self.rate = (
            values[pair[1]] + sign * values[pair[0]],
            speed(pair[1]) + sign * speed(pair[0]),
        )
        self.scale, self.noise, self.takes_limits = scale, _NOISE * _epsilon(scale), takes_limits
        self.inverse = _over(self.size, scale * self.noise)
        # Below this, a quotient has lost more digits than the limit is wrong by.
        least = math.sqrt(_epsilon(scale)) if sign < 0 else self.noise
        self.is_wide = apply("gt", apply("abs", self.size), scale * least)

    def turns(self, numerator: Value) -> list[Value]:
        """For forward mode: the quotient where the gap is wide, and the residue where it is not."""
        if not self.takes_limits:
            return [numerator * self.inverse]
        residue = select(self.is_wide, 0, numerator * (1 / self.rate))
        return [select(self.is_wide, numerator * self.inverse, 0), residue]

    def quotient(self, numerator: Value, terms: Sequence[Value]) -> Value:
        """The limit, wherever it explains the numerator to within the rounding of that and of its `terms`."""
        if not self.takes_limits or numerator.constant == 0:
            return numerator * self.inverse
        limit = make("limit", numerator.dtype, numerator) * (1 / self.rate)
        rounding = (largest(terms) + apply("abs", limit) * self.scale) * self.noise
        agrees = apply("lt", apply("abs", limit * self.size - numerator), rounding)
        return select(apply("or", agrees, apply("eq", self.inverse, 0)), limit, numerator * self.inverse)


def _gaps(values: Sequence[Value], sign: int, takes_limits: bool) -> dict[Pair, _Gap]:
    scale, pairs = largest(values), itertools.combinations(range(len(values)), 2)
    return {pair: _Gap(values, pair, sign, scale, takes_limits) for pair in pairs}


class _Svd:
    """U and V turn by the sum and the difference of two angles. `U @ V.T` has only the second."""

    def __init__(self, n: int, found: Sequence[Value], takes_limits: bool) -> None:
        self.n, self.parts, self.zero = n, 1 + takes_limits, zero_like(found[0])
        self.U, S, self.V = (rows(found[k * n * n :], n) for k in range(3))
        self.gaps, self.sums = (_gaps([S[i][i] for i in range(n)], sign, takes_limits) for sign in (-1, 1))

    def forwards(self, given: Sequence[Value]) -> list[list[Value]]:
        n, P = self.n, product(transposed(self.U), rows(given, self.n), self.V)
        together = {(i, j): gap.turns((P[i][j] + P[j][i]) * 0.5) for (i, j), gap in self.gaps.items()}
        apart = {(i, j): gap.turns((P[i][j] - P[j][i]) * 0.5) for (i, j), gap in self.sums.items()}

        def turned(basis: Square, part: int, sign: int) -> Square:
            angles = {pair: together[pair][part] + sign * apart[pair][part] for pair in together}
            return product(basis, _antisymmetric(n, angles, self.zero))

        S = [square(n, lambda i, j: P[i][i] if i == j else self.zero), square(n, lambda i, j: self.zero)]
        return [entries(turned(self.U, k, 1), S[k], turned(self.V, k, -1)) for k in range(self.parts)]

    def backwards(self, seeds: Sequence[Value]) -> list[Value]:
        n = self.n
        left, S, right = (rows(seeds[k * n * n :], n) for k in range(3))
        K, L = product(transposed(self.U), left), product(transposed(self.V), right)
        P = square(n, lambda i, j: S[i][i])
        for i, j in self.gaps:
            a, b = K[i][j] - K[j][i], L[i][j] - L[j][i]
            terms = [row[k] for row in left + right for k in (i, j)]
            together = self.gaps[i, j].quotient((a + b) * 0.5, terms)
            apart = self.sums[i, j].quotient((a - b) * 0.5, terms)
            P[i][j], P[j][i] = together + apart, together - apart
        return entries(product(self.U, P, transposed(self.V)))


class _SymEig:
    """Only the upper triangle is read."""

    def __init__(self, n: int, found: Sequence[Value], takes_limits: bool) -> None:
        self.n, self.parts, self.zero = n, 1 + takes_limits, zero_like(found[0])
        self.V, self.gaps = rows(found[n:], n), _gaps(found[:n], -1, takes_limits)

    def forwards(self, given: Sequence[Value]) -> list[list[Value]]:
        n, V = self.n, self.V
        P = product(transposed(V), square(n, lambda i, j: given[min(i, j) * n + max(i, j)]), V)
        turns = {(i, j): gap.turns(P[i][j]) for (i, j), gap in self.gaps.items()}
        values = [P[i][i] for i in range(n)], [self.zero] * n
        angles = [{pair: parts[k] for pair, parts in turns.items()} for k in range(self.parts)]
        return [
            values[k] + entries(product(V, _antisymmetric(n, angles[k], self.zero)))
            for k in range(self.parts)
        ]

    def backwards(self, seeds: Sequence[Value]) -> list[Value]:
        n, V, vectors = self.n, self.V, rows(seeds[self.n :], self.n)
        K, P = product(transposed(V), vectors), square(n, lambda i, j: seeds[i])
        sizes = [[largest(c)] if any(x.constant != 0 for x in c) else [] for c in transposed(vectors)]
        for (i, j), gap in self.gaps.items():
            P[i][j] = P[j][i] = gap.quotient((K[i][j] - K[j][i]) * 0.5, sizes[i] + sizes[j])
        whole = product(V, P, transposed(V))
        return entries(square(n, lambda i, j: whole[i][j] * (0 if i > j else 1 if i == j else 2)))


class _Polar:
    def __init__(self, n: int, found: Sequence[Value], takes_limits: bool) -> None:
        self.n, self.R, self.S = n, rows(found, n), rows(found[n * n :], n)
        S = self.S
        trace, noise = sum((S[i][i] for i in range(1, n)), S[0][0]), _NOISE * _epsilon(S[0][0])
        self.factor = unit = _over(trace, largest(entries(S)) * noise)
        if n == 3:
            G = square(3, lambda i, j: (trace - S[i][i] if i == j else -S[i][j]) * unit)
            C = square(3, lambda i, j: G[i - 2][j - 2] * G[i - 1][j - 1] - G[i - 2][j - 1] * G[i - 1][j - 2])
            determinant = G[0][0] * C[0][0] + G[0][1] * C[0][1] + G[0][2] * C[0][2]
            self.cofactors, self.factor = C, unit * _over(determinant, constant(noise, unit.dtype))

    def _spin(self, M: Square) -> Square:
        """The antisymmetric W of W S + S W = M - M.T. This is its own adjoint."""
        if self.n == 2:
            return _antisymmetric(2, {(0, 1): (M[0][1] - M[1][0]) * self.factor}, self.factor)
        x, y, z = (M[k - 2][k - 1] - M[k - 1][k - 2] for k in range(3))
        w = [(a * x + b * y + c * z) * self.factor for a, b, c in self.cofactors]
        return _antisymmetric(3, {(1, 2): w[0], (0, 2): -w[1], (0, 1): w[2]}, self.factor)

    def forwards(self, given: Sequence[Value]) -> list[list[Value]]:
        M = product(transposed(self.R), rows(given, self.n))
        W = self._spin(M)
        turned = product(W, self.S)
        return [entries(product(self.R, W), square(self.n, lambda i, j: M[i][j] - turned[i][j]))]

    def backwards(self, seeds: Sequence[Value]) -> list[Value]:
        n, stretch = self.n, rows(seeds[self.n**2 :], self.n)
        K, L = product(transposed(self.R), rows(seeds, n)), product(stretch, self.S)
        W = self._spin(square(n, lambda i, j: K[i][j] - L[i][j]))
        return entries(product(self.R, square(n, lambda i, j: stretch[i][j] + W[i][j])))


def rule_for(node: Node, copy_of: Callable[[Value], Value], takes_limits: bool) -> _Svd | _SymEig | _Polar:
    """`forwards` gives the changes of the factors, and then their residues if there are any."""
    kind, n = node.attribute
    rule = _Svd if kind == "svd" else _SymEig if kind == "sym_eig" else _Polar
    return rule(n, list(map(copy_of, node.results)), takes_limits)

"""A graph's integers as polynomials, in the terms of `sparsefield.analysis`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from sparsefield.ad.transform.graph import Node, Value
from sparsefield.analysis.intervals import Quotient, Range
from sparsefield.analysis.meeting import Index
from sparsefield.analysis.polynomials import Atom, Polynomial
from sparsefield.dtypes import DataType

_MOST_TERMS = 24
# The operations that can be repeated from a launch's words.
_EVALUATED = frozenset("add sub mul floordiv mod min max and xor cast bounded".split())


class Unknown:
    """An integer that is no sum of others."""

    def __init__(self, number: int, value: Value, low: int, high: int) -> None:
        self.number, self.value, self.low, self.high = number, value, low, high


class Sum(NamedTuple):
    """A value lies from `low` to `high`, and equals `modular`. It does so exactly where the `floors` hold."""

    modular: Index
    low: int
    high: int
    floors: tuple[Polynomial, ...] = ()
    # Whether it can be computed before the launch.
    is_steady: bool = True

    @property
    def polynomial(self) -> Polynomial:
        return self.modular.polynomial

    @property
    def key(self) -> Hashable:
        return self.polynomial.family, self.polynomial.shift, self.modular.modulus


def _fitted(polynomial: Polynomial, parts: list[Sum], dtype: DataType) -> Sum:
    """What an operation of this type gives, where exact arithmetic would give the polynomial."""
    moduli = [part.modular.modulus for part in parts if part.modular.modulus]
    floors = tuple(floor for part in parts for floor in part.floors)
    (low, high), is_steady = polynomial.span(), all(part.is_steady for part in parts)
    if dtype.min <= low and high <= dtype.max and min(moduli, default=1 << dtype.bits) >= 1 << dtype.bits:
        return Sum(Index(polynomial), low, high, (), is_steady)
    floors += polynomial - dtype.min, -polynomial + dtype.max
    return Sum(Index(polynomial, min([*moduli, 1 << dtype.bits])), dtype.min, dtype.max, floors, is_steady)


class Indices(dict[Value, Sum]):
    """`motion` has the atoms that are not steady, each after those that its range names.

    `is_constant` says whether a load gives what its cell held before the launch, and `limits` has the range
    of some of the launch's words.
    """

    def __init__(self, is_constant: Callable[[Node], bool], limits: dict[int, tuple[int, int]]) -> None:
        self.is_constant, self.limits = is_constant, limits
        self.motion: dict[Atom, Range | Quotient | None] = {}
        self._steady: dict[Hashable, Sum] = {}
        self._numbers = itertools.count()

    def counter(self, value: Value, begin: Sum, end: Sum) -> Atom:
        """Take a value for one that runs from `begin` up to `end`."""
        way = Range(begin.polynomial, end.polynomial - 1, begin.floors + end.floors)
        self[value] = found = self._atom(value, begin.low, max(end.high - 1, begin.low), way)
        return found.polynomial.atoms[0]

    def _atom(self, value: Value, low: int, high: int, way: Range | None = None, key: Hashable = None) -> Sum:
        """Steady atoms have a `key`, and those with the same one are equal."""
        if key in self._steady:
            return self._steady[key]
        atom = Unknown(next(self._numbers), value, low, high)
        found = Sum(Index(Polynomial.of(atom)), low, high, (), key is not None)
        if key is None:
            self.motion[atom] = way
        else:
            self._steady[key] = found
        return found

    def __missing__(self, value: Value) -> Sum:
        self[value] = found = self._sum(value, value.node, value.dtype)
        return found

    def _sum(self, value: Value, node: Node | None, dtype: DataType) -> Sum:
        if dtype.is_float:
            return self._atom(value, 0, 0)
        if value.constant is not None:
            return Sum(Index(Polynomial(value.constant)), value.constant, value.constant)
        if value.number >= 0:
            return self._atom(value, *self.limits.get(value.number, (dtype.min, dtype.max)), key=value.number)
        if node is not None and node.code == "load" and self.is_constant(node):
            cell = node.args[0].node
            if all(self[arg].is_steady for arg in cell.args):
                key = cell.attribute[0], node.attribute, *[self[arg].key for arg in cell.args]
                return self._atom(value, dtype.min, dtype.max, key=key)
        if node is None or node.code not in _EVALUATED or node.args[0].dtype.is_float or dtype.bits == 1:
            return self._atom(value, dtype.min, dtype.max)
        parts = [self[arg] for arg in node.args]
        return self._opened(node.code, parts, dtype) or self._closed(value, node.code, parts)

    def _opened(self, code: str, parts: list[Sum], dtype: DataType) -> Sum | None:
        first, last = parts[0].polynomial, parts[-1].polynomial
        if code == "bounded" or (code == "cast" and dtype.min <= parts[0].low and parts[0].high <= dtype.max):
            return parts[0]
        if code not in ("add", "sub", "mul", "cast") or dtype.bits < 32:
            return None
        if code == "mul":
            return _fitted(first * last, parts, dtype) if len(first.atoms) * len(last.atoms) < 9 else None
        total = first if code == "cast" else first + last if code == "add" else first - last
        return _fitted(total, parts, dtype) if len(total.terms) <= _MOST_TERMS else None

    def _closed(self, value: Value, code: str, parts: list[Sum]) -> Sum:
        low, high, way, last = value.dtype.min, value.dtype.max, None, parts[-1]
        if code == "mod" and last.is_steady:
            way = Range(Polynomial(), last.polynomial - 1, (last.polynomial - 1, *last.floors))
            low, high = (0, last.high - 1) if last.low > 0 else (low, high)
        key = code, value.dtype, *[part.key for part in parts]
        return self._atom(value, low, high, way, key if all(part.is_steady for part in parts) else None)

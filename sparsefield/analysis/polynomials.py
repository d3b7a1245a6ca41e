"""Sums of products of unknown integers, in exact arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from math import prod
from typing import Protocol


class Atom(Protocol):
    """An unknown integer in a closed range. Its `number` only fixes an order."""

    number: int
    low: int
    high: int


Monomial = tuple[Atom, ...]
Family = frozenset[tuple[Monomial, int]]


def _own_range(atom: Atom, degree: int) -> tuple[int, int]:
    return atom.low, atom.high


class Polynomial:
    """`terms` has the factor of each product of atoms, and `shift` is the constant. It is never changed."""

    __slots__ = ("terms", "shift")

    def __init__(self, shift: int = 0, terms: dict[Monomial, int] | None = None) -> None:
        self.shift, self.terms = shift, terms or {}

    @staticmethod
    def of(atom: Atom) -> Polynomial:
        return Polynomial(0, {(atom,): 1})

    def __add__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial(self.shift + other, self.terms)
        terms = dict(self.terms)
        for monomial, factor in other.terms.items():
            if total := terms.pop(monomial, 0) + factor:
                terms[monomial] = total
        return Polynomial(self.shift + other.shift, terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial(self.shift * other, {m: k * other for m, k in self.terms.items() if other})
        total = self * other.shift
        for right, factor in other.terms.items():
            for left, own in [*self.terms.items(), ((), self.shift)][: len(self.terms) + bool(self.shift)]:
                monomial = tuple(sorted(left + right, key=lambda atom: atom.number))
                total += Polynomial(0, {monomial: own * factor})
        return total

    @property
    def atoms(self) -> list[Atom]:
        return [atom for monomial in self.terms for atom in monomial]

    @property
    def family(self) -> Family:
        """Equal for polynomials that differ by a constant."""
        return frozenset(self.terms.items())

    def along(self, atom: Atom) -> tuple[Polynomial, Polynomial]:
        """`(stride, rest)`, so that it equals `stride * atom + rest` and `rest` is free of the atom."""
        stride, rest = {}, {}
        for monomial, factor in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                stride[monomial[:at] + monomial[at + 1 :]] = factor
            else:
                rest[monomial] = factor
        return Polynomial(stride.pop((), 0), stride), Polynomial(self.shift, rest)

    def without(self, atoms: Container[Atom]) -> Polynomial:
        """Its terms that hold none of these atoms, and not its constant."""
        return Polynomial(0, {m: k for m, k in self.terms.items() if not any(atom in atoms for atom in m)})

    def replaced(self, atom: Atom, value: Polynomial) -> Polynomial:
        stride, rest = self.along(atom)
        return stride * value + rest

    def at(self, guesses: Mapping[Atom, int]) -> int:
        """With every atom as near to its guess, or to 0, as its range allows."""
        values = (prod(min(max(guesses.get(atom, 0), atom.low), atom.high) for atom in m) for m in self.terms)
        return self.shift + sum(map(int.__mul__, self.terms.values(), values))

    def span(self, range_of: Callable[[Atom, int], tuple[int, int]] = _own_range) -> tuple[int, int]:
        """Constant bounds. `range_of` is given an atom and the degree of the term that it stands in."""
        low = high = self.shift
        for monomial, factor in self.terms.items():
            ends = [factor]
            for atom in monomial:
                ends = [end * own for end in (min(ends), max(ends)) for own in range_of(atom, len(monomial))]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def __repr__(self) -> str:
        return " + ".join([*("*".join(map(str, (k, *m))) for m, k in self.terms.items()), str(self.shift)])

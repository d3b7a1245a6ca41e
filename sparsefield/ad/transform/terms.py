"""The adjoints that a reverse pass gathers, each with the condition under which it counts.

The arm that a choice drops gets no adjoint. Giving it 0 would not do, since what it was computed from may be
NaN or infinite. So a condition travels with the adjoint through the products, and is applied where terms
meet or leave. Conditions come from the choices and never from the adjoints' values, so the result can be
differentiated again.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from sparsefield.ad.transform.graph import YES, Value, apply, cast, select


class Mask(NamedTuple):
    """`flag` holds if any of the conditions does that `bits` numbers. It implies the mask `within`."""

    flag: Value
    bits: int
    within: Mask | None = None


def flag_of(mask: Mask | None) -> Value:
    return mask.flag if mask else YES


def covers(outer: Mask | None, inner: Mask | None) -> bool:
    """Whether `inner` is known to imply `outer`. No mask is one that always holds."""
    if outer is None or inner is None:
        return outer is None
    return not inner.bits & ~outer.bits or bool(inner.within and not inner.within.bits & ~outer.bits)


class Term(NamedTuple):
    """Outside its mask the value may be anything, unless it `is_clean` and so 0."""

    value: Value
    mask: Mask | None = None
    is_clean: bool = False

    def clean(self) -> Value:
        return self.value if self.is_clean else select(flag_of(self.mask), self.value, 0)


class Terms:
    """Those of one body, by the values that they are the adjoints of."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.of: dict[Value, Term] = {}
        self.numbers = numbers or itertools.count()
        self._unions: dict[int, Mask] = {}
        self._parts: dict[tuple[int, Value, bool], Mask] = {}

    def inner(self) -> Terms:
        return Terms(self.numbers)

    def mask(self, flag: Value, within: Mask | None = None) -> Mask:
        return Mask(flag, 1 << next(self.numbers), within)

    def union(self, first: Mask | None, second: Mask | None) -> Mask | None:
        if not first or not second or covers(first, second) or covers(second, first):
            return first if covers(first, second) else second
        if (bits := first.bits | second.bits) not in self._unions:
            self._unions[bits] = Mask(apply("or", first.flag, second.flag), bits)
        return self._unions[bits]

    def narrowed(self, term: Term, condition: Value, holds: bool) -> Term:
        """The term, where the condition has this outcome."""
        key = term.mask.bits if term.mask else 0, condition, holds
        if key not in self._parts:
            flag = condition if holds else apply("eq", condition, 0)
            self._parts[key] = self.mask(apply("and", term.mask.flag, flag) if term.mask else flag, term.mask)
        return Term(term.value, self._parts[key])

    def add(self, value: Value, term: Term) -> None:
        if term.value.constant == 0:
            return
        term = term._replace(value=cast(term.value, value.dtype))
        if old := self.of.get(value):
            mask = self.union(old.mask, term.mask)
            parts = [t if covers(t.mask, mask) else Term(t.clean(), mask, True) for t in (old, term)]
            term = Term(parts[0].value + parts[1].value, mask, parts[0].is_clean and parts[1].is_clean)
        self.of[value] = term

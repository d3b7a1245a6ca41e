"""Integers as sums of other values, which `passes.normal.simplify` works out and leaves on each value.

A form `(terms, shift)` is a sum of atoms times constants, plus a constant. A value always equals its
form modulo its own width; it is *exact* when the form's range fits its type, so that nothing has
wrapped. Only exact values are widened, compared or divided through their forms.
"""

from __future__ import annotations

from collections.abc import Iterable

from sparsefield.dtypes import i64
from sparsefield.numba_ext.ir.statements import Form, Statement, Value


def form_of(value: Value) -> Form:
    return value.form or (((value, 1),), 0)


def terms_of(statement: Statement) -> list[tuple[Value, int]]:
    """Of an `affine`, whose result need not have a form."""
    return list(zip(statement.args, statement.affine[0], strict=True))


def wide_form(value: Value) -> Form:
    """A form that equals the value as an integer."""
    return form_of(value) if value.is_exact or value.dtype is i64 else (((value, 1),), 0)


def combined(parts: Iterable[tuple[Form, int]], shift: int = 0) -> Form:
    """The sum of forms times constants."""
    total: dict[Value, int] = {}
    for (terms, own_shift), scale in parts:
        shift += own_shift * scale
        for atom, factor in terms:
            total[atom] = total.get(atom, 0) + factor * scale
    return tuple(
        sorted(((atom, k) for atom, k in total.items() if k), key=lambda term: term[0].number)
    ), shift


def span(form: Form) -> tuple[int, int]:
    low = high = form[1]
    for atom, factor in form[0]:
        low += factor * (atom.low if factor > 0 else atom.high)
        high += factor * (atom.high if factor > 0 else atom.low)
    return low, high

"""The terms of what NumPy and Python compute from values that were read on a tape. None means no rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsefield.ad.books import Books
from sparsefield.ad.slopes import SLOPES, STEPS
from sparsefield.ad.slots import Term, fitted, floats_in, picked, scaled
from sparsefield.dtypes import Traced


def plain(value: Any) -> Any:
    if isinstance(value, Traced):
        return float.__float__(value)
    return np.ndarray.view(value, np.ndarray) if hasattr(value, "_is_traced") else value


def is_float(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return type(value) is np.ndarray and next(floats_in(value), None) is not None
    return isinstance(value, float | np.floating)


def elementwise(tape: Books, name: str, value: Any, operands: Sequence[Any]) -> list[Term]:
    sources = [tape.source(operand) for operand in operands]
    if name in STEPS or name == "floordiv" or not any(sources) or not is_float(value):
        return []
    if name not in SLOPES:
        return [Term(tape.lost(f"it comes from {name}, for which the tape has no rule"))]
    given = [np.asarray(plain(operand)) for operand in (value, *operands)]
    with np.errstate(all="ignore"):
        return [scaled(s, slope(*given)) for s, slope in zip(sources, SLOPES[name], strict=True) if s]


def reduction(
    tape: Books, ufunc: np.ufunc, method: str, value: Any, a: Any, options: Any
) -> list[Term] | None:
    axis, source, shape = options.get("axis", 0), tape.source(a), np.shape(a)
    if options.get("where", True) is not True or options.get("initial") is not None:
        return None
    if (ufunc, method) == (np.add, "accumulate"):
        return [
            Term(
                source, partial(np.cumsum, axis=axis), lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis)
            )
        ]
    if method != "reduce" or ufunc not in (np.add, np.maximum, np.minimum):
        return None
    kept, weights = np.broadcast_to(False, shape).any(axis, keepdims=True).shape, np.array(1.0)
    if ufunc is not np.add:
        weights = plain(a) == np.reshape(value, kept)
        weights = weights / weights.sum(axis, keepdims=True)
    return [
        Term(
            source,
            lambda t: (fitted(t, shape) * weights).sum(axis),
            lambda g: np.broadcast_to(g.reshape(kept) * weights, shape),
        )
    ]


def product(tape: Books, first: Any, second: Any) -> list[Term] | None:
    a, b = np.array(plain(first)), np.array(plain(second))
    if not (0 < a.ndim <= 2 and 0 < b.ndim <= 2):
        return None
    left, right = a.reshape(-1, a.shape[-1]), b.reshape(b.shape[0], -1)
    shape = len(left), right.shape[1]
    return [
        Term(
            tape.source(first), lambda t: fitted(t, left.shape) @ right, lambda g: g.reshape(shape) @ right.T
        ),
        Term(
            tape.source(second), lambda t: left @ fitted(t, right.shape), lambda g: left.T @ g.reshape(shape)
        ),
    ]


def moves(tape: Books, move: Callable[..., Any], data: Sequence[Any]) -> list[Term]:
    """The terms of a function that only moves the entries of its operands, found by moving their numbers."""
    terms = []
    for position, source in enumerate([tape.source(operand) for operand in data]):
        if source is not None and np.asarray(plain(data[position])).dtype.names:
            return [Term(tape.lost("it comes from moving records, for which the tape has no rule"))]
        if source is not None:
            numbers = [np.zeros(np.shape(plain(operand)), np.int64) for operand in data]
            numbers[position] = np.arange(1, numbers[position].size + 1).reshape(numbers[position].shape)
            terms.append(picked(source, np.asarray(move(*numbers)) - 1, numbers[position].size))
    return terms

"""Declaring, reading and assigning whole values: scalars, vectors, matrices, structs and tuples of them."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from sparsefield.dtypes import promote
from sparsefield.frontend.reductions import store_all
from sparsefield.tracing.program import Region, active
from sparsefield.values.locals import Local, Variable, declare_entries
from sparsefield.values.matrix import Matrix
from sparsefield.values.scalar import (
    SCALARS,
    Reference,
    Scalar,
    assign,
    dtype_of,
    read,
)
from sparsefield.values.struct import Struct
from sparsefield.values.types import conform, leaves, rebuild


class Meeting:
    """Values that reach one point along different paths. Each entry takes the type that holds them all."""

    def __init__(self) -> None:
        self.arrivals: list[tuple[Region, Any]] = []

    def add(self, value: Any) -> None:
        value = snapshot(value)
        self.arrivals.append((active().gap(), value))

    def result(self) -> Any:
        return self._join([value for _, value in self.arrivals]) if self.arrivals else None

    def _join(self, values: list[Any]) -> Any:
        first = values[0]
        if all(type(value) in (tuple, list) and len(value) == len(first) for value in values):
            return type(first)(self._join(list(parts)) for parts in zip(*values, strict=True))
        like = next((value for value in values if isinstance(value, Matrix | Struct)), None)
        if like is not None:
            columns = zip(*[conform(value, like) for value in values], strict=True)
            return rebuild(like, [self._join(list(column)) for column in columns])
        if not all(isinstance(value, SCALARS) for value in values):
            if all(value is first for value in values):
                return first
            raise TypeError(
                "a run-time choice must give numbers of one shape on each path; or use static(...)"
            )
        local = Local(Variable(reduce(promote, map(dtype_of, values)), 1), 0)
        for (gap, _), value in zip(self.arrivals, values, strict=True):
            with active().inside(gap):
                local.store(value)
        return local.read()


def declare(value: Any) -> Any:
    """A new variable holding a copy of `value`. What is not made of numbers is returned as it is."""
    if isinstance(value, SCALARS):
        return declare_entries([value])[0]
    if isinstance(value, Matrix):
        return Matrix.of(declare_entries(list(value.entries)), value.shape)
    if isinstance(value, Struct):
        members = [declare(member) for member in value.members.values()]
        return rebuild(value, [entry for member in members for entry in leaves(member)])
    if type(value) in (tuple, list):
        return type(value)(declare(item) for item in value)
    if isinstance(value, np.ndarray) and value.ndim <= 2 and 0 < value.size <= 1024:
        return declare(Matrix(value) if value.ndim else value.item())
    return value


def snapshot(value: Any) -> Any:
    """`value` as it is now, with each variable and cell in it read."""
    if isinstance(value, Scalar):
        return value.read()
    if isinstance(value, Matrix):
        return Matrix.of([read(entry) for entry in value.entries], value.shape)
    if isinstance(value, Struct):
        return rebuild(value, [read(entry) for entry in leaves(value)])
    if type(value) in (tuple, list):
        return type(value)(snapshot(item) for item in value)
    return value


def overwrite(target: Any, value: Any) -> None:
    """Assign to existing variables or cells, entry by entry, after reading all of `value`."""
    if isinstance(target, Reference) and isinstance(value, SCALARS):
        store_all([target], [read(value)])
    elif type(target) in (tuple, list):
        if len(target) != len(value):
            raise TypeError(f"cannot assign {len(value)} values to a variable that holds {len(target)}")
        for part, item in zip(target, snapshot(list(value)), strict=True):
            overwrite(part, item)
    elif isinstance(target, Reference | Matrix | Struct):
        store_all(leaves(target), [read(entry) for entry in conform(value, target)])
    else:
        assign(target, value)

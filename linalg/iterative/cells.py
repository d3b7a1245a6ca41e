"""A field's active cells as a flat vector.

The cells are numbered once. Only operators see fields: a product copies a vector into one, and the result out
of another. So whatever an operator writes outside those cells is no part of the system.
"""

from __future__ import annotations

import math
from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.fields.bulk import is_dense
from sparsefield.fields.field import Field
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import grouped, loop_config, static
from sparsefield.linalg.csr.storage import Vector, device_is_current
from sparsefield.linalg.iterative.space import Space
from sparsefield.linalg.operands import element_shape
from sparsefield.runtime.kernel import jit
from sparsefield.values.functions import atomic_add
from sparsefield.values.types import leaves, rebuild


class Cells:
    """Those that are active in `domain` now."""

    def __init__(self, domain: Any) -> None:
        self._domain, on_device = domain, device_is_current()
        if is_dense(domain):
            self._numbers, count = None, math.prod(domain.shape)
        else:
            self._numbers = (domain.get_scalar_field(0, 0) if element_shape(domain) else domain).like(i32)
            count = (_number_in_any_order if on_device else _number_in_order)(domain, self._numbers)
        self.space = Space(count * len(domain.components), domain.dtype.dtype, on_device)

    def new_field(self) -> Field:
        field = self._domain.like(background=0)
        if self._numbers is not None:
            activate_like(field, self._domain)
        return field

    def gather(self, field: Field, vector: Vector | None = None) -> Vector:
        vector = self.space.zeros() if vector is None else vector
        _gather(self._domain, self._numbers, field, vector)
        return vector

    def scatter(self, vector: Vector, field: Field) -> None:
        """Into a field in which the cells are active."""
        _scatter(self._numbers, vector, field)


@jit
def activate_like(target: Any, source: Any) -> None:
    """Activate the source's active cells in the target, and change no value."""
    for index in grouped(source):
        target[index] += 0


@jit
def _number_in_order(field: Any, numbers: Any) -> Any:
    """From 1. Returns how many cells there are."""
    count = i32(0)
    loop_config(serialize=True)
    for index in grouped(field):
        count += i32(1)
        numbers[index] = count
    return count


@jit
def _number_in_any_order(field: Any, numbers: Any) -> Any:
    count = i32(0)
    for index in grouped(field):
        numbers[index] = atomic_add(count, i32(1)) + i32(1)
    return count


@func
def _number(numbers: Any, field: Any, index: Any) -> Any:
    """From 0, or -1. Without `numbers` all cells count, row by row."""
    if static(numbers is not None):
        return i64(numbers[index]) - 1
    else:
        number = i64(0)
        for axis in static(range(len(field.shape))):
            number = number * field.shape[axis] + (
                index[axis] - static(field.offset[axis] if field.offset else 0)
            )
        return number


@jit
def _gather(domain: Any, numbers: Any, field: Any, vector: Any) -> None:
    width = static(len(field.components))
    for index in grouped(domain):
        number = _number(numbers, domain, index)
        if static(numbers is None) or number >= 0:
            for k, part in static(enumerate(leaves(field[index]))):
                vector[number * width + k] = part


@jit
def _scatter(numbers: Any, vector: Any, field: Any) -> None:
    """It loops over the field that it writes, so it activates nothing, and the field's listing stays good."""
    width = static(len(field.components))
    for index in grouped(field):
        number = _number(numbers, field, index)
        if static(numbers is None) or number >= 0:
            field[index] = rebuild(
                field.element_type, [vector[number * width + k] for k in static(range(width))]
            )

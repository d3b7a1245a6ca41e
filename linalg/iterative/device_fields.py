"""Krylov methods on fields on the device, by way of flat vectors.

The active cells are numbered once. Only the operators see fields: each product copies a vector into one and
the result out of another. All else is `device_krylov`'s fused kernels, and needs no tree of its own.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i32, i64
from sparsefield.frontend.markers import grouped, static
from sparsefield.linalg.csr.storage import array_module
from sparsefield.linalg.iterative import krylov
from sparsefield.linalg.iterative.device_krylov import FusedSpace
from sparsefield.linalg.operands import element_shape
from sparsefield.runtime.kernel import jit
from sparsefield.values.functions import atomic_add
from sparsefield.values.types import leaves, rebuild


def run_flat(
    fields: Any, method: krylov.Method, A: krylov.Operator, M: krylov.Operator, x: Any, r: Any, *stop: Any
) -> tuple[int, float]:
    """`fields.run`, for the space of fields that have the active cells of `r`. It leaves `r` undefined."""
    numbers, product = (r.get_scalar_field(0, 0) if element_shape(r) else r).like(i32), fields.zeros()
    space = FusedSpace(array_module(True), _number(r, numbers) * len(r.components), r.dtype.dtype)

    def flat(operator: krylov.Operator) -> krylov.Operator:
        def apply(vector: Any, out: Any) -> Any:
            _scatter(numbers, vector, r)
            _gather(numbers, operator(r, product), out)
            return out

        return operator if operator is krylov.identity else apply

    solution, residual = space.zeros(), space.zeros()
    _gather(numbers, x, solution)
    _gather(numbers, r, residual)
    outcome = space.run(method, flat(A), flat(M), solution, residual, *stop)
    _scatter(numbers, solution, x)
    return outcome


@jit
def _number(field: Any, numbers: Any) -> Any:
    """From 1, in no fixed order. Returns how many cells there are."""
    count = i32(0)
    for index in grouped(field):
        numbers[index] = atomic_add(count, i32(1)) + i32(1)
    return count


@jit
def _gather(numbers: Any, field: Any, vector: Any) -> None:
    width = static(len(field.components))
    for index in grouped(numbers):
        if numbers[index] > 0:
            for k, part in static(enumerate(leaves(field[index]))):
                vector[i64(numbers[index] - 1) * width + k] = part


@jit
def _scatter(numbers: Any, vector: Any, field: Any) -> None:
    """It loops over the field that it writes, so it activates nothing, and the field's listing stays good."""
    width = static(len(field.components))
    for index in grouped(field):
        if numbers[index] > 0:
            first = i64(numbers[index] - 1) * width
            field[index] = rebuild(field.element_type, [vector[first + k] for k in static(range(width))])

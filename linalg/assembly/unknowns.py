"""The bridge between a sparse field and a linear system."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sparsefield import door
from sparsefield.dtypes import i32
from sparsefield.fields.field import MatrixField, ScalarField
from sparsefield.fields.narrowing import require_all_fit
from sparsefield.fields.recorded import recorded
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import grouped, static
from sparsefield.frontend.storage import Numbering
from sparsefield.linalg.csr.storage import MAX_INDEX, array_module, device_is_current, move
from sparsefield.linalg.operands import element_shape, plain_array
from sparsefield.runtime.kernel import jit
from sparsefield.values.parameters import next_word
from sparsefield.values.scalar import Scalar, resolve, typed
from sparsefield.values.types import leaves, rebuild


class Unknowns(Numbering):
    """Numbers the cells that are active in a field now, from 0 in the sorted order of their indices.

    In a kernel or in Python, `u[i, j]` is a cell's number, or -1 where it was inactive.
    `indices` is the (n, ndim) array of the cells.
    """

    def __init__(self, field: Any) -> None:
        _require_field(field)
        self.indices = field.to_sparse()[0]
        if len(self.indices) > MAX_INDEX:
            raise OverflowError(f"the field has {len(self.indices)} active cells; the limit is {MAX_INDEX}")
        # Stored plus one, since an inactive cell reads 0.
        self._numbers = (field.get_scalar_field(0, 0) if element_shape(field) else field).like(i32)
        self._numbers.from_sparse(self.indices, np.arange(1, len(self) + 1, dtype=np.int32))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> int:
        return self._numbers[index] - 1

    @func
    def __kernel_getitem__(self, *index: Any) -> Any:
        return self._numbers[index] - 1

    def __kernel_len__(self) -> Scalar:
        """A run-time value, so that other unknowns reuse the code."""
        return typed(next_word(i32, (0, MAX_INDEX), len(self)), resolve(int))

    @recorded("gather_unknowns")
    def gather(self, field: Any) -> np.ndarray:
        """The field's values at the numbered cells: shape (n,), or (n, k) for vectors of k."""
        element = self._element_shape(field)
        table = array_module(device_is_current()).empty((len(self), math.prod(element)), field.dtype.dtype)
        _gather(self._numbers, field, table)
        return move(table, on_device=False).reshape(len(self), *element)

    @recorded("scatter_unknowns")
    def scatter(self, vector: Any, field: Any) -> None:
        """Write `vector`, shaped as `gather` gives it or flat, to the numbered cells, and activate them."""
        shape, array = (len(self), *self._element_shape(field)), plain_array(vector, "vector")
        if array.shape not in (shape, (math.prod(shape),)):
            raise ValueError(f"vector has shape {array.shape}, but these unknowns of this field need {shape}")
        require_all_fit(array, field.dtype.dtype)
        on_device = device_is_current()
        table = array_module(on_device).ascontiguousarray(move(array, on_device), field.dtype.dtype)
        _scatter(self._numbers, table.reshape(len(self), math.prod(shape[1:])), field)

    def _element_shape(self, field: Any) -> tuple[int, ...]:
        _require_field(field)
        if (field.shape, field.offset) != (self._numbers.shape, self._numbers.offset):
            raise ValueError(
                f"the field has shape {field.shape} and offset {field.offset}, "
                f"but the unknowns have {self._numbers.shape} and {self._numbers.offset}"
            )
        return element_shape(field)

    @property
    def _numba_type_(self) -> Any:
        return door.compiler().numba_type(self)

    def __repr__(self) -> str:
        return f"<Unknowns: {len(self)} cells of {self._numbers.shape}>"


def _require_field(field: Any) -> None:
    if not isinstance(field, ScalarField | MatrixField):
        raise TypeError(f"expected a scalar, vector or matrix field, not {type(field).__name__}")


@jit
def _gather(numbers: Any, field: Any, table: Any) -> None:
    for index in grouped(numbers):
        if numbers[index] > 0:
            for k, part in static(enumerate(leaves(field[index]))):
                table[numbers[index] - 1, k] = part


@jit
def _scatter(numbers: Any, table: Any, field: Any) -> None:
    for index in grouped(numbers):
        if numbers[index] > 0:
            row = numbers[index] - 1
            field[index] = rebuild(
                field.element_type, [table[row, k] for k in static(range(len(field.components)))]
            )

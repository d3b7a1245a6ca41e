"""Vectors as users hold them, to and from the plain arrays that products and solvers work on."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import as_dtype
from sparsefield.errors import ArgumentTypeError, ArgumentValueError
from sparsefield.fields.field import Field, MatrixField
from sparsefield.fields.ndarray import Ndarray, ndarray
from sparsefield.fields.rows import in_use, is_list
from sparsefield.linalg.csr.storage import array_module, move
from sparsefield.runtime.backend import hand_back
from sparsefield.tracing.buffers import in_cupy


def element_shape(field: Field) -> tuple[int, ...]:
    return field.element_type.shape if isinstance(field, MatrixField) else ()


def plain_array(given: Any, name: str, rows: int = -1) -> Any:
    """A NumPy or CuPy array of real numbers, wherever they are now.

    A list gives what it holds, unless it takes the list's whole capacity to make the `rows` that are needed.
    """
    if isinstance(given, Ndarray):
        given._memory.join()
        array = given.array
    elif isinstance(given, Field):
        is_cut = is_list(given) and rows not in (given.shape[0], given.shape[0] * len(given.components))
        array = np.asarray(in_use(given)[0] if is_cut else Field.to_numpy(given))
    elif hasattr(given, "__cuda_array_interface__"):
        array = array_module(True).asarray(in_cupy(given, name))
    else:
        array = np.asarray(given)
    if array.dtype.kind not in "fiub":
        raise ArgumentTypeError(
            f"{name} must be an array, a field or an sf.ndarray of real numbers, "
            f"not {type(given).__name__} of {array.dtype}"
        )
    return array


def as_operand(given: Any, rows: int, dtype: np.dtype, on_device: bool, name: str) -> Any:
    """A contiguous vector of `rows` values, or such columns. It may be the caller's own memory.

    A field or an `sf.ndarray` with `rows` values in another shape, such as a grid, is flattened.
    """
    array = given if type(given) is np.ndarray and given.dtype == dtype else plain_array(given, name, rows)
    if array.ndim not in (1, 2) or array.shape[0] != rows:
        if not isinstance(given, Field | Ndarray) or array.size != rows:
            raise ArgumentValueError(
                f"{name} has shape {array.shape}, but the matrix needs ({rows},) or ({rows}, k)"
            )
        array = array.reshape(rows)
    return array_module(on_device).ascontiguousarray(move(array, on_device), dtype)


def shaped_like(given: Any, result: Any) -> Any:
    """`result` in the kind of container that `given` came in. A field's answer is a NumPy array."""
    hand_back(given)
    if isinstance(given, Ndarray):
        wrapped = ndarray(as_dtype(result.dtype), result.shape)
        wrapped.array[...] = move(result, not isinstance(wrapped.array, np.ndarray))
        return wrapped
    return move(result, not isinstance(given, Field) and hasattr(given, "__cuda_array_interface__"))

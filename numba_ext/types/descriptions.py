"""How a kernel's vectors and arrays are described to Numba."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparsefield.dtypes import DataType


class SmallArray(NamedTuple):
    """A vector or a matrix, which the callee sees as an array of its own."""

    dtype: DataType
    shape: tuple[int, ...]


class ArrayShape(NamedTuple):
    dtype: np.dtype
    ndim: int
    is_contiguous: bool
    is_writable: bool

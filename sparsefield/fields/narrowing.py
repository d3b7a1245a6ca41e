"""Putting many numbers into an integer type that may be too narrow for them."""

from __future__ import annotations

import math

import numpy as np

from sparsefield.dtypes import BY_NUMPY, DataType


def may_overflow(source: np.dtype, target: np.dtype) -> bool:
    return target.kind in "iu" and (source.kind == "f" or source.itemsize > target.itemsize)


def require_fit(number: float, dtype: DataType) -> None:
    """An integer may fit signed or unsigned, since it may be meant as bits. A float must fit as it is."""
    if dtype.dtype.kind not in "iu":
        return
    is_bits = isinstance(number, int)
    low, end = (-(1 << dtype.bits - 1), 1 << dtype.bits) if is_bits else (dtype.min, dtype.max + 1)
    if not (is_bits or math.isfinite(number)) or not low <= int(number) < end:
        raise OverflowError(
            f"{dtype} cannot hold {number}, so nothing was written; use a wider type, or clip the values"
        )


def require_all_fit(array: np.ndarray, target: np.dtype) -> None:
    """Raise if converting a NumPy or CuPy array, of numbers or of records, would lose more than fractions."""
    for name, member in zip(array.dtype.names or (), target.names or (), strict=True):
        require_all_fit(array[name], target[member].base)
    if array.size and may_overflow(array.dtype, target):
        for extreme in (array.min(), array.max()):
            require_fit(extreme.item(), BY_NUMPY[target])

"""Checking a SciPy matrix's own arrays, before any compiled code follows them.

SciPy checks little when a matrix is made and nothing after its arrays are edited, and its conversions trust
them. These tests use NumPy alone, and change nothing.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np


def check_arrays(matrix: Any) -> None:
    """Raise ValueError unless a 2-D SciPy sparse matrix's arrays describe one of its shape."""
    try:
        _CHECKS[matrix.format](matrix)
    except ValueError as error:
        rows, columns = matrix.shape
        raise ValueError(
            f"this {rows} x {columns} {matrix.format.upper()} matrix is broken: {error}"
        ) from None


def _check_indices(given: Any, extent: int, name: str, count: int | None = None) -> None:
    indices = np.asarray(given)
    if indices.ndim != 1 or (indices.dtype.kind not in "iu" and len(indices)):
        raise ValueError(f"its {name} indices have shape {indices.shape} and dtype {indices.dtype}")
    if count is not None and len(indices) != count:
        raise ValueError(f"it has {len(indices)} {name} indices for {count} values")
    if len(indices) and not 0 <= indices.min() <= indices.max() < extent:
        wrong = indices[((indices < 0) | (indices >= extent)).argmax()]
        raise ValueError(f"it has {name} index {wrong}, and indices must be from 0 to {extent - 1}")


def _check_compressed(matrix: Any) -> None:
    is_blocked, values = matrix.format == "bsr", matrix.data
    if values.ndim != 1 + 2 * is_blocked:
        raise ValueError(f"its values have shape {values.shape}")
    block = values.shape[1:] if is_blocked else (1, 1)
    if not all(side and extent % side == 0 for extent, side in zip(matrix.shape, block, strict=True)):
        raise ValueError(f"blocks of shape {block} do not tile it")
    axes = [(matrix.shape[0] // block[0], "row"), (matrix.shape[1] // block[1], "column")]
    (lines, line), (extent, name) = axes[::-1] if matrix.format == "csc" else axes
    indptr = matrix.indptr
    if indptr.shape != (lines + 1,) or indptr.dtype.kind not in "iu" or indptr[0] != 0:
        raise ValueError(f"indptr must be {lines + 1} integers, the first of them 0")
    if (falls := indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"indptr falls at {line} {falls.argmax()}")
    if not indptr[-1] <= len(matrix.indices) == len(values):
        raise ValueError(
            f"indptr ends at {indptr[-1]}, with {len(matrix.indices)} indices and {len(values)} values"
        )
    _check_indices(matrix.indices[: indptr[-1]], extent, name)


def _check_pairs(rows: Any, columns: Any, shape: tuple[int, int], count: int) -> None:
    _check_indices(rows, shape[0], "row", count)
    _check_indices(columns, shape[1], "column", count)


def _check_coordinates(matrix: Any) -> None:
    if matrix.data.ndim != 1:
        raise ValueError(f"its values have shape {matrix.data.shape}")
    _check_pairs(matrix.row, matrix.col, matrix.shape, len(matrix.data))


def _check_keys(matrix: Any) -> None:
    keys = np.array(list(matrix.keys())).reshape(-1, 2)
    _check_pairs(keys[:, 0], keys[:, 1], matrix.shape, len(matrix.keys()))


def _check_lists(matrix: Any) -> None:
    lengths = list(map(len, matrix.rows))
    if len(lengths) != matrix.shape[0] or lengths != list(map(len, matrix.data)):
        raise ValueError("each row needs a list of columns, and a list of as many values")
    _check_indices(list(itertools.chain.from_iterable(matrix.rows)), matrix.shape[1], "column")


def _check_diagonals(matrix: Any) -> None:
    offsets = matrix.offsets
    if matrix.data.ndim != 2 or offsets.shape != matrix.data.shape[:1] or offsets.dtype.kind not in "iu":
        raise ValueError(f"it has values of shape {matrix.data.shape} for offsets of shape {offsets.shape}")
    if len(np.unique(offsets)) < len(offsets):
        raise ValueError("an offset is given twice")
    # SciPy adds them to row numbers in 32 bits.
    if len(offsets) and max(int(offsets.max()), -int(offsets.min())) + max(matrix.shape) >= 2**31:
        if (offsets >= matrix.shape[1]).any() or (offsets <= -matrix.shape[0]).any():
            raise ValueError("an offset lies far outside it")


_CHECKS = {
    **dict.fromkeys(("csr", "csc", "bsr"), _check_compressed),
    "coo": _check_coordinates,
    "dok": _check_keys,
    "lil": _check_lists,
    "dia": _check_diagonals,
}

"""Turning one short vector for each lane into one vector for each position, and back.

A row is 16 bytes. The shuffles stay within 16-byte parts of a register, where every processor is fast.
"""

from __future__ import annotations

from sparsefield.dtypes import DataType
from sparsefield.numba_ext.codegen.lanes.values import Values
from sparsefield.numba_ext.codegen.module import type_of


def _interleave(values: Values, kind: str, a: str, b: str, per_row: int, half: int, run: int) -> str:
    """Runs from the lower or upper half of each row of `a` and of `b`, in turn."""
    positions = [
        side + row + half * per_row // 2 + start + step
        for row in range(0, values.width, per_row)
        for start in range(0, per_row // 2, run)
        for side in (0, values.width)
        for step in range(run)
    ]
    return values.shuffle(kind, a, b, positions)


def _transposed(values: Values, dtype: DataType, vectors: list[str]) -> list[str]:
    kind, per_row = values.kind(dtype), len(vectors)
    if per_row == 2:
        return [_interleave(values, kind, vectors[0], vectors[1], 2, half, 1) for half in range(2)]
    pairs = [
        [_interleave(values, kind, vectors[k], vectors[k + 1], 4, half, 1) for k in (0, 2)]
        for half in range(2)
    ]
    return [_interleave(values, kind, a, b, 4, half, 2) for a, b in pairs for half in range(2)]


def joined(values: Values, dtype: DataType, parts: list[str], length: int) -> str:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [values.shuffle(type_of(dtype, length), a, b, range(2 * length)) for a, b in pairs]
        length *= 2
    return parts[0]


def to_columns(values: Values, dtype: DataType, rows: list[str]) -> list[str]:
    per_row = 16 // dtype.size
    return _transposed(
        values, dtype, [joined(values, dtype, rows[k::per_row], per_row) for k in range(per_row)]
    )


def to_rows(values: Values, dtype: DataType, columns: list[str]) -> list[str]:
    """Each row is as long as there are columns."""
    per_row, kind = 16 // dtype.size, values.kind(dtype)
    vectors = _transposed(values, dtype, columns + columns[-1:] * (per_row - len(columns)))
    starts = [(vectors[lane % per_row], lane - lane % per_row) for lane in range(values.width)]
    return [values.shuffle(kind, vector, "poison", range(at, at + len(columns))) for vector, at in starts]

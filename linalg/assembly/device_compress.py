"""Triplets to CSR on the device: one key, one stable sort, a segmented sum.

Written against what NumPy and CuPy share, with no step whose size depends on the data, so the
host never waits. The price is that `indices` and `data` come back as long as the triplets; the
matrix is their first `indptr[-1]` entries.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.storage import MAX_INDEX, Csr, check_entry_count, empty


def compress(xp: Any, rows: Any, cols: Any, values: Any, shape: tuple[int, int]) -> Csr:
    count = len(values)
    if count == 0:
        return empty(shape, values.dtype, xp)
    check_entry_count(count)
    # A radix sort takes half as many passes over keys of half the width.
    key_type = np.int32 if shape[0] * shape[1] <= MAX_INDEX else np.int64
    width = key_type(shape[1])
    keys = rows.astype(key_type)
    keys *= width
    keys += cols
    order = xp.argsort(keys, kind="stable")
    keys, values = keys[order], values[order]
    del order

    # entry[k] is where sorted triplet k goes; the extra last element is the number of entries.
    is_new = xp.ones(count + 1, np.int32)
    is_new[:1] = 0
    is_new[1:count] = keys[1:] != keys[:-1]
    entry = xp.cumsum(is_new, dtype=np.int32)
    del is_new

    indices, data = xp.empty(count, np.int32), xp.zeros(count, values.dtype)
    indices[entry[:count]] = (keys % width).astype(np.int32, copy=False)
    xp.add.at(data, entry[:count], values)
    row_starts = xp.searchsorted(keys, xp.arange(shape[0] + 1, dtype=key_type) * width)
    return Csr(shape, entry[row_starts], indices, data)

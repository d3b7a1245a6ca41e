"""The one rule on triangles: where a symmetric matrix is wanted, a lower triangle alone stands for it."""

from __future__ import annotations

import numpy as np

from sparsefield.linalg.csr.storage import Csr, check_entry_count, move

FIRST_LOOK, GROWTH = 16, 32  # rows


def stands_for_symmetric(a: Csr) -> bool:
    """Whether a square matrix has only zeros above its diagonal, and stores something below.

    Ever more rows round the middle are read, so that a full matrix costs next to nothing.
    """
    n, reach = a.shape[0], FIRST_LOOK
    while a.shape[1] == n:
        low, high = max(0, n // 2 - reach), min(n, n // 2 + reach)
        indptr = move(a.indptr[low : high + 1], on_device=False)
        columns, values = (move(part[int(indptr[0]) : int(indptr[-1])], on_device=False) for part in a[2:])
        rows = np.repeat(np.arange(low, high, dtype=np.int32), np.diff(indptr))
        if values[columns > rows].any():
            break
        if high - low == n:
            return bool((columns < rows).any())
        reach *= GROWTH
    return False


def as_symmetric(a: Csr) -> Csr:
    """The symmetric matrix that a lower triangle stands for. Any other matrix is returned itself."""
    return mirrored(a) if stands_for_symmetric(a) else a


def mirrored(a: Csr) -> Csr:
    """The symmetric matrix that has this one's lower triangle, stored zeros included. It compiles nothing."""
    import scipy.sparse

    entries = a.to_scipy().tocoo()
    below, lower = entries.row > entries.col, entries.row >= entries.col
    check_entry_count(int(below.sum()) + int(lower.sum()))
    rows, columns, values = (
        np.concatenate([own[lower], image[below]])
        for own, image in ((entries.row, entries.col), (entries.col, entries.row), (entries.data,) * 2)
    )
    full = scipy.sparse.csr_array((values, (rows, columns)), shape=a.shape)
    indptr, indices = (part.astype(np.int32, copy=False) for part in (full.indptr, full.indices))
    return Csr(a.shape, indptr, indices, full.data).moved(a.on_device)

"""Fitting several *candidates*, the columns of a near-null space, to each group of unknowns."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import f64, i64
from sparsefield.frontend.func import func
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.storage import Csr, check_entry_count
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.functions import sqrt


def unknowns_of_a_point(candidates: np.ndarray) -> int:
    """3 or 2 if the candidates include the translations of points with so many unknowns; otherwise 1."""
    sample = candidates[:600].astype(np.float64)
    for count in (3, 2):
        if len(candidates) % count == 0 and candidates.shape[1] >= count:
            along_first = 1.0 * (np.arange(len(sample)) % count == 0)
            if np.allclose(
                sample @ np.linalg.lstsq(sample, along_first, rcond=None)[0], along_first, atol=1e-3
            ):
                return count
    return 1


def fit(groups: np.ndarray, members: Csr, candidates: np.ndarray) -> tuple[Csr, np.ndarray]:
    """T and coarse candidates C with T C = the candidates, by a QR factorization in each group.

    A candidate that adds nothing in a group gets a column of zeros.
    """
    k, basis = candidates.shape[1], np.array(candidates, order="C")
    coarse = np.zeros((members.shape[0] * k, k), basis.dtype)
    dependent = max(1000 * float(np.finfo(basis.dtype).eps), 1e-10)
    _orthonormalise(members.indptr, members.indices, basis, coarse, dependent, chunk_count(basis.size))
    is_grouped = groups >= 0
    check_entry_count(len(members.indices) * k)
    indptr = np.append(0, np.cumsum(is_grouped) * k).astype(np.int32)
    columns = groups[is_grouped, None] * np.int32(k) + np.arange(k, dtype=np.int32)
    return Csr((len(groups), len(coarse)), indptr, columns.ravel(), basis[is_grouped].ravel()), coarse


@func
def _dot(starts: Any, members: Any, basis: Any, group: Any, i: Any, j: Any) -> Any:
    total = 0.0
    for p in range(starts[group], starts[group + 1]):
        total += f64(basis[members[p], i]) * f64(basis[members[p], j])
    return total


@routine
def _orthonormalise(
    starts: Any, members: Any, basis: Any, coarse: Any, dependent: float, chunks: int
) -> None:
    k = i64(basis.shape[1])
    for t in parallel(chunks):
        for group in range(first_row(starts, t, chunks), first_row(starts, t + 1, chunks)):
            for j in range(k):
                before = sqrt(_dot(starts, members, basis, group, j, j))
                for i in range(j):
                    share = _dot(starts, members, basis, group, i, j)
                    coarse[group * k + i, j] = share
                    for p in range(starts[group], starts[group + 1]):
                        basis[members[p], j] -= basis.dtype(share) * basis[members[p], i]
                length = sqrt(_dot(starts, members, basis, group, j, j))
                is_new = length > dependent * before
                coarse[group * k + j, j] = length if is_new else 0.0
                for p in range(starts[group], starts[group + 1]):
                    basis[members[p], j] *= basis.dtype(1 / length if is_new else 0.0)

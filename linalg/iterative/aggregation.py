"""Grouping unknowns that are strongly coupled, for multigrid.

A coupling is an entry off the diagonal with the opposite sign to it. It is *strong* for a row if it is a fair
share of that row's largest. An unknown whose strong neighbours are all free becomes the root of a group with
them, after Vaněk, Mandel and Brezina; there a coupling is weighed against both its rows, so that no group
grows from a soft material into a stiff one. The others join the group to which they are most coupled.

A *hub*, which is coupled to very many, is a group by itself: interpolating it would fill the coarse matrix.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend.func import func
from sparsefield.linalg.csr.chunks import chunk_count, first_row
from sparsefield.linalg.csr.storage import Csr
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values.functions import sqrt
from sparsefield.values.scalar import select

# Before a row has a group: it needs none, since smoothing alone settles it; or it has yet to get one.
ALONE, FREE = -1, -2
DOMINANT = 5  # a diagonal so many times the rest of its row needs no group
HUB = 10  # times the mean length of a row, and at least its square


class Rows(NamedTuple):
    diagonal: np.ndarray
    sums: np.ndarray  # of magnitudes
    roots: np.ndarray  # of each row's largest coupling


def measure_rows(a: Csr) -> Rows:
    rows = Rows(*(np.empty(a.shape[0], a.data.dtype) for _ in range(3)))
    _measure(*a[1:], *rows, chunk_count(len(a.data)))
    return rows


def longest_row(a: Csr) -> int:
    """That is no hub."""
    return HUB * max(HUB, len(a.data) // max(1, a.shape[0]))


def aggregate(a: Csr, rows: Rows, threshold: float) -> tuple[np.ndarray, int]:
    """Each unknown's group, or ALONE, and how many groups there are. Only the choice of roots is serial."""
    rooted, groups = np.empty(a.shape[0], np.int32), np.empty(a.shape[0], np.int32)
    count = _aggregate(a[1:], *rows, threshold, longest_row(a), rooted, groups, chunk_count(len(a.data)))
    return groups, count


def smoothing(a: Csr, rows: Rows, threshold: float, weights: np.ndarray, candidate: np.ndarray) -> Csr:
    """(I - W F) C for diagonal W and C, where F is A with each row's weak entries moved to its diagonal."""
    data = np.empty_like(a.data)
    _smoothing(
        *a[1:],
        rows.diagonal,
        rows.roots,
        threshold,
        longest_row(a),
        weights,
        candidate,
        data,
        chunk_count(len(data)),
    )
    return a._replace(data=data)


@routine
def _measure(indptr: Any, indices: Any, data: Any, diagonal: Any, sums: Any, roots: Any, chunks: int) -> None:
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            zero = data.dtype(0)
            own, total, least, most = zero, zero, zero, zero
            p = i64(indptr[row])
            while p < indptr[row + 1]:
                is_own = indices[p] == row
                own, other = select(is_own, data[p], own), select(is_own, zero, data[p])
                total += abs(data[p])
                least, most = select(other < least, other, least), select(other > most, other, most)
                p += 1
            diagonal[row], sums[row], roots[row] = own, total, sqrt(most if own < 0 else -least)


@func
def _sign(diagonal: Any, row: Any) -> Any:
    """What makes a coupling of an entry."""
    return diagonal.dtype(1 if diagonal[row] < 0 else -1)


@func
def _try_root(
    a: Any, diagonal: Any, roots: Any, threshold: Any, longest: Any, rooted: Any, row: Any, group: Any
) -> Any:
    """Whether the row has become a root."""
    indptr, indices, data = a
    sign, least, strong = _sign(diagonal, row), roots.dtype(threshold) * roots[row], 0
    for p in range(indptr[row], indptr[row + 1]):
        j = indices[p]
        if sign * data[p] > least * roots[j] and rooted[j] != ALONE and indptr[j + 1] - indptr[j] <= longest:
            strong = strong + 1 if rooted[j] == FREE else -1
            if strong < 0:
                break
    if strong > 0:
        rooted[row] = group
        for p in range(indptr[row], indptr[row + 1]):
            if sign * data[p] > least * roots[indices[p]] and rooted[indices[p]] == FREE:
                if indptr[indices[p] + 1] - indptr[indices[p]] <= longest:
                    rooted[indices[p]] = group
    return strong > 0


@func
def _strongest(a: Any, diagonal: Any, groups: Any, row: Any, least: Any, is_grouped: Any) -> Any:
    """The neighbour with the largest coupling over `least`, of those that have a group or need one; or -1."""
    indptr, indices, data = a
    sign, best, found = _sign(diagonal, row), data.dtype(least), i64(-1)
    for p in range(indptr[row], indptr[row + 1]):
        group = groups[indices[p]]
        if sign * data[p] > best and (group >= 0 if is_grouped else group != ALONE):
            best, found = sign * data[p], indices[p]
    return found


@routine
def _aggregate(
    a: Any,
    diagonal: Any,
    sums: Any,
    roots: Any,
    threshold: float,
    longest: int,
    rooted: Any,
    groups: Any,
    chunks: int,
) -> int:
    n, count = i64(len(groups)), 0
    for t in parallel(chunks):
        for row in range(n * t // chunks, n * (t + 1) // chunks):
            size = abs(diagonal[row])
            rooted[row] = select((DOMINANT * (sums[row] - size) <= size) | (roots[row] == 0), ALONE, FREE)
    for row in range(n):
        if rooted[row] == FREE:
            if a[0][row + 1] - a[0][row] > longest:
                rooted[row] = count
                count += 1
            else:
                count += i64(_try_root(a, diagonal, roots, threshold, longest, rooted, row, count))
    for t in parallel(chunks):
        for row in range(n * t // chunks, n * (t + 1) // chunks):
            group = rooted[row]
            if group == FREE:
                nearest = _strongest(a, diagonal, rooted, row, threshold * roots[row] * roots[row], True)
                group = rooted[nearest] if nearest >= 0 else group
            groups[row] = group
    for row in range(n):
        if groups[row] == FREE:
            nearest = _strongest(a, diagonal, groups, row, 0, False)
            if nearest >= 0 and groups[nearest] == FREE:
                groups[nearest] = count
                count += 1
            groups[row] = groups[nearest] if nearest >= 0 else ALONE
    return count


@routine
def _smoothing(
    indptr: Any, indices: Any, data: Any, diagonal: Any, roots: Any, threshold: float, longest: int,
    weights: Any, candidate: Any, out: Any, chunks: int,
) -> None:  # fmt: skip
    for t in parallel(chunks):
        for row in range(first_row(indptr, t, chunks), first_row(indptr, t + 1, chunks)):
            weight = weights[row] if indptr[row + 1] - indptr[row] <= longest else data.dtype(0)
            sign, least = _sign(diagonal, row), data.dtype(threshold) * roots[row] * roots[row]
            lumped, own = data.dtype(0), i64(-1)
            for p in range(indptr[row], indptr[row + 1]):
                is_strong = sign * data[p] > least
                out[p] = select(is_strong, -weight * data[p] * candidate[indices[p]], data.dtype(0))
                lumped += select(is_strong, data.dtype(0), data[p])
                own = select(indices[p] == row, p, own)
            if own >= 0:
                out[own] = (1 - weight * lumped) * candidate[row]

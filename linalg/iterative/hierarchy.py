"""The levels of multigrid by aggregation.

Fitting the candidates to the groups gives a tentative T. *Smoothed* levels have P = (I - ω D⁻¹A) T, and need
the fewest cycles. *Plain* ones have P = T, so that PᵀAP is one pass over A. Steps between groups make that
matrix too stiff, so it is scaled down, as Braess proposed.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sparsefield.linalg.blas import single_threaded
from sparsefield.linalg.csr import host_algebra
from sparsefield.linalg.csr.host_algebra import Multiplier, product, transpose
from sparsefield.linalg.csr.merging import merged
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.iterative import aggregation
from sparsefield.linalg.iterative.aggregation import Rows, aggregate, measure_rows
from sparsefield.linalg.iterative.candidates import fit, unknowns_of_a_point
from sparsefield.linalg.iterative.multigrid import Level

COARSEST = 150  # unknowns that are solved exactly
DAMPING = 1.5  # ω times the largest eigenvalue of D⁻¹A
POWER_STEPS, POWER_MARGIN = 15, 1.1
CANDIDATE_SWEEPS = 4
# The share of a row's largest coupling from which one is strong. Bilinear elements have 1/4 across any
# anisotropy. The couplings of points mix their directions.
STRONG, STRONG_FOR_POINTS = 0.26, 0.05
# A plain level with CHEAP times fewer entries than the one above is scaled by SOFTENING and visited twice.
# That is definite above 1/2. Scaling two levels in a row that are visited once would not be.
CHEAP, SOFTENING = 2.5, 0.52
# For one solve, smoothing pays below this tolerance, where a group has no more neighbours than in a plane.
PLAIN_RTOL, FLAT, SAMPLED = 1e-6, 11, 1000
# Smoothing is given up where A P or PᵀAP would have so many times A's entries, as in a random graph.
DENSEST = 4, 2


class _Coarser(NamedTuple):
    prolong: Csr
    restrict: Csr
    a: Csr
    candidates: np.ndarray | None = None  # None for the constant
    is_softened: bool = False


def is_symmetric(a: Csr) -> bool:
    """Whether A z and Aᵀz agree up to the rounding of assembly, for a random z."""
    matrix, z = a.to_scipy(), probes(a.shape[:1], a.data.dtype)
    with np.errstate(all="ignore"):
        product = Multiplier(a, by_blocks=False)(z)
        return bool(abs(product - matrix.T @ z).sum() <= 1e-4 * abs(product).sum())


def hierarchy(
    a: Csr, candidates: np.ndarray | None, symmetric: bool, rtol: float | None
) -> tuple[list[Level], Csr]:
    """The levels, and the inverse of the matrix below the last. `rtol` is given if they serve one solve."""
    levels: list[Level] = []
    with single_threaded:
        per_point, rows = 1 if candidates is None else unknowns_of_a_point(candidates), measure_rows(a)
        if not (is_finite := np.isfinite(rows.sums)).all():
            raise np.linalg.LinAlgError(
                f"multigrid needs finite entries, and row {is_finite.argmin()} has another"
            )
        sizes, smooths = rows.sums, symmetric and (rtol is None or rtol < PLAIN_RTOL)
        while a.shape[0] > max(COARSEST, 2 * per_point):
            weights = _weights(a, rows) if symmetric else rows.diagonal[:0]
            if candidates is None:
                groups, count = aggregate(a, rows, STRONG)
                smooths = smooths and (rtol is None or bool(levels) or _is_flat(a, groups, count))
                smoothed = smooths and _smoothed(a, rows, weights, groups, count, is_finest=not levels)
                coarser, smooths = smoothed or _plain(a, groups, count), bool(smoothed)
            else:
                fitted = _relaxed(a, weights, candidates) if smooths and not levels else candidates
                coarser = _by_points(a, weights if smooths else None, fitted, per_point)
            levels.append(Level(a, weights, coarser.prolong, coarser.restrict, coarser.is_softened))
            a, candidates = coarser.a, coarser.candidates
            per_point = 1 if candidates is None else candidates.shape[1]
            sizes = _without_null_rows(a, coarser.restrict, sizes)
            rows = measure_rows(a)
        return levels, _pseudo_inverse(a, len(levels), symmetric)


def _indicator(groups: np.ndarray, count: int, dtype: np.dtype) -> Csr:
    """The matrix with a 1 at each unknown's group."""
    is_grouped, indptr = groups >= 0, np.arange(len(groups) + 1, dtype=np.int32)
    if not is_grouped.all():
        groups = groups[is_grouped]
        is_grouped.cumsum(out=indptr[1:])
    return Csr((len(is_grouped), count), indptr, groups, np.ones(len(groups), dtype))


def _plain(a: Csr, groups: np.ndarray, count: int) -> _Coarser:
    prolong = _indicator(groups, count, a.data.dtype)
    members = transpose(prolong)
    coarse = merged(a, members, groups, count)
    if is_softened := CHEAP * len(coarse.data) <= len(a.data):
        coarse.data[:] *= SOFTENING
    return _Coarser(prolong, members, coarse, None, is_softened)


def _is_flat(a: Csr, groups: np.ndarray, count: int) -> bool:
    """Judged by an even sample of the groups."""
    step = 1 + count // SAMPLED
    sample = _indicator(np.where(groups % step == 0, groups // step, -1), -(-count // step), a.data.dtype)
    return len(merged(a, transpose(sample), groups, count).data) <= FLAT * sample.shape[1]


def _smoothed(
    a: Csr, rows: Rows, weights: np.ndarray, groups: np.ndarray, count: int, is_finest: bool
) -> _Coarser | None:
    """For the constant alone. None where it would be too dense."""
    n, dtype = a.shape[0], a.data.dtype
    constant = _relaxed(a, weights, np.ones(n, dtype)) if is_finest else np.ones(n, dtype)
    smoothing = aggregation.smoothing(a, rows, STRONG, DAMPING * weights, constant)
    prolong = merged(smoothing, _indicator(np.arange(n, dtype=np.int32), n, dtype), groups, count)
    restrict, (most_between, most) = transpose(prolong), (times * len(a.data) for times in DENSEST)
    try:
        return _Coarser(prolong, restrict, product(restrict, product(a, prolong, most_between), most))
    except (MemoryError, OverflowError):
        return None


def _by_points(a: Csr, weights: np.ndarray | None, candidates: np.ndarray, per_point: int) -> _Coarser:
    """For given candidates. Two points are coupled by the magnitudes of all their entries."""
    dtype, k, point_count = a.data.dtype, candidates.shape[1], a.shape[0] // per_point
    unknowns = np.arange(a.shape[0], dtype=np.int32)
    points, sizes = unknowns // np.int32(per_point), -abs(a.data)
    if k == 1:
        scale = abs(candidates[:, 0]) / (abs(candidates).max() or 1)
        sizes *= scale[a.indices] * np.repeat(scale, np.diff(a.indptr))
    graph = merged(
        a._replace(data=sizes), transpose(_indicator(points, point_count, dtype)), points, point_count
    )
    graph.data[graph.indices == np.repeat(np.arange(point_count), np.diff(graph.indptr))] *= -1
    groups, count = aggregate(graph, measure_rows(graph), STRONG_FOR_POINTS)
    if count * k >= a.shape[0] and per_point >= k:
        # Nothing is left to group, and T has no columns.
        groups, count = np.full_like(groups, aggregation.ALONE), 0
    prolong, coarse = fit(groups[points], transpose(_indicator(groups[points], count, dtype)), candidates)
    if weights is not None:
        is_hub = np.diff(graph.indptr)[points] > aggregation.longest_row(graph)
        no_hubs = (
            product(_indicator(np.where(is_hub, -1, unknowns), len(unknowns), dtype), a)
            if is_hub.any()
            else a
        )
        smoothing = product(no_hubs, prolong)
        smoothing.data[:] *= np.repeat(DAMPING * weights, np.diff(smoothing.indptr))
        prolong = host_algebra.add(prolong, smoothing, -1)
    restrict = transpose(prolong)
    return _Coarser(prolong, restrict, product(restrict, product(a, prolong)), coarse)


def _without_null_rows(a: Csr, restrict: Csr, sizes: np.ndarray) -> np.ndarray:
    """A floating part that has shrunk to one unknown leaves an entry of pure rounding, which is made 0.

    `sizes` tells how much went into each row of the finer matrix. Returns the same for this one.
    """
    sizes = Multiplier(restrict._replace(data=restrict.data**2), by_blocks=False)(sizes)
    lone = np.flatnonzero(np.diff(a.indptr) == 1)
    is_null = abs(a.data[a.indptr[lone]]) <= np.finfo(sizes.dtype).eps * sizes[lone]
    a.data[a.indptr[lone[is_null]]] = 0
    return sizes


def _weights(a: Csr, rows: Rows) -> np.ndarray:
    """D⁻¹ over an estimate from above of the largest eigenvalue of D⁻¹A."""
    inverse = np.divide(1, rows.diagonal, out=np.zeros_like(rows.diagonal), where=rows.diagonal != 0)
    largest = max(1.0, float(abs(rows.sums * inverse).max()))
    # Gershgorin's bound is about right for a Laplacian's 2, and may be far too high beyond that.
    if largest > 2.01:
        times, root, z = Multiplier(a), np.sqrt(abs(inverse)), probes(inverse.shape, inverse.dtype)
        for _ in range(POWER_STEPS):
            z = root * times(root * (z / np.linalg.norm(z)))
        largest = min(largest, POWER_MARGIN * float(np.linalg.norm(z)))
    inverse /= largest
    return inverse


def _relaxed(a: Csr, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The candidates after a few sweeps on A x = 0, which fit them to the boundary."""
    times = Multiplier(a, by_blocks=False)
    for _ in range(CANDIDATE_SWEEPS):
        candidates = candidates - (weights * times(candidates).T).T
    return candidates


def _pseudo_inverse(a: Csr, depth: int, symmetric: bool) -> Csr:
    """Null vectors are left out. Each level of products has added to the rounding that blurs them."""
    n, dense = a.shape[0], a.to_scipy().toarray().astype(np.float64)
    roots = np.sqrt(abs(dense.diagonal()))
    scale = 1 / np.where(roots == 0, 1, roots)
    blur = min(1e-3, float(np.finfo(a.data.dtype).eps) * 8 * 16**depth)
    inverse = (
        np.linalg.pinv(dense * scale * scale[:, None], blur / 2, hermitian=symmetric) * scale * scale[:, None]
    )
    columns = np.arange(n, dtype=np.int32)
    return Csr(
        a.shape,
        np.arange(n + 1, dtype=np.int32) * n,
        np.tile(columns, n),
        inverse.astype(a.data.dtype).ravel(),
    )

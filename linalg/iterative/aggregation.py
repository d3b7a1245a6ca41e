"""The levels of multigrid by smoothed aggregation, after Vaněk, Mandel and Brezina.

pyamg groups the points and fits the candidates, the columns of the near-null space, to each group. That gives
a tentative T. Then P = (I - ω D⁻¹A) T and the coarse PᵀAP are products of ours, on all threads.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from sparsefield.linalg.blas import single_threaded
from sparsefield.linalg.csr import host_algebra, storage
from sparsefield.linalg.csr.host_algebra import Multiplier, product
from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.iterative.multigrid import Level
from sparsefield.linalg.iterative.space import Operator

try:
    import pyamg
except ImportError as error:
    raise ImportError('multigrid needs pyamg: pip install "sparsefield[amg]"') from error

COARSEST = 300  # unknowns that are solved exactly
DAMPING = 1.5  # ω times the largest eigenvalue of D⁻¹A
POWER_STEPS, POWER_MARGIN = 15, 1.1
CANDIDATE_SWEEPS = 4


def is_symmetric(a: Csr) -> bool:
    """Whether A z and Aᵀz agree up to the rounding of assembly, for a random z."""
    matrix, z = a.to_scipy(), probes(a.shape[:1], a.data.dtype)
    product = Multiplier(a, by_blocks=False)(z)
    return bool(abs(product - matrix.T @ z).sum() <= 1e-4 * abs(product).sum())


def gauss_seidel_cycle(a: Csr, candidates: np.ndarray | None) -> Operator:
    """pyamg's own cycle, for an unsymmetric matrix: a polynomial smoother needs real eigenvalues."""
    with single_threaded:
        cycle = pyamg.smoothed_aggregation_solver(a.to_scipy().copy(), candidates).aspreconditioner()

    def solve(r: np.ndarray, out: np.ndarray) -> np.ndarray:
        with single_threaded:
            out[...] = cycle @ r
        return out

    return solve


def hierarchy(a: Csr, candidates: np.ndarray | None) -> tuple[list[Level], Csr]:
    """The levels, and the inverse of the matrix below the last."""
    levels: list[Level] = []
    with single_threaded:
        if candidates is None:
            candidates = np.ones((a.shape[0], 1), a.data.dtype)
        per_point = _unknowns_of_a_point(candidates)
        while a.shape[0] > max(COARSEST, per_point):
            weights = _weights(a)
            if not levels:
                candidates = _relaxed(a, weights, candidates)
            tentative, candidates = _tentative(a, per_point, candidates)
            smoothing = product(a, tentative)
            smoothing.data[:] *= np.repeat(DAMPING * weights, np.diff(smoothing.indptr))
            prolong = host_algebra.add(tentative, smoothing, -1)
            levels.append(Level(a, weights, prolong, host_algebra.transpose(prolong)))
            a, per_point = product(levels[-1].restrict, product(a, prolong)), candidates.shape[1]
        return levels, _pseudo_inverse(a, len(levels))


def _unknowns_of_a_point(candidates: np.ndarray) -> int:
    """3 or 2 if the candidates include the translations of points with so many unknowns; otherwise 1."""
    sample = candidates[:600].astype(np.float64)
    for count in (3, 2):
        if len(candidates) % count == 0 and candidates.shape[1] >= count:
            along_first = 1.0 * (np.arange(len(sample)) % count == 0)
            if np.allclose(sample @ np.linalg.lstsq(sample, along_first)[0], along_first, atol=1e-3):
                return count
    return 1


def _weights(a: Csr) -> np.ndarray:
    """D⁻¹ over an estimate from above of the largest eigenvalue of D⁻¹A."""
    diagonal = host_algebra.diagonal(a)
    inverse = 1 / np.where(diagonal == 0, np.inf, diagonal)
    sums = Multiplier(a._replace(data=abs(a.data)), by_blocks=False)(np.ones_like(diagonal))
    largest = max(1.0, float(abs(sums * inverse).max()))
    # Gershgorin's bound is about right for a Laplacian's 2, and may be far too high beyond that.
    if largest > 2.01:
        times, root, z = Multiplier(a), np.sqrt(abs(inverse)), probes(diagonal.shape, diagonal.dtype)
        for _ in range(POWER_STEPS):
            z = root * times(root * (z / np.linalg.norm(z)))
        largest = min(largest, POWER_MARGIN * float(np.linalg.norm(z)))
    return inverse / largest


def _relaxed(a: Csr, weights: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The candidates after a few sweeps on A x = 0, which fit them to the boundary."""
    times = Multiplier(a, by_blocks=False)
    for _ in range(CANDIDATE_SWEEPS):
        candidates = candidates - weights[:, None] * times(candidates)
    return candidates


def _point_graph(a: Csr, per_point: int) -> Any:
    graph = a.to_scipy()
    if not a.data.all():
        graph = graph.copy()
        graph.eliminate_zeros()
    if per_point == 1:
        return graph
    blocks = graph.tobsr((per_point, per_point))
    shape = (a.shape[0] // per_point,) * 2
    return scipy.sparse.csr_array((np.ones(len(blocks.indices)), blocks.indices, blocks.indptr), shape=shape)


def _tentative(a: Csr, per_point: int, candidates: np.ndarray) -> tuple[Csr, np.ndarray]:
    """T and the coarse candidates. Where nothing is left to group, T has no columns."""
    groups = pyamg.aggregation.standard_aggregation(_point_graph(a, per_point))[0]
    if not groups.nnz or (per_point >= candidates.shape[1] and groups.shape[1] == groups.shape[0]):
        return storage.empty((a.shape[0], 0), a.data.dtype), candidates[:0]
    dependent = 1000 * float(np.finfo(a.data.dtype).eps)
    tentative, coarse = pyamg.aggregation.fit_candidates(groups, candidates, max(dependent, 1e-10))
    return storage.from_scipy(tentative.tocsr(), a.data.dtype), coarse


def _pseudo_inverse(a: Csr, depth: int) -> Csr:
    """Null vectors are left out. Each level of products has added to the rounding that blurs them."""
    dense = a.to_scipy().toarray().astype(np.float64)
    roots = np.sqrt(abs(dense.diagonal()))
    scale = 1 / np.where(roots == 0, 1, roots)
    values, vectors = np.linalg.eigh(dense * scale * scale[:, None])
    is_kept = abs(values) > min(1e-3, float(np.finfo(a.data.dtype).eps) * 8 * 16**depth)
    vectors = vectors[:, is_kept] * scale[:, None]
    return storage.from_scipy(scipy.sparse.csr_array(vectors / values[is_kept] @ vectors.T), a.data.dtype)

"""Preparing a matrix for pivots that stay inside panels.

A matching of large entries goes to the diagonal for LU, by a permutation of the columns. For LDLT it gives
pairs of unknowns, which are ordered together and share a panel, so that each can be a 2 x 2 pivot.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from sparsefield.linalg.csr.storage import Csr, check_entry_count
from sparsefield.linalg.direct.panel_pivots import PivotedPanels
from sparsefield.linalg.direct.recent_patterns import Analysed, analysed
from sparsefield.linalg.ordering.matching import NONE, largest_product, pairs

# The last matching, and so its analysis, is kept while each of its entries is this share of the largest.
STILL_GOOD = 0.01
# Dual scales can grow along a whole chain of unknowns. Beyond this power of two they do harm.
WIDEST_SCALE = 20


class Matcher:
    """Keeps the matching and the analysis of a solver's latest matrix."""

    def __init__(self, ordering: str, is_symmetric: bool) -> None:
        self._ordering, self._is_symmetric = ordering, is_symmetric
        self._columns = np.empty(0, np.int32)
        self._mates: np.ndarray | None = None
        self._analysed: Analysed | None = None

    def factor(self, matrix: Any) -> MatchedFactor:
        """Of an equilibrated SciPy CSR matrix. LU raises LinAlgError where the pattern makes it singular."""
        columns, *logs = largest_product(matrix)
        if not self._is_symmetric and (columns == NONE).any():
            raise np.linalg.LinAlgError(
                f"the matrix's pattern is singular: row {(columns == NONE).argmax()} depends on the others"
            )
        powers = np.rint([(logs[0] + logs[1]) / 2] * 2 if self._is_symmetric else logs)
        scales = np.exp2(powers.clip(-WIDEST_SCALE, WIDEST_SCALE)).astype(matrix.dtype)
        data = matrix.data * np.repeat(scales[0], np.diff(matrix.indptr)) * scales[1][matrix.indices]
        a = Csr(matrix.shape, matrix.indptr, matrix.indices, data)
        if not self._still_serves(a):
            self._mates = pairs(columns, abs(a.to_scipy().diagonal())) if self._is_symmetric else None
            self._columns = columns
        if self._is_symmetric:
            panels = PivotedPanels(self._analysis(a), data[None], a.to_scipy().diagonal())
            return MatchedFactor(panels, scales, np.arange(len(columns)))
        return MatchedFactor(self._lu(a), scales, self._columns)

    def _still_serves(self, a: Csr) -> bool:
        if len(self._columns) != a.shape[0]:
            return False
        is_matched = a.indices == np.repeat(self._columns, np.diff(a.indptr))
        return bool(np.count_nonzero(abs(a.data[is_matched]) >= STILL_GOOD) == a.shape[0])

    def _analysis(self, a: Csr) -> Any:
        self._analysed = analysed(a, self._ordering, self._analysed, self._mates)
        return self._analysed.analysis

    def _lu(self, a: Csr) -> PivotedPanels:
        n = a.shape[0]
        moved = np.argsort(self._columns).astype(np.int32)[a.indices]
        numbers = scipy.sparse.csr_array((np.arange(1, len(moved) + 1), moved, a.indptr), shape=a.shape)
        numbers.sort_indices()
        # Each entry of A + Aᵀ holds two positions in A, plus one: its own and its mirror image's.
        both = numbers + numbers.T * (1 << 32)
        check_entry_count(both.nnz)
        values = np.concatenate([np.zeros(1, a.data.dtype), a.data])
        own, mirror = values[both.data & 0xFFFFFFFF], values[both.data >> 32]
        indptr, indices = both.indptr.astype(np.int32), both.indices.astype(np.int32)
        analysis = self._analysis(Csr(a.shape, indptr, indices, own))
        rank = np.empty(n, np.int32)
        rank[analysis.order] = np.arange(n)
        is_in_lower = np.repeat(rank, np.diff(indptr)) > rank[indices]
        data = np.where([is_in_lower, ~is_in_lower], own, mirror)
        return PivotedPanels(analysis, data, values[numbers.diagonal()])


class MatchedFactor:
    """R A C with its columns taken in the order `columns`, factorized."""

    def __init__(self, panels: PivotedPanels, scales: np.ndarray, columns: np.ndarray) -> None:
        self._panels, self._scales, self._columns = panels, scales, columns
        self.is_perturbed = panels.is_perturbed

    def solve(self, b: np.ndarray, transposed: bool) -> np.ndarray:
        rows, columns = self._scales.reshape(2, len(b), *[1] * (b.ndim - 1))
        if transposed:
            return self._panels.solve((b * columns)[self._columns], True) * rows
        x = np.empty_like(b)
        x[self._columns] = self._panels.solve(b * rows, False)
        return x * columns

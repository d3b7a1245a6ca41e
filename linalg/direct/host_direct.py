"""Choosing a factorization on the CPU, and judging how it went."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.linalg.csr.storage import Csr
from sparsefield.linalg.direct.dense_factor import DenseFactor
from sparsefield.linalg.direct.recent_patterns import Analysed, analysed
from sparsefield.linalg.direct.supernodal import SupernodalFactor
from sparsefield.linalg.direct.symmetric import SignedFactor, not_definite, pin_free_unknowns, unsolved_row
from sparsefield.linalg.direct.symmetry import check_symmetric, mirrored

DENSE_SIDE = 512
DENSE_SHARE = 0.2


def is_dense(a: Csr) -> bool:
    return a.shape[0] <= DENSE_SIDE or len(a.data) >= DENSE_SHARE * a.shape[0] ** 2


class HostDirect:
    """One solver's state between factorizations: the analysis of its latest pattern."""

    def __init__(self, solver_type: str, ordering: str) -> None:
        self._solver_type, self._ordering = solver_type, ordering
        self._analysed: Analysed | None = None

    def analyse(self, a: Csr) -> None:
        """How LU orders a matrix depends on its values, so only LLT and LDLT have work to do here."""
        if self._solver_type != "LU" and not is_dense(a):
            self._analysis(a)

    def _analysis(self, a: Csr) -> Any:
        self._analysed = analysed(a, self._ordering, self._analysed)
        return self._analysed.analysis

    def factorize(self, a: Csr) -> tuple[Any, list[int]]:
        """An object with `solve(b)`, and the pinned unknowns. Raises LinAlgError where there is none."""
        finite = np.isfinite(a.data)
        if not finite.all():
            at = int(finite.argmin())
            raise np.linalg.LinAlgError(
                f"the {a.data.dtype} matrix holds {a.data[at]} at row {a.row_of(at)}, column {a.indices[at]}"
            )
        matrix = a.to_scipy()
        if self._solver_type == "LU":
            return self._lu(matrix, is_dense(a)), []
        factor = self._signed_factor(a, matrix)
        pin_free_unknowns(factor, definite=self._solver_type == "LLT")
        row = unsolved_row(factor, matrix)
        if row is None:
            return factor, sorted(factor.order[factor.signs == 0].tolist())
        if self._solver_type == "LLT":
            raise not_definite(row)
        # This indefinite matrix cannot do without pivoting.
        del factor
        return self._lu(mirrored(matrix), is_dense(a)), []

    def _signed_factor(self, a: Csr, matrix: Any) -> SignedFactor:
        if is_dense(a):
            dense = matrix.toarray()
            if not (dense == dense.T).all():
                check_symmetric(matrix, dense.diagonal())
            return DenseFactor(dense)
        diagonal = matrix.diagonal()
        check_symmetric(matrix, diagonal)
        return SupernodalFactor(a, diagonal, self._analysis(a))

    def _lu(self, matrix: Any, dense: bool) -> Any:
        from sparsefield.linalg.direct.lu import LUFactor

        return LUFactor(matrix, self._ordering, dense)

"""What a signed factorization says about its matrix: definite, semi-definite or neither.

The pivot of column j is vᵀAv for v = L⁻ᵀe_j, scaled to v_j = 1, and rounding blurs it by about
eps·Σ v_i²|a_ii|. That sum can be a million times a_jj, so no fixed threshold tells the null pivot
of a large Neumann problem from a small honest one. It is estimated for all columns at once, as the
mean square of L⁻¹z over a few random z with variances |a_ii|.
"""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from sparsefield.linalg.direct.probes import probes
from sparsefield.linalg.direct.symmetry import mirrored

PROBES = 8
# A pivot within this many blurs of zero is null. A negative one has less claim to be honest.
NULL_IF_POSITIVE, NULL_IF_NEGATIVE = 2, 16
CLEAR = 8  # a positive pivot of more blurs than this has a correct digit
STABLE = 256  # the backward error, in units of eps, up to which an indefinite factor is kept


class SignedFactor(Protocol):
    """P A Pᵀ = L S Lᵀ, where S holds 1, -1, or 0 for a pinned unknown. Arrays are in the factor's order."""

    order: np.ndarray
    diagonal: np.ndarray
    signs: np.ndarray

    def pin(self, columns: np.ndarray) -> None:
        """Hold these unknowns at zero and drop their equations."""

    def release(self, columns: np.ndarray) -> None:
        """Undo `pin`."""

    def forward(self, b: np.ndarray) -> np.ndarray:
        """L⁻¹ b for a 2-D array, which it may overwrite."""

    def solve(self, b: np.ndarray) -> np.ndarray:
        """A⁻¹ b, in the matrix's own order."""


def blurs(factor: SignedFactor, eps: float) -> np.ndarray:
    """How far relative errors of `eps` could move each pivot, as a multiple of it."""
    z = probes((len(factor.signs), PROBES), factor.signs.dtype)
    z *= (abs(factor.diagonal) ** 0.5)[:, None]
    with np.errstate(all="ignore"):
        y = factor.forward(z)
        return np.einsum("ij,ij->i", y, y) * (eps / PROBES)


def clear_signs(factor: SignedFactor) -> np.ndarray:
    """The factor's signs, with 0 for each that its own rounding leaves in doubt."""
    limits = np.where(factor.signs > 0, 1 / CLEAR, 1 / NULL_IF_NEGATIVE)
    return factor.signs * (blurs(factor, float(np.finfo(factor.signs.dtype).eps)) < limits)


def pin_free_unknowns(factor: SignedFactor, definite: bool, eps: float) -> None:
    """Pin the null pivots. Where the matrix is to be `definite`, raise at an honest negative one."""
    while True:
        limits = np.where(factor.signs > 0, 1 / NULL_IF_POSITIVE, 1 / NULL_IF_NEGATIVE)
        null = np.flatnonzero((blurs(factor, eps) > limits) & (factor.signs != 0))
        if definite:
            # What follows a null pivot is judged again once that is pinned.
            negative = np.flatnonzero(factor.signs[: null[0] if len(null) else None] < 0)
            if len(negative):
                raise NotDefinite(factor.order[negative[0]])
        if not len(null):
            return
        factor.pin(null)


def unsolved_row(factor: SignedFactor, matrix: Any, eps: float) -> int | None:
    """A row in which the factor fails to solve a consistent system, if there is one.

    Only a factor with a negative or a pinned pivot can have one: elimination without pivoting may have
    been unstable, or a pivot may have vanished while the rest of its column did not. `eps` is that of
    the matrix's entries.
    """
    if (factor.signs == 1).all():
        return None
    full, n, dtype = mirrored(matrix), len(factor.signs), factor.signs.dtype
    scale = np.sqrt(abs(full.diagonal()))
    z = probes((n, PROBES // 2), dtype) / np.where(scale > 0, scale, 1)[:, None]
    b = full @ z
    limit = np.full(n, STABLE * eps if (factor.signs < 0).any() else np.inf)
    limit[factor.order[factor.signs == 0]] = min(0.05, (eps * n) ** 0.5)
    with np.errstate(all="ignore"):
        x = factor.solve(b)
        size = abs(full) @ (abs(x) + abs(z)).max(axis=1)
        error = abs(full @ x - b).max(axis=1) / np.where(size > 0, size, 1)
    failing = np.flatnonzero(~(error <= limit))
    return int(failing[0]) if len(failing) else None


class NotDefinite(np.linalg.LinAlgError):
    def __init__(self, row: int) -> None:
        super().__init__(f'the matrix is not positive definite at row {row}; use solver_type="LDLT" or "LU"')

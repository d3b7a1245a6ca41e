"""Jacobi iterations for 3x3 matrices whose largest entry is about 1.

Each step rotates the first two of three axes and then renames the axes cyclically. Three steps make a sweep,
yet the emitted loop holds one rotation, and the basis stays right-handed. It ends once three steps in a row
have found nothing to rotate.
"""

from __future__ import annotations

from typing import Any

from sparsefield.frontend.func import func
from sparsefield.values.functions import rsqrt, select, sqrt, zero
from sparsefield.values.matrix import Vector

# Convergence is quadratic and takes under 20 steps. The cap only guarantees an end.
MAX_STEPS = 45


def rotation(first: Any, second: Any, coupling: Any) -> tuple[Any, Any]:
    """(c, s) of the smallest rotation [[c, s], [-s, c]] that diagonalises a symmetric 2x2 matrix.

    The matrix is [[first, coupling], [coupling, second]], and must not be a multiple of the identity.
    """
    gap, twice = second - first, 2 * coupling
    x, y = abs(gap) + sqrt(gap * gap + twice * twice), select(gap < 0, -twice, twice)
    scale = rsqrt(x * x + y * y)
    return x * scale, y * scale


def rotated(a: Any, b: Any, c: Any, s: Any) -> tuple[Any, Any]:
    return c * a - s * b, s * a + c * b


@func
def orthogonalise(columns: Any, basis: Any, eps: Any) -> Any:
    """The columns of A V and of V, for a rotation V that makes the former orthogonal (one-sided Jacobi)."""
    b0, b1, b2 = columns
    v0, v1, v2 = basis
    floor = (eps * eps) * (eps * eps)
    settled, steps = 0, 0
    while settled < 3 and steps < MAX_STEPS:
        first, second, coupling = b0.norm_sqr(), b1.norm_sqr(), b0.dot(b1)
        settled, steps = settled + 1, steps + 1
        if coupling * coupling > 4 * eps * eps * first * second + floor:
            c, s = rotation(first, second, coupling)
            b0, b1 = rotated(b0, b1, c, s)
            v0, v1 = rotated(v0, v1, c, s)
            # This pair is checked again: cancellation can leave a short column askew.
            settled = 0
        b0, b1, b2, v0, v1, v2 = b1, b2, b0, v1, v2, v0
    return (b0, b1, b2), (v0, v1, v2)


@func
def diagonalise(diagonal: Any, couplings: Any, basis: Any, eps: Any) -> Any:
    """The eigenvalues and eigenvectors of a symmetric matrix; `couplings` is (a01, a12, a20)."""
    d0, d1, d2 = diagonal
    a01, a12, a20 = couplings
    v0, v1, v2 = basis
    nothing = zero(a01)
    settled, steps = 0, 0
    while settled < 3 and steps < MAX_STEPS:
        settled, steps = settled + 1, steps + 1
        if 16 * abs(a01) > eps:
            c, s = rotation(d0, d1, a01)
            shift = a01 * s / c
            d0, d1, a01 = d0 - shift, d1 + shift, nothing
            a20, a12 = rotated(a20, a12, c, s)
            v0, v1 = rotated(v0, v1, c, s)
            settled = 1
        d0, d1, d2, a01, a12, a20, v0, v1, v2 = d1, d2, d0, a12, a20, a01, v1, v2, v0
    return Vector([d0, d1, d2]), (v0, v1, v2)

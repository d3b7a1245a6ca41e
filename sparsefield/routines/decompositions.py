"""Factorizations of small matrices.

Each scales its input to a largest entry of 1, so that squares neither overflow nor vanish. In a kernel they
compute in `dt`, by default the wider of the matrix's type and `default_fp`. In Python they compute in f64.
A NaN or an infinity anywhere in the input makes the results NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparsefield.dtypes import DataType, f64, promote
from sparsefield.routines import jacobi, tridiagonal
from sparsefield.values import algebra
from sparsefield.values.functions import cast, max, rsqrt, select, sqrt
from sparsefield.values.indexing import describe
from sparsefield.values.labels import factors_of
from sparsefield.values.matrix import Matrix, Vector, as_matrix
from sparsefield.values.scalar import dtype_of, resolve, tracing

__all__ = ["eig", "make_spd", "polar_decompose", "solve", "svd", "sym_eig"]

_SYMMETRIC_SIZES = range(1, 25)


def svd(A: Any, dt: Any = None) -> tuple[Matrix, Matrix, Matrix]:
    """(U, S, V) with A = U @ S @ V.transpose() and S diagonal, in descending order of size.

    V is a rotation. In 3D so is U, and S[2, 2] has the sign of det A. In 2D S is never negative, and U is a
    reflection where det A is.
    """
    unit, scale, dtype = _scaled(A, dt, "svd")
    U, sigma, V = (_svd2 if unit.n == 2 else _svd3)(unit, dtype)
    n, zero = unit.n, cast(0, dtype)
    S = Matrix.of([sigma[i] * scale if i == j else zero for i in range(n) for j in range(n)], unit.shape)
    return factors_of("svd", as_matrix(A), U, S, _nan_with(scale, V))


def polar_decompose(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """(R, S) with A = R @ S and S symmetric. R is a rotation, or in 2D a reflection where det A < 0."""
    unit, scale, dtype = _scaled(A, dt, "polar_decompose")
    if unit.n == 2:
        R = _orthogonal_factor(unit, dtype)
    else:
        U, _, V = _svd3(unit, dtype)
        R = U @ V.transpose()
    S = R.transpose() @ unit
    return factors_of("polar", as_matrix(A), R, _symmetric(unit.n, lambda i, j: S[i, j] * scale))


def sym_eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The eigenvalues of a symmetric matrix of up to 24x24, and a column for each.

    They descend for a 2x2 matrix, as in Taichi, and ascend for all others.
    """
    matrix = _square(A, "sym_eig", _SYMMETRIC_SIZES)
    if matrix.n not in (2, 3):
        return factors_of("sym_eig", matrix, *_large_eig(matrix, _working_type(list(matrix.entries), dt)))
    S, scale, dtype = _scaled(matrix, dt, "sym_eig")
    if S.n == 2:
        values, V = _diagonalise2(S, dtype)
        coupling = select(S[0, 1] < 0, -1, 1)
        vectors = [select(V[1, j] * coupling < 0, -V[:, j], V[:, j]) for j in range(2)]
    else:
        diagonal, couplings = Vector([S[0, 0], S[1, 1], S[2, 2]]), Vector([S[0, 1], S[1, 2], S[0, 2]])
        values, vectors = jacobi.diagonalise(diagonal, couplings, _basis(dtype), _epsilon(dtype))
        negated, vectors = _sort(list(-values), vectors)
        values = -Vector(negated)
    return factors_of("sym_eig", matrix, values * scale, _nan_with(scale, Matrix.cols(vectors)))


def make_spd(H: Any, dt: Any = None) -> Matrix:
    """The positive semi-definite matrix that is nearest to `H`, which is symmetric and at most 24x24.

    Negative eigenvalues become 0. A matrix that has none is returned as it is.
    """
    matrix = _square(H, "make_spd", _SYMMETRIC_SIZES)
    n, rows = matrix.n, matrix.cast(_working_type(list(matrix.entries), dt)).to_list()
    mean = _symmetric(
        n, lambda i, j: rows[i][j] if rows[i][j] is rows[j][i] else rows[i][j] * 0.5 + rows[j][i] * 0.5
    )
    if n > 3 and tracing():
        table = tridiagonal.Table.of(mean.entries, n)
        tridiagonal.drop_negative(table, *[part.entries for part in sym_eig(mean, dt)])
        return _symmetric(n, lambda i, j: table[i * n + j])
    values, V = sym_eig(mean, dt)
    nearest = Matrix.rows([row * select(values < 0, 0, values) for row in V]) @ V.transpose()
    return _symmetric(n, lambda i, j: select(values.min() >= 0, mean[i, j], nearest[i, j]))


def eig(A: Any, dt: Any = None) -> tuple[Matrix, Matrix]:
    """The eigenvalues and unit eigenvectors of a real 2x2 matrix.

    Each row of the first result is a value, (real, imaginary); the larger comes first. Each column of the
    second is its vector, (x real, x imaginary, y real, y imaginary).
    """
    unit, scale, dtype = _scaled(A, dt, "eig", sizes=(2,))
    a, b, c, d = unit.entries
    mean, half, zero = (a + d) / 2, (a - d) / 2, cast(0, dtype)
    discriminant = half * half + b * c
    real, root = discriminant >= 0, sqrt(abs(discriminant))
    values, vectors = [], []
    for sign in (1, -1):
        r = sign * root
        values.append(select(real, Vector([mean + r, zero]), Vector([mean, r])) * scale)
        # (r + half, c) and (b, r - half) are both eigenvectors. One of the two sums is free of cancellation.
        p, q = r + half, r - half
        x, y = select(abs(p) >= abs(q), Vector([p, c]), Vector([b, q]) * select(c * q < 0, -1, 1))
        vector = select(real, Vector([x, zero, y, zero]), Vector([half, r, c, zero]))
        fallback = select((b == 0) & (sign < 0), Vector.unit(4, 2, dtype), Vector.unit(4, 0, dtype))
        vectors.append(_direction(vector, fallback, cast(np.finfo(dtype.dtype).tiny, dtype)))
    return Matrix.rows(values), _nan_with(scale, Matrix.cols(vectors))


def solve(A: Any, b: Any, dt: Any = None) -> Matrix:
    """The x of A @ x = b, by elimination with partial pivoting. A singular A gives infinities or NaN."""
    matrix, right = _square(A, "solve", (1, 2, 3, 4)), as_matrix(b)
    if right.shape != (matrix.n,):
        raise TypeError(
            f"solve with {describe(matrix.shape)} takes a {matrix.n}-vector, not {describe(right.shape)}"
        )
    dtype = _working_type([*matrix.entries, *right.entries], dt)
    matrix, right = matrix.cast(dtype), right.cast(dtype)
    rows = zip(matrix.to_list(), right + (_zero_if_finite(matrix) + _zero_if_finite(right)), strict=True)
    return Vector(algebra.eliminate([[*row, last] for row, last in rows]))


def _square(A: Any, operation: str, sizes: Sequence[int]) -> Matrix:
    matrix = as_matrix(A)
    if matrix.shape not in [(n, n) for n in sizes]:
        allowed = "a " + " or ".join(f"{n}x{n}" for n in sizes) + " matrix"
        allowed = f"a square matrix of up to {sizes[-1]}x{sizes[-1]}" if len(sizes) > 4 else allowed
        raise TypeError(f"{operation} takes {allowed}, not {describe(matrix.shape)}")
    return Matrix.of(matrix.values_read(), matrix.shape)


def _symmetric(n: int, entry: Callable[[int, int], Any]) -> Matrix:
    """`entry` is asked only for the upper triangle."""
    upper = {(i, j): entry(i, j) for i in range(n) for j in range(i, n)}
    return Matrix.of([upper[(i, j) if i < j else (j, i)] for i in range(n) for j in range(n)], (n, n))


def _large_eig(A: Matrix, dtype: DataType) -> tuple[Matrix, Matrix]:
    n, rows = A.n, A.cast(dtype).to_list()
    if not tracing():
        if not np.isfinite(rows).all():
            return Vector([np.nan] * n), Matrix(np.full((n, n), np.nan))
        found = np.linalg.eigh(rows, UPLO="U")
        return Vector(found[0]), Matrix(found[1])
    values, vectors = tridiagonal.diagonalise(_symmetric(n, lambda i, j: rows[i][j]).entries, n)
    return Vector(values), Matrix.of(vectors, (n, n))


def _working_type(entries: list[Any], dt: Any) -> DataType:
    dtype = functools.reduce(promote, map(dtype_of, entries), resolve(float)) if dt is None else resolve(dt)
    if not dtype.is_float:
        raise TypeError(f"dt must be f32 or f64, not {dtype}")
    return dtype if tracing() else f64


def _scaled(A: Any, dt: Any, operation: str, sizes: tuple[int, ...] = (2, 3)) -> tuple[Matrix, Any, DataType]:
    matrix = _square(A, operation, sizes)
    dtype = _working_type(list(matrix.entries), dt)
    matrix = matrix.cast(dtype)
    scale = max(abs(matrix).max(), cast(np.finfo(dtype.dtype).tiny, dtype)) + _zero_if_finite(matrix)
    return matrix * (1 / scale), scale, dtype


def _zero_if_finite(matrix: Matrix) -> Any:
    """And NaN otherwise. Comparisons and maxima alone would let a NaN drop out."""
    return (matrix * 0).sum()


def _nan_with(scale: Any, matrix: Matrix) -> Matrix:
    return matrix * (scale * 0 + 1)  # type: ignore[no-any-return]


def _epsilon(dtype: DataType) -> Any:
    return cast(np.finfo(dtype.dtype).eps, dtype)


def _basis(dtype: DataType) -> tuple[Matrix, ...]:
    return tuple(Matrix.identity(dtype, 3))


def _direction(vector: Matrix, fallback: Matrix, least_square: Any) -> Matrix:
    """`vector` at unit length, or the unit vector `fallback` where it is too short to have a direction."""
    square = vector.norm_sqr()
    return select(square <= least_square, fallback, vector * rsqrt(max(square, least_square)))


def _orthogonal_factor(A: Matrix, dtype: DataType) -> Matrix:
    a, b, c, d = A.entries
    sign = select(a * d < b * c, -1, 1)
    x, y = _direction(Vector([a + sign * d, c - sign * b]), Vector.unit(2, 0, dtype), _epsilon(dtype) ** 2)
    return Matrix.of([x, -sign * y, y, sign * x], (2, 2))


def _diagonalise2(S: Matrix, dtype: DataType) -> tuple[Matrix, Matrix]:
    """The eigenvalues of a symmetric 2x2 matrix in descending order, and the rotation to its eigenvectors."""
    first, coupling, _, second = S.entries
    # Where the coupling is negligible, a made-up gap yields the identity and keeps 0 / 0 away.
    negligible = abs(coupling) <= _epsilon(dtype) ** 2
    c, s = jacobi.rotation(first, select(negligible, first + 1, second), select(negligible, 0, coupling))
    shift = coupling * s / c
    first, second = first - shift, second + shift
    swap = first < second
    c, s = select(swap, -s, c), select(swap, c, s)
    return select(swap, Vector([second, first]), Vector([first, second])), Matrix.of([c, s, -s, c], (2, 2))


def _svd2(A: Matrix, dtype: DataType) -> tuple[Matrix, Matrix, Matrix]:
    R = _orthogonal_factor(A, dtype)
    sigma, V = _diagonalise2(R.transpose() @ A, dtype)
    return R @ V, abs(sigma), V


def _svd3(A: Matrix, dtype: DataType) -> tuple[Matrix, Matrix, Matrix]:
    eps, basis = _epsilon(dtype), _basis(dtype)
    columns, vectors = jacobi.orthogonalise(tuple(A.transpose()), basis, eps)
    squares, (b0, b1, b2), vectors = _sort([column.norm_sqr() for column in columns], columns, vectors)
    u0 = _direction(b0, basis[0], eps * eps)
    # With rank 1 or 0 any second axis will do.
    x, y, z = u0
    across = select(abs(x) > abs(z), Vector([-y, x, 0]), Vector([0, z, -y])).normalized()
    u1 = _direction(b1, across, eps * eps)
    u2 = u0.cross(u1)
    middle, last = sqrt(squares[1]), u2.dot(b2)
    last = select(last > middle, middle, select(last < -middle, -middle, last))
    return Matrix.cols([u0, u1, u2]), Vector([sqrt(squares[0]), middle, last]), Matrix.cols(vectors)


def _sort(keys: list[Any], *bases: Any) -> tuple[Any, ...]:
    """Three keys in descending order, and each basis in step. A swap negates a vector to keep handedness."""
    ordered = [list(basis) for basis in bases]
    for i, j in ((0, 1), (0, 2), (1, 2)):
        swap = keys[i] < keys[j]
        keys[i], keys[j] = select(swap, keys[j], keys[i]), select(swap, keys[i], keys[j])
        for basis in ordered:
            basis[i], basis[j] = select(swap, basis[j], basis[i]), select(swap, -basis[i], basis[j])
    return keys, *ordered

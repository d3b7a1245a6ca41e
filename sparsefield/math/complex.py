"""Complex arithmetic on 2-vectors (real, imaginary)."""

from __future__ import annotations

from typing import Any

from sparsefield.values.functions import atan2, cos, exp, log, pow, select, sin, sqrt
from sparsefield.values.indexing import describe
from sparsefield.values.matrix import Matrix, Vector


def _parts(z: Any) -> list[Any]:
    vector = Vector(z) * 1.0
    if vector.shape != (2,):
        raise TypeError(f"a complex number is a 2-vector (real, imaginary), not {describe(vector.shape)}")
    return vector.entries


def _polar(radius: Any, angle: Any) -> Matrix:
    return Vector([radius * cos(angle), radius * sin(angle)])


def cconj(z: Any) -> Matrix:
    """The conjugate. A complex number is a 2-vector, (real, imaginary)."""
    x, y = _parts(z)
    return Vector([x, -y])


def cmul(z1: Any, z2: Any) -> Matrix:
    """The complex product."""
    (a, b), (c, d) = _parts(z1), _parts(z2)
    return Vector([a * c - b * d, a * d + b * c])


def cinv(z: Any) -> Matrix:
    """The complex reciprocal 1 / z."""
    conjugate = cconj(z)
    return conjugate / conjugate.norm_sqr()


def cdiv(z1: Any, z2: Any) -> Matrix:
    """The complex quotient z1 / z2."""
    conjugate = cconj(z2)
    return cmul(z1, conjugate) / conjugate.norm_sqr()


def cexp(z: Any) -> Matrix:
    """e to the complex power `z`."""
    x, y = _parts(z)
    return _polar(exp(x), y)


def clog(z: Any) -> Matrix:
    """The principal logarithm: its imaginary part is from -pi to pi."""
    x, y = _parts(z)
    return Vector([log(x * x + y * y) / 2, atan2(y, x)])


def cpow(z: Any, n: Any) -> Matrix:
    """`z` to the real power `n`. Zero gives zero for every `n`."""
    x, y = _parts(z)
    square = x * x + y * y
    return select(square == 0, 0, _polar(pow(square, n / 2), atan2(y, x) * n))


def csqrt(z: Any) -> Matrix:
    """The square root whose real part is not negative."""
    x, y = _parts(z)
    return _polar(sqrt(sqrt(x * x + y * y)), atan2(y, x) / 2)

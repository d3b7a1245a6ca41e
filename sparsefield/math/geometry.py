"""Functions of vectors, and transformation matrices."""

from __future__ import annotations

from typing import Any

from sparsefield.values.functions import cos, max, select, sin, sqrt
from sparsefield.values.indexing import describe
from sparsefield.values.matrix import Matrix, Vector, as_matrix


def dot(x: Any, y: Any) -> Any:
    """The dot product of two vectors."""
    return as_matrix(x).dot(y)


def cross(x: Any, y: Any) -> Any:
    """x.cross(y)."""
    return as_matrix(x).cross(y)


def length(x: Any) -> Any:
    """The Euclidean length of a vector."""
    return as_matrix(x).norm()


def distance(x: Any, y: Any) -> Any:
    """The Euclidean distance between two points."""
    return (as_matrix(x) - y).norm()


def normalize(v: Any) -> Matrix:
    """A vector divided by its length."""
    return as_matrix(v).normalized()


def determinant(m: Any) -> Any:
    """The determinant of a matrix of up to 4x4."""
    return as_matrix(m).determinant()


def inverse(mat: Any) -> Matrix:
    """The inverse of a matrix of up to 4x4."""
    return as_matrix(mat).inverse()


def reflect(x: Any, n: Any) -> Matrix:
    """The direction `x` after it bounces off a surface with unit normal `n`."""
    incident, normal = Vector(x), Vector(n)
    return incident - 2.0 * incident.dot(normal) * normal


def refract(x: Any, n: Any, eta: Any) -> Matrix:
    """The unit direction `x` after it crosses a surface with unit normal `n`; zero if it cannot cross.

    `eta` is the refractive index of the medium left over that of the medium entered.
    """
    incident, normal = Vector(x), Vector(n)
    cosine = incident.dot(normal)
    square = 1.0 - eta * eta * (1.0 - cosine * cosine)
    return select(square < 0, 0, eta * incident - (eta * cosine + sqrt(max(square, 0))) * normal)


def vdir(ang: Any) -> Matrix:
    """The unit 2-vector at `ang` radians from the x axis."""
    return Vector([cos(ang), sin(ang)])


def eye(n: int) -> Matrix:
    """The n x n identity, of the default float type."""
    return Matrix.identity(float, n)


def rotation2d(ang: Any) -> Matrix:
    """The 2x2 anticlockwise rotation by `ang` radians."""
    return Matrix.rotation2d(ang)


def _homogeneous(linear: list[list[Any]], shift: tuple[Any, Any, Any] = (0, 0, 0)) -> Matrix:
    return Matrix([*([*row, last] for row, last in zip(linear, shift, strict=True)), [0.0, 0.0, 0.0, 1.0]])


def translate(dx: Any, dy: Any, dz: Any) -> Matrix:
    """The 4x4 translation, which acts on columns: `translate(...) @ point`."""
    return _homogeneous([[1, 0, 0], [0, 1, 0], [0, 0, 1]], (dx, dy, dz))


def scale(sx: Any, sy: Any, sz: Any) -> Matrix:
    """The 4x4 scaling along the axes."""
    return _homogeneous([[sx, 0, 0], [0, sy, 0], [0, 0, sz]])


def rot_by_axis(axis: Any, ang: Any) -> Matrix:
    """The 4x4 right-handed rotation about `axis`, which acts on rows: `point @ rot_by_axis(...)`."""
    unit, c, s = normalize(axis), cos(ang), sin(ang)
    if unit.shape != (3,):
        raise TypeError(f"the axis of a rotation is a 3-vector, not {describe(unit.shape)}")
    x, y, z = unit * s
    turn = Matrix([[c, z, -y], [-z, c, x], [y, -x, c]])
    return _homogeneous((turn + ((1 - c) * unit).outer_product(unit)).to_list())


def rot_yaw_pitch_roll(yaw: Any, pitch: Any, roll: Any) -> Matrix:
    """The 4x4 rotation by `roll` about z, then `pitch` about x, then `yaw` about y. It acts on rows."""
    (cy, sy), (cp, sp), (cr, sr) = vdir(yaw), vdir(pitch), vdir(roll)
    right, up, ahead = Vector([cy, 0, -sy]), Vector([sp * sy, cp, sp * cy]), [cp * sy, -sp, cp * cy]
    return _homogeneous([(cr * right + sr * up).to_list(), (cr * up - sr * right).to_list(), ahead])


def rotation3d(ang_x: Any, ang_y: Any, ang_z: Any) -> Matrix:
    """rot_yaw_pitch_roll(ang_z, ang_x, ang_y)."""
    return rot_yaw_pitch_roll(ang_z, ang_x, ang_y)

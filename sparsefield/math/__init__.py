"""GLSL-style helpers for kernels and for Python. Functions of scalars work entry by entry on vectors."""

from importlib import import_module as _import_module
from math import e, inf, nan, pi
from typing import Any as _Any

from sparsefield.math.common import (
    clamp,
    clz,
    degrees,
    fract,
    isinf,
    isnan,
    log2,
    mix,
    mod,
    popcnt,
    radians,
    sign,
    smoothstep,
    step,
)
from sparsefield.math.complex import cconj, cdiv, cexp, cinv, clog, cmul, cpow, csqrt
from sparsefield.math.geometry import (
    cross,
    determinant,
    distance,
    dot,
    eye,
    inverse,
    length,
    normalize,
    reflect,
    refract,
    rot_by_axis,
    rot_yaw_pitch_roll,
    rotation2d,
    rotation3d,
    scale,
    translate,
    vdir,
)
from sparsefield.values.functions import (
    acos,
    asin,
    atan2,
    ceil,
    cos,
    exp,
    floor,
    log,
    max,
    min,
    pow,
    round,
    sin,
    sqrt,
    tan,
    tanh,
)
from sparsefield.values.types import matrix as _matrix
from sparsefield.values.types import unsigned as _unsigned
from sparsefield.values.types import vector as _vector

vec2, vec3, vec4 = (_vector(n, float) for n in (2, 3, 4))
ivec2, ivec3, ivec4 = (_vector(n, int) for n in (2, 3, 4))
uvec2, uvec3, uvec4 = (_vector(n, _unsigned) for n in (2, 3, 4))
mat2, mat3, mat4 = (_matrix(n, n, float) for n in (2, 3, 4))

__all__ = [
    "acos", "asin", "atan2", "cconj", "cdiv", "ceil", "cexp", "cinv", "clamp", "clog", "clz", "cmul", "cos",
    "cpow", "cross", "csqrt", "degrees", "determinant", "distance", "dot", "e", "exp", "eye", "floor",
    "fract", "inf", "inverse", "isinf", "isnan", "ivec2", "ivec3", "ivec4", "length", "log", "log2", "mat2",
    "mat3", "mat4", "max", "min", "mix", "mod", "nan", "normalize", "pi", "popcnt", "pow", "radians",
    "reflect", "refract", "rot_by_axis", "rot_yaw_pitch_roll", "rotation2d", "rotation3d", "round", "scale",
    "sign", "sin", "smoothstep", "sqrt", "step", "tan", "tanh", "translate", "uvec2", "uvec3", "uvec4",
    "vdir", "vec2", "vec3", "vec4",
]  # fmt: skip


def __getattr__(name: str) -> _Any:
    if name == "mathimpl":
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

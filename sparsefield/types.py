"""Types for annotations, fields and arrays: `sf.types`."""

import sys as _sys
import typing as _typing
from typing import Any as _Any

from sparsefield.dtypes import DataType as _DataType
from sparsefield.errors import stand_in as _stand_in
from sparsefield.frontend.argument_packs import argpack
from sparsefield.frontend.markers import ArrayAnnotation as ndarray
from sparsefield.frontend.markers import BuilderAnnotation as sparse_matrix_builder
from sparsefield.frontend.markers import template
from sparsefield.frontend.real_func import ref
from sparsefield.values.types import MatrixType as _MatrixType
from sparsefield.values.types import as_element_type as _as_element_type
from sparsefield.values.types import matrix, struct, vector

if _typing.TYPE_CHECKING:
    # To a type checker each is the Python type of its values, so that it can annotate a kernel's parameter.
    from builtins import (  # isort: skip
        bool as u1, bool as uint1,
        float as f16, float as f32, float as f64, float as float16, float as float32, float as float64,
        int as i8, int as i16, int as i32, int as i64, int as int8, int as int16, int as int32, int as int64,
        int as u8, int as u16, int as u32, int as u64,
        int as uint8, int as uint16, int as uint32, int as uint64,
    )  # fmt: skip
else:
    from sparsefield.dtypes import f16, f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64

    int8, int16, int32, int64, float16, float32, float64 = i8, i16, i32, i64, f16, f32, f64
    uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64

__all__ = [
    "argpack", "f16", "f32", "f64", "float16", "float32", "float64", "i8", "i16", "i32", "i64", "int8",
    "int16", "int32", "int64", "is_integral", "is_real", "is_signed", "is_tensor", "matrix", "ndarray", "ref",
    "sparse_matrix_builder", "struct", "template", "u1", "u8", "u16", "u32", "u64", "uint1", "uint8",
    "uint16", "uint32", "uint64", "vector", "NdarrayType", "Template", "integer_types", "real_types",
]  # fmt: skip

# Names under which Taichi keeps these in modules of their own.
_SUBMODULES = ("annotations", "compound_types", "ndarray_type", "primitive_types", "texture_type", "utils")
NdarrayType, Template = ndarray, template
integer_types, real_types = [i8, i16, i32, i64, u1, u8, u16, u32, u64, int, bool], [f16, f32, f64, float]

_NOT_OFFERED = {
    "quantised types; use f16 or small integers": "quant",
    "textures; use a field or an ndarray": "texture rw_texture",
}


def is_integral(dtype: _Any) -> bool:
    """Whether this is an integer type."""
    return isinstance(kind := _as_element_type(dtype), _DataType) and not kind.is_float


def is_real(dtype: _Any) -> bool:
    """Whether this is a float type."""
    return isinstance(kind := _as_element_type(dtype), _DataType) and kind.is_float


def is_signed(dtype: _Any) -> bool:
    """Whether this is a scalar type that holds negative numbers."""
    return isinstance(kind := _as_element_type(dtype), _DataType) and (kind.is_signed or kind.is_float)


def is_tensor(dtype: _Any) -> bool:
    """Whether this is a vector or matrix type."""
    return isinstance(_as_element_type(dtype), _MatrixType)


# A type checker would take every misspelt name for one of these.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _Any:
        return _sys.modules[__name__] if name in _SUBMODULES else _stand_in(__name__, name, _NOT_OFFERED)

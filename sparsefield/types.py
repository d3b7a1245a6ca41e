"""Types for annotations, fields and arrays: `sf.types`."""

from typing import Any as _Any

from sparsefield.dtypes import f32, f64, i8, i16, i32, i64, u1, u8, u16, u32, u64
from sparsefield.errors import absent as _absent
from sparsefield.frontend.markers import ArrayAnnotation as ndarray
from sparsefield.frontend.markers import BuilderAnnotation as sparse_matrix_builder
from sparsefield.frontend.markers import template
from sparsefield.values.types import matrix, struct, vector

int8, int16, int32, int64, float32, float64 = i8, i16, i32, i64, f32, f64
uint1, uint8, uint16, uint32, uint64 = u1, u8, u16, u32, u64

__all__ = [
    "f32", "f64", "float32", "float64", "i8", "i16", "i32", "i64", "int8", "int16", "int32", "int64",
    "matrix", "ndarray", "sparse_matrix_builder", "struct", "template", "u1", "u8", "u16", "u32", "u64",
    "uint1", "uint8", "uint16", "uint32", "uint64", "vector",
]  # fmt: skip

_NOT_OFFERED = {
    "quantised or half-precision types": "quant f16 float16",
    "textures": "texture rw_texture",
    "argument packs; pass a struct or a named tuple": "argpack",
    "reference parameters; annotate with sf.template()": "ref",
}


def __getattr__(name: str) -> _Any:
    raise _absent(__name__, name, _NOT_OFFERED)

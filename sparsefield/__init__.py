"""Sparse fields, parallel kernels and sparse solvers for Numba, on the CPU and CUDA."""

from importlib import import_module as _import_module
from typing import Any as _Any

from sparsefield import types
from sparsefield.errors import CapacityError, CompileError, CompileWarning
from sparsefield.errors import absent as _absent
from sparsefield.fields.declare import Layout, field
from sparsefield.fields.field import Field, MatrixField, ScalarField, StructField
from sparsefield.fields.ndarray import Ndarray, ndarray
from sparsefield.fields.nodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from sparsefield.fields.sparsity import (
    activate,
    append,
    deactivate,
    is_active,
    length,
    no_activate,
    rescale_index,
)
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import (
    assume_in_range,
    grouped,
    loop_config,
    ndrange,
    static,
    static_assert,
    static_print,
    template,
)
from sparsefield.frontend.markers import hint as block_local
from sparsefield.routines.decompositions import eig, polar_decompose, solve, svd, sym_eig
from sparsefield.runtime import profiler
from sparsefield.runtime import reloading as _reloading  # noqa: F401
from sparsefield.runtime.kernel import data_oriented, jit
from sparsefield.runtime.lifecycle import init, reset, sync
from sparsefield.settings import current as _current
from sparsefield.types import (
    f32,
    f64,
    float32,
    float64,
    i8,
    i16,
    i32,
    i64,
    int8,
    int16,
    int32,
    int64,
    u1,
    u8,
    u16,
    u32,
    u64,
    uint1,
    uint8,
    uint16,
    uint32,
    uint64,
)  # fmt: skip
from sparsefield.values.functions import (
    abs,
    acos,
    asin,
    atan2,
    atomic_add,
    atomic_and,
    atomic_max,
    atomic_min,
    atomic_mul,
    atomic_or,
    atomic_sub,
    atomic_xor,
    bit_cast,
    bit_shr,
    cast,
    ceil,
    cos,
    exp,
    floor,
    frexp,
    log,
    max,
    min,
    one,
    pow,
    randn,
    random,
    raw_div,
    raw_mod,
    round,
    rsqrt,
    select,
    sin,
    sqrt,
    tan,
    tanh,
    zero,
)  # fmt: skip
from sparsefield.values.matrix import Matrix, Vector
from sparsefield.values.struct import Struct, dataclass

__version__ = "0.1.0"

kernel = jit
pyfunc = func
block_dim = cache_read_only = block_local
cpu = x64 = x86_64 = arm64 = "cpu"
cuda, gpu = "cuda", "gpu"
vulkan, metal, opengl, gles, dx11, dx12, amdgpu = "vulkan metal opengl gles dx11 dx12 amdgpu".split()
# So that `init(log_level=...)` in a ported program gets as far as its warning.
TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = "trace", "debug", "info", "warn", "error", "critical"

i, j, k, l = axes(0), axes(1), axes(2), axes(3)
ij, ik, il, jk, jl, kl = i + j, i + k, i + l, j + k, j + l, k + l
ijk, ijl, ikl, jkl, ijkl = ij + k, ij + l, ik + l, jk + l, ij + kl

__all__ = [
    "CRITICAL", "DEBUG", "ERROR", "INFO", "TRACE", "WARN", "cfg",
    "CapacityError", "CompileError", "CompileWarning", "Field", "FieldsBuilder", "Layout", "Matrix",
    "MatrixField", "Ndarray", "SNode", "ScalarField", "Struct", "StructField", "Vector", "abs", "acos",
    "activate", "append", "arm64", "asin", "assume_in_range", "atan2", "atomic_add", "atomic_and",
    "atomic_max", "atomic_min", "atomic_mul", "atomic_or", "atomic_sub", "atomic_xor", "axes",
    "bit_cast", "bit_shr", "block_dim", "block_local", "cache_read_only", "cast", "ceil", "cos", "cpu",
    "cuda", "data_oriented", "dataclass", "deactivate", "deactivate_all_snodes", "eig", "exp", "f32",
    "f64", "field", "float32", "float64", "floor", "frexp", "func", "gpu", "grouped", "i", "i8", "i16",
    "i32", "i64", "ij", "ijk", "ijkl", "ijl", "ik", "ikl", "il", "init", "int8", "int16", "int32",
    "int64", "is_active", "j", "jit", "jk", "jkl", "jl", "k", "kernel", "kl", "l", "length", "linalg",
    "log", "loop_config", "math", "max", "min", "ndarray", "ndrange", "no_activate", "one",
    "polar_decompose", "pow", "profiler", "pyfunc", "randn", "random", "raw_div", "raw_mod",
    "rescale_index", "reset", "root", "round", "rsqrt", "select", "sin", "solve", "sqrt", "static",
    "static_assert", "static_print", "svd", "sym_eig", "sync", "tan", "tanh", "template", "types", "u1",
    "u8", "u16", "u32", "u64", "uint1", "uint8", "uint16", "uint32", "uint64", "x64", "x86_64", "zero",
]  # fmt: skip

_LAZY = ("ad", "gui", "linalg", "math", "numba_ext", "plot", "tools", "ui")
_LAZY_MEMBERS = {
    "GUI": "gui",
    "hex_to_rgb": "gui",
    "rgb_to_hex": "gui",
    "stop_grad": "ad",
    "njit": "numba_ext",
}
_NOT_OFFERED = {
    "quantised or half-precision types": "BitpackedFields f16 float16 quant",
    "meshes": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "textures": "Texture Format",
    "ahead-of-time modules or graphs": "aot graph",
    "functions that are not inlined; use sf.func or numba.njit": "real_func experimental ref",
    "Taichi's exception classes; catch sf.CompileError or Python's own": "TaichiAssertionError "
    "TaichiCompilationError TaichiNameError TaichiRuntimeError TaichiRuntimeTypeError TaichiSyntaxError "
    "TaichiTypeError",
    "logging": "set_logging_level is_logging_effective",
    "classes for each kind of ndarray; use sf.Ndarray": "ScalarNdarray VectorNdarray MatrixNdarray",
    "this part of Taichi": "simt algorithms sparse argpack ArgPack get_addr global_thread_idx lang extension",
}


def __getattr__(name: str) -> _Any:
    if name in _LAZY:
        return _import_module(f"sparsefield.{name}")
    if name in _LAZY_MEMBERS:
        return getattr(_import_module(f"sparsefield.{_LAZY_MEMBERS[name]}"), name)
    if name == "cfg":
        return _current()
    raise _absent(__name__, name, _NOT_OFFERED)

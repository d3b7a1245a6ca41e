"""Sparse fields, parallel kernels and sparse solvers for Numba, on the CPU and CUDA."""

import os as _os
import typing as _typing
from types import SimpleNamespace as _Namespace
from typing import Any as _Any

# In a clone without symbolic links, `linalg` and `numba_ext` are files. The folders are above.
if _os.path.isfile(_os.path.join(__path__[0], "linalg")):
    __path__.append(_os.path.dirname(__path__[0]))

from sparsefield import types
from sparsefield.errors import CapacityError, CompileError, CompileWarning
from sparsefield.errors import stand_in as _stand_in
from sparsefield.fields.declare import Layout, field
from sparsefield.fields.field import Field, MatrixField, ScalarField, StructField
from sparsefield.fields.ndarray import MatrixNdarray, Ndarray, ScalarNdarray, VectorNdarray, ndarray
from sparsefield.fields.nodes import FieldsBuilder, SNode, axes, deactivate_all_snodes, root
from sparsefield.fields.sampling import sample
from sparsefield.fields.sparsity import (
    activate,
    append,
    deactivate,
    is_active,
    length,
    no_activate,
    rescale_index,
)
from sparsefield.frontend.argument_packs import ArgPack, argpack
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import (
    assume_in_range,
    global_thread_idx,
    grouped,
    loop_config,
    ndrange,
    static,
    static_assert,
    static_print,
    template,
)
from sparsefield.frontend.markers import hint as block_local
from sparsefield.frontend.real_func import real_func, ref
from sparsefield.imports import lazily as _import_module
from sparsefield.routines.decompositions import eig, make_spd, polar_decompose, solve, svd, sym_eig
from sparsefield.runtime import profiler
from sparsefield.runtime import reloading as _reloading  # noqa: F401
from sparsefield.runtime.kernel import data_oriented, jit
from sparsefield.runtime.lifecycle import init, reset, sync
from sparsefield.types import (
    f16,
    f32,
    f64,
    float16,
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
    sparse_matrix_builder,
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

if _typing.TYPE_CHECKING:
    from sparsefield import ad, algorithms, lang, linalg, math, sparse, tools, ui
    from sparsefield import numba_ext as numba_ext
    from sparsefield import plot as plot
    from sparsefield._logging import is_logging_effective, set_logging_level
    from sparsefield.ad import stop_grad
    from sparsefield.fields.addresses import get_addr
    from sparsefield.gui import GUI, hex_to_rgb, rgb_to_hex
    from sparsefield.lang.impl import Options as _Options
    from sparsefield.lang.misc import extension, is_extension_supported
    from sparsefield.numba_ext.lifting.dispatcher import njit as njit
    from sparsefield.restarts import restore, save

    cfg: _Options

__version__ = "0.1.0"

kernel = jit
pyfunc = func
experimental = _Namespace(real_func=real_func)
# Each of Taichi's exceptions is the class that the same mistake raises here.
TaichiCompilationError = TaichiNameError = TaichiSyntaxError = TaichiTypeError = CompileError
TaichiAssertionError, TaichiRuntimeError, TaichiRuntimeTypeError = AssertionError, RuntimeError, TypeError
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
    "ArgPack", "CRITICAL", "CapacityError", "CompileError", "CompileWarning", "DEBUG", "ERROR", "Field",
    "FieldsBuilder", "GUI", "INFO", "Layout", "Matrix", "MatrixField", "MatrixNdarray", "Ndarray", "SNode",
    "ScalarField", "ScalarNdarray", "Struct", "StructField", "TRACE", "TaichiAssertionError",
    "TaichiCompilationError", "TaichiNameError", "TaichiRuntimeError", "TaichiRuntimeTypeError",
    "TaichiSyntaxError", "TaichiTypeError", "Vector", "VectorNdarray", "WARN", "abs", "acos", "activate",
    "ad", "algorithms", "amdgpu", "append", "argpack", "arm64", "asin", "assume_in_range", "atan2",
    "atomic_add", "atomic_and", "atomic_max", "atomic_min", "atomic_mul", "atomic_or", "atomic_sub",
    "atomic_xor", "axes", "bit_cast", "bit_shr", "block_dim", "block_local", "cache_read_only", "cast",
    "ceil", "cfg", "cos", "cpu", "cuda", "data_oriented", "dataclass", "deactivate", "deactivate_all_snodes",
    "dx11", "dx12", "eig", "exp", "experimental", "extension", "f16", "f32", "f64", "field", "float16",
    "float32", "float64", "floor", "frexp", "func", "get_addr", "gles", "global_thread_idx", "gpu", "grouped",
    "hex_to_rgb", "i", "i16", "i32", "i64", "i8", "ij", "ijk", "ijkl", "ijl", "ik", "ikl", "il", "init",
    "int16", "int32", "int64", "int8", "is_active", "is_extension_supported", "is_logging_effective", "j",
    "jit", "jk", "jkl", "jl", "k", "kernel", "kl", "l", "lang", "length", "linalg", "log", "loop_config",
    "make_spd", "math", "max", "metal", "min", "ndarray", "ndrange", "no_activate", "one", "opengl",
    "polar_decompose", "pow", "profiler", "pyfunc", "randn", "random", "raw_div", "raw_mod", "real_func",
    "ref", "rescale_index", "reset", "restore", "rgb_to_hex", "root", "round", "rsqrt", "sample", "save",
    "select", "set_logging_level", "sin", "solve", "sparse", "sparse_matrix_builder", "sqrt", "static",
    "static_assert", "static_print", "stop_grad", "svd", "sym_eig", "sync", "tan", "tanh", "template",
    "tools", "types", "u1", "u16", "u32", "u64", "u8", "ui", "uint1", "uint16", "uint32", "uint64", "uint8",
    "vulkan", "x64", "x86_64", "zero",
]  # fmt: skip

_LAZY = (
    "_lib",
    "_logging",
    "_snode",
    "ad",
    "algorithms",
    "gui",
    "lang",
    "linalg",
    "math",
    "numba_ext",
    "plot",
    "sparse",
    "tools",
    "ui",
)
_LAZY_MEMBERS = {
    name: module
    for module, names in {
        "ad": "stop_grad",
        "fields.addresses": "get_addr",
        "gui": "GUI hex_to_rgb rgb_to_hex",
        "lang.misc": "extension is_extension_supported",
        "_logging": "is_logging_effective set_logging_level",
        "numba_ext": "njit",
        "restarts": "restore save",
    }.items()
    for name in names.split()
}
_NOT_OFFERED = {
    "quantised types; use f16 or small integers": "BitpackedFields quant",
    "meshes; keep the connectivity in integer fields": "Mesh MeshInstance mesh_local mesh_patch_idx",
    "textures; use a field or an ndarray": "Texture Format",
    "ahead-of-time modules or graphs; call the kernels from Python": "aot graph DeviceCapability",
    "warp or block intrinsics; use atomics and fields": "simt",
}


# A type checker would take every misspelt name for one of these.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _Any:
        if name in _LAZY:
            return _import_module(f"sparsefield.{name}")
        if name in _LAZY_MEMBERS:
            member = getattr(_import_module(f"sparsefield.{_LAZY_MEMBERS[name]}"), name)
            if name in __all__:
                globals()[name] = member
            return member
        if name == "cfg":
            return _import_module("sparsefield.lang.impl").current_cfg()
        return _stand_in(__name__, name, _NOT_OFFERED)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY, *_LAZY_MEMBERS})

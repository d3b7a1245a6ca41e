"""The inner modules of Taichi that programs import from. `sf.lang.x` is otherwise `sf.x`."""

import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

from sparsefield.lang import impl, matrix, misc, struct, util
from sparsefield.runtime.kernel import Kernel

__all__ = ["Kernel", "TaichiIndexError", "impl", "matrix", "misc", "struct", "util"]

TaichiIndexError = IndexError
# Taichi's modules that hold no more than this one does.
MERGED = (
    "_ndarray",
    "_ndrange",
    "argpack",
    "enums",
    "exception",
    "field",
    "kernel_impl",
    "ops",
    "runtime_ops",
    "snode",
)


def __getattr__(name: str) -> _Any:
    package = _import_module("sparsefield")
    if name in MERGED:
        return getattr(package, name, _sys.modules[__name__])
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(package, name)

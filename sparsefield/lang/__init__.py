"""The inner modules of Taichi that programs import from. `sf.lang.x` is otherwise `sf.x`."""

from importlib import import_module as _import_module
from typing import Any as _Any

from sparsefield.lang import impl, matrix, misc, struct, util

__all__ = ["impl", "matrix", "misc", "struct", "util"]


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # In Taichi these modules only hold names that the package exports too.
    package = _import_module("sparsefield")
    return package if name in ("exception", "kernel_impl", "ops", "snode") else getattr(package, name)

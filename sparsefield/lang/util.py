"""Converting between our scalar types and NumPy's or PyTorch's."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sparsefield.dtypes import DataType, as_dtype
from sparsefield.values.scalar import tracing as in_taichi_scope

__all__ = [
    "has_pytorch",
    "in_python_scope",
    "in_taichi_scope",
    "to_numpy_type",
    "to_pytorch_type",
    "to_taichi_type",
]


def in_python_scope() -> bool:
    """Whether no kernel is being compiled."""
    return not in_taichi_scope()


def has_pytorch() -> bool:
    """Whether PyTorch is installed."""
    return find_spec("torch") is not None


def to_numpy_type(dt: Any) -> type:
    """NumPy's scalar type for one of ours."""
    return as_dtype(dt).dtype.type  # type: ignore[no-any-return]


def to_pytorch_type(dt: Any) -> Any:
    """PyTorch's dtype for one of ours."""
    return getattr(import_module("torch"), as_dtype(dt).dtype.name)


def to_taichi_type(dt: Any) -> DataType:
    """Our type for one of NumPy's or PyTorch's."""
    is_torch = type(dt).__module__ == "torch"
    return as_dtype(import_module("torch").empty(0, dtype=dt).numpy().dtype if is_torch else dt)

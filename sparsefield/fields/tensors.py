"""Copies to and from PyTorch, which is imported only here."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np


def to_torch(values: Any, device: Any) -> Any:
    if isinstance(values, dict):
        return {name: to_torch(member, device) for name, member in values.items()}
    try:
        torch = import_module("torch")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("to_torch needs PyTorch: pip install 'sparsefield[torch]'") from error
    return torch.from_numpy(values).to(device or "cpu")


def from_torch(given: Any) -> Any:
    """What `from_numpy` takes."""
    if isinstance(given, Mapping):
        return {name: from_torch(member) for name, member in given.items()}
    if isinstance(given, np.ndarray) or not hasattr(given, "detach"):
        raise TypeError(f"from_torch takes a tensor, or a dict of them, not {type(given).__name__}")
    # NumPy has no bfloat16, and every narrow float fits f32.
    is_narrow = given.is_floating_point() and given.element_size() < 4
    return (given.float() if is_narrow else given).numpy(force=True)

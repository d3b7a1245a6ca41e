"""What a program may ask about the target."""

from __future__ import annotations

from enum import Enum
from typing import Any


class extension(Enum):
    """Taichi's optional features."""

    sparse, quant, mesh, quant_basic, data64, adstack, bls, assertion, extfunc = range(9)


def is_extension_supported(arch: Any, ext: extension) -> bool:
    """Whether a feature is offered. The answer is the same on each target."""
    return extension(ext) in (extension.sparse, extension.data64, extension.adstack, extension.assertion)

"""What a program may ask about the target, and the level of logging."""

from __future__ import annotations

import logging
from enum import Enum
from typing import Any

_LEVELS = {"trace": 5, "debug": 10, "info": 20, "warn": 30, "error": 40, "critical": 50}
_logger = logging.getLogger("sparsefield")


class extension(Enum):
    """Taichi's optional features."""

    sparse, quant, mesh, quant_basic, data64, adstack, bls, assertion, extfunc = range(9)


def is_extension_supported(arch: Any, ext: extension) -> bool:
    """Whether a feature is offered. The answer is the same on each target."""
    return extension(ext) in (extension.sparse, extension.data64, extension.adstack, extension.assertion)


def _number(level: str) -> int:
    if level not in _LEVELS:
        raise ValueError(f"the level must be one of {', '.join(_LEVELS)}, not {level!r}")
    return _LEVELS[level]


def set_logging_level(level: str) -> None:
    """Set the level of the logger "sparsefield". Warnings are apart from it, under Python's `warnings`."""
    _logger.setLevel(_number(level))


def is_logging_effective(level: str) -> bool:
    """Whether `level` is at or above the one that is set, which starts as `INFO`."""
    return _number(level) >= (_logger.level or logging.INFO)

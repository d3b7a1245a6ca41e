"""The logger "sparsefield", under Taichi's names. Warnings are apart from it, under Python's `warnings`."""

from __future__ import annotations

import logging

_LEVELS = {"trace": 5, "debug": 10, "info": 20, "warn": 30, "error": 40, "critical": 50}
_logger = logging.getLogger("sparsefield")
TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = supported_log_levels = list(_LEVELS)
debug, info, warn, error, critical = (
    _logger.debug,
    _logger.info,
    _logger.warning,
    _logger.error,
    _logger.critical,
)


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

"""Routines that run on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sparsefield.runtime.routine import Routine


def device_routine(function: Callable[..., Any]) -> Any:
    """Compile a function as a routine for CUDA. A body that is one `parallel` loop is one launch."""
    return Routine(function, arch="cuda")

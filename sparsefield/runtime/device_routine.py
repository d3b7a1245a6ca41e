"""Routines that run on the device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sparsefield.runtime.routine import Routine
from sparsefield.tracing.program import active
from sparsefield.values.scalar import emit, typed


def device_routine(function: Callable[..., Any]) -> Any:
    """Compile a function as a routine for CUDA. A body that is one `parallel` loop is one launch."""
    return Routine(function, arch="cuda")


def add_to(cell: Any, value: Any) -> None:
    """Add atomically to an element of an array. In a routine, `+=` and `atomic_add` are plain updates."""
    active().written.add(cell.operand)
    emit("atomic", cell.dtype, cell.cell, typed(value, cell.dtype), attribute=(*cell.where, "add"))

"""Routines that run on the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from sparsefield.runtime.backend import backend_for, launching
from sparsefield.runtime.routine import Routine
from sparsefield.tracing.program import HEADER_WORDS, active
from sparsefield.values.scalar import emit, typed


def device_routine(function: Callable[..., Any]) -> Any:
    """Compile a function as a routine for CUDA. A body that is one `parallel` loop is one launch."""
    return Routine(function, arch="cuda")


class Bound:
    """A call of a device routine that may be made many times. From the second on it binds nothing."""

    def __init__(self, routine: Routine, *arguments: object) -> None:
        self._routine, self._arguments, self._is_first = routine, arguments, True

    @cached_property
    def launches(self) -> list[Callable[[], None]]:
        """Its kernels, with a frame of their own. The arguments' arrays must be on the device."""
        key, call, arguments = self._routine._bind(self._arguments, {})
        launch = self._routine._find(key, call, arguments)
        frame = launch.frame.copy()
        launch.pack(frame.data, 8 * HEADER_WORDS, *call.words)
        return list(launch.backend.bound(launch, frame))

    def __call__(self) -> None:
        if self._is_first:
            self._is_first = False
            return self._routine(*self._arguments)  # type: ignore[no-any-return]
        launches = self.launches
        with launching:
            backend_for("cuda").driver.join()
            for launch in launches:
                launch()


def add_to(cell: Any, value: Any) -> None:
    """Add atomically to an element of an array. In a routine, `+=` and `atomic_add` are plain updates."""
    active().written.add(cell.operand)
    emit("atomic", cell.dtype, cell.cell, typed(value, cell.dtype), attribute=(*cell.where, "add"))

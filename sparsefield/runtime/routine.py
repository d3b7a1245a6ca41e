"""Routines: the package's own compiled functions. They are serial, unchecked, and 64-bit by default."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from sparsefield.frontend.captures import Captures
from sparsefield.frontend.entry import routine_settings
from sparsefield.frontend.markers import parallel
from sparsefield.runtime import recalling
from sparsefield.runtime.arguments import Call
from sparsefield.runtime.backend import launching
from sparsefield.runtime.kernel import Kernel, kernels
from sparsefield.settings import Settings
from sparsefield.tracing.program import HEADER_WORDS, Program

__all__ = ["Routine", "parallel", "routine"]


class Routine(Kernel[..., Any]):
    """An upkeep routine runs inside another kernel's launch, and leaves any fault for that one to raise.

    One that is not hot is compiled as quickly as possible.
    """

    is_routine = True

    def __init__(
        self,
        function: Callable[..., Any],
        arch: str = "cpu",
        reassociate: bool = False,
        is_upkeep: bool = False,
        is_hot: bool = True,
    ) -> None:
        super().__init__(function)
        self._settings = routine_settings(arch, reassociate)._replace(advanced_optimization=is_hot)
        self.is_upkeep = is_upkeep
        if arch == "cpu":
            kernels.discard(self)

    if TYPE_CHECKING:
        # A routine is never a method.
        def __get__(self, instance: object, owner: type | None = None) -> Self: ...  # type: ignore[override]

    def settings(self) -> Settings:
        return self._settings

    def _program(self, key: Any, call: Call, arguments: Any, captures: Captures) -> Program:
        signed = recalling.signature(self.source, self._settings, key, call)
        if program := signed and recalling.recall(signed, self.source, self._settings, call):
            return program
        program = self._trace(call, arguments, self._settings)
        if signed:
            recalling.note(signed, program, call)
        return program

    def steps(self, count: int, *arguments: Any) -> None:
        """Call with each of `range(count)` before these arguments, which are bound only once."""
        key, call, arguments = self._bind((0, *arguments), {})
        launch = self._find(key, call, arguments)
        with launching:
            for call.words[0] in range(count):
                launch.backend.call(launch, call.words, call.buffers)

    def prepare(self, *arguments: Any) -> None:
        """Compile for arguments like these, so that a launch which calls it holds no other thread up."""
        self._find(*self._bind(arguments, {}))

    def bound(self, *arguments: Any) -> tuple[Any, Any]:
        """The function of a routine of one stage on the host, and a frame of its own with these arguments."""
        key, call, arguments = self._bind(arguments, {})
        launch = self._find(key, call, arguments)
        ((stage, function),), frame = launch.stages, launch.frame.copy()
        launch.pack(frame.data, 8 * HEADER_WORDS, *call.words)
        if stage[3]:
            launch.backend.provide(stage[3])
        return function, frame

    def entry_point(self, *arguments: Any) -> Any:
        """The compiled function for arguments like these, for a routine of one stage."""
        ((_, function),) = self._find(*self._bind(arguments, {})).stages
        return function


def routine(function: Any = None, *, reassociate: bool = False) -> Any:
    """Compile a function as a routine. `reassociate` lets sums of floats be reordered, and so vectorise."""
    return (
        partial(routine, reassociate=reassociate)
        if function is None
        else Routine(function, reassociate=reassociate)
    )

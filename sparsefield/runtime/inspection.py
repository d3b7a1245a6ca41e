"""Looking at the code of the latest call: a kernel's, or its gradient's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sparsefield import door
from sparsefield.runtime.backend import compiling
from sparsefield.tracing.program import Program

if TYPE_CHECKING:
    from sparsefield.runtime.kernel import Kernel


class Inspectable:
    def _last(self) -> tuple[Program, dict[str, Any]]:
        """The program, and its entry in the cache."""
        raise NotImplementedError

    def explain(self) -> str:
        """For each line, in the latest call: what was made parallel or moved, what was not, and why."""
        from sparsefield.runtime.report import explanation

        return explanation(*self._last())

    def _compilation(self, program: Program) -> Any:
        with compiling:
            return door.compiler().compilation(program)

    def inspect_ir(self) -> str:
        """The statements that the passes left, for the latest call."""
        return repr(self._compilation(self._last()[0]).region)

    def inspect_llvm(self) -> str:
        """The optimised LLVM IR of the latest call."""
        return str(self._compilation(self._last()[0]).module)

    def inspect_asm(self) -> str:
        """The assembly of the latest call: the processor's, or PTX on the device."""
        return str(self._compilation(self._last()[0]).assembly())


class Gradient(Inspectable):
    """`kernel.grad`. `instance` has the object, if the kernel is a method."""

    def __init__(self, kernel: Kernel, *instance: object) -> None:
        self._kernel, self._instance = kernel, instance

    def __call__(self, *arguments: object, **keywords: object) -> None:
        door.gradients().run_backwards(self._kernel, (*self._instance, *arguments), keywords)

    def _last(self) -> tuple[Program, dict[str, Any]]:
        if (launch := self._kernel._latest_gradient) is None:
            raise RuntimeError(
                f"no gradient of {self._kernel.source.code.co_name} has run; call its `grad` or put it on a "
                "tape, with fields that have gradients"
            )
        return launch.program, launch.entry

"""Making every loop that may run in lanes do so, whatever the costs say."""

from contextlib import contextmanager
from unittest import mock

from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.passes.lanes import choice
from sparsefield.runtime import cache
from sparsefield.runtime.backend import backend_for
from sparsefield.tracing.operations import LOOPS


@contextmanager
def forced_lanes(width, innermost=False, by_lane=False):
    """Sixteen lanes are compiled as for AVX-512, and LLVM splits them for the processor at hand.

    The loops inside a loop in lanes get lanes too, unless they are all to run `by_lane`.
    """
    real = choice._Chooser._consider

    def consider(self, loop, enclosing, scalar):
        if innermost and any(inner in self.widths for inner in choice.walk(loop.bodies[0])):
            return scalar
        return real(self, loop, enclosing, scalar)

    settings = {"LEAST_WORK": 0, "_widths": lambda bits: [width], "_is_left_to_llvm": lambda *given: False}
    settings["is_worth_it"] = lambda *given: True

    def loops_by_lane(self, loop, model):
        return [
            s for s, is_inner in main_path(loop.bodies[0]) if by_lane and s.code in LOOPS and not is_inner
        ]

    with (
        mock.patch.multiple(choice, **settings),
        mock.patch.multiple(choice._Chooser, _consider=consider, _loops_by_lane=loops_by_lane),
        mock.patch.object(CpuTarget, "vector_bits", lambda self: 32 * width),
        # Code is keyed on the program, which does not say that lanes were forced.
        mock.patch.object(
            cache, "_path", lambda key, path=cache._path: path(key + bytes([width, innermost, by_lane]))
        ),
        mock.patch.object(backend_for("cpu"), "loaded", {}),
    ):
        yield

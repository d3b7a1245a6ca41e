"""Making every loop that may run in lanes do so, whatever the costs say.

This is all that the random kernels know of the optimiser's insides.
"""

from contextlib import contextmanager
from unittest import mock

from sparsefield.numba_ext.codegen import tasks
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.ir.lanes import main_path
from sparsefield.numba_ext.ir.verifier import verify
from sparsefield.numba_ext.passes import interior, prefetch, searches, short_nests, streams, work_lists
from sparsefield.numba_ext.passes.lanes import choice, reloads
from sparsefield.numba_ext.passes.pipeline import AFTER_EACH_PASS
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


@contextmanager
def eager(*lanes):
    """Lanes are forced, and what waits for long loops and large fields takes these small ones."""
    with (
        forced_lanes(*lanes),
        mock.patch.object(interior, "SHORTEST", 3),
        mock.patch.object(searches, "HEAVY", 0),
        mock.patch.object(work_lists, "ROOM", 12),
        mock.patch.object(reloads, "_MOST_KEPT", 0),
        mock.patch.multiple(streams, CACHED=0, LINE=2, _CELLS_AHEAD=2),
        mock.patch.multiple(short_nests, _HEAVY=0, _SHARE=0),
        mock.patch.object(tasks, "_SHARE_COST", 1),
        mock.patch.multiple(prefetch, CACHED=0, _NEARLY_CACHED=0),
    ):
        yield


def verify_each_pass():
    AFTER_EACH_PASS.append(verify)

"""What `debug` and `trap_nan` add to a traced program, just before it is compiled."""

from __future__ import annotations

from sparsefield.frontend.entry import deep_recursion
from sparsefield.instruments.iterations import Iterations
from sparsefield.instruments.nans import NanTraps
from sparsefield.instruments.races import RaceWatch
from sparsefield.instruments.rewriting import copy_of
from sparsefield.tracing.program import Program


def instrumented(original: Program) -> Program:
    """A copy that takes the same words, and shares its subjects. Gradients are made from the original."""
    program, settings = copy_of(original), original.settings
    # Copies that are rolled into a loop would all be blamed on the first one's calls.
    program.settings = settings._replace(disabled_passes=(*settings.disabled_passes, "reroll"))
    with deep_recursion:
        if settings.debug and not (program.on_device or program.is_adjoint):
            RaceWatch(program).run()
        if settings.trap_nan:
            NanTraps(program).run()
        Iterations(program).run()
    return program

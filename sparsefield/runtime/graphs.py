"""CUDA graphs: our own, and a user's, whose launches run again without the runtime's knowledge."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.runtime import recording
from sparsefield.runtime.backend import backend_for, launching
from sparsefield.runtime.device_routine import Bound, device_routine
from sparsefield.runtime.launch import Launch
from sparsefield.runtime.repeats import repeats
from sparsefield.tracing.context import REPLAYS
from sparsefield.tracing.program import LAUNCH

if TYPE_CHECKING:
    from sparsefield.runtime.cuda import CudaBackend

# Random numbers go by 44 bits of a launch's number. This is odd, and 2**44 over the golden ratio.
_STRIDE = 0x9E3779B97F5


def as_graph(calls: Sequence[object]) -> Callable[[], None] | None:
    """One launch in place of these calls, unless one may do more than launch, or capture fails."""
    bound = [call for call in calls if isinstance(call, Bound)]
    if not bound or len(bound) < len(calls):
        return None
    driver = backend_for("cuda").driver
    graph = driver.graph_of([launch for call in bound for launch in call.launches])

    def replay() -> None:
        with launching:
            driver.join()
            graph()

    return replay if graph else None


@device_routine
def _renumber(context: int, frame: int) -> None:
    """Kernels add this word of their frame to the number that they were launched with."""
    raw.store(i64, frame + 8 * LAUNCH, raw.fetch("add", i64, context + REPLAYS, _STRIDE))


def _draws(launch: Launch) -> bool:
    return any(
        code == "parameter" and about[0] == LAUNCH
        for code, _, _, about, _ in launch.program.prologue.operations
    )


@contextmanager
def capturing(backend: CudaBackend, launch: Launch) -> Iterator[None]:
    """Round a captured launch: each replay lists its trees, draws new numbers and has its faults raised."""
    if launch.number not in backend.replayable:
        backend.replayable[launch.number] = launch.program
        backend.driver.captured.append((launch.stages, launch.device_frame))
    for tree in launch.trees:
        if tree.listed.is_trusted:
            tree.listed.is_trusted = False
            repeats.forget()
    if not _draws(launch):
        yield
        return
    if recording.recorder is not None:
        raise RuntimeError(f"{launch.program.name} draws random numbers, so a tape of it cannot be captured")
    frame = backend.driver.address_of(launch.device_frame)
    _renumber(backend.context, frame)
    yield
    backend.driver.zero(frame + 8 * LAUNCH, 8)

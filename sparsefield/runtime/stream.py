"""Where the random stream stands: the seed, and the number of the next launch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sparsefield.runtime.backend import backend_for, launching, next_launch
from sparsefield.runtime.kernel import kernels
from sparsefield.runtime.repeats import repeats
from sparsefield.settings import current, install

# `values.parameters.sequence` wraps, so launches whose numbers differ by this much draw the same numbers.
PERIOD = 1 << 44


class Position(NamedTuple):
    seed: int
    launch: int


def _go_on_from(number: int) -> None:
    backend_for(current().arch).launches = itertools.count(number)
    # Shortcuts hold the old counter.
    repeats.forget()


@contextmanager
def held() -> Iterator[Position]:
    """The position, which kernels that only read leave as it is while this is open."""
    with launching:
        number = next_launch(backend_for(current().arch))
        try:
            yield Position(current().random_seed, number % PERIOD)
        finally:
            _go_on_from(number)


def move_to(position: Position) -> None:
    """Launches keep growing numbers, since gradients tell by those which came first."""
    with launching:
        number = next_launch(backend_for(current().arch))
        _go_on_from((number + (position.launch - number) % PERIOD) % (1 << 62))
        if position.seed != current().random_seed:
            install(current()._replace(random_seed=position.seed))
            for kernel in list(kernels):
                if any(launch.program.has_seed for launch in kernel._launches()):
                    kernel.forget()

"""Emitting branches and serial loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.tracing.program import Region, active
from sparsefield.values.scalar import Scalar, effect, emit, truth, typed


def branch(condition: Any) -> tuple[Region, Region]:
    """Emit an `if`. Its two arms are filled afterwards, through `Program.inside`."""
    program = active()
    arms = Region(program.region), Region(program.region)
    effect("if", truth(condition), attribute=(arms[0].operations, arms[1].operations))
    return arms


@contextmanager
def when(condition: Any) -> Iterator[None]:
    with active().inside(branch(condition)[0]):
        yield


@contextmanager
def counting(begin: Any, end: Any, step: Any = 1, label: int = 0) -> Iterator[Scalar]:
    """A loop upwards over a 64-bit counter. Leaving `label` breaks out of it."""
    program = active()
    body = Region(program.region, is_loop=True)
    bounds = typed(begin, i64), typed(end, i64), typed(step, i64)
    counter = emit("for", i64, *bounds, attribute=(label, body.operations))
    with program.inside(body):
        yield counter


@contextmanager
def labelled(code: str, label: int) -> Iterator[None]:
    """A `while` that repeats until it is left, or a `block` that runs once."""
    program = active()
    body = Region(program.region, is_loop=code == "while")
    effect(code, attribute=(label, body.operations))
    with program.inside(body):
        yield


def leave(label: int) -> None:
    effect("leave", attribute=label)


class Exit:
    """A place that `return` or `continue` may jump to, which costs nothing unless one does.

    The first jump from under a run-time condition turns the rest of the region into a block.
    """

    def __init__(self) -> None:
        self.program = active()
        self.region = self.program.region
        self.label = 0
        self.start = 0

    @property
    def is_certain(self) -> bool:
        """Whether a jump from here is the only way to the exit."""
        return self.program.region is self.region and not self.label

    def jump(self) -> None:
        if self.program.region is self.region:
            return
        if not self.label:
            self.label = self.program.new_label()
            self.start = len(self.region.operations) - 1
            self.program.may_have_left += 1
        leave(self.label)

    def arrive(self) -> None:
        if self.label:
            skipped = self.region.operations[self.start :]
            del self.region.operations[self.start :]
            effect("block", attribute=(self.label, skipped))
            self.program.may_have_left -= 1
            self.program.epoch += 1

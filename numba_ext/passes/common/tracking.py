"""What forwarding and lookup sharing have in common: facts that expire.

A fact holds while the body it was learnt in is open and nothing has spoilt it since. Spoiling only
stamps a time on a key, so no pass ever scans or copies what it knows. On entering a loop, everything
that its body may do counts as done already. One arm of an `if` spoils nothing for the other.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from sparsefield.numba_ext.ir.effects import Effects, summarise
from sparsefield.numba_ext.ir.statements import Region, Statement
from sparsefield.numba_ext.passes.common.notes import gain
from sparsefield.numba_ext.passes.normal.dead_code import live_values
from sparsefield.numba_ext.passes.normal.simplify import Simplifier
from sparsefield.tracing.operations import ACCESSES, LOOPS

EVERYTHING = "everything"
_NO_SPOILERS = ACCESSES | {"check", "get", "set", "lookup"}


class Stamp(NamedTuple):
    """When something was last spoilt. For a space, also the family of cells written, and when another was."""

    latest: int = 0
    family: Hashable = None
    other: int = 0

    def joined(self, stamp: Stamp) -> Stamp:
        early, late = (self, stamp) if self.latest < stamp.latest else (stamp, self)
        is_same = late.family is not None and late.family == early.family
        return late._replace(other=max(late.other, early.other if is_same else early.latest))


NEVER = Stamp()


class Tracker(Simplifier):
    def __init__(self, region: Region) -> None:
        super().__init__(region)
        summarise(region.body)
        self.live = live_values(region.body)
        self.time = 0
        self.spoilt: dict[Hashable, Stamp] = {}
        self.journal: list[tuple[Hashable, Stamp]] = []

    def report(self, statement: Statement, text: str) -> None:
        """Say why a statement goes, unless it would have gone anyway as unused."""
        if statement.code in ("activate", "mark") or statement.result in self.live:
            gain(self.region, statement, text)

    def tick(self) -> int:
        self.time += 1
        return self.time

    def spoil(self, *keys: Hashable) -> None:
        for key in keys:
            self.stamp(key, Stamp(self.tick()))

    def stamp(self, key: Hashable, stamp: Stamp) -> None:
        self.journal.append((key, self.spoilt.get(key, NEVER)))
        self.spoilt[key] = stamp

    def is_fresh(self, time: int, *keys: Hashable) -> bool:
        return all(self.spoilt.get(key, NEVER).latest <= time for key in (EVERYTHING, *keys))

    def apply(self, effects: Effects) -> None:
        self.spoil(*[("cleared", group) for group in effects.deactivates], *[EVERYTHING] * effects.is_opaque)

    def enter(self, statement: Statement) -> None:
        if statement.code in LOOPS or statement.code == "parallel":
            self.apply(statement.effects)
        if statement.code != "if" or not all(statement.bodies):
            return super().enter(statement)
        mark, first = len(self.journal), self.body(statement.bodies[0], statement, 0)
        spoilt_by_first = {key: self.spoilt[key] for key, _ in self.journal[mark:]}
        while len(self.journal) > mark:
            self.spoilt.update([self.journal.pop()])
        statement.bodies = first, self.body(statement.bodies[1], statement, 1)
        for key, stamp in spoilt_by_first.items():
            self.stamp(key, stamp.joined(self.spoilt.get(key, NEVER)))

    def effect(self, statement: Statement) -> None:
        if statement.code not in _NO_SPOILERS:
            effects = Effects()
            effects.add(statement)
            self.apply(effects)
        super().effect(statement)

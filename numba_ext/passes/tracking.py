"""What forwarding and lookup sharing have in common: facts that expire.

A fact holds while the body it was learnt in is open and nothing has spoilt it since. Spoiling only
stamps a time on a key, so no pass ever scans or copies what it knows. On entering a loop, everything
that its body may do counts as done already.
"""

from __future__ import annotations

from typing import Any

from sparsefield.numba_ext.ir.effects import Effects, summarise
from sparsefield.numba_ext.ir.statements import Region, Statement
from sparsefield.numba_ext.passes.dead_code import live_values
from sparsefield.numba_ext.passes.notes import gain
from sparsefield.numba_ext.passes.simplify import Simplifier
from sparsefield.tracing.operations import ACCESSES, LOOPS

EVERYTHING = "everything"
_NO_SPOILERS = ACCESSES | {"check", "get", "set", "lookup"}


class Tracker(Simplifier):
    def __init__(self, region: Region) -> None:
        super().__init__(region)
        summarise(region.body)
        self.live = live_values(region.body)
        self.time = 0
        self.spoilt: dict[Any, int] = {}

    def report(self, statement: Statement, text: str) -> None:
        """Say why a statement goes, unless it would have gone anyway as unused."""
        if statement.code in ("activate", "mark") or statement.result in self.live:
            gain(self.region, statement, text)

    def tick(self) -> int:
        self.time += 1
        return self.time

    def spoil(self, *keys: Any) -> None:
        self.spoilt.update(dict.fromkeys(keys, self.tick()))

    def is_fresh(self, time: int, *keys: Any) -> bool:
        return all(self.spoilt.get(key, 0) <= time for key in (EVERYTHING, *keys))

    def apply(self, effects: Effects) -> None:
        self.spoil(*[("cleared", group) for group in effects.deactivates], *[EVERYTHING] * effects.is_opaque)

    def enter(self, statement: Statement) -> None:
        if statement.code in LOOPS or statement.code == "parallel":
            self.apply(statement.effects)
        super().enter(statement)

    def effect(self, statement: Statement) -> None:
        if statement.code not in _NO_SPOILERS:
            effects = Effects()
            effects.add(statement)
            self.apply(effects)
        super().effect(statement)

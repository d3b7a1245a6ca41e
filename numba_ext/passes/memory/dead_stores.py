"""Remove a store that a later store overwrites before anything can read it.

The later store must be certain to follow: it is in the same body or one that encloses it through
`if`s alone, with no `leave`, loop that reads, load from that space, fence or opaque statement
between, and no end of a stage, where a fault stops the kernel.
The earlier store's check and activation are statements of their own, and stay.
"""

from __future__ import annotations

from collections.abc import Hashable

from sparsefield.numba_ext.ir.effects import full_cell_of, may_leave, summarise
from sparsefield.numba_ext.ir.statements import Region, Space, Statement, Value
from sparsefield.numba_ext.passes.common.notes import gain
from sparsefield.tracing.operations import Effect, having

_BARRIERS = having(Effect.JUMPS | Effect.OPAQUE | Effect.FENCES | Effect.ENDS_STAGE)


class _Sweep:
    """Walks backwards, knowing the cells that are certain to be overwritten."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.time = self.barrier = 0
        self.read: dict[Space, int] = {}
        self.overwritten: dict[Hashable, tuple[int, Value | None]] = {}

    def _is_dead(self, store: Statement, added: list[Hashable]) -> bool:
        space = store.access.space
        key = full_cell_of(store)
        time, guard = self.overwritten.get(key, (-1, None))
        if time > max(self.barrier, self.read.get(space, 0)) and guard is store.args[2]:
            gain(self.region, store, "store to {} removed: a later store overwrites it")
            return True
        self.overwritten[key] = self.time, store.args[2]
        added.append(key)
        return False

    def _nested(self, statement: Statement) -> None:
        outer = self.barrier
        is_branch = statement.code == "if"
        bodies = []
        for body in statement.bodies:
            self.barrier = self.barrier if is_branch else self.time
            bodies.append(self.body(body))
        statement.bodies = tuple(bodies)
        if statement.code == "parallel":
            self.read.update(dict.fromkeys(statement.effects.reads, self.time))
        self.barrier = (
            self.time
            if may_leave(statement) or statement.effects.is_opaque or statement.effects.fenced
            else outer
        )

    def body(self, statements: list[Statement]) -> list[Statement]:
        kept, added = [], list[Hashable]()
        for statement in reversed(statements):
            self.time += 1
            if statement.code == "store" and self._is_dead(statement, added):
                continue
            if statement.bodies:
                self._nested(statement)
            elif statement.code in ("load", "atomic"):
                self.read[statement.access.space] = self.time
            elif statement.code in _BARRIERS:
                self.barrier = self.time
            kept.append(statement)
        for key in added:
            self.overwritten.pop(key, None)
        return kept[::-1]


def remove_dead_stores(region: Region) -> None:
    summarise(region.body)
    region.body = _Sweep(region).body(region.body)

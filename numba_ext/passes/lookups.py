"""Look each block up once, and drop activation where the block is known to be active.

An activation's result serves later reads and writes of that block until something may deactivate.
A lookup's result may be the block of zeros, so it serves only reads, and only until something may
activate on that level. A struct-for's own cell counts as activated if its loop cannot deactivate.
"""

from __future__ import annotations

from sparsefield.numba_ext.effects import Effects
from sparsefield.numba_ext.passes.tracking import Tracker
from sparsefield.numba_ext.statements import LOOPS, Region, Statement, Value


class Sharer(Tracker):
    def __init__(self, region: Region) -> None:
        super().__init__(region)
        self.loops: list[Statement] = []

    def apply(self, effects: Effects) -> None:
        super().apply(effects)
        self.spoil(*effects.moved, *[("activated", group) for group in effects.activates])

    def enter(self, statement: Statement) -> None:
        is_loop = statement.code in LOOPS
        self.loops += [statement] * is_loop
        super().enter(statement)
        del self.loops[len(self.loops) - is_loop :]

    def _key(self, statement: Statement, code: str = "") -> tuple[object, ...]:
        if not code:
            return super()._key(statement)
        node, args = statement.attribute, statement.args
        return (code, node.operand, node.level.anchor if code == "mark" else node.level, *args[1:])

    def _recall(self, statement: Statement, code: str, *spoilers: object) -> Value | None:
        known = self.table.get(self._key(statement, code))
        is_valid = known and self.is_fresh(known[1], ("cleared", statement.attribute.group), *spoilers)
        return known[0] if is_valid else None

    def _given(self, statement: Statement) -> None:
        node, (block, *index) = statement.attribute, statement.args
        if self.loops[0].effects.clears(node.group):
            self.region.note(statement, "writes to {} keep their activation: the loop may deactivate")
            return
        # A lookup of fixed coordinates could be hoisted to where the block is not active yet.
        if block.source.code == "lookup" and any(arg.constant is None for arg in block.source.args[2:]):
            block.source.attribute = block.source.attribute._replace(is_stable=True)
            self.record(self._key(block.source, "activate"), (block, self.tick()))
        self.record(("given", node.operand, node.level.anchor, *index), (node.level, self.tick()))

    def _is_marked(self, statement: Statement) -> bool:
        node, index = statement.attribute, statement.args[2:]
        given = self.table.get(("given", node.operand, node.level.anchor, *index))
        if given and (given[0].axes, given[0].shape) == (node.level.axes, node.level.shape):
            return True
        return self._recall(statement, "mark") is node.level

    def effect(self, statement: Statement) -> None:
        code, node = statement.code, statement.attribute
        if code == "given":
            return self._given(statement)
        if code == "mark" and self._is_marked(statement):
            return self.region.note(
                statement, "write to {} needs no activation: its cell is known to be active"
            )
        known = self._recall(statement, "activate") if code in ("lookup", "activate") else None
        if known is None and code == "lookup":
            known = self._recall(statement, code, (node.group, node.level.number))
        elif code in ("length", "is_active"):
            known = self._recall(statement, code, ("activated", node.group))
        if known is not None:
            statement.result.same = known
            dropped = "write to {} needs no activation: its block is known to be active"
            return self.region.note(statement, dropped if code == "activate" else "lookup of {} shared")
        super().effect(statement)
        if code in ("lookup", "activate", "length", "is_active", "mark"):
            self.record(self._key(statement, code), (statement.result or node.level, self.tick()))


def share_lookups(region: Region) -> None:
    """Twice: the activations that the first walk drops no longer spoil lookups in the second."""
    for _ in range(2):
        Sharer(region).run()

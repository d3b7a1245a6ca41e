"""Numbers that Python reads from dense cells. Most are only drawn, so each gets its derivative when used."""

from __future__ import annotations

import weakref

from sparsefield.ad.cells import OneScalar
from sparsefield.ad.ledger import ArraySlot, Block, memory_of
from sparsefield.ad.parts import Deferred, Part
from sparsefield.ad.recorder import Recorder, undo
from sparsefield.ad.slots import Term
from sparsefield.ad.strays import Use
from sparsefield.ad.traced import TracedFloat
from sparsefield.fields.component import Component
from sparsefield.fields.one_cell import Cell


class _Reading:
    """The step that passes a number's gradient to its cell."""

    __slots__ = ("serial", "component", "at", "use", "block")

    def __init__(self, serial: int, component: Component, at: tuple[int, ...], use: Use) -> None:
        self.serial, self.component, self.at, self.use = serial, component, at, use
        self.block: weakref.ref[Block] | None = None

    def opened(self, block: Block) -> None:
        block.is_computed, block.use, self.block = True, self.use, weakref.ref(block)

    def _scalar(self) -> OneScalar:
        return OneScalar(self.component, tuple(map(sum, zip(self.at, self.component.offset, strict=True))))

    def parts(self) -> list[Part]:
        return self._scalar().parts()

    def __call__(self) -> None:
        if self.block and (block := self.block()) and block.private is not None:
            slot = ArraySlot(block, block.placing(memory_of(TracedFloat())))
            undo(slot, [Term(self._scalar().slot("grad"))], adds=False)


_READ = Deferred(_Reading.parts)


def read_plainly(tape: Recorder, cell: Cell, start: int, stop: int) -> list[float] | None:
    """Some scalars of a cell. None unless each is dense, changes only as the tape sees, and has no stain."""
    components, has_gradient = cell.runs.components[start:stop], []
    for component in components:
        tree = component.node.tree
        if tree.is_handed_out or not tree.layout.is_dense or component in tape.stained:
            return None
        if component.offset != cell.runs.components[0].offset:
            return None
        has_gradient.append(component.placed_partner("grad") is not None)
    found = Cell.read(cell, start, stop)
    if True in has_gradient:
        use, ledger = Use(), tape.ledger
        for position, component in enumerate(components):
            if has_gradient[position]:
                found[position] = number = TracedFloat(found[position])
                number._origin = reading = _Reading(ledger.serial, component, cell.at, use)
                tape.history.steps.append(reading)
                tape.used.defer(_READ, reading)
        ledger.has_unopened = tape.local.has_met_one = True
        tape.strays.note(use, is_direct=True)
    return found

"""Which storage a kernel computes from which, as far as derivatives go."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

from sparsefield.ad.transform.accesses import Access, Accesses
from sparsefield.ad.transform.activity import Flow
from sparsefield.ad.transform.graph import Body, reach, walk

# An operand and a place in it. All of an array, and a builder, are place 0.
Place = tuple[int, int]
RESULT: Place = -1, 0


def _is_float(access: Access) -> bool:
    node = access.node
    values = node.args[1:] if node.code == "append" else (node.args[1:] or node.results)[:1]
    return any(value.dtype.is_float for value in values)


class Flows:
    """`reads` and `writes` have the floats that it touches, each with its first access."""

    def __init__(self, accesses: Accesses, body: Body) -> None:
        self.operands, self.edges = accesses.program.operands, dict[Any, list[Any]](Flow(body).forwards)
        self.reads: dict[Place, Access] = {}
        self.writes: dict[Place, Access] = {}
        self.builders: set[Place] = set()
        self._floats = list(filter(_is_float, accesses.all))
        for access in self._floats:
            node, place = access.node, self.place_of(access)
            if node.code in ("load", "atomic") and not node.is_stopped:
                self.reads.setdefault(place, access)
                self._connect([place], node.results)
            if access.is_write:
                self.writes.setdefault(place, access)
                self._connect(node.args[1:], [place])
        for node in walk(body):
            # What is turned into bits may come back from any. `Activity` refuses that where it matters.
            if node.code == "bit_cast" and node.args[0].dtype.is_float:
                self._connect(node.args, ["bits"])
            elif node.code == "bit_cast":
                self._connect(["bits"], node.results)
            elif node.code == "triplet":
                self.builders.add((node.attribute, 0))
                self._connect(node.args[:1], [(node.attribute, 0)])
            elif node.code == "result":
                self._connect(node.args, [RESULT])
        self._fed: dict[frozenset[Place], frozenset[Place]] = {}

    def place_of(self, access: Access) -> Place:
        return access.operand, access.place if self.operands[access.operand][0] == "tree" else 0

    def _connect(self, sources: Iterable[Hashable], targets: list[Any]) -> None:
        for source in sources:
            self.edges.setdefault(source, []).extend(targets)

    def fed_by(self, sources: frozenset[Place]) -> frozenset[Place]:
        """What is written with values that change with those in these places."""
        if sources not in self._fed:
            found = reach([value for source in sources for value in self.edges.get(source, ())], self.edges)
            self._fed[sources] = frozenset(place for place in found if isinstance(place, tuple))
        return self._fed[sources]

    @cached_property
    def replacing(self) -> list[Access]:
        """The writes of values that do not come from their own place."""
        edges = {source: targets for source, targets in self.edges.items() if source not in self.writes}
        own = {place: reach(self.edges.get(place, ()), edges) for place in self.writes}
        stores = [access for access in self._floats if access.node.code in ("store", "append")]
        return [access for access in stores if own[self.place_of(access)].isdisjoint(access.node.args[1:])]

"""Which cells a graph's accesses may touch, and which reads cannot be repeated after the kernel has run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property

from sparsefield.ad.transform.graph import Body, Node, Value, constant, walk
from sparsefield.ad.transform.indices import Indices, Sum
from sparsefield.analysis import meeting
from sparsefield.analysis.intervals import Box
from sparsefield.analysis.polynomials import Atom
from sparsefield.routines.layout import layout_of
from sparsefield.routines.level import Level
from sparsefield.tracing.program import Program

# Beyond this many pairs of cells in one place, those that are not plainly apart are taken to meet.
_MOST_PAIRS = 4096


def level_of(program: Program, operand: int, level: int) -> Level:
    return layout_of(program.operands[operand][1]).levels[level]


def locator(node: Node) -> tuple[Node, tuple[int, ...]]:
    """The `cell` or `element` of an access, and the index within the element."""
    cell = node.args[0].node
    return (cell.args[0].node, cell.attribute) if cell.code == "entry" else (cell, ())


class Access:
    """`place` is a tree's place or a record's member. `loops` are those round it, outermost first."""

    def __init__(
        self, among: Accesses, node: Node, place: int, index: list[Value], loops: tuple[Node, ...]
    ) -> None:
        self.among, self.node, self.place, self.values, self.loops = among, node, place, index, loops
        self.operand: int = locator(node)[0].attribute[0]
        self.is_write = node.code != "load"

    @cached_property
    def sums(self) -> list[Sum]:
        return [self.among.indices[value] for value in self.values]

    @cached_property
    def cell(self) -> meeting.Cell:
        return tuple([part.modular for part in self.sums])

    @cached_property
    def index(self) -> Hashable:
        """Equal for accesses that name the same cell in one iteration."""
        return tuple([part.key for part in self.sums])

    @property
    def is_own(self) -> bool:
        """Whether no two iterations of a parallel loop come to the same cell through it."""
        return not (self.loops and self.loops[0].attribute.is_parallel) or self.among.is_own(self)


class Accesses:
    def __init__(self, program: Program, body: Body) -> None:
        self.program, self.groups = program, program.groups or range(len(program.operands))
        limits = {number: about[1] for _, number, _, about, _ in program.prologue.operations if about[1]}
        self.indices, self._loops = Indices(self._is_constant, limits), list[Node]()
        self.all = list(self._find(body, ()))
        self.of = {access.node.origin: access for access in self.all}
        self._writes: dict[int, list[Access]] = defaultdict(list)
        for access in self.all:
            if access.is_write:
                self._writes[self.groups[access.operand]].append(access)
        self.counters = {loop: self._count(loop) for loop in self._loops}
        self._outermost = {
            value: loop
            for loop in self._outer_loops(body)
            for node in [loop, *walk(loop.bodies[0])]
            for value in (node.results if node is not loop else []) + _bound_in(node)
        }
        self._known: dict[Hashable, bool] = {}
        self._labels: dict[tuple[int, int], tuple[dict[Hashable, int], bool]] = {}

    def _outer_loops(self, body: Body) -> Iterator[Node]:
        for node in body.nodes:
            if node.code == "loop":
                yield node
            else:
                yield from (loop for inner in node.bodies for loop in self._outer_loops(inner))

    def _find(self, body: Body, loops: tuple[Node, ...]) -> Iterator[Access]:
        for node in body.nodes:
            self._loops += [node] * (node.code == "loop")
            for inner in node.bodies:
                yield from self._find(inner, (*loops, node) if node.code == "loop" else loops)
            if node.code in ("load", "store", "atomic"):
                cell, entry = locator(node)
                yield Access(self, node, node.attribute[0], [*cell.args, *map(constant, entry)], loops)
            elif node.code == "append":
                index = node.args[0].node.args + node.results
                yield from (Access(self, node, place, index, loops) for place in node.attribute[1])

    def _count(self, loop: Node) -> list[Atom]:
        """Give the indices of a loop their ranges."""
        kind, bounds = loop.attribute.kind, loop.args
        if kind == "cells":
            shape = level_of(self.program, *loop.attribute.details[:2]).shape
            bounds = [constant(end) for extent in shape for end in (0, extent)]
        elif kind == "for" and self.indices[bounds[2]].low <= 0:
            return []
        ends = [self.indices[bound] for bound in bounds]
        return [self.indices.counter(x, *ends[2 * k : 2 * k + 2]) for k, x in enumerate(loop.bodies[0].index)]

    def _is_constant(self, load: Node) -> bool:
        access = self.of[load.origin]
        if load.args[0].node.code != "cell" or self.is_sparse(access):
            return False
        return not any(_may_share(access, write) for write in self._writes[self.groups[access.operand]])

    def is_sparse(self, access: Access) -> bool:
        kind, signature, *_ = self.program.operands[access.operand]
        return kind == "tree" and not layout_of(signature).places[access.place].level.anchor.is_root

    def _box(self, loop: Node | None = None) -> Box:
        """Of what moves in one outermost loop, or in any."""
        motion = self.indices.motion.items()
        homes = [(atom, way, self._outermost.get(atom.value)) for atom, way in motion]  # type: ignore[attr-defined]
        return Box({atom: way for atom, way, home in homes if home and loop in (home, None)}, True)

    def is_own(self, access: Access) -> bool:
        """A loop whose index wraps has left the field on the way, so that is not allowed for."""
        if (key := (access.loops[0], access.index)) not in self._known:
            cell = tuple([meeting.Index(index.polynomial) for index in access.cell])
            counters, box = self.counters[access.loops[0]], self._box(access.loops[0])
            self._known[key] = bool(cell) and meeting.never_meet([cell], [], counters, box, False) == []
            self._known[key] |= not counters
        return self._known[key]

    def _sets(self, operand: int, place: int) -> tuple[dict[Hashable, int], bool]:
        """A label for each index into a place, and whether those with one label are worth comparing."""
        if (operand, place) not in self._labels:
            own = [access for access in self.all if (access.operand, access.place) == (operand, place)]
            cells = {access.index: access.cell for access in own}
            indices, sets = list(cells), meeting.partition(list(cells.values()), self._box())
            labels = {indices[member]: label for label, members in enumerate(sets) for member in members}
            pairs = len({access.index for access in own if access.is_write}) * len(cells)
            self._labels[operand, place] = labels, pairs <= _MOST_PAIRS
        return self._labels[operand, place]

    def apart(self, accesses: list[Access]) -> list[list[Access]]:
        """Some accesses to one place, in sets that never share a cell."""
        sets = meeting.partition([access.cell for access in accesses], self._box())
        return [[accesses[member] for member in members] for members in sets]

    def may_meet(self, first: Access, second: Access) -> bool:
        if first.operand != second.operand:
            return self.groups[first.operand] == self.groups[second.operand]
        if first.place != second.place or first.index == second.index:
            return first.place == second.place
        labels, is_compared = self._sets(first.operand, first.place)
        if labels[first.index] != labels[second.index] or not is_compared:
            return labels[first.index] == labels[second.index]
        if (key := (first.index, second.index)) not in self._known:
            self._known[key] = meeting.may_meet(first.cell, second.cell, self._box())
        return self._known[key]

    def _writes_beside(self, read: Access, is_later: bool) -> Iterator[Access]:
        for write in self._writes[self.groups[read.operand]]:
            if _may_share(read, write):
                shared = [loop for loop in write.loops if loop in read.loops]
                is_same = bool(shared) and (write.operand, write.index) == (read.operand, read.index)
                is_once = not shared or (is_same and shared[-1].attribute.is_parallel and write.is_own)
                is_elsewhen = is_once and (write.node.origin < read.node.origin) == is_later
                if not is_elsewhen and self.may_meet(read, write):
                    yield write

    def later_writes(self, read: Access) -> list[Access]:
        """The writes that may change a cell after it has been read."""
        return list(self._writes_beside(read, is_later=True))

    def is_untouched(self, read: Access, within: Node | None = None) -> bool:
        """Whether a read gives what its cell held before the launch, or before one outermost loop."""
        return not any(
            within in (None, *write.loops[:1]) for write in self._writes_beside(read, is_later=False)
        )

    def is_contended(self, access: Access) -> bool:
        """Whether another iteration of its parallel loop may touch the same cell."""
        if not access.loops or not access.loops[0].attribute.is_parallel:
            return False
        rivals = [other for other in self.all if other.loops[:1] == access.loops[:1]]
        return not access.is_own or any(
            (other.operand, other.index) != (access.operand, access.index) and self.may_meet(access, other)
            for other in rivals
        )


def _may_share(first: Access, second: Access) -> bool:
    """Of two accesses to one group of operands."""
    return first.operand != second.operand or first.place == second.place


def _bound_in(node: Node) -> list[Value]:
    return [value for body in node.bodies for value in body.index + body.carried]

"""Which cells a graph's accesses may touch, and which reads cannot be repeated after the kernel has run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sparsefield.ad.transform.graph import Body, Node, Value
from sparsefield.routines.layout import layout_of
from sparsefield.routines.level import Level
from sparsefield.tracing.program import Program

# A sum of terms times integers. A term is a value, an expression of the launch's words, or None for 1.
Form = dict[Any, int]
_EVALUATED = frozenset("add sub mul floordiv mod min max and xor".split())


def is_steady(term: Any) -> bool:
    """Whether a term is known before the launch."""
    return not isinstance(term, Value)


def _sum(first: Form, second: Form, factor: int) -> Form:
    summed = {term: first.get(term, 0) + factor * second.get(term, 0) for term in first | second}
    return {term: count for term, count in summed.items() if count}


class Forms(dict[Value, Form]):
    """Small integer types may wrap, so they are terms. An index that wraps 32 bits is out of bounds."""

    def __missing__(self, value: Value) -> Form:
        self[value] = form = self._form(value, value.node)
        return form

    def _form(self, value: Value, node: Node | None) -> Form:
        if value.dtype.is_float or (value.dtype.bits < 32 and value.constant is None):
            return {value: 1}
        if value.constant is not None:
            return _sum({}, {None: 1}, value.constant)
        if value.number >= 0:
            return {("word", value.number): 1}
        if node is None or node.code not in _EVALUATED | {"cast", "bounded"}:
            return {value: 1}
        parts = [self[arg] for arg in node.args]
        if len(parts) == 1:
            return (
                parts[0] if node.args[0].dtype.is_signed and not node.args[0].dtype.is_float else {value: 1}
            )
        if node.code in ("add", "sub") and value.dtype.is_signed:
            return _sum(parts[0], parts[1], 1 if node.code == "add" else -1)
        for factor, other in (parts, parts[::-1]) if node.code == "mul" and value.dtype.is_signed else ():
            if set(factor) <= {None} and abs(factor.get(None, 0)) < 1 << 16:
                return _sum({}, other, factor.get(None, 0))
        if all(is_steady(term) for part in parts for term in part):
            return {(node.code, value.dtype, *[frozenset(part.items()) for part in parts]): 1}
        return {value: 1}


@dataclass(frozen=True)
class Access:
    """`place` is a tree's place or a record's member. `loops` are those round it, outermost first."""

    node: Node
    operand: int
    place: int
    index: list[Form]
    loops: tuple[Node, ...]

    @property
    def is_write(self) -> bool:
        return self.node.code != "load"

    @property
    def points(self) -> list[Form | None]:
        """The index along each axis where it is known before the launch."""
        return [form if all(map(is_steady, form)) else None for form in self.index]

    @property
    def is_own(self) -> bool:
        """Whether no two iterations of a parallel loop come to the same cell through it."""
        varying = [[term for term in form if not is_steady(term)] for form in self.index]
        index = self.loops[0].bodies[0].index if self.loops and self.loops[0].attribute.is_parallel else []
        return all([coordinate] in varying for coordinate in index)


def level_of(program: Program, operand: int, level: int) -> Level:
    return layout_of(program.operands[operand][1]).levels[level]


def locator(node: Node) -> tuple[Node, tuple[int, ...]]:
    """The `cell` or `element` of an access, and the index within the element."""
    cell = node.args[0].node
    return (cell.args[0].node, cell.attribute) if cell.code == "entry" else (cell, ())


class Accesses:
    def __init__(self, program: Program, body: Body) -> None:
        self.program, self.forms = program, Forms()
        self.all = list(self._find(body, ()))
        self.of = {access.node.origin: access for access in self.all}
        self.groups = program.groups or range(len(program.operands))
        self._writes: dict[int, list[Access]] = defaultdict(list)
        for access in self.all:
            if access.is_write:
                self._writes[self.groups[access.operand]].append(access)

    def _find(self, body: Body, loops: tuple[Node, ...]) -> Iterator[Access]:
        for node in body.nodes:
            for inner in node.bodies:
                yield from self._find(inner, (*loops, node) if node.code == "loop" else loops)
            if node.code in ("load", "store", "atomic"):
                cell, entry = locator(node)
                index = [self.forms[arg] for arg in cell.args] + [_sum({}, {None: 1}, k) for k in entry]
                yield Access(node, cell.attribute[0], node.attribute[0], index, loops)
            elif node.code == "append":
                cell = node.args[0].node
                index = [self.forms[value] for value in cell.args + node.results]
                yield from (Access(node, cell.attribute[0], k, index, loops) for k in node.attribute[1])

    def is_sparse(self, access: Access) -> bool:
        kind, signature, *_ = self.program.operands[access.operand]
        return kind == "tree" and not layout_of(signature).places[access.place].level.anchor.is_root

    def _may_meet(self, first: Access, second: Access) -> bool:
        if first.operand != second.operand:
            return self.groups[first.operand] == self.groups[second.operand]
        pairs = zip(first.points, second.points, strict=False)
        return first.place == second.place and not any(
            a is not None and b is not None and set(_sum(a, b, -1)) == {None} for a, b in pairs
        )

    def later_writes(self, read: Access) -> list[Access]:
        """The writes that may change a cell after it has been read."""
        found = []
        for write in self._writes[self.groups[read.operand]]:
            shared = [loop for loop in write.loops if loop in read.loops]
            is_same = (write.operand, write.index) == (read.operand, read.index) and write.is_own
            is_once = not shared or (is_same and all(loop.attribute.is_parallel for loop in shared))
            if not (write.node.origin < read.node.origin and is_once) and self._may_meet(read, write):
                found.append(write)
        return found

    def is_contended(self, access: Access) -> bool:
        """Whether another iteration of its parallel loop may touch the same cell."""
        if not access.loops or not access.loops[0].attribute.is_parallel:
            return False
        rivals = [other for other in self.all if other.loops[:1] == access.loops[:1]]
        return not access.is_own or any(
            (other.operand, other.index) != (access.operand, access.index) and self._may_meet(access, other)
            for other in rivals
        )

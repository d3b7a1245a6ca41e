"""The adjoint of a stencil adds to each cell's neighbours. Have each cell collect from them instead.

Then no two iterations add to one cell, so the sums need neither atomics nor private memory. The iteration
that would have added `f(i)` to `a[i + d]` is computed again, in a loop before the original one, at `i = j -
d`.

That is sound where the loop does nothing else to those cells, so that the order of the adds is free, and
where `f` reads only what the loop has not yet written, and has no effect. Other adds stay as they are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from statistics import median_low

from sparsefield.ad.transform.accesses import Access, Accesses, level_of
from sparsefield.ad.transform.copying import Copier
from sparsefield.ad.transform.graph import (
    Body,
    Loop,
    Node,
    Value,
    add,
    apply,
    at_site,
    constant,
    into,
    prune,
    put,
    walk,
)
from sparsefield.analysis.polynomials import Atom
from sparsefield.dtypes import i64
from sparsefield.tracing.program import Program

# The nodes that may be computed again to save one scattered add, and in all; and how far a neighbour may lie.
_NODES_EACH, _NODES, _REACH = 120, 4000, 8
Shift = tuple[int, ...]


class _Slice(Copier):
    """Copies a body with no effects but some adds."""

    def __init__(self, adds: Sequence[Access]) -> None:
        super().__init__(has_effects=False)
        self.adds = {access.node for access in adds}

    def node(self, node: Node) -> None:
        if node in self.adds:
            add(node.code, list(map(self, node.args)), node.attribute).give(node.results[0].dtype)
        else:
            super().node(node)


def _shifts(adds: Sequence[Access], counters: Sequence[Atom]) -> dict[Shift, list[Access]] | None:
    """The adds to one place by how far each lies from the middle, in steps of the loop's counters."""
    shifts = {access: [0] * len(counters) for access in adds}
    for axis, first in enumerate(adds[0].cell):
        indices = [access.cell[axis].polynomial for access in adds]
        middle = median_low(index.shift for index in indices)
        if any(index.family != first.polynomial.family for index in indices):
            return None
        if all(index.shift == middle for index in indices):
            continue
        units = [k for k, counter in enumerate(counters) if first.polynomial.terms.get((counter,)) == 1]
        if not units or any(abs(index.shift - middle) > _REACH for index in indices):
            return None
        for access, index in zip(adds, indices, strict=True):
            shifts[access][units[-1]] = index.shift - middle
    found = defaultdict(list)
    for access, shift in shifts.items():
        found[tuple(shift)].append(access)
    return found


class _Stencil:
    """`moved` has the adds that one loop can do without, by their shift."""

    def __init__(self, accesses: Accesses, loop: Node, used: set[Value]) -> None:
        self.accesses, self.loop, self.moved = accesses, loop, defaultdict[Shift, list[Access]](list)
        inside = [access for access in accesses.all if access.loops[:1] == (loop,)]
        places: dict[Hashable, list[Access]] = defaultdict(list)
        for access in inside:
            if access.node.code == "atomic" and access.node.attribute[2] == "add":
                places[access.operand, access.place].append(access)
        for adds in places.values():
            for together in accesses.apart(adds):
                if self._are_free(together, inside, used) and (
                    shifts := _shifts(together, accesses.counters[loop])
                ):
                    for shift in filter(any, shifts):
                        self.moved[shift] += shifts[shift]

    def _are_free(self, adds: list[Access], inside: list[Access], used: set[Value]) -> bool:
        accesses = self.accesses
        if len(adds) < 2 or accesses.is_sparse(adds[0]):
            return False
        if any(len(a.loops) > 1 or a.node.results[0] in used or not a.is_own for a in adds):
            return False
        others = [
            other for other in inside if other.node.code != "atomic" or other.node.attribute[2] != "add"
        ]
        others += [other for other in inside if other.node.results and other.node.results[0] in used]
        return not any(accesses.may_meet(own, other) for own in adds for other in others)

    def _is_repeatable(self, body: Body) -> bool:
        nodes = list(walk(body))
        if len(nodes) > min(_NODES, _NODES_EACH * sum(map(len, self.moved.values()))):
            return False
        if any(node.code in ("unknown", "loop", "declare") for node in nodes):
            return False
        loads = [self.accesses.of[node.origin] for node in nodes if node.code == "load"]
        return all(self.accesses.is_untouched(load, within=self.loop) for load in loads)

    def _bounds(self) -> list[Value]:
        if self.loop.attribute.kind == "box":
            return self.loop.args
        shape = level_of(self.accesses.program, *self.loop.attribute.details[:2]).shape
        return [constant(end) for extent in shape for end in (0, extent)]

    def gather(self) -> bool:
        """Write the loop that collects, if that can be done and pays."""
        bounds, original, body = self._bounds(), self.loop.bodies[0], Body()
        body.index = [Value(i64) for _ in original.index]
        at_site(self.loop.site)
        with into(body):
            for shift, adds in self.moved.items():
                copier, index = _Slice(adds), [at - step for at, step in zip(body.index, shift, strict=True)]
                copier.copies.update(zip(original.index, index, strict=True))
                tests = [
                    apply(test, at, bounds[2 * k + side])
                    for k, at in enumerate(index)
                    for side, test in _SIDES
                ]
                with into(
                    add("if", [reduce(partial(apply, "and"), tests)], bodies=[Body(), Body()]).bodies[0]
                ):
                    copier.nodes(original)
        prune(body)
        if not self._is_repeatable(body):
            return False
        reaches = [(min(steps), max(steps)) for steps in zip(*self.moved, strict=True)]
        ends = [
            bounds[2 * k + side] + step for k, reach in enumerate(reaches) for side, step in enumerate(reach)
        ]
        pairs = zip(self.accesses.counters[self.loop], reaches, strict=True)
        limits = tuple((counter.low + low, counter.high + high) for counter, (low, high) in pairs)
        add("loop", ends, Loop("box", True, (False, limits)), [body])
        return True


_SIDES = (0, "ge"), (1, "lt")


def _is_over_a_box(program: Program, node: Node) -> bool:
    if node.code != "loop" or not node.attribute.is_parallel:
        return False
    return node.attribute.kind == "box" or level_of(program, *node.attribute.details[:2]).anchor.is_root


def gather_stencils(program: Program, body: Body) -> None:
    """In place. The program's operands have been grouped, and the nodes' origins are no longer needed."""
    nodes = list(walk(body))
    for origin, node in enumerate(nodes):
        node.origin = origin
    accesses, gone = Accesses(program, body), set[Node]()
    used = {value for node in nodes for value in node.args + [x for part in node.bodies for x in part.yields]}
    tops, body.nodes = body.nodes, []
    with into(body):
        for node in tops:
            if _is_over_a_box(program, node) and (stencil := _Stencil(accesses, node, used)).moved:
                if stencil.gather():
                    gone.update(access.node for adds in stencil.moved.values() for access in adds)
            put(node)
    if gone:
        for inner in [inner for node in nodes for inner in node.bodies]:
            inner.nodes[:] = [node for node in inner.nodes if node not in gone]
        prune(body)

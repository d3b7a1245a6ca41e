"""Which values carry a derivative: those that depend on a cell that has one, and reach another."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from sparsefield.ad.transform import rules
from sparsefield.ad.transform.accesses import Access, Accesses
from sparsefield.ad.transform.graph import Body, Node, Value, passages, reach, walk
from sparsefield.ad.transform.reading import Reader
from sparsefield.tracing.operations import OPAQUE, PURE
from sparsefield.tracing.program import Program

_UNKNOWN = OPAQUE | PURE - rules.STEPS - set(rules.RULES)


class GradientError(RuntimeError):
    """A gradient cannot be computed correctly. The message gives the place and a remedy."""


def line_of(program: Program, site: int) -> str:
    filename, line = program.locate(site)
    source = linecache.getline(filename, line).strip()
    return f'\n  File "{filename}", line {line}, in kernel {program.name}\n    {source}'


class Activity:
    """A program as a graph. `has_partner` says whether the cells of an access have derivatives.

    Updates other than sums do not commute, and nor do those whose old value is used. Where iterations of a
    parallel loop may share such a cell, the loop is made serial.
    """

    def __init__(self, program: Program, has_partner: Callable[[Access], bool], serial: Any = ()) -> None:
        self.program, self.has_partner = program, has_partner
        self._analyse(set(serial))
        ordered = [access for access in self.partnered if self._needs_order(access)]
        if serial := {self.reader.labels[access.loops[0]] for access in ordered}:
            self._analyse(serial)
        self._refuse_what_hides_a_derivative()

    def _analyse(self, serial: set[int]) -> None:
        self.reader = Reader(self.program, serial)
        self.body: Body = self.reader.read()
        self.accesses = Accesses(self.program, self.body)
        self.partnered = [access for access in self.accesses.all if self.has_partner(access)]
        # The stores that no other iteration of a parallel loop can repeat.
        self.own = {access.node.origin for access in self.partnered if access.is_own}
        self.find_active()

    def find_active(self) -> None:
        forwards: dict[Value, list[Value]] = defaultdict(list)
        backwards: dict[Value, list[Value]] = defaultdict(list)
        ends: list[Value] = []
        for node in walk(self.body):
            for source, target in [*passages(node), *[(x, node.results[0]) for x in rules.sources(node)]]:
                if source.dtype.is_float:
                    forwards[source].append(target)
                    backwards[target].append(source)
            ends += node.args[:1] * (node.code == "triplet")
        reads = [
            a.node for a in self.partnered if a.node.code in ("load", "atomic") and not a.node.is_stopped
        ]
        self.varied = reach([node.results[0] for node in reads], forwards)
        self.useful = reach(ends + [x for access in self.partnered for x in access.node.args[1:]], backwards)
        self.active = self.varied & self.useful

    def _needs_order(self, access: Access) -> bool:
        node = access.node
        if node.code != "atomic" or (node.attribute[2] == "add" and node.results[0] not in self.active):
            return False
        return self.accesses.is_contended(access)

    def _refuse_what_hides_a_derivative(self) -> None:
        """Raise where a value with a derivative is turned into bits, and those are turned back and used."""
        edges: dict[Any, list[Any]] = defaultdict(list)
        starts: list[Value] = []
        casts: list[Node] = []
        for node in walk(self.body):
            if node.code in _UNKNOWN:
                raise GradientError(
                    "this calls code that has no derivative; write it as an sf.func, "
                    "or mark the kernel with sf.ad.grad_replaced or no_grad"
                    + line_of(self.program, node.site)
                )
            if node.code == "bit_cast" and node.args[0] in self.varied:
                starts += node.results
            elif node.code == "bit_cast" and node.results[0] in self.useful:
                casts.append(node)
            pairs: list[Any] = [*passages(node)] or [(x, y) for x in node.args for y in node.results]
            if node.code == "call" and "foreign" in self.program.statics[node.attribute[0]].key[0]:
                pairs += [(x, "foreign") for x in node.args] + [("foreign", y) for y in node.results]
            for source, target in pairs:
                if source == "foreign" or not (source.dtype.is_float or source.dtype.name == "u1"):
                    edges[source].append(target)
        tainted = reach(starts, edges)
        for node in casts:
            if node.args[0] in tainted and not _is_split(node):
                raise GradientError(
                    "a value that needs a gradient passes through bit_cast, frexp, or a Numba or NumPy "
                    "function, and these have no derivative; write the step as an sf.func, or give the "
                    "kernel its own derivative with sf.ad.grad_replaced" + line_of(self.program, node.site)
                )


def _is_split(node: Node) -> bool:
    """Whether a float has merely lost its low bits, as in an exact product. That is a step function."""
    masked = node.args[0].node
    if masked is None or masked.code != "and":
        return False
    return any(arg.constant is not None and arg.constant >> 52 in (-1, 0xFFF) for arg in masked.args)

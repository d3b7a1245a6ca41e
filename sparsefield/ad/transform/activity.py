"""Which values carry a derivative: those that depend on a cell that has one, and reach another."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sparsefield.ad.transform import factorizations, rules
from sparsefield.ad.transform.accesses import Access, Accesses
from sparsefield.ad.transform.graph import Array, Body, Node, Value, passages, reach, walk
from sparsefield.ad.transform.reading import Reader
from sparsefield.callers import warn
from sparsefield.tracing.operations import OPAQUE, PURE
from sparsefield.tracing.program import Program

_UNKNOWN = OPAQUE | PURE - rules.STEPS - set(rules.RULES) - {"invoke"}
_STORED_FACTORS = (
    "the vectors of a decomposition are stored, so where its values are equal, as at rest, the gradient of a "
    "later U @ f(S) @ V.transpose() lacks its shear; form that product here, and store it instead"
)


class GradientError(RuntimeError):
    """A gradient cannot be computed correctly. The message gives the place and a remedy."""


def line_of(program: Program, site: int) -> str:
    filename, line = program.locate(site)
    source = linecache.getline(filename, line).strip()
    return f'\n  File "{filename}", line {line}, in kernel {program.name}\n    {source}'


# The entries of an array count as one, and so do the results of a node that has several.
Carrier = Value | Array | Node


def _steps(node: Node) -> Iterator[tuple[Carrier, Carrier]]:
    yield from [(source, target) for source, target in passages(node) if source.dtype.is_float]
    yield from [(source, node.results[0]) for source in rules.sources(node)]
    if node.code in ("factors", "invoke"):
        given = node.args[: -len(node.results)] if node.code == "factors" else node.args
        yield from [(source, node) for source in given if source.dtype.is_float]
        yield from [(node, target) for target in node.results if target.dtype.is_float]
    elif isinstance(array := node.attribute, Array) and array.entry.is_float:
        yield from [(source, array) for source in node.args if source.dtype.is_float]
        yield from [(array, target) for target in node.results if target.dtype.is_float]


class Flow:
    """What changes smoothly with what, in a graph."""

    def __init__(self, body: Body) -> None:
        self.forwards: dict[Carrier, list[Carrier]] = defaultdict(list)
        self.backwards: dict[Carrier, list[Carrier]] = defaultdict(list)
        for node in walk(body):
            for source, target in _steps(node):
                self.forwards[source].append(target)
                self.backwards[target].append(source)

    def between(self, starts: Iterable[Carrier], ends: Iterable[Carrier]) -> set[Carrier]:
        return reach(starts, self.forwards) & reach(ends, self.backwards)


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
        refuse_what_hides_a_derivative(program, self.body, self.varied, self.useful)
        self._warn_of_stored_factors()

    def _analyse(self, serial: set[int]) -> None:
        self.reader = Reader(self.program, serial)
        self.body: Body = self.reader.read()
        self.accesses = Accesses(self.program, self.body)
        self.partnered = [access for access in self.accesses.all if self.has_partner(access)]
        # The stores that no other iteration of a parallel loop can repeat.
        self.own = {access.node.origin for access in self.partnered if access.is_own}
        self.find_active()

    def find_active(self) -> None:
        flow = Flow(self.body)
        ends = [node.args[0] for node in walk(self.body) if node.code == "triplet"]
        ends += [x for access in self.partnered for x in access.node.args[1:]]
        reads = [
            a.node for a in self.partnered if a.node.code in ("load", "atomic") and not a.node.is_stopped
        ]
        self.varied = reach([node.results[0] for node in reads], flow.forwards)
        self.useful = reach(ends, flow.backwards)
        self.active = self.varied & self.useful

    def _warn_of_stored_factors(self) -> None:
        """The limit at equal values needs to see how the vectors are combined with them."""
        stored = self.active.intersection(x for access in self.partnered for x in access.node.args[1:])
        for node in {value.node for value in stored if isinstance(value, Value) and value.node}:
            if not self.active.isdisjoint(factorizations.spectrum(node)):
                if not stored.isdisjoint(factorizations.vectors(node)):
                    warn(_STORED_FACTORS + line_of(self.program, node.site), RuntimeWarning)

    def _needs_order(self, access: Access) -> bool:
        node = access.node
        if node.code != "atomic" or (node.attribute[2] == "add" and node.results[0] not in self.active):
            return False
        return self.accesses.is_contended(access)


def refuse_what_hides_a_derivative(
    program: Program, body: Body, varied: set[Carrier], useful: set[Carrier]
) -> None:
    """Raise where a value with a derivative is turned into bits, and those are turned back and used."""
    edges: dict[Any, list[Any]] = defaultdict(list)
    starts: list[Value] = []
    casts: list[Node] = []
    for node in walk(body):
        if node.code in _UNKNOWN:
            raise GradientError(
                "this calls code that has no derivative; write it as an sf.func, "
                "or mark the kernel with sf.ad.grad_replaced or no_grad" + line_of(program, node.site)
            )
        if node.code == "bit_cast" and node.args[0] in varied:
            starts += node.results
        elif node.code == "bit_cast" and node.results[0] in useful:
            casts.append(node)
        pairs: list[Any] = [*passages(node)] or [(x, y) for x in node.args for y in node.results]
        if node.code == "call" and "foreign" in program.statics[node.attribute[0]].key[0]:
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
                "kernel its own derivative with sf.ad.grad_replaced" + line_of(program, node.site)
            )


def _is_split(node: Node) -> bool:
    """Whether a float has merely lost its low bits, as in an exact product. That is a step function."""
    masked = node.args[0].node
    if masked is None or masked.code != "and":
        return False
    return any(arg.constant is not None and arg.constant >> 52 in (-1, 0xFFF) for arg in masked.args)

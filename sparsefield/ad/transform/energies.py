"""The gradient and the Hessian of a func, written into the kernel that is being traced.

The func is traced aside and read as a graph. Its gradient is one reverse pass, and its Hessian is the change
of that along each entry, of which one triangle is kept. Zeros are known at compile time and cost nothing. An
ordinary kernel has no stack, so where a reverse pass would need one, forward mode finds the gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sparsefield.ad.transform import arrays, factorizations, rules, separation
from sparsefield.ad.transform.activity import Carrier, Flow, line_of, refuse_what_hides_a_derivative
from sparsefield.ad.transform.emission import Emitter
from sparsefield.ad.transform.graph import (
    Body,
    Node,
    Value,
    cast,
    constant,
    into,
    prune,
    reach,
    walk,
    zero_like,
)
from sparsefield.ad.transform.reading import USES, Reader
from sparsefield.ad.transform.reverse import Reverse
from sparsefield.ad.transform.tangent import Direction, Tangents
from sparsefield.ad.transform.terms import Term, Terms
from sparsefield.ad.transform.unrolling import unrolled
from sparsefield.dtypes import BY_NAME, DataType, f64
from sparsefield.tracing.program import Program, Region, Traced, active, nested
from sparsefield.values.scalar import Scalar, emit, typed

_WRITES = frozenset(("store", "atomic", "append", "deactivate", "touch"))


class Trace(NamedTuple):
    """What a func does to find `result` from `inputs`."""

    operations: list[Traced]
    inputs: list[Scalar]
    result: Scalar


def _borrowed(program: Program, operations: Sequence[Traced], first_variable: int) -> list[int]:
    """The kernel's variables that are read, such as the `self` of a struct's method. None may be written."""
    own, read = set[int](), dict[int, None]()
    for code, _, _, attribute, site in nested(operations):
        is_write = code in _WRITES or (
            code == "copy" and type(attribute) is tuple and attribute[1] == "triplet"
        )
        if code in USES and attribute[0] not in own:
            # The state of `random` is made on first use, and read before it is set.
            if code in ("declare", "set") and attribute[0] >= first_variable and attribute[0] not in read:
                own.add(attribute[0])
            else:
                read[attribute[0]], is_write = None, not code.startswith("get")
        if is_write:
            raise TypeError(
                "a func that is differentiated may read fields, but not write anything or draw random "
                f"numbers; do that in the kernel, and pass in what the func needs{line_of(program, site)}"
            )
    return list(read)


def _declaration(program: Program, variable: int) -> Traced:
    """As if the func began by declaring this variable with what it holds now."""
    name, size = program.variables[variable]
    entries = [emit("get", BY_NAME[name], attribute=(variable, position)).id for position in range(size)]
    return "declare", -1, tuple(entries), (variable, 0), program.site


def trace(entries: Sequence[Scalar], call: Callable[[list[Scalar]], Scalar]) -> Trace:
    """The entries are copied, so that another argument with the same value stays a constant."""
    program, inputs = active(), [emit("copy", entry.dtype, entry) for entry in entries]
    settings, first_variable = program.settings, len(program.variables)
    # Large funcs are then inlined, and products written out.
    program.settings = settings._replace(advanced_optimization=False)
    try:
        with program.inside(Region(program.region)) as region:
            result = call(inputs)
    finally:
        program.settings = settings
    start = [_declaration(program, n) for n in _borrowed(program, region.operations, first_variable)]
    return Trace(start + region.operations, inputs, result)


class _FuncReader(Reader):
    """Loops are going to be written out, so that most choices among an element's unknowns vanish."""

    most_choices = 36


class _InDouble(_FuncReader):
    """Reads all arithmetic on floats as that on f64."""

    def named(self, name: str) -> DataType:
        return f64 if BY_NAME[name].is_float else BY_NAME[name]

    def _read_plain(self, operation: Traced, args: list[Value], attribute: object) -> Value | None:
        code, result, arguments, _, _ = operation
        if code == "cast" and args[0].dtype is self.dtype(result):
            return args[0]
        if code != "bit_cast" and (code in rules.RULES or code in rules.STEPS):
            return super()._read_plain(operation, args, attribute)
        *written, given = [BY_NAME[self.program.types[number]] for number in (*arguments, result)]
        value = self._node(code, list(map(cast, args, written)), attribute, given if result >= 0 else None)
        return value and cast(value, self.dtype(result))


def _read(traced: Trace, kind: type[Reader] = _FuncReader) -> tuple[Body, list[Value]]:
    reader = kind(active(), (), traced.operations)
    body = reader.read()
    body.yields = [reader.value(traced.result.id)]
    prune(body := unrolled(body), keeps_checks=True)
    return body, [reader.value(scalar.id) for scalar in traced.inputs]


def _forwards(body: Body, inputs: list[Value]) -> Body:
    """Yields the change of all that `body` yields along the first input, then along the second, and so on."""
    flow = Flow(body)
    useful = reach(body.yields, flow.backwards)
    directions = [Direction(reach([x], flow.forwards) & useful) for x in inputs]
    for x, direction in zip(inputs, directions, strict=True):
        direction.changes[x] = constant(1, x.dtype)
    with into(found := Tangents(directions).whole(body)):
        found.yields = [direction.change(value) for direction in directions for value in body.yields]
    return found


def _backwards(body: Body, inputs: list[Value], active: set[Carrier]) -> Body:
    reverse = Reverse(body, active, takes_limits=False)
    with into(Body()) as found:
        reverse.copy.has_effects = True
        reverse.copy.nodes(body)
        reverse.copy.has_effects = False
        terms = reverse.undo(body, [Term(constant(1, body.yields[0].dtype))], Terms()).of
        found.yields = [terms[x].clean() if x in terms else zero_like(x) for x in inputs]
    prune(found, keeps_checks=True)
    return found


def _slopes(body: Body, inputs: list[Value]) -> Body:
    flow = Flow(body)
    varied, useful = reach(inputs, flow.forwards), reach(body.yields, flow.backwards)
    refuse_what_hides_a_derivative(active(), body, varied, useful)
    found = _backwards(body, inputs, varied & useful)
    if arrays.trailed(found) or any(node.code in ("routine", "unknown") for node in walk(found)):
        prune(found := _forwards(body, inputs), keeps_checks=True)
    return found


def _emit(body: Body) -> list[Scalar]:
    program, site = active(), active().site
    results = Emitter(program, is_replay=False).run(body)
    program.site = site
    return results


def _triangle(body: Body, inputs: list[Value]) -> list[Scalar]:
    """The Hessian's upper triangle, by rows."""
    slopes, n = _slopes(body, inputs), len(inputs)
    for node in walk(slopes):
        # A term that is 0 here need not be so nearby. If its slope is infinite, NaN says that.
        node.code = "mul" if node.code == "steep" else node.code
    found = _forwards(slopes, inputs)
    found.yields = [found.yields[i * n + j] for i in range(n) for j in range(i, n)]
    prune(found, keeps_checks=True)
    return _emit(found)


def _spectra(body: Body, inputs: list[Value], order: int) -> set[Node]:
    """The factorizations whose gaps are divided by. First derivatives of the values alone need no gap."""
    used, found = Flow(body).between(inputs, body.yields), set()
    for node in walk(body):
        if node in used and len(factorizations.spectrum(node)) > 1:
            if order > 1 or not used.isdisjoint(factorizations.vectors(node)):
                found.add(node)
    return found


def _derived(
    traced: Trace, order: int, count: int, derive: Callable[[Body, list[Value]], list[Scalar]]
) -> list[Scalar]:
    body, inputs = _read(traced)
    if _spectra(body, inputs, order):
        body, inputs = _read(traced, _InDouble)
        found = separation.extrapolated(
            body, _spectra(body, inputs, order), count, lambda: derive(body, inputs)
        )
    else:
        found = derive(body, inputs)
    return [typed(entry, traced.inputs[0].dtype) for entry in found]


def gradient(traced: Trace) -> list[Scalar]:
    return _derived(traced, 1, len(traced.inputs), lambda body, inputs: _emit(_slopes(body, inputs)))


def hessian(traced: Trace) -> list[Scalar]:
    """All entries, by rows."""
    n = len(traced.inputs)
    pairs = [(i, j) for i in range(n) for j in range(i, n)]
    upper = dict(zip(pairs, _derived(traced, 2, len(pairs), _triangle), strict=True))
    return [upper[min(i, j), max(i, j)] for i in range(n) for j in range(n)]

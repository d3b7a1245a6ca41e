"""Forward mode: a graph that also computes, beside each value, how it changes in one or more directions."""

from __future__ import annotations

from collections.abc import Sequence

from sparsefield.ad.transform import factorizations, records, rules, subprograms
from sparsefield.ad.transform.activity import Activity, Carrier, Flow
from sparsefield.ad.transform.copying import Copier, in_pool, to_word
from sparsefield.ad.transform.graph import (
    LOCATORS,
    Array,
    Body,
    Node,
    Value,
    add,
    at_site,
    cast,
    constant,
    make,
    prune,
    select,
    walk,
    zero_like,
)
from sparsefield.ad.transform.partners import Partner, Partners
from sparsefield.tracing.operations import PURE


class Direction:
    """`changes` has how each value changes, and `shadows` the arrays for those in arrays.

    Where singular values or eigenvalues meet, their vectors turn infinitely fast. `residue` then follows a
    finite turn, whose effect on a smooth result vanishes with the gap. The `limit` of that is what is left.
    """

    def __init__(self, active: set[Carrier], residue: Direction | None = None) -> None:
        self.active, self.residue = active, residue
        self.changes: dict[Value, Value] = {}
        self.shadows: dict[Array, Array] = {}

    def has(self, value: Value) -> bool:
        return (value.dtype if isinstance(value.dtype, Array) else value) in self.active

    def shadow(self, array: Array) -> Array:
        return self.shadows.setdefault(array, Array(array.entry, array.length))

    def blank(self, like: Value) -> Value:
        return Value(self.shadow(like.dtype) if isinstance(like.dtype, Array) else like.dtype)

    def part(self, value: Value) -> Value:
        return self.changes.get(value) or zero_like(self.blank(value))

    def change(self, value: Value) -> Value:
        """With what its residue adds."""
        if self.residue is None or value not in self.residue.changes:
            return self.part(value)
        return self.part(value) + make("limit", value.dtype, self.residue.changes[value])


class Tangents(Copier):
    """A run of arithmetic is followed in one direction after the other, which keeps few values alive."""

    def __init__(self, directions: Sequence[Direction]) -> None:
        super().__init__(has_effects=True)
        self.directions = directions
        self.all = [part for whole in directions for part in (whole, whole.residue) if part]
        self.run: list[Node] = []

    def nodes(self, body: Body) -> None:
        super().nodes(body)
        self._catch_up()

    def node(self, node: Node) -> None:
        if node.code in rules.RULES:
            self.run.append(node)
        elif node.code == "invoke" or (node.code not in PURE and node.code not in LOCATORS):
            self._catch_up()
            at_site(node.site)
        super().node(node)
        if isinstance(node.attribute, Array):
            self._in_array(node)
        elif node.code == "factors":
            self.factors(node)
        elif node.code == "invoke":
            for direction in self.all:
                self._invoke(node, direction)

    def _catch_up(self) -> None:
        run, self.run, scalings = self.run, [], dict[Node, list[tuple[Value, rules.Scaling]]]()
        for direction in self.all:
            changes = direction.changes
            for node in run:
                result = node.results[0]
                if result not in direction.active or not any(arg in changes for arg in node.args):
                    continue
                at_site(node.site)
                if node.code in rules.CHOICES:
                    is_first = rules.takes_first(node.code, [self(arg) for arg in node.args])
                    changes[result] = select(is_first, *map(direction.part, node.args[-2:]))
                    continue
                scalings[node] = scalings.get(node) or rules.scalings(node, self)
                parts = [cast(scale(changes[x]), result.dtype) for x, scale in scalings[node] if x in changes]
                changes[result] = sum(parts, zero_like(result))

    def _in_array(self, node: Node) -> None:
        """Each such node is linear in the entries, so the same is done to the shadow."""
        for direction in self.all:
            if node.attribute in direction.active:
                is_linear = [arg.dtype.is_float or isinstance(arg.dtype, Array) for arg in node.args]
                args = [direction.part(x) if is_linear[k] else self(x) for k, x in enumerate(node.args)]
                copy = add(node.code, args, direction.shadow(node.attribute))
                direction.changes.update({x: copy.give(direction.blank(x).dtype) for x in node.results})

    def _invoke(self, node: Node, direction: Direction) -> None:
        moved = tuple(k for k, arg in enumerate(node.args) if arg.dtype.is_float and arg in direction.changes)
        if node not in direction.active or not moved:
            return

        def derive(body: Body, parameters: list[Value], changes: list[Value]) -> Body:
            inputs = [parameters[k] for k in moved]
            inner = Direction(Flow(body).between(inputs, body.yields))
            inner.changes.update(zip(inputs, changes, strict=True))
            found = Tangents([inner]).whole(body)
            found.yields = [inner.part(value) for value in body.yields if value.dtype.is_float]
            return found

        given = [self(arg) for arg in node.args], [direction.part(node.args[k]) for k in moved]
        found = subprograms.call_derivative(node.attribute, moved, *given, derive)
        direction.changes.update(zip([x for x in node.results if x.dtype.is_float], found, strict=True))

    def factors(self, node: Node) -> None:
        wanted = [direction for direction in self.directions if node in direction.active]
        if not wanted:
            return
        rule = factorizations.rule_for(node, self, takes_limits=wanted[0].residue is not None)
        for direction in wanted:
            given = list(map(direction.change, node.args[: -len(node.results)]))
            for part, found in zip((direction, direction.residue), rule.forwards(given), strict=False):
                assert part
                part.changes.update(zip(node.results, found, strict=True))

    def holder(self, node: Node) -> Node:
        copy, carried = self.shell(node), node.bodies[0].carried
        for direction in self.all:
            direction.changes.update({x: direction.blank(x) for x in carried if direction.has(x)})
        self.fill(node, copy)
        for direction in self.all:
            changes = direction.changes
            for k, result in enumerate(node.results):
                yields = [direction.part(body.yields[k]) for body in node.bodies]
                if node.code == "if":
                    if direction.has(result) and any(change.constant != 0 for change in yields):
                        changes[result] = copy.merge(*yields)
                elif direction.has(result) or direction.has(carried[k]):
                    current = changes.get(carried[k]) or direction.blank(result)
                    changes[result] = copy.carry(direction.part(node.initial[k]), current, yields[0])
        return copy


class _Limits(Tangents):
    """A `limit` is the rate at which its operand changes as the values of each factorization move apart."""

    def node(self, node: Node) -> None:
        if node.code == "limit":
            self._catch_up()
            self.copies[node.results[0]] = self.directions[0].part(node.args[0])
        else:
            super().node(node)

    def factors(self, node: Node) -> None:
        for position, value in enumerate(factorizations.spectrum(node)):
            self.directions[0].changes[value] = constant(factorizations.speed(position), value.dtype)


def with_limits(body: Body, keeps_checks: bool = False) -> Body:
    """The body, pruned, with each `limit` worked out."""
    prune(body, keeps_checks)
    if not (ends := [node.args[0] for node in walk(body) if node.code == "limit"]):
        return body
    flow, factors = Flow(body), [node for node in walk(body) if node.code == "factors"]
    starts = [value for node in factors for value in factorizations.spectrum(node)]
    for node in factors:
        flow.forwards[node] = []
    copy = _Limits([Direction(flow.between(starts, ends))]).whole(body)
    prune(copy, keeps_checks)
    return copy


class _InCells(Tangents):
    def __init__(self, activity: Activity, partners: Partners) -> None:
        has_gaps = any(factorizations.spectrum(node) for node in walk(activity.body))
        super().__init__([Direction(activity.active, Direction(activity.active) if has_gaps else None)])
        self.activity, self.partners = activity, partners

    def node(self, node: Node) -> None:
        super().node(node)
        if node.code in ("load", "store", "append", "atomic"):
            for partner in self.partners.of(node, self):
                self._access(node, partner, self.directions[0])
        elif node.code == "triplet" and node.args[0] in self.activity.active:
            words = self(node.args[1]), self(node.args[2]), to_word(self.directions[0].change(node.args[0]))
            in_pool(records.push, ("triplets", node.attribute), constant(0), *words)

    def _access(self, node: Node, partner: Partner, direction: Direction) -> None:
        if node.code == "load":
            if node.results[0] in direction.active:
                direction.changes[node.results[0]] = partner.load()
            return
        change = direction.change(partner.value)
        if node.code != "atomic":
            partner.store(change)
        elif node.attribute[2] == "add":
            direction.changes[node.results[0]] = partner.update("add", change)
        else:
            kept, passed = rules.RULES[node.attribute[2]](None, self(node.results[0]), self(partner.value))
            assert kept and passed
            direction.changes[node.results[0]] = old = partner.load()
            partner.store(kept(old) + passed(change))


def with_tangents(activity: Activity, partners: Partners) -> Body:
    return with_limits(_InCells(activity, partners).whole(activity.body), keeps_checks=True)

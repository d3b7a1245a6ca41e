"""Forward mode: a graph that also computes, beside each value, how it changes."""

from __future__ import annotations

from sparsefield.ad.transform import rules
from sparsefield.ad.transform.activity import Activity, GradientError, line_of
from sparsefield.ad.transform.copying import Copier
from sparsefield.ad.transform.graph import Body, Node, Value, constant, prune
from sparsefield.ad.transform.partners import Partner, Partners


class _Tangents(Copier):
    def __init__(self, activity: Activity, partners: Partners) -> None:
        super().__init__(has_effects=True)
        self.activity, self.active, self.partners = activity, activity.active, partners
        self.changes: dict[Value, Value] = {}

    def _change(self, value: Value) -> Value:
        return self.changes.get(value) or constant(0, value.dtype)

    def node(self, node: Node) -> None:
        super().node(node)
        if node.code in ("load", "store", "append", "atomic"):
            for partner in self.partners.of(node, self):
                self._access(node, partner)
        elif node.code == "triplet" and node.args[0] in self.active:
            where = line_of(self.activity.program, node.site)
            raise GradientError(f"forward mode does not pass through a matrix builder; use sf.ad.Tape{where}")
        elif node.code in rules.RULES and (result := node.results[0]) in self.active:
            for value, scale in rules.scalings(node, self):
                if value in self.changes:
                    change = scale(self.changes[value])
                    self.changes[result] = rules.total(self.changes.get(result), change, result)

    def _access(self, node: Node, partner: Partner) -> None:
        if node.code == "load":
            if node.results[0] in self.active:
                self.changes[node.results[0]] = partner.load()
            return
        change = self._change(partner.value)
        if node.code != "atomic":
            partner.store(change)
        elif node.attribute[2] == "add":
            self.changes[node.results[0]] = partner.update("add", change)
        else:
            kept, passed = rules.RULES[node.attribute[2]](None, self(node.results[0]), self(partner.value))
            assert kept and passed
            self.changes[node.results[0]] = old = partner.load()
            partner.store(kept(old) + passed(change))

    def holder(self, node: Node) -> Node:
        copy = self.shell(node)
        self.changes.update({x: Value(x.dtype) for x in node.bodies[0].carried if x in self.active})
        self.fill(node, copy)
        for k, result in enumerate(node.results):
            yields = [self._change(body.yields[k]) for body in node.bodies]
            if node.code == "if":
                if result in self.active:
                    self.changes[result] = copy.merge(*yields)
            elif result in self.active or node.bodies[0].carried[k] in self.active:
                carried = self.changes.get(node.bodies[0].carried[k]) or Value(result.dtype)
                self.changes[result] = copy.carry(self._change(node.initial[k]), carried, yields[0])
        return copy


def with_tangents(activity: Activity, partners: Partners) -> Body:
    body = _Tangents(activity, partners).whole(activity.body)
    prune(body, keeps_checks=True)
    return body

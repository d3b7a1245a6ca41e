"""The adjoint of a graph.

A body is run again without its effects, and then its nodes are undone from last to first. So is each arm
and each iteration inside it, when its turn comes. Only what one iteration hands to the next is stacked, and
only if the adjoint needs it. What turns out to be unused is pruned.
"""

from __future__ import annotations

from typing import Any

from sparsefield.ad.transform import records, rules
from sparsefield.ad.transform.activity import Activity
from sparsefield.ad.transform.copying import Copier, from_word, in_pool, special, to_word, word_of
from sparsefield.ad.transform.graph import (
    Body,
    Loop,
    Node,
    Value,
    add,
    apply,
    at_site,
    constant,
    define,
    into,
    make,
    prune,
    put,
    select,
)
from sparsefield.ad.transform.partners import Partners
from sparsefield.dtypes import i64

Adjoints = dict[Value, Value]


def _zero(like: Value) -> Value:
    return constant(0, like.dtype)


class _Reverse:
    def __init__(self, activity: Activity, partners: Partners) -> None:
        self.activity, self.active, self.partners = activity, activity.active, partners
        self.copy = Copier(has_effects=False)

    def _add(self, adjoints: Adjoints, value: Value, change: Value | None) -> None:
        if change is not None and value in self.active:
            adjoints[value] = rules.total(adjoints.get(value), change, value)

    def body(self, body: Body, seeds: list[Value | None]) -> Adjoints:
        """Given the adjoints of what a body yields, the adjoints of the values that it takes from outside."""
        adjoints: Adjoints = {}
        self.copy.nodes(body)
        for value, seed in zip(body.yields, seeds, strict=True):
            self._add(adjoints, value, seed)
        for node in reversed(body.nodes):
            at_site(node.site)
            given = [adjoints.pop(result, None) for result in node.results]
            if method := getattr(self, "_undo_" + node.code, None):
                method(node, given, adjoints)
            elif given and given[0] and node.code in rules.RULES:
                for value, scale in rules.scalings(node, self.copy):
                    self._add(adjoints, value, scale(given[0]) if value in self.active else None)
        return adjoints

    def _undo_load(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        if given[0]:
            for partner in self.partners.of(node, self.copy):
                with partner.if_active():
                    partner.update("add", given[0])

    def _undo_store(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        """What a store replaced has no effect, so its gradient is zero. Of equal stores, one gets it all."""
        is_own = node.code == "append" or node.origin in self.activity.own
        for partner in self.partners.of(node, self.copy):
            if partner.value in self.active and not is_own:
                change = partner.update("mul", _zero(partner.value))
            else:
                change = partner.load()
                partner.store(_zero(change))
            self._add(adjoints, partner.value, change)

    _undo_append = _undo_store

    def _undo_atomic(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        for partner in self.partners.of(node, self.copy):
            operator, change = node.attribute[2], partner.load()
            if operator != "add":
                old, operand = self.copy(node.results[0]), self.copy(partner.value)
                kept, passed = rules.RULES[operator](None, old, operand)
                assert kept and passed
                partner.store(kept(change))
                change = passed(change)
            self._add(adjoints, partner.value, change)
            if given[0]:
                partner.update("add", given[0])

    def _undo_triplet(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        value, row, column = node.args
        matrix, at = special(("matrix", node.attribute)), (self.copy(row), self.copy(column))
        bits = make("query", i64, matrix, *at, attribute=records.matrix_entry)
        self._add(adjoints, value, from_word(bits, value.dtype))

    def _undo_if(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        undone, arms = add("if", [self.copy(node.args[0])], bodies=[Body(), Body()]), []
        for body, inner in zip(node.bodies, undone.bodies, strict=True):
            with into(inner):
                arms.append(self.body(body, given))
        for value in arms[0] | arms[1]:
            self._add(adjoints, value, undone.merge(*[arm.get(value, _zero(value)) for arm in arms]))

    def _undo_loop(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        if not node.attribute.is_parallel:
            self._undo_serial(node, given, adjoints)
            return
        undone = self.copy.shell(node)
        with into(undone.bodies[0]):
            outer = self.body(node.bodies[0], given)
        for value, change in outer.items():
            self._add(adjoints, value, undone.carry(_zero(value), Value(value.dtype), change))
        for value, seed in zip(node.initial, given, strict=True):
            self._add(adjoints, value, seed)

    def _undo_serial(self, node: Node, given: list[Any], adjoints: Adjoints) -> None:
        body, undone = node.bodies[0], Node("loop", [], Loop("for"))
        undone.bodies = [inner := Body()]
        state = {value: Value(value.dtype) for value in body.index + body.carried}
        self.copy.copies.update(state)
        seeds = [Value(value.dtype) if value in self.active else None for value in body.yields]
        passed: list[tuple[Value, Value]] = []
        with into(inner):
            outer = self.body(body, seeds)
            for carried, initial, seed, last in zip(body.carried, node.initial, seeds, given, strict=True):
                if seed or carried in outer or last:
                    earlier = outer.pop(carried, _zero(carried))
                    first = undone.carry(last or _zero(carried), seed or Value(carried.dtype), earlier)
                    passed.append((initial, first))
            for value, change in outer.items():
                total = Value(value.dtype)
                passed.append((value, undone.carry(_zero(value), total, total + change)))
        live = prune(inner)
        if inner.nodes or passed:
            self._run_backwards(node, undone, {v: copy for v, copy in state.items() if copy in live})
        for value, change in passed:
            self._add(adjoints, value, change)

    def _run_backwards(self, node: Node, undone: Node, state: dict[Value, Value]) -> None:
        """Make `undone` visit the iterations of `node` from the last, with each one's `state` defined."""
        body, inner, is_counted = node.bodies[0], undone.bodies[0], node.attribute.kind == "for"
        stacked = [value for value in state if not (is_counted and value is body.index[0])]
        if stacked:
            in_pool(records.count_users, "stack", constant(1))
        count, top = self._run_forwards(node, stacked)
        inner.index, rest, inner.nodes = [Value(i64)], inner.nodes, []
        with into(inner):
            if is_counted and body.index[0] in state:
                begin, _, step = map(self.copy, node.args)
                steps = count - 1 - inner.index[0]
                define(state[body.index[0]], begin + (steps if step.constant == 1 else steps * step))
            record = Value(i64)
            undone.carry(top, record, word_of(record, 0))
            for position, value in enumerate(stacked, 1):
                define(state[value], word_of(record, position, value.dtype))
        inner.nodes += rest
        undone.args = [constant(0), count, constant(1)]
        put(undone)
        if stacked:
            in_pool(records.count_users, "stack", constant(-1))

    def _run_forwards(self, node: Node, stacked: list[Value]) -> tuple[Value, Value]:
        """How many iterations a loop makes, and a stack with a record of `stacked` for each."""
        if node.attribute.kind == "for" and not node.bodies[0].stop and not stacked:
            begin, end, step = map(self.copy, node.args)
            count = end - begin if step.constant == 1 else apply("floordiv", end - begin + step - 1, step)
            return select(apply("lt", begin, end), count, 0), constant(0)
        again, count, top = self.copy.holder(node), Value(i64), Value(i64)
        with into(again.bodies[0]):
            words = [to_word(self.copy(value)) for value in stacked]
            following = count + 1, in_pool(records.push, "stack", top, *words) if stacked else top
        return again.carry(constant(0), count, following[0]), again.carry(constant(0), top, following[1])


def adjoint(activity: Activity, partners: Partners) -> Body:
    with into(Body()) as undone:
        _Reverse(activity, partners).body(activity.body, [])
    prune(undone)
    return undone

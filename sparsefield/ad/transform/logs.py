"""Keeping what the adjoint needs and cannot read again.

The kernel that runs on a tape appends each such value to a log, and the adjoint takes them from there in the
same order. Each iteration of a parallel loop has a log of its own, which a table holds. A struct-for over a
sparse node logs the cells that it visits.
"""

from __future__ import annotations

from collections.abc import Collection

from sparsefield.ad.transform import records
from sparsefield.ad.transform.accesses import level_of
from sparsefield.ad.transform.copying import in_pool, special, to_word, word_of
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
    put,
    walk,
)
from sparsefield.dtypes import i64
from sparsefield.tracing.program import Program


class _Threading:
    """Passes the latest record through a graph, in place."""

    def __init__(self, program: Program, logged: Collection[int]) -> None:
        self.program, self.logged = program, logged

    def _logs(self, node: Node) -> bool:
        inside = (inner for body in node.bodies for inner in walk(body))
        return node.origin in self.logged or any(inner.origin in self.logged for inner in inside)

    def run(self, body: Body) -> None:
        start = Body()
        with into(start):
            root = special("root")
        self.body(body, start, root)

    def body(self, body: Body, start: Body, record: Value) -> Value:
        """Put the nodes of `start` first, and give the body's last record."""
        nodes, body.nodes = body.nodes, start.nodes
        with into(body):
            for node in nodes:
                at_site(node.site)
                if not self._logs(node):
                    put(node)
                elif node.code == "if":
                    record = put(node).merge(*[self.body(arm, Body(), record) for arm in node.bodies])
                elif node.code != "loop":
                    record = self.value(node, record)
                elif node.attribute.is_parallel:
                    record = self.parallel(node, record)
                elif node.origin in self.logged:
                    record = self.serial_cells(node, record)
                else:
                    current = Value(i64)
                    record = put(node).carry(record, current, self.body(node.bodies[0], Body(), current))
        return record

    def _ranges(self, node: Node) -> list[tuple[Value, Value]]:
        """Where each index of a parallel loop begins, and how many values it takes."""
        if node.attribute.kind == "cells":
            shape = level_of(self.program, *node.attribute.details[:2]).shape
            return [(constant(0), constant(extent)) for extent in shape]
        return [(a, apply("max", b - a, 0)) for a, b in zip(node.args[::2], node.args[1::2], strict=True)]

    def _position(self, node: Node) -> Value:
        position = constant(0)
        for index, (begin, extent) in zip(node.bodies[0].index, self._ranges(node), strict=True):
            position = position * extent + (index - begin)
        return position

    def value(self, node: Node, record: Value) -> Value:
        raise NotImplementedError

    def parallel(self, node: Node, record: Value) -> Value:
        raise NotImplementedError

    def serial_cells(self, node: Node, record: Value) -> Value:
        raise NotImplementedError


def _write(record: Value, *values: Value) -> Value:
    return in_pool(records.follow, "log", record, *map(to_word, values))


class Writing(_Threading):
    def value(self, node: Node, record: Value) -> Value:
        return _write(record, *put(node).results)

    def parallel(self, node: Node, record: Value) -> Value:
        body, is_listed, count = node.bodies[0], node.origin in self.logged, constant(1)
        if is_listed:
            counting = add("loop", [], node.attribute, [Body()])
            counting.bodies[0].index = [Value(i64) for _ in body.index]
            count = counting.carry(constant(0), Value(i64), constant(1))
        for _, extent in [] if is_listed else self._ranges(node):
            count = count * extent
        table = in_pool(records.table, "log", count)
        with into(Body()) as start:
            position = constant(-1) if is_listed else self._position(node)
            first = make("routine", i64, table, position, attribute=records.slot)
            first = _write(first, *body.index) if is_listed else first
        self.body(body, start, first)
        put(node)
        return _write(record, table)

    def serial_cells(self, node: Node, record: Value) -> Value:
        body, current = node.bodies[0], Value(i64)
        with into(Body()) as start:
            first = _write(current, constant(1), *body.index)
        return _write(put(node).carry(record, current, self.body(body, start, first)), constant(0))


def _take_index(body: Body, record: Value, first: int) -> None:
    for position, index in enumerate(body.index, first):
        define(index, word_of(record, position))
    body.index = []


class Reading(_Threading):
    def value(self, node: Node, record: Value) -> Value:
        """The node stays, for its derivative, but no longer gives the value."""
        record, result = word_of(record, 0), node.results[0]
        put(Node("recalled", [word_of(record, 1, result.dtype)], result))
        put(node)
        return record

    def parallel(self, node: Node, record: Value) -> Value:
        body, record = node.bodies[0], word_of(record, 0)
        table, is_listed = word_of(record, 1), node.origin in self.logged
        if is_listed:
            node.args, node.origin = [constant(0), word_of(table, 0)], -1
            node.attribute = Loop("box", True, (False, ((0, 1 << 40),)))
        with into(Body()) as start:
            position = Value(i64) if is_listed else self._position(node)
            first = make("query", i64, table, position, attribute=records.slot)
            if is_listed:
                _take_index(body, first := word_of(first, 0), 1)
                body.index = [position]
        self.body(body, start, first)
        put(node)
        return record

    def serial_cells(self, node: Node, record: Value) -> Value:
        """A `while`, whose body is the loop's own where the next record is of a cell."""
        cell, current, outer = node.bodies[0], Value(i64), Body()
        with into(outer):
            first = word_of(current, 0)
            is_cell = apply("ne", word_of(first, 1), 0)
            choice = add("if", [is_cell], bodies=[cell, Body()])
            with into(Body()) as start:
                _take_index(cell, first, 2)
            last = self.body(cell, start, first)
        outer.carried, yields, stop = cell.carried, cell.yields, cell.stop
        cell.carried, cell.yields, cell.stop = [], [], None
        outer.yields = [choice.merge(*pair) for pair in zip(yields, outer.carried, strict=True)]
        yes = constant(1, is_cell.dtype)
        outer.stop = choice.merge(stop or constant(0, is_cell.dtype), yes)
        node.attribute, node.bodies, node.origin = Loop("while"), [outer], -1
        return word_of(put(node).carry(record, current, choice.merge(last, current)), 0)

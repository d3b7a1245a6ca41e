"""Copying a graph, with or without its effects, and the nodes that call the routines of `records`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from sparsefield.ad.transform import records
from sparsefield.ad.transform.graph import (
    LOCATORS,
    MARKED,
    READS,
    VERSIONED,
    Body,
    Node,
    Value,
    add,
    at_site,
    cast,
    constant,
    into,
    make,
)
from sparsefield.dtypes import DataType, f64, i64
from sparsefield.tracing.operations import PURE

_REPEATABLE = PURE | READS | LOCATORS | VERSIONED | MARKED | {"special", "query"}


def special(name: Any) -> Value:
    """A word that the launch or the loop provides."""
    return make("special", i64, attribute=name)


def in_pool(routine: Any, pool: Hashable, *arguments: Value) -> Value:
    """Call a routine that works on the pool `stack` or `log`."""
    where = [special(name) for name in (pool, "context", "site", "worker")]
    return make("routine", i64, *where, *arguments, attribute=routine)


def to_word(value: Value) -> Value:
    return make("bit_cast", i64, cast(value, f64)) if value.dtype.is_float else cast(value, i64)


def from_word(bits: Value, dtype: DataType) -> Value:
    return cast(make("bit_cast", f64, bits) if dtype.is_float else bits, dtype)


def word_of(record: Value, position: int, dtype: DataType = i64) -> Value:
    return from_word(make("query", i64, record, constant(position), attribute=records.word), dtype)


class Copier:
    """Calling it gives the latest copy of a value. Without effects, what an effect gave is `unknown`."""

    def __init__(self, has_effects: bool) -> None:
        self.has_effects = has_effects
        self.copies: dict[Value, Value] = {}
        # The values that a `recalled` node has taken from a log.
        self.recalled: set[Value] = set()

    def __call__(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def nodes(self, body: Body) -> None:
        for node in body.nodes:
            at_site(node.site)
            self.node(node)

    def node(self, node: Node) -> None:
        if node.code == "recalled":
            self.recalled.add(node.attribute)
            self.copies[node.attribute] = self(node.args[0])
            return
        if node.results and node.results[0] in self.recalled:
            return
        if node.bodies:
            copy = self.holder(node)
        elif node.code != "triplet" and (self.has_effects or node.code in _REPEATABLE):
            copy = add(node.code, [self(arg) for arg in node.args], node.attribute)
        else:
            copy = add("unknown", [])
        copy.origin = node.origin
        self.copies.update(zip(node.results, copy.results or [copy.give(r.dtype) for r in node.results]))  # noqa: B905

    def shell(self, node: Node) -> Node:
        """An `if` or a loop like `node`, with nothing in it. Its indices and carried values are mapped."""
        copy = add(node.code, [self(arg) for arg in node.args], node.attribute, [Body() for _ in node.bodies])
        copy.origin = node.origin
        for body, inner in zip(node.bodies, copy.bodies, strict=True):
            self.copies.update({value: Value(value.dtype) for value in body.index + body.carried})
            inner.index = [self(value) for value in body.index]
        return copy

    def holder(self, node: Node) -> Node:
        copy = self.shell(node)
        self.fill(node, copy)
        return copy

    def fill(self, node: Node, copy: Node) -> None:
        copy.initial = [self(value) for value in node.initial]
        for body, inner in zip(node.bodies, copy.bodies, strict=True):
            with into(inner):
                self.nodes(body)
            inner.carried, inner.yields = [self(x) for x in body.carried], [self(x) for x in body.yields]
            inner.stop = body.stop and self(body.stop)
        for result in node.results:
            copy.give(result.dtype)

    def whole(self, body: Body) -> Body:
        with into(Body()) as copy:
            self.nodes(body)
        copy.yields = [self(value) for value in body.yields]
        return copy

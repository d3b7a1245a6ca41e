"""Lowering a very long body as a chain of functions, because LLVM's time grows faster than a function.

This happens after the passes, so the cuts stop no forwarding or hoisting. A part takes what it uses
from its caller as arguments, and returns the values that later statements use.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from sparsefield.numba_ext.codegen.lowering import Lowering
from sparsefield.numba_ext.codegen.module import type_of
from sparsefield.numba_ext.ir.bodies import walk
from sparsefield.numba_ext.ir.statements import Slot, Statement, Value

PART_SIZE = 1500
# A body is cut only above this size, so that ordinary kernels keep everything in registers.
WHOLE_LIMIT = 3 * PART_SIZE


def _kind(value: Value) -> str:
    return "ptr" if value.source is not None and value.source.code == "stack" else type_of(value.dtype)


def _jumps_out(statements: list[Statement]) -> set[int]:
    inner = list(walk(statements))
    return {s.label for s in inner if s.code == "leave"} - {s.label for s in inner if s.bodies}


class _Part(Lowering):
    def __init__(self, caller: Lowering) -> None:
        super().__init__(caller.module)
        self.caller = caller
        self.arguments: dict[Hashable, tuple[str, str, str]] = {}
        self.copies: list[tuple[str, str, str]] = []

    def _borrow(self, key: Hashable, kind: str, fetch: Callable[[], str]) -> str:
        if key not in self.arguments:
            self.arguments[key] = kind, fetch(), self.name("%p")
        return self.arguments[key][2]

    def foreign_value(self, value: Value) -> str:
        return self._borrow(value, _kind(value), lambda: self.caller.use(value))

    def word(self, number: int) -> str:
        return self._borrow(number, "i64", lambda: self.caller.word(number))

    def faulted(self) -> str:
        return self._borrow("faulted", "ptr", self.caller.faulted)

    def is_alone(self) -> str:
        return self._borrow("alone", "i64", self.caller.is_alone)

    def private_table(self) -> tuple[str, ...]:
        return tuple(self._borrow(name, "i64", name.__str__) for name in self.caller.private_table())

    def slot(self, slot: Slot) -> str:
        """A copy of the caller's, which can stay in a register until the part ends."""

        def copy() -> str:
            kind, original = type_of(slot.dtype), self._borrow(slot, "ptr", lambda: self.caller.slot(slot))
            local = self.allocate(kind, self.put(f"load {kind}, ptr {original}"))
            self.copies.append((kind, local, original))
            return local

        return self.at_entry(slot, copy)

    def _parameter(self, statement: Statement) -> str:
        method = getattr(self.caller, "_" + statement.code)
        return self._borrow(statement, _kind(statement.result), lambda: method(statement))

    _stack = _frame = _share = _parameter

    def _run(self, statements: list[Statement], results: list[Value], labels: list[int]) -> list[str]:
        """The results, and last which way it left, counting the end as 0."""
        done = self.name("b")
        self.exits = {label: self.name("b") for label in labels}
        self.body(statements)
        names, ways = (
            [self.use(value) for value in results],
            [self.block, *[self.exits[label] for label in labels]],
        )
        for way in ways[1:]:
            self.do(f"br label %{done}")
            self.begin(way)
        self.fall_into(done)
        kinds = [*map(_kind, results), "i32"]
        columns = [[name, *["zeroinitializer"] * len(labels)] for name in names] + [
            list(map(str, range(len(ways))))
        ]
        return [
            self.put(
                f"phi {kind} "
                + ", ".join(f"[{name}, %{way}]" for name, way in zip(column, ways, strict=True))
            )
            for kind, column in zip(kinds, columns, strict=True)
        ]

    def call_from_caller(self, statements: list[Statement], results: list[Value]) -> None:
        labels, kinds = sorted(_jumps_out(statements)), [*map(_kind, results), "i32"]
        members = self._run(statements, results, labels)
        for kind, local, original in self.copies:
            self.do(f"store {kind} {self.put(f'load {kind}, ptr {local}')}, ptr {original}")
        record, packed = "{" + ", ".join(kinds) + "}", "zeroinitializer"
        for position, (kind, member) in enumerate(zip(kinds, members, strict=True)):
            packed = self.put(f"insertvalue {record} {packed}, {kind} {member}, {position}")
        self.do(f"ret {record} {packed}")
        name, arguments = f"@part{len(self.module.functions)}", self.arguments.values()
        self.finish(
            f"internal {record} {name}({', '.join(f'{k} {inner}' for k, _, inner in arguments)}) noinline"
        )
        call = f"call {record} {name}({', '.join(f'{kind} {outer}' for kind, outer, _ in arguments)})"
        returned = self.caller.put(call)
        for position, value in enumerate(results):
            self.caller.defined(value, self.caller.put(f"extractvalue {record} {returned}, {position}"))
        way, onward = (
            self.caller.put(f"extractvalue {record} {returned}, {len(results)}"),
            self.caller.name("b"),
        )
        cases = " ".join(f"i32 {k}, label %{self.caller.exits[label]}" for k, label in enumerate(labels, 1))
        self.caller.do(f"switch i32 {way}, label %{onward} [{cases}]")
        self.caller.begin(onward)


def _runs(nests: list[list[Statement]]) -> Iterator[tuple[bool, int, int]]:
    """Stretches of a body, and whether each can be a part: it must be small."""
    start = size = 0
    for position, nest in enumerate(nests):
        stays = any(s.code in ("parallel", "result") for s in nest) or len(nest) > PART_SIZE
        if stays or size + len(nest) > PART_SIZE:
            yield size > PART_SIZE // 10, start, position
            start, size = position, 0
        if stays:
            yield False, position, position + 1
            start = position + 1
        else:
            size += len(nest)
    yield size > PART_SIZE // 10, start, len(nests)


def lower_in_parts(text: Lowering, statements: list[Statement]) -> None:
    nests = [list(walk([statement])) for statement in statements]
    if sum(map(len, nests)) <= WHOLE_LIMIT or text.is_in_lanes:
        return text.statements(statements)
    last_use = {arg: position for position, nest in enumerate(nests) for s in nest for arg in s.args}
    for is_part, start, end in _runs(nests):
        run = statements[start:end]
        if is_part:
            results = [
                s.result for s in run if last_use.get(s.result, -1) >= end or text.is_exported(s.result)
            ]
            _Part(text).call_from_caller(run, results)
        else:
            text.statements(run)

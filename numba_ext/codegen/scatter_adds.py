"""Lowering adds to thread-private memory, a window of neighbouring cells at a time.

Nothing in the loop reads what these adds write, so each can be held back until its window or control flow
changes, or a store may meet it. The adds to a window then share a lookup or a mark, and become one
vector add.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from sparsefield.dtypes import DataType, i64, u8
from sparsefield.numba_ext.codegen import memory, scalars
from sparsefield.numba_ext.codegen.module import type_of
from sparsefield.numba_ext.ir.statements import Statement, Value, is_private_add
from sparsefield.routines import block_shadows, line_shadows, mirrors
from sparsefield.routines.scatter_claims import kind_of

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering


class PrivateAdds:
    def __init__(self, text: Lowering) -> None:
        self.text = text
        self.key: Hashable = None
        self.start = 0
        self.held: list[tuple[Statement, str]] = []
        # The windows of mirrors that have been marked since control flow last changed.
        self.marked: set[Hashable] = set()

    def hold(self, statement: Statement, block: str, offset: str, guard: str, value: str) -> None:
        text, at = self.text, statement.access.at
        kind = kind_of(statement.args[-1].dtype)
        key = (*statement.args[:3], kind)
        if statement.access.method == "shadowed":
            if not self.held or key != self.key:
                self.emit()
                self.key, self.start, self.guard = key, 0, guard
                self.window = text.put(f"add i64 {block}, {offset}")
        elif not self.held or key != self.key or not 0 <= at - self.start < line_shadows.WINDOW:
            self.emit()
            self.key, self.start, self.guard = key, at, guard
            self.offset = text.put(f"add i64 {offset}, {at}")
            self.window = self.address = text.put(f"add i64 {block}, {self.offset}")
            if statement.access.method == "private":
                table, spare = text.private_table()
                find = partial(text.routine, line_shadows.window, None, table, self.address, str(kind))
                self.window = text.guarded(guard, "i64", find, spare)
        self.held.append((statement, value))

    def _place(self, base: str, statement: Statement) -> str:
        at = statement.access.at - self.start
        return f"ptr {self.text.put(f'getelementptr i8, ptr {memory.pointer(self.text, base)}, i64 {at}')}"

    def _add_plainly(self, run: list[tuple[Statement, str]], dtype: DataType) -> None:
        text, place = self.text, self._place(self.window, run[0][0])
        kind, values = type_of(dtype, len(run)), "poison"
        for position, (_, value) in enumerate(run):
            values = text.put(f"insertelement {kind} {values}, {type_of(dtype)} {value}, i32 {position}")
        # No load in the loop reads these cells, so one tag serves them all, unless stores may meet them.
        tag = "" if run[0][0].access.method == "mirrored" else text.module.alias_tag("private sums")
        where = f"{place}, align {dtype.size}{tag}"
        with text.widened(len(run)):
            total = scalars.arithmetic(
                text, "add", dtype, [text.put(f"load {kind}, {where}"), values], "contract"
            )
        text.do(f"store {kind} {total}, {where}")

    def _add_runs(self, held: list[tuple[Statement, str]], dtype: DataType) -> None:
        start = 0
        for run in added_together([statement for statement, _ in held]):
            self._add_plainly(held[start : start + len(run)], dtype)
            start += len(run)

    def shadow(self, block: str, dtype: DataType, size: int) -> str:
        table, kind = self.text.private_table()[0], kind_of(dtype)
        return self.text.routine(block_shadows.shadow, None, table, block, str(kind), str(size))

    def mirror(self, tree: str, place: str, size: str, dtype: DataType, number: int) -> str:
        numbers = str(number), place, size, str(kind_of(dtype))
        return self.text.routine(mirrors.mirror, None, self.text.private_table()[0], tree, *numbers)

    def mark_between(self, first: str, last: str, extent: str) -> str:
        return self.text.routine(mirrors.mark, None, self.text.private_table()[0], first, last, extent)

    def _marks(self) -> tuple[str, str]:
        """Their address, and the shift from an offset to its mark. Without a table all go to a spare byte."""
        text, (table, spare) = self.text, self.text.private_table()
        is_in_place = text.at_entry("is in place", lambda: text.put(f"icmp eq i64 {table}, 0"))
        own = text.at_entry("own marks", lambda: text.put(f"add i64 {table}, {mirrors.MARKS}"))
        return (
            text.at_entry("marks", lambda: text.select(is_in_place, i64, spare, own)),
            text.at_entry("mark shift", lambda: text.select(is_in_place, i64, "63", str(mirrors.PIECE_BITS))),
        )

    def _mark(self, add: Statement) -> None:
        window = *add.args[1:3], add.access.at
        if window not in self.marked:
            self.marked.add(window)
            text, (marks, shift) = self.text, self._marks()
            mark = text.put(f"add i64 {marks}, {text.put(f'lshr i64 {self.offset}, {shift}')}")
            memory.write(text, u8, f"ptr {memory.pointer(text, mark)}", "1", text.module.alias_tag("marks"))

    def _add_unconditionally(self, held: list[tuple[Statement, str]]) -> None:
        if held[0][0].access.method == "mirrored":
            self._mark(held[0][0])
        self._add_runs(held, held[0][0].args[-1].dtype)

    def emit_before(self, access: Statement) -> None:
        if any(add.access.space == access.access.space for add, _ in self.held):
            self.emit()

    def close(self) -> None:
        """Before control flow changes."""
        self.emit()
        self.marked.clear()

    def emit(self) -> None:
        """Add what is held: plainly where the thread has a window, else atomically."""
        if not self.held:
            return
        text, held, self.held = self.text, self.held, []
        dtype = held[0][0].args[-1].dtype
        if held[0][0].access.method != "private":
            text.guarded(self.guard, "", lambda: self._add_unconditionally(held))
            return
        plainly, atomically, after = (text.name("b") for _ in range(3))
        is_found = text.put(f"icmp ne i64 {self.window}, 0")
        text.do(f"br i1 {is_found}, label %{plainly}, label %{atomically}{text.module.likely()}")
        text.begin(plainly)
        self._add_runs(held, dtype)
        text.do(f"br label %{after}")
        text.begin(atomically)
        for statement, value in held:
            memory.update(text, "add", dtype, self._place(self.address, statement), value)
        text.fall_into(after)


def added_together(statements: list[Statement]) -> Iterator[list[Value]]:
    """The values that consecutive private adds send to neighbouring scalars, 16 bytes at a time."""
    run: list[Statement] = []
    for add in statements:
        if is_private_add(add):
            if run and not _continues(run, add):
                yield [statement.args[-1] for statement in run]
                run = []
            run.append(add)
    yield [statement.args[-1] for statement in run]


def _continues(run: list[Statement], add: Statement) -> bool:
    first, dtype = run[0], add.args[-1].dtype
    is_alike = first.args[:3] == add.args[:3] and first.args[-1].dtype is dtype
    return is_alike and dtype.size >= 4 and add.access.at - first.access.at == len(run) * dtype.size < 16

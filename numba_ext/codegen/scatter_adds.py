"""Lowering adds to thread-private memory, a window of neighbouring cells at a time.

Nothing in the loop reads what these adds write, so each can be held back until its window changes or
control flow does. The adds to a window then share a lookup and a branch, and become one vector add.
"""

from __future__ import annotations

from typing import Any

from sparsefield.numba_ext.codegen import memory, scalars
from sparsefield.numba_ext.ir.statements import Statement
from sparsefield.routines import scatter_tables


class PrivateAdds:
    def __init__(self, text: Any) -> None:
        self.text = text
        self.key: Any = None
        self.held: list[tuple[Statement, str]] = []

    def hold(self, statement: Statement, block: str, offset: str, guard: str, value: str) -> None:
        text, at = self.text, statement.attribute.at
        start, kind = at - at % scatter_tables.WINDOW, scatter_tables.KINDS.index(statement.args[-1].dtype)
        key = (*statement.args[:3], start, kind)
        if not self.held or key != self.key:
            self.emit()
            self.key, (table, spare) = key, text.private_table()
            self.address = text.put(f"add i64 {text.put(f'add i64 {block}, {offset}')}, {start}")
            self.window = text.guarded(
                guard,
                "i64",
                lambda: text.routine(scatter_tables.window, None, table, self.address, str(kind)),
                spare,
            )
        self.held.append((statement, value))

    def _place(self, base: str, statement: Statement) -> str:
        at = statement.attribute.at % scatter_tables.WINDOW
        return f"ptr {self.text.put(f'getelementptr i8, ptr {memory.pointer(self.text, base)}, i64 {at}')}"

    def emit(self) -> None:
        """Add what is held: plainly where the thread has a window, else atomically."""
        if not self.held:
            return
        text, held, self.held = self.text, self.held, []
        dtype = held[0][0].args[-1].dtype
        plainly, atomically, after = (text.name("b") for _ in range(3))
        is_found = text.put(f"icmp ne i64 {self.window}, 0")
        text.do(f"br i1 {is_found}, label %{plainly}, label %{atomically}{text.module.likely()}")
        text.begin(plainly)
        for statement, value in held:
            place, tag = self._place(self.window, statement), text.module.alias_tag(statement.attribute.space)
            total = scalars.arithmetic(
                text, "add", dtype, [memory.read(text, dtype, place, tag), value], "contract"
            )
            memory.write(text, dtype, place, total, tag)
        text.do(f"br label %{after}")
        text.begin(atomically)
        for statement, value in held:
            memory.update(text, "add", dtype, self._place(self.address, statement), value)
        text.fall_into(after)

"""Room for the variables that are indexed at run time, with their copies for lanes.

A function keeps little of it on the stack, which may be any thread's. The rest is one block of the heap,
taken when the function starts and given back when it returns. Both start on a cache line, for vectors.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sparsefield.errors import CompileError
from sparsefield.routines import faults
from sparsefield.tracing.limits import DEVICE_LOCAL_BYTES
from sparsefield.tracing.program import CONTEXT

if TYPE_CHECKING:
    from sparsefield.numba_ext.codegen.lowering import Lowering

STACK_BYTES = 32 << 10
_LINE = 64


class Rooms:
    """Those of one function."""

    def __init__(self, text: Lowering, on_device: bool) -> None:
        self.text, self.on_device = text, on_device
        self.on_stack = self.on_heap = 0

    def take(self, size: int) -> str:
        """A pointer to so many bytes, made among the function's first instructions."""
        if self.on_device and self.on_stack + size > DEVICE_LOCAL_BYTES:
            raise CompileError(
                "the vectors and matrices that this kernel indexes at run time take over "
                f"{DEVICE_LOCAL_BYTES >> 10} KiB for each thread of the device; keep them in a field"
            )
        if self.on_device or self.on_stack + size <= STACK_BYTES:
            self.on_stack += size
            return self.text.allocate(
                f"[{size} x i8]", alignment=8 if self.on_device or size < _LINE else _LINE
            )
        start, self.on_heap = self.on_heap, self.on_heap + -(-size // _LINE) * _LINE
        return self.text.put(f"getelementptr i8, ptr %heap, i64 {start}")

    def close(self) -> None:
        """Take and free the block round the function's code, which ends in its one `ret`."""
        if not self.on_heap:
            return
        text, returns_word = self.text, self.text.lines[-1] != "ret void"
        malloc, free = (
            text.module.declare("malloc", "i64", ["i64"]),
            text.module.declare("free", "void", ["i64"]),
        )
        text.entry[:0] = (
            f"%block = call i64 {malloc}(i64 {self.on_heap + _LINE})",
            f"%block.past = add i64 %block, {_LINE}",
            f"%block.line = and i64 %block.past, {-_LINE}",
            "%heap = inttoptr i64 %block.line to ptr",
        )
        text.lines.insert(-1, f"call void {free}(i64 %block)")
        text.begin("refused")
        kind = str(faults.KINDS.index("locals"))
        text.routine(faults.record, None, text.word(CONTEXT), kind, text.site(0), str(self.on_heap))
        text.do(f"ret i64 {kind}" if returns_word else "ret void")
        text.entry += "%is.refused = icmp eq i64 %block, 0", "br i1 %is.refused, label %refused, label %taken"
        text.entry.append("taken:")

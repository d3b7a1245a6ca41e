"""Memory whose stores can be taken back, so that Ctrl-C leaves no change from Python half made."""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import DataType


class Undoable:
    """Zeroing is not undone. The routines that run on this zero only blocks that nothing refers to."""

    def __init__(self, memory: Any) -> None:
        self.memory, self.load, self.on_device = memory, memory.load, memory.on_device
        self.log: list[tuple[DataType, int, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.memory, name)

    def store(self, dtype: DataType, address: int, value: Any) -> None:
        self.log.append((dtype, address, self.load(dtype, address)))
        self.memory.store(dtype, address, value)

    def undo(self) -> None:
        for entry in reversed(self.log):
            self.memory.store(*entry)

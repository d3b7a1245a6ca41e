"""The container is its cells."""

from __future__ import annotations

from typing import Any

from sparsefield.routines.kinds.base import Kind
from sparsefield.routines.level import Level


class Dense(Kind):
    """Cells that lie side by side and are all active whenever their parent is."""

    name = "dense"

    def container(self, level: Level) -> tuple[int, int, int]:
        return 0, level.count * level.cell_size, level.cell_alignment

    def is_active(self, level: Level, tree: Any, at: Any) -> Any:
        return 1

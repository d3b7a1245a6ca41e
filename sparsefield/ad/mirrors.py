"""Noticing writes that no door was told of, such as NumPy's through a view."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.ad.history import bits
from sparsefield.ad.ledger import Span
from sparsefield.tracing.buffers import buffer_of


class Mirror(Span):
    """It has what was last seen. `pardons` is how many unrecorded functions had run when it last looked."""

    def __init__(self, whole: Any, pardons: int) -> None:
        super().__init__(buffer_of(whole, "an array"))
        self.twin, self.pardons = self.blank(), pardons
        self.update(whole)

    def _of(self, view: Any) -> Any:
        return self.memory.view(self.twin, *self.placing(buffer_of(view, "an array")))

    def update(self, view: Any) -> None:
        if view.size:
            self._of(view)[...] = view

    def changes(self, view: Any) -> np.ndarray | None:
        """On the host, which cells of a view have changed unseen, if any have. They then count as seen."""
        if not view.size or not (changed := bits(view) != bits(self._of(view))).any():
            return None
        self.update(view)
        return self.memory.download(changed)  # type: ignore[no-any-return]

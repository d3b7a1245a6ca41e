"""The frame that a window is putting together."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.gui.screens import Screen
from sparsefield.tools.extras import library
from sparsefield.ui.items import Layer


class Stage:
    """With `ends_when_read`, drawing after the picture has been read starts a new frame, as `show` does."""

    def __init__(self, screen: Screen, ends_when_read: bool) -> None:
        self.screen, self._ends_when_read = screen, ends_when_read
        self._background = np.zeros(3, np.float32)
        self._layers: list[Layer] = []
        self._rows: np.ndarray | None = None
        self._renderer: Any = None
        self.overlay: Any = None
        self._was_read = False

    @property
    def size(self) -> tuple[int, int]:
        return self.screen.size

    def _change(self) -> None:
        if self._was_read and self._ends_when_read:
            self._layers = []
        self._rows, self._was_read = None, False

    def add(self, layer: Layer) -> None:
        self._change()
        self._layers.append(layer)

    def set_background(self, colour: np.ndarray) -> None:
        self._change()
        self._background = colour

    def widgets(self) -> Any:
        """Dear ImGui, ready to take a widget."""
        self._change()
        if self.overlay is None:
            self.overlay = library("sparsefield.ui.overlay", "ui").Overlay()
        return self.overlay.start(self.size)

    def renderer(self) -> Any:
        if self._renderer is None or self._renderer.size != self.size:
            self._renderer, self._rows = library("sparsefield.ui.renderer", "ui").Renderer(self.size), None
        return self._renderer

    def rows(self) -> np.ndarray:
        """The picture as it stands."""
        renderer = self.renderer()
        if self._rows is None:
            rows = renderer.render(self._background, self._layers)
            self._rows = rows if self.overlay is None else self.overlay.over(rows)
        self._was_read = True
        return self._rows

    def end_frame(self) -> None:
        if self.screen.is_watched:
            self.screen.present(self.rows())
        elif self.overlay is not None and self._rows is None:
            self.overlay.finish(self.size)
        self._layers, self._rows, self._was_read = [], None, False

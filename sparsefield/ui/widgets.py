"""Widgets, declared anew in each frame. Each takes its old value and returns its new one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparsefield.ui.items import rgb
from sparsefield.ui.stage import Stage


class Gui:
    """Made by `Window.get_gui`."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    @contextmanager
    def sub_window(self, name: str, x: float, y: float, width: float, height: float) -> Iterator[Gui]:
        """`begin` and `end` round a `with` block."""
        self.begin(name, x, y, width, height)
        try:
            yield self
        finally:
            self.end()

    def begin(self, name: str, x: float, y: float, width: float, height: float) -> None:
        """Open a panel. Its first place and size are shares of the window, from the *top* left."""
        imgui, (across, down) = self._stage.widgets(), self._stage.size
        imgui.set_next_window_pos((x * across, y * down), imgui.Cond_.once)
        imgui.set_next_window_size((width * across, height * down), imgui.Cond_.once)
        imgui.begin(str(name) or "##panel")
        self._stage.overlay.open_panels += 1

    def end(self) -> None:
        """Close the panel that `begin` opened."""
        imgui = self._stage.widgets()
        if not self._stage.overlay.open_panels:
            raise RuntimeError("no panel is open; each `end` needs a `begin` in the same frame")
        self._stage.overlay.open_panels -= 1
        imgui.end()

    def text(self, text: str, color: Any = None) -> None:
        """A line of text."""
        imgui = self._stage.widgets()
        imgui.text_colored((*((1.0,) * 3 if color is None else rgb(color).tolist()), 1.0), str(text))

    def checkbox(self, text: str, old_value: bool) -> bool:
        """A box to tick."""
        return bool(self._stage.widgets().checkbox(_label(text), bool(old_value))[1])

    def slider_int(self, text: str, old_value: int, minimum: int, maximum: int) -> int:
        """A slider of whole numbers."""
        return int(
            self._stage.widgets().slider_int(_label(text), int(old_value), int(minimum), int(maximum))[1]
        )

    def slider_float(self, text: str, old_value: float, minimum: float, maximum: float) -> float:
        """A slider. A value that nobody moves keeps all its digits."""
        is_moved, value = self._stage.widgets().slider_float(
            _label(text), *map(float, (old_value, minimum, maximum))
        )
        return float(value if is_moved else old_value)

    def color_edit_3(self, text: str, old_value: Any) -> tuple[float, ...]:
        """A colour picker: red, green and blue from 0 to 1."""
        is_moved, value = self._stage.widgets().color_edit3(
            _label(text), rgb(old_value, "old_value").tolist()
        )
        return tuple(float((value if is_moved else old_value)[k]) for k in range(3))

    def button(self, text: str) -> bool:
        """A button. Returns whether it has just been clicked."""
        return bool(self._stage.widgets().button(_label(text)))


def _label(text: Any) -> str:
    """Dear ImGui knows a widget by its label, which therefore cannot be empty."""
    return str(text) or "##widget"

"""A `GUI`'s buttons, labels and sliders, stacked in its top right corner."""

from __future__ import annotations

from dataclasses import replace

from sparsefield.gui.colours import hex_to_rgb
from sparsefield.gui.events import MOVE, Event, EventType
from sparsefield.gui.frame import Frame

_WIDTH, _ROW, _MARGIN, _FONT = 200, 24, 6, 14
_PANEL, _BUTTON, _FILLED, _TEXT = 0x262B33, 0x3D4757, 0x2F6DB5, 0xFFFFFF


class Widget:
    """A label, and what `GUI.label` and `GUI.slider` return: read or set its `value`."""

    colour = _PANEL

    def __init__(self, text: str, value: float = 0.0) -> None:
        self.text, self.value = text, value

    def caption(self) -> str:
        return f"{self.text}: {self.value:.6g}"

    def filled(self) -> float:
        return 0.0

    def drag_to(self, fraction: float) -> None:
        pass


class Button(Widget):
    colour = _BUTTON

    def __init__(self, text: str, key: str) -> None:
        super().__init__(text)
        self.key = key

    def caption(self) -> str:
        return str(self.text)


class Slider(Widget):
    """As in Taichi, its value is continuous whatever the step."""

    def __init__(self, text: str, minimum: float, maximum: float) -> None:
        super().__init__(text, float(minimum))
        self._minimum, self._span = minimum, maximum - minimum

    def filled(self) -> float:
        return min(1.0, max(0.0, (self.value - self._minimum) / (self._span or 1)))

    def drag_to(self, fraction: float) -> None:
        self.value = self._minimum + self._span * min(1.0, max(0.0, fraction))


class Panel:
    def __init__(self, size: tuple[int, int]) -> None:
        self.widgets: list[Widget] = []
        self._size, self._left = size, max(0, size[0] - _WIDTH)
        self._grabbed: Widget | None = None

    def _at(self, event: Event) -> Widget | None:
        row = int((1 - event.pos[1]) * self._size[1] - 0.5) // _ROW
        is_inside = self._left <= event.pos[0] * self._size[0] < self._size[0] and 0 <= row < len(
            self.widgets
        )
        return self.widgets[row] if is_inside else None

    def handle(self, event: Event) -> list[Event]:
        """The event, followed by a button's own if this one completes a click on it."""
        if (event.type, event.key) == (EventType.PRESS, "LMB"):
            self._grabbed = self._at(event)
        grabbed = self._grabbed
        if grabbed is not None and event.key in ("LMB", MOVE):
            grabbed.drag_to(
                (event.pos[0] * self._size[0] - self._left) / max(1, self._size[0] - self._left - 1)
            )
            if event.type == EventType.RELEASE:
                self._grabbed = None
                if isinstance(grabbed, Button) and self._at(event) is grabbed:
                    return [event, replace(event, type=EventType.PRESS, key=grabbed.key)]
        return [event]

    def draw(self, frame: Frame) -> None:
        for row, widget in enumerate(self.widgets[: self._size[1] // _ROW]):
            top = self._size[1] - row * _ROW
            box = frame.pixels()[self._left :, top - _ROW + 1 : top]
            box[:] = *hex_to_rgb(widget.colour), 1
            box[: round(widget.filled() * len(box))] = *hex_to_rgb(_FILLED), 1
            frame.write(widget.caption(), self._left + _MARGIN, top - 3, _FONT, _TEXT)

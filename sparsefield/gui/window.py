"""`GUI`: its frames, its events and its widgets."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparsefield.gui import events
from sparsefield.gui.drawing import Drawing
from sparsefield.gui.events import EventType, Inputs
from sparsefield.gui.screens import Screen, open_screen, size_of
from sparsefield.gui.widgets import Button, Panel, Slider, Widget
from sparsefield.tools.image import write_rows


def _switch(name: str, default: bool) -> bool:
    text = os.environ.get(f"SPARSEFIELD_GUI_{name}") or os.environ.get(f"TI_GUI_{name}")
    if text not in (None, "", "0", "1"):
        raise ValueError(f"SPARSEFIELD_GUI_{name} or TI_GUI_{name} must be 0 or 1, not {text!r}")
    return text == "1" if text else bool(default)


class GUI(Drawing):
    """A window of `res` pixels. Draw a frame, then `show` it. With `show_gui=False` there is no window."""

    SHIFT, ALT, CTRL, CAPSLOCK = "Shift", "Alt", "Control", "Caps_Lock"
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
    UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
    LMB, MMB, RMB = events.MOUSE_BUTTONS
    EXIT, WHEEL, MOVE = events.EXIT, events.WHEEL, events.MOVE
    MOTION, PRESS, RELEASE = EventType.MOTION, EventType.PRESS, EventType.RELEASE
    Event, WidgetValue = events.Event, Widget

    def __init__(
        self,
        name: str = "sparsefield",
        res: Any = 512,
        background_color: int = 0x000000,
        show_gui: bool = True,
        fullscreen: bool = False,
        fast_gui: bool = False,
    ) -> None:
        super().__init__(size_of(res), background_color)
        self.name, self.fast_gui, self.frame = name, fast_gui, 0
        self.fps_limit: float | None = 60
        self.event: events.Event | None = None
        self._is_running, self._inputs, self._panel = True, Inputs(), Panel(self.res)
        is_shown, is_fullscreen = _switch("SHOW", show_gui), _switch("FULLSCREEN", fullscreen)
        self._screen = open_screen(name, self.res, is_shown, is_fullscreen=is_fullscreen)

    def __enter__(self) -> GUI:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()

    def close(self) -> None:
        """Close the window. Frames can still be drawn and saved."""
        self._screen.close()
        self._screen, self._is_running = Screen(self.res), False

    @property
    def running(self) -> bool:
        """False once the window has been closed. Set it to end the program's loop."""
        return self._is_running and not self._screen.is_dismissed

    @running.setter
    def running(self, value: bool) -> None:
        self._is_running, self._screen.is_dismissed = bool(value), False

    def show(self, file: str | os.PathLike[str] | None = None) -> None:
        """Show the frame, save it if a file is named, and clear it, unless `fast_gui` is set."""
        if file is not None or self._screen.is_watched:
            self._panel.draw(self._frame)
            rows = self._frame.rows()
            if file is not None:
                write_rows(rows[..., :3], file)
            self._screen.present(rows)
        self.frame += 1
        if not self.fast_gui:
            self.clear()
        self._inputs.end_frame()
        self._screen.end_frame(self.fps_limit)
        self._poll()

    def _poll(self) -> None:
        for arrived in self._screen.poll():
            for event in self._panel.handle(arrived):
                self._inputs.add(replace(event, key=self.CAPSLOCK) if event.key == "CapsLock" else event)
        self._inputs.hold(self._screen.held)

    def has_key_event(self) -> bool:
        """Whether an event is waiting."""
        return bool(self._inputs.waiting)

    def get_key_event(self) -> events.Event:
        """The next event, waiting for one if need be."""
        while not self._inputs.waiting:
            if not self._screen.is_interactive:
                raise RuntimeError("no event can come, since there is no window")
            self._screen.end_frame(100)
            self._poll()
        return self._inputs.take(self._inputs.waiting[0])

    def get_events(self, *e_filter: Any) -> Iterator[events.Event]:
        """The waiting events that match any of the types, keys or `(type, key)` pairs. Others are dropped."""
        self._poll()
        while self._inputs.waiting:
            event = self.get_key_event()
            if not e_filter or any(
                wanted in (event.type, event.key, (event.type, event.key)) for wanted in e_filter
            ):
                yield event

    def get_event(self, *e_filter: Any) -> bool:
        """Whether such an event is waiting. If so, it becomes `self.event`."""
        for self.event in self.get_events(*e_filter):  # noqa: B020
            return True
        return False

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or mouse buttons is down."""
        return self._inputs.is_pressed(tuple("CapsLock" if key == self.CAPSLOCK else key for key in keys))

    def get_cursor_pos(self) -> tuple[float, float]:
        """From (0, 0) at the bottom left to (1, 1)."""
        return self._screen.cursor

    def label(self, text: str) -> Widget:
        """Add a label that shows its `value`."""
        self._panel.widgets.append(Widget(text))
        return self._panel.widgets[-1]

    def slider(self, text: str, minimum: float, maximum: float, step: float = 1) -> Widget:
        """Add a slider, whose `value` starts at `minimum`."""
        self._panel.widgets.append(Slider(text, minimum, maximum))
        return self._panel.widgets[-1]

    def button(self, text: str, event_name: str | None = None) -> str:
        """Add a button. Returns the key of the event that a click on it makes."""
        button = Button(text, event_name or f"WidgetButton_{text}")
        self._panel.widgets.append(button)
        return button.key

"""`Window`: its frames, its buffers and its events."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np

from sparsefield.gui.events import EXIT, Event, EventType, Inputs
from sparsefield.gui.screens import Screen, open_screen, size_of
from sparsefield.tools.image import write_rows
from sparsefield.tools.pixels import from_rows
from sparsefield.ui.canvas import Canvas
from sparsefield.ui.scene import Scene
from sparsefield.ui.stage import Stage
from sparsefield.ui.widgets import Gui

_REFRESH_RATE = 60


class Window:
    """A window of `res` pixels. Draw on its canvas, then `show` the frame.

    With `show_window=False` there is no window, and saving or reading a frame ends it, as `show` does.
    `vsync` limits it to 60 frames a second.
    """

    def __init__(
        self,
        name: str,
        res: Any,
        vsync: bool = False,
        show_window: bool = True,
        fps_limit: float = 1000,
        pos: tuple[int, int] = (100, 100),
    ) -> None:
        self._stage = Stage(Screen(size_of(res)), not show_window)
        # A missing library or driver is reported before any window opens.
        self._stage.renderer()
        self._stage.screen = open_screen(name, size_of(res), show_window, position=pos, is_resizable=True)
        self._fps_limit = min(fps_limit, _REFRESH_RATE) if vsync else fps_limit
        self._is_running, self._inputs, self._scene = True, Inputs(), Scene()
        self._kept_by_widgets: set[str] = set()
        self.event: Event | None = None

    @property
    def running(self) -> bool:
        """False once the window has been closed. Set it to end the program's loop."""
        return self._is_running and not self._stage.screen.is_dismissed

    @running.setter
    def running(self, value: bool) -> None:
        self._is_running, self._stage.screen.is_dismissed = bool(value), False

    def destroy(self) -> None:
        """Close the window."""
        self._stage.screen.close()
        self._stage.screen, self._is_running = Screen(self._stage.size), False

    def get_canvas(self) -> Canvas:
        """What is drawn on."""
        return Canvas(self._stage)

    def get_scene(self) -> Scene:
        """The window's own 3-D scene."""
        return self._scene

    def get_gui(self) -> Gui:
        """What makes widgets."""
        return Gui(self._stage)

    @property
    def GUI(self) -> Gui:
        """An older spelling of `get_gui()`."""
        return self.get_gui()

    def get_window_shape(self) -> tuple[int, int]:
        """The width and the height in pixels."""
        return self._stage.size

    def show(self) -> None:
        """Show the frame, and start the next one."""
        self._stage.end_frame()
        self._inputs.end_frame()
        self._stage.screen.end_frame(self._fps_limit)
        self._poll()

    def save_image(self, filename: str | os.PathLike[str]) -> None:
        """Save the frame. Call it before `show`."""
        write_rows(self._stage.rows()[..., :3], filename)

    def get_image_buffer_as_numpy(self) -> np.ndarray:
        """The frame as floats in the shape `(width, height, 4)`. Call it before `show`."""
        return from_rows(self._stage.rows()) / np.float32(255)

    def get_depth_buffer_as_numpy(self) -> np.ndarray:
        """Depths in the shape `(width, height)`: 1 at `z_near`, and 0 at `z_far` or where empty."""
        self._stage.rows()
        return from_rows(self._stage.renderer().depth())

    def get_depth_buffer(self, depth: Any) -> None:
        """Copy the depths into a field or `sf.ndarray` of the window's shape."""
        depth.from_numpy(self.get_depth_buffer_as_numpy())

    def _poll(self) -> None:
        """A press on a widget is the widget's alone, so that dragging a slider does not turn the camera."""
        screen, overlay, kept = self._stage.screen, self._stage.overlay, self._kept_by_widgets
        for event in screen.poll():
            if overlay is not None and overlay.takes(event, screen.size) and event.type == EventType.PRESS:
                kept.add(event.key)
            if event.key not in kept and event.key != EXIT and event.type != EventType.MOTION:
                self._inputs.add(replace(event, held=event.held - kept))
            if event.type == EventType.RELEASE:
                kept.discard(event.key)
        self._inputs.hold(screen.held - kept)

    def _waiting(self, tag: str | None) -> list[Event]:
        if tag not in (None, EventType.PRESS, EventType.RELEASE):
            raise ValueError(f"tag must be sf.ui.PRESS, sf.ui.RELEASE or None, not {tag!r}")
        self._poll()
        return [event for event in self._inputs.waiting if tag in (None, event.type)]

    def get_events(self, tag: str | None = None) -> list[Event]:
        """Take the waiting presses, releases, or both."""
        return [self._inputs.take(event) for event in self._waiting(tag)]

    def get_event(self, tag: str | None = None) -> bool:
        """Whether such an event is waiting. If so, it becomes `self.event`."""
        waiting = self._waiting(tag)
        if waiting:
            self.event = self._inputs.take(waiting[0])
        return bool(waiting)

    def is_pressed(self, *keys: str) -> bool:
        """Whether any of these keys or mouse buttons is down."""
        return self._inputs.is_pressed(keys)

    def get_cursor_pos(self) -> tuple[float, float]:
        """From (0, 0) at the bottom left to (1, 1)."""
        return self._stage.screen.cursor

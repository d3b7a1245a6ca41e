"""A window on the desktop, through SDL. It shows finished frames, which takes no graphics driver."""

from __future__ import annotations

import warnings
import weakref
from typing import Any

import numpy as np

from sparsefield.gui.events import EXIT, MOUSE_BUTTONS, MOVE, WHEEL, Event, EventType
from sparsefield.gui.screens import NoDisplay, Screen
from sparsefield.tools.extras import library

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Using SDL2 binaries")
    sdl = library("sdl2", "gui")

_KEYS = {"Space": " ", "Backspace": "BackSpace", "Keypad Enter": "Return", "Ctrl": "Control", "Option": "Alt"}
# SDL has one queue of events for all windows.
_windows: weakref.WeakValueDictionary[int, Desktop] = weakref.WeakValueDictionary()


def _key_name(code: int) -> str:
    name: str = sdl.SDL_GetKeyName(code).decode().removeprefix("Left ").removeprefix("Right ")
    return name.lower() if len(name) == 1 else _KEYS.get(name, name)


def _start() -> None:
    sdl.SDL_SetHint(sdl.SDL_HINT_NO_SIGNAL_HANDLERS, b"1")
    sdl.SDL_SetHint(sdl.SDL_HINT_VIDEO_ALLOW_SCREENSAVER, b"1")
    sdl.SDL_SetHint(sdl.SDL_HINT_MOUSE_FOCUS_CLICKTHROUGH, b"1")
    sdl.SDL_SetHint(sdl.SDL_HINT_VIDEO_X11_NET_WM_BYPASS_COMPOSITOR, b"0")
    if not sdl.SDL_WasInit(sdl.SDL_INIT_VIDEO) and sdl.SDL_Init(sdl.SDL_INIT_VIDEO):
        raise NoDisplay(sdl.SDL_GetError().decode())
    driver = sdl.SDL_GetCurrentVideoDriver()
    if driver in (b"offscreen", b"dummy"):
        sdl.SDL_Quit()
        raise NoDisplay("there is no display")
    if driver == b"x11":
        sdl.SDL_SetHint(sdl.SDL_HINT_FRAMEBUFFER_ACCELERATION, b"0")
    sdl.SDL_StopTextInput()


class Desktop(Screen):
    is_interactive = is_watched = True

    def __init__(
        self,
        title: str,
        size: tuple[int, int],
        position: tuple[int, int] = (sdl.SDL_WINDOWPOS_UNDEFINED,) * 2,
        is_fullscreen: bool = False,
        is_resizable: bool = False,
    ) -> None:
        super().__init__(size)
        _start()
        flags = is_fullscreen * sdl.SDL_WINDOW_FULLSCREEN_DESKTOP | is_resizable * sdl.SDL_WINDOW_RESIZABLE
        self._window = sdl.SDL_CreateWindow(str(title).encode(), *map(int, position), *size, flags)
        if not self._window:
            raise NoDisplay(sdl.SDL_GetError().decode())
        self._arrived: list[Event] = []
        self._destroy = weakref.finalize(self, sdl.SDL_DestroyWindow, self._window)
        _windows[sdl.SDL_GetWindowID(self._window)] = self

    def close(self) -> None:
        self._destroy()

    def present(self, rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows)
        height, width = rows.shape[:2]
        target = sdl.SDL_GetWindowSurface(self._window)
        # On a little-endian machine, these are the bytes red, green, blue and one that is ignored.
        layout = sdl.SDL_PIXELFORMAT_XBGR8888
        source = sdl.SDL_CreateRGBSurfaceWithFormatFrom(
            rows.ctypes.data, width, height, 32, 4 * width, layout
        )
        has_failed = sdl.SDL_BlitScaled(source, None, target, None)
        sdl.SDL_FreeSurface(source)
        if has_failed:
            raise RuntimeError(f"the frame cannot be shown: {sdl.SDL_GetError().decode()}")
        sdl.SDL_UpdateWindowSurface(self._window)

    def poll(self) -> list[Event]:
        event = sdl.SDL_Event()
        while sdl.SDL_PollEvent(event):
            if event.type == sdl.SDL_QUIT:
                for each in list(_windows.values()):
                    each._dismiss()
            # Every other event that is read here has its window's number in the same place.
            elif window := _windows.get(event.window.windowID):
                window._receive(event)
        arrived, self._arrived = self._arrived, []
        return arrived

    def _receive(self, event: Any) -> None:
        if event.type in (sdl.SDL_KEYDOWN, sdl.SDL_KEYUP) and not event.key.repeat:
            self._change(_key_name(event.key.keysym.sym), event.type == sdl.SDL_KEYDOWN)
        elif event.type in (sdl.SDL_MOUSEBUTTONDOWN, sdl.SDL_MOUSEBUTTONUP) and event.button.button <= 3:
            self._move_to(event.button)
            self._change(MOUSE_BUTTONS[event.button.button - 1], event.type == sdl.SDL_MOUSEBUTTONDOWN)
        elif event.type == sdl.SDL_MOUSEMOTION:
            self._move_to(event.motion)
            self._report(EventType.MOTION, MOVE)
        elif event.type == sdl.SDL_MOUSEWHEEL:
            self._report(EventType.MOTION, WHEEL, (120 * event.wheel.x, 120 * event.wheel.y))
        elif event.type == sdl.SDL_WINDOWEVENT and event.window.event == sdl.SDL_WINDOWEVENT_CLOSE:
            self._dismiss()
        elif event.type == sdl.SDL_WINDOWEVENT and event.window.event == sdl.SDL_WINDOWEVENT_SIZE_CHANGED:
            self.size = max(1, event.window.data1), max(1, event.window.data2)

    def _dismiss(self) -> None:
        # SDL follows the last window's close button with a request to quit.
        if not self.is_dismissed:
            self.is_dismissed = True
            self._report(EventType.PRESS, EXIT)

    def _move_to(self, place: Any) -> None:
        self.cursor = place.x / self.size[0], 1 - (place.y + 1) / self.size[1]

    def _change(self, key: str, is_down: bool) -> None:
        self.held = self.held | {key} if is_down else self.held - {key}
        self._report(EventType.PRESS if is_down else EventType.RELEASE, key)

    def _report(self, kind: EventType, key: str, delta: tuple[int, int] = (0, 0)) -> None:
        self._arrived.append(Event(kind, key, self.cursor, delta, self.held))

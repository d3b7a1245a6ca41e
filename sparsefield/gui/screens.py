"""Where finished frames go: a window, a notebook's cell, or nowhere."""

from __future__ import annotations

import sys
import time
from functools import cache
from typing import Any

import numpy as np

from sparsefield.callers import warn
from sparsefield.gui.events import Event
from sparsefield.tools.image import encoded

# A program that shows this many frames after its window's close button was pressed is not going to stop.
_FRAMES_OF_GRACE = 5


class NoDisplay(RuntimeError):
    pass


class Screen:
    """Shows nothing, and has no events."""

    is_interactive = is_watched = False

    def __init__(self, size: tuple[int, int]) -> None:
        self.size, self.cursor = size, (0.0, 0.0)
        self.held: frozenset[str] = frozenset()
        self.is_dismissed = False
        self._due, self._frames_since_dismissed = 0.0, 0

    def present(self, rows: np.ndarray) -> None:
        """Show RGBA bytes, indexed from the top left."""

    def poll(self) -> list[Event]:
        """The events since the last call."""
        return []

    def close(self) -> None:
        pass

    def end_frame(self, fps_limit: float | None) -> None:
        """Wait for the next frame's turn, if anyone is watching."""
        now = time.perf_counter()
        if fps_limit and self.is_watched:
            time.sleep(max(0.0, self._due - now))
            self._due = max(now, self._due) + 1 / fps_limit
        self._frames_since_dismissed = self._frames_since_dismissed + 1 if self.is_dismissed else 0
        if self._frames_since_dismissed > _FRAMES_OF_GRACE:
            raise RuntimeError("the window was closed; loop with `while window.running:` to end quietly")


class Inline(Screen):
    """One picture in a notebook's output, which each frame replaces."""

    is_watched = True
    _handle: Any = None

    def present(self, rows: np.ndarray) -> None:
        from IPython.display import Image, display

        image = Image(encoded(rows[..., :3], ".png"))
        if self._handle is None:
            self._handle = display(image, display_id=True)
        else:
            self._handle.update(image)


def size_of(res: Any) -> tuple[int, int]:
    """A window's width and height, from one number or two."""
    sides = tuple(res) if np.iterable(res) else (res, res)
    if len(sides) != 2 or not all(side >= 1 and side == int(side) for side in sides):
        raise ValueError(f"res must be a positive whole number of pixels, or two of them, not {res!r}")
    return int(sides[0]), int(sides[1])


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@cache
def _say_once(reason: str) -> None:
    warn(f"no window can be opened ({reason}), so frames are drawn off screen")


def open_screen(title: str, size: tuple[int, int], is_shown: bool, **options: Any) -> Screen:
    if not is_shown:
        return Screen(size)
    if _in_notebook():
        return Inline(size)
    from sparsefield.gui.desktop import Desktop

    try:
        return Desktop(title, size, **options)
    except NoDisplay as error:
        _say_once(str(error))
        return Screen(size)

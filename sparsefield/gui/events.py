"""Keys, buttons and the cursor, as both kinds of window report them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from enum import StrEnum

EXIT, WHEEL, MOVE = "WMClose", "Wheel", "Motion"
MOUSE_BUTTONS = ("LMB", "MMB", "RMB")
_MODIFIERS = ("Shift", "Control", "Alt")
# A program that never asks for its events must not collect them for ever.
_MOST_KEPT = 1024


class EventType(StrEnum):
    MOTION = "Move"
    PRESS = "Press"
    RELEASE = "Release"


@dataclass(frozen=True)
class Event:
    """`pos` is the cursor's, from 0 to 1. `delta` is the wheel's turn, 120 a notch."""

    type: EventType
    key: str
    pos: tuple[float, float] = (0.0, 0.0)
    delta: tuple[int, int] = (0, 0)
    held: frozenset[str] = frozenset()

    @property
    def modifier(self) -> list[str]:
        """Which of Shift, Control and Alt were down."""
        return [key for key in _MODIFIERS if key in self.held]


class Inputs:
    """The events that a program has yet to take, and the keys that are down."""

    def __init__(self) -> None:
        self.waiting: deque[Event] = deque(maxlen=_MOST_KEPT)
        self._held: frozenset[str] = frozenset()
        self._held_when_taken: frozenset[str] = frozenset()

    def add(self, event: Event) -> None:
        if event.key == MOVE and self.waiting and self.waiting[-1].key == MOVE:
            self.waiting.pop()
        self.waiting.append(event)

    def hold(self, keys: frozenset[str]) -> None:
        self._held = keys

    def take(self, event: Event) -> Event:
        self.waiting.remove(event)
        self._held_when_taken = event.held
        return event

    def end_frame(self) -> None:
        self._held_when_taken = frozenset()

    def is_pressed(self, keys: tuple[str, ...]) -> bool:
        """A key also counts while an event from when it was down is handled, so a quick tap is not missed."""
        return any(key in self._held or key in self._held_when_taken for key in keys)

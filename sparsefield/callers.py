"""The user's line that has led into this package, however many of its frames lie between."""

from __future__ import annotations

import sys
import warnings
from types import FrameType


def user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("sparsefield."):
        frame = frame.f_back
    return frame


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame = user_frame()
    names = frame.f_globals
    place = frame.f_code.co_filename, frame.f_lineno, names.get("__name__", "<string>")
    warnings.warn_explicit(message, category, *place, names.setdefault("__warningregistry__", {}))

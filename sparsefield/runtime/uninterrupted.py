"""Putting off `KeyboardInterrupt` while compiling. LLVM's bindings do not survive one at every moment."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import TypeVar

from sparsefield import platform

T = TypeVar("T")


def _raising_signals() -> list[int]:
    """Where another library has set a handler in C, replacing Python's would remove that too."""
    if threading.current_thread() is not threading.main_thread():
        return []
    known = platform.pythons_signal_handler(), *platform.own_handlers
    raising = [n for n in range(1, signal.NSIG) if signal.getsignal(n) is signal.default_int_handler]
    return [number for number in raising if platform.signal_handler(number) in known]


def run(action: Callable[[], T]) -> T:
    """The first Ctrl-C is raised once the action is over. A second one is raised at once."""
    presses: list[int] = []

    def note(number: int, _: object) -> None:
        presses.append(number)
        if len(presses) > 1:
            raise KeyboardInterrupt

    before = {number: platform.signal_handler(number) for number in _raising_signals()}
    try:
        for number in before:
            signal.signal(number, note)
        return action()
    finally:
        for number, address in before.items():
            signal.signal(number, signal.default_int_handler)
            platform.set_signal_handler(number, address)
        if len(presses) == 1:
            raise KeyboardInterrupt

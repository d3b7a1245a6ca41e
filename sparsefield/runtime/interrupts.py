"""Letting Ctrl-C stop the main thread's kernel.

A native handler stands before Python's own. It passes the signal on, and sets the word that kernels poll only
if Python is going to raise `KeyboardInterrupt`: under a handler of the user's own the kernel finishes.
Each call of `signal.signal` removes it, as notebooks do before every cell, so each launch looks for it.
"""

from __future__ import annotations

import ctypes
import threading
import time
from typing import NoReturn

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import cold
from sparsefield.runtime import native
from sparsefield.runtime.memory import host
from sparsefield.tracing import context


@cold
def on_interrupt(_: None, block: int, signal: int) -> int:
    """Python comes last: once it knows, the main thread may go on to a kernel that must not be stopped."""
    armed = raw.load(i64, block + context.ARMED, "seq_cst")
    if armed != 0:
        raw.store(i64, block + context.INTERRUPT, armed, "seq_cst")
    raw.call(raw.load(i64, block + context.PYTHON_HANDLER), signal)
    return 0


class Interrupts:
    def __init__(self, context_address: int) -> None:
        self.context, self._handler = context_address, 0
        self.armed, self._when_armed, self._main, self._seen = (
            ctypes.c_size_t.from_address(context_address + place)
            for place in (context.ARMED, context.WHEN_ARMED, context.MAIN_THREAD, context.SEEN_HANDLER)
        )
        self._find_main_thread()
        platform.at_fork(after_in_child=self._find_main_thread)

    def _find_main_thread(self) -> None:
        self._main.value = threading.main_thread().ident or 0

    def prepare(self) -> None:
        self._handler = self._handler or native.load(on_interrupt, self.context)
        platform.own_handlers.add(self._handler)

    def arm(self) -> None:
        if threading.get_ident() == self._main.value:
            if platform.signal_handler(platform.SIGINT) != self._seen.value:
                self._install()
            self.armed.value = self._when_armed.value

    def _install(self) -> None:
        """A handler that another library has set in C is left alone."""
        present, pythons = platform.signal_handler(platform.SIGINT), platform.pythons_signal_handler()
        is_ours = present in (pythons, self._handler) and present != 0
        self._when_armed.value = context.CTRL_C if is_ours and platform.interrupt_raises() else 0
        if is_ours:
            host.store(i64, self.context + context.PYTHON_HANDLER, pythons)
            platform.set_signal_handler(platform.SIGINT, self._handler)
        self._seen.value = self._handler if is_ours else present

    def deliver(self) -> NoReturn:
        """Raise the one `KeyboardInterrupt`, which a handler on another thread may still be passing on."""
        for _ in range(100):
            ctypes.pythonapi.PyErr_CheckSignals()
            time.sleep(0.01)
        raise KeyboardInterrupt

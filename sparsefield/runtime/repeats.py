"""When repeated calls are handed to native code.

That code is used if the cache has it. It is compiled only once a program has made enough calls or kernels
to gain by it, so a short program starts no later.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import TYPE_CHECKING, Any

from sparsefield import platform
from sparsefield.runtime.backend import backend_for

if TYPE_CHECKING:
    from sparsefield.runtime.lookups import Rerun

# A call from Python counts one towards the price of compiling, and a new kernel counts as many calls.
_PRICE, _KERNEL = 1000, 60
_FIRST_TRY = 4
_FASTCALL = 0x80
# Without the global lock objects have a longer header, and the routine's borrowed references are not safe.
_IS_POSSIBLE = object.__basicsize__ == 16


class Repeats:
    """`function` is `routines.launching.repeat` as a built-in function, once there is one."""

    def __init__(self) -> None:
        self.function: Any = None
        self.spent, self._has_looked = 0, False
        self._kernels: weakref.WeakSet[Any] = weakref.WeakSet()
        self.reruns: weakref.WeakSet[Rerun] = weakref.WeakSet()
        platform.at_fork(after_in_child=self.forget)

    def forget(self) -> None:
        """Send every kernel's next call through Python, which sees to it that the threads are right."""
        for kernel in list(self._kernels):
            kernel.shortcuts.clear()
            for launch in kernel._launches():
                launch.calls = 0
        for rerun in list(self.reruns):
            rerun.shortcuts.clear()

    def note_kernel(self) -> None:
        self.spent += _KERNEL

    def wants_shortcut(self, launch: Any) -> bool:
        """After a call from Python."""
        if launch.is_upkeep and not launch.program.on_device:
            return False
        launch.calls = self.count(launch.calls)
        return self.is_due(launch.calls)

    def count(self, calls: int) -> int:
        """One more call from Python than these."""
        self.spent += 1
        if self.function is None and _IS_POSSIBLE and (calls + 1 >= _FIRST_TRY or self.spent >= _PRICE):
            self._load()
            return _FIRST_TRY
        return calls + 1

    def is_due(self, calls: int) -> bool:
        """Tries get ever rarer, since some arguments never have a shortcut."""
        return calls >= _FIRST_TRY and calls & calls - 1 == 0 and self.function is not None

    def _load(self) -> None:
        if self._has_looked and self.spent < _PRICE:
            return
        from sparsefield.routines.launching import repeat
        from sparsefield.runtime import native

        self._has_looked, context = True, backend_for("cpu").context
        if address := native.load(repeat, context, may_compile=self.spent >= _PRICE):
            name = ctypes.create_string_buffer(b"repeat")
            definition = (ctypes.c_size_t * 4)(ctypes.addressof(name), address, _FASTCALL, 0)
            # The function points to both, and may be looked at while the modules are being taken down.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, definition)))
            signature = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
            self.function = signature(("PyCFunction_NewEx", ctypes.pythonapi))(definition, None, None)

    def add(self, kernel: Any, *about_the_call: Any) -> None:
        from sparsefield.runtime import shortcuts

        self._kernels.add(kernel)
        shortcuts.add(kernel, *about_the_call)


repeats = Repeats()

"""What the two targets share: the lock that orders launches, and finding or making a program's code."""

from __future__ import annotations

import ast
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any

from sparsefield import door, platform
from sparsefield.frontend.entry import deep_recursion
from sparsefield.runtime.memory import host
from sparsefield.settings import Settings, current
from sparsefield.tracing.buffers import is_cupy_array
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import Program


class _CarefulLock(type(threading.RLock())):  # type: ignore[misc]
    """From Python 3.14 on, Ctrl-C may be raised between a lock's own `__enter__` and the `with` block."""

    def __enter__(self) -> None:
        held = self._recursion_count()
        try:
            self.acquire()
        except BaseException:
            if self._recursion_count() > held:
                self.release()
            raise


_Lock: Any = _CarefulLock if sys.version_info >= (3, 14) else threading.RLock
# One kernel runs at a time, on all cores and with the GIL released.
launching = _Lock()
# A thread that holds this never asks for `launching`, so others launch while it compiles.
compiling = _Lock()
for _lock in (compiling, launching):
    platform.at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=partial(methodcaller("_at_fork_reinit"), _lock),
    )
# Every tree of fields that exists.
living: weakref.WeakSet[Any] = weakref.WeakSet()
backends: dict[str, Any] = {}
_PATIENCE = 3.0


@contextmanager
def _announced(name: str) -> Iterator[None]:
    """Say on a terminal that a long compile is under way."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    timer = threading.Timer(
        _PATIENCE, print, [f"sparsefield: still compiling {name}..."], {"file": sys.stderr}
    )
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def entry_for(key: bytes, name: str, make: Callable[[], dict[str, Any]] | None, is_routine: bool) -> Any:
    """Code that came with the package, or is in the cache, or else what `make` gives, if there is one."""
    from sparsefield.runtime import cache, prebuilt

    cached_as = current().instruction_set.encode() + key
    entry = prebuilt.find(key) if is_routine else None
    if entry is None and current().offline_cache:
        entry = cache.read(cached_as)
    if entry is None and make is not None:
        entry = _compile_and_keep(cached_as, name, make)
        if is_routine:
            prebuilt.note(key, name, entry)
    return entry


def _compile_and_keep(key: bytes, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    from sparsefield.runtime import cache, uninterrupted

    def action() -> dict[str, Any]:
        with _announced(name):
            entry = make()
        if current().offline_cache:
            cache.write(key, entry)
        return entry

    with compiling:
        return uninterrupted.run(action)


class Backend:
    """`launches` numbers the users' kernels, for random numbers; routines take the last number given."""

    memory: Any
    context: int

    def __init__(self) -> None:
        self.loaded: dict[tuple[bytes, str], tuple[dict[str, Any], Any]] = {}
        self.restart()

    def restart(self) -> None:
        self.launches = itertools.count(1)

    def compile(self, program: Program) -> dict[str, Any]:
        with deep_recursion:
            return door.compiler().compilation(program).entry()

    def load(self, entry: dict[str, Any]) -> Any:
        raise NotImplementedError

    def code_for(self, program: Program) -> tuple[dict[str, Any], Any]:
        """A program's cache entry, and its loaded entry points."""
        key = type(self).__name__.encode() + program.fingerprint()
        if (loaded_as := (key, current().instruction_set)) not in self.loaded:
            entry = entry_for(key, program.name, partial(self.compile, program), program.is_routine)
            self.loaded[loaded_as] = entry, self.load(entry)
        return self.loaded[loaded_as]

    def wait(self) -> None:
        """Let everything that was launched finish, print its lines and raise its fault."""


def subject_of(program: Program, site: int) -> Any:
    return program.subjects[site & (1 << SUBJECT_BITS) - 1]


def name_of(subject: Any) -> str:
    return ast.unparse(subject.name) if isinstance(subject.name, ast.AST) else str(subject.name)


def backend_for(arch: str) -> Any:
    if arch not in backends:
        with launching:
            if arch == "cpu":
                from sparsefield.runtime.host import HostBackend

                backends.setdefault(arch, HostBackend())
            else:
                from sparsefield.runtime.cuda import CudaBackend

                backends.setdefault(arch, CudaBackend())
    return backends[arch]


def is_on_another_device() -> bool:
    """Whether CuPy's current device has changed since the CUDA back end was made."""
    return "cuda" in backends and not backends["cuda"].driver.is_current()


def join(on_device: bool) -> None:
    """Before work on arrays that may be on the device: put CuPy's current stream behind our kernels."""
    if on_device and "cuda" in backends:
        backends["cuda"].memory.join()


def hand_back(*arrays: object) -> None:
    """After work on arrays: put the stream of each that is another library's, on the device, behind it."""
    for array in arrays if "cuda" in backends else ():
        if not is_cupy_array(array) and hasattr(array, "__cuda_array_interface__"):
            backends["cuda"].driver.hand_back(array)


def memory_for(settings: Settings) -> Any:
    return host if settings.arch == "cpu" else backend_for(settings.arch).memory


def next_launch(backend: Backend) -> int:
    return next(backend.launches)

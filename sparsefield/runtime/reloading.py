"""Following IPython's `%autoreload`, which knows how to update plain functions only."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from sparsefield.frontend.source import on_definition, sources
from sparsefield.runtime.kernel import kernels


class _Follower:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.times = self._load_times()
        self.queue_last()

    def _load_times(self) -> dict[str, float]:
        magics = self.shell.magics_manager.registry.get("AutoreloadMagics")
        return dict(magics._reloader.modules_mtimes) if magics else {}

    def queue_last(self, *_: Any) -> None:
        """Run after `%autoreload` at the start of the next cell, whenever that extension was loaded."""
        events = self.shell.events
        if self.follow in events.callbacks["pre_run_cell"]:
            events.unregister("pre_run_cell", self.follow)
            self.follow()
        events.register("pre_run_cell", self.follow)

    def follow(self, *_: Any) -> None:
        before, self.times = self.times, self._load_times()
        reloaded = {name for name, time in self.times.items() if before.get(name, time) != time}
        if reloaded:
            _adopt_new_definitions(reloaded)
            for kernel in list(kernels):
                kernel.forget()


def _adopt_new_definitions(modules: set[str]) -> None:
    """Make the kernels and funcs that were imported by name before a reload run the new code."""
    versions: dict[tuple[str, str], list[Any]] = {}
    for source in sorted(sources, key=lambda source: source.serial):
        function = source.function
        if function.__module__ in modules and "<locals>" not in function.__qualname__:
            versions.setdefault((function.__module__, function.__qualname__), []).append(source)
    for *older, newest in versions.values():
        for source in older:
            source.__dict__ = {**vars(newest), "serial": source.serial}


_followed: weakref.WeakSet[Any] = weakref.WeakSet()


def follow_autoreload() -> None:
    """Start following the running shell, if there is one."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is not None and shell not in _followed:
        _followed.add(shell)
        shell.events.register("post_run_cell", _Follower(shell).queue_last)


on_definition.append(follow_autoreload)

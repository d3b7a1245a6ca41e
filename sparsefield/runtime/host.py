"""Running kernels on the CPU."""

from __future__ import annotations

import ctypes
import sys
import warnings
import weakref
from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend.printing import render
from sparsefield.routines import faults
from sparsefield.runtime import loader, native
from sparsefield.runtime.backend import Backend, launching, living, subject_of
from sparsefield.runtime.interrupts import Interrupts
from sparsefield.runtime.memory import address_of, forever, host, words_at
from sparsefield.runtime.messages import fault_in, race_in
from sparsefield.runtime.workers import Workers
from sparsefield.settings import current
from sparsefield.tracing import context
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import Program, Subject, Touch

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


class HostBackend(Backend):
    """A fault or a request to stop stays in the context until all is in order again, whatever interrupts."""

    memory = host

    def __init__(self) -> None:
        super().__init__()
        self.context = forever(context.SIZE // 8)
        self.fault = ctypes.c_int64.from_address(self.context)
        self.stop = ctypes.c_int64.from_address(self.context + context.INTERRUPT)
        self.workers, self.interrupts = Workers(self.context), Interrupts(self.context)
        self.print_error: BaseException | None = None
        self._by_number: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._printer = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._print)
        host.store(i64, self.context + context.PRINTER, ctypes.cast(self._printer, ctypes.c_void_p).value)

    def _print(self, line: int) -> None:
        try:
            site, count = words_at(line, 2)
            program, values = self._by_number[site >> SUBJECT_BITS].program, words_at(line + 16, count)
            if isinstance((subject := subject_of(program, site)).detail, Touch):
                self._warn_of_race(program, subject, values)
            else:
                sys.stdout.write(render(subject.detail, values))
        except BaseException as error:
            self.print_error, self.fault.value = error, faults.KINDS.index("foreign")

    def _warn_of_race(self, program: Program, subject: Subject, values: tuple[int, ...]) -> None:
        other = program.subjects[values[0]]
        here = program.locate(subject.site)
        if (lines := frozenset((here, program.locate(other.site)))) not in self._races:
            self._races.add(lines)
            warnings.warn_explicit(race_in(program, subject, other, values[1:]), RuntimeWarning, *here)

    def restart(self) -> None:
        super().restart()
        self._races: set[frozenset[tuple[str, int]]] = set()

    def load(self, entry: dict[str, Any]) -> dict[str, Any]:
        names = [stage[1] for stage in entry["stages"] if stage[0] == "run"]
        symbols = {
            name: native.borrow(*key, current().instruction_set) for name, key in entry["borrowed"].items()
        }
        return {
            name: _Entry(address) for name, address in loader.load(entry["code"], names, **symbols).items()
        }

    def prepare(self, launch: Any) -> None:
        launch.address = address_of(launch.frame)
        self._by_number[launch.number] = launch
        if launch.may_run_long:
            self.interrupts.prepare()
        if launch.program.settings.debug:
            self._provide_touches()

    def _provide_touches(self) -> None:
        from sparsefield.routines import touches

        with launching:
            if not host.load(i64, self.context + context.TOUCHES):
                self._touches, address = host.reserve(touches.SIZE, is_filled=True)
                host.store(i64, self.context + context.TOUCHES, address)

    def provide(self, needs: list[str]) -> None:
        self.workers.provide(current().threads, needs)

    def run(self, launch: Any, function: Any, stage: tuple[Any, ...]) -> None:
        if stage[3]:
            self.workers.provide(current().threads, stage[3])
        if (function(launch.address) or self.stop.value) and not launch.is_upkeep:
            self.fail(launch)

    def recover(self) -> None:
        """Put right what a kernel that stopped early has left."""
        for tree in list(living):
            tree.distrust()
        self.workers.empty_queues()
        self.print_error = None
        self.fault.value = self.stop.value = 0

    def fail(self, launch: Any) -> None:
        """Raise what made a launch stop."""
        words, error = words_at(self.context, faults.WORDS), self.print_error
        is_interrupted = self.stop.value == context.CTRL_C or not words[0]
        self.recover()
        if is_interrupted and not isinstance(error, KeyboardInterrupt):
            self.interrupts.deliver()
        raise error or fault_in(launch.program, words)

    def results(self, launch: Any) -> Any:
        return launch.frame

    def call(self, launch: Any, words: list[Any], buffers: list[Any]) -> Any:
        if (self.fault.value or self.stop.value) and not launch.is_upkeep:
            self.recover()
        if not launch.may_run_long:
            return launch.run(words)
        armed = self.interrupts.armed
        try:
            self.interrupts.arm()
            return launch.run(words)
        finally:
            armed.value = 0

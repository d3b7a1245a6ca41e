"""Running kernels on the CPU."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.frontend.printing import render
from sparsefield.routines import faults
from sparsefield.runtime import loader
from sparsefield.runtime.backend import Backend, fault_in, subject_of
from sparsefield.runtime.memory import address_of, host, words_at
from sparsefield.settings import current
from sparsefield.tracing import context
from sparsefield.tracing.program import HEADER_WORDS, Program

_Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


def _forever(words: int) -> int:
    """Zeroed words that are never freed, because a worker may outlive any Python object."""
    return -(-host.extern("calloc", words + 16, 8) // 128) * 128


class HostBackend(Backend):
    memory = host

    def __init__(self) -> None:
        super().__init__()
        self.context = _forever(context.SIZE // 8)
        self.running: Program | None = None
        self.print_error: BaseException | None = None
        self._printer = ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._print)
        host.store(i64, self.context + context.PRINTER, ctypes.cast(self._printer, ctypes.c_void_p).value)
        self.threads = self.table_count = 0
        self._pipe: tuple[int, ...] = ()
        self._tables: Any = None
        self._queues: dict[int, int] = {}
        platform.at_fork(after_in_child=self._forget_workers)

    def _print(self, line: int) -> None:
        site, count = words_at(line, 2)
        assert self.running is not None
        try:
            sys.stdout.write(render(subject_of(self.running, site).detail, words_at(line + 16, count)))
        except BaseException as error:
            self.print_error = error
            host.store(i64, self.context, faults.KINDS.index("foreign"))

    def load(self, entry: dict[str, Any]) -> dict[str, Any]:
        names = [stage[1] for stage in entry["stages"] if stage[0] == "run"]
        return {name: _Entry(address) for name, address in loader.load(entry["code"], names).items()}

    def prepare(self, launch: Any) -> None:
        launch.address = address_of(launch.frame)

    def _forget_workers(self) -> None:
        """A forked child has none of its parent's threads, and must not keep their pipe open."""
        for end in self._pipe:
            platform.close_pipe_end(end)
        self._pipe, self.threads = (), 0
        host.store(i64, self.context + context.POOL, 0)

    def _start_workers(self, count: int) -> None:
        from sparsefield.routines import threads
        from sparsefield.runtime.routine import Routine

        # Closing its writing end dismisses the old workers. They still read the other end, so that stays.
        self._pipe = self._pipe[1:]
        self._forget_workers()
        if count > 1:
            entry = ctypes.cast(Routine(threads.pool_main).entry_point(0, 0), ctypes.c_void_p).value or 0
            self._pipe, pool = platform.open_pipe(), _forever(threads.pool_bytes(count) // 8)
            places = threads.ENTRY, threads.THREADS, threads.READ_END, threads.WRITE_END
            for place, value in zip(places, (entry, count, *self._pipe), strict=True):
                host.store(i64, pool + place, value)
            for worker in range(count):
                frame = _forever(16) if worker else pool
                for word, value in ((0, self.context), (HEADER_WORDS, pool), (HEADER_WORDS + 1, worker)):
                    host.store(i64, frame + 8 * word, value)
                # A worker that cannot be started is not missed: the others take its part.
                if worker:
                    platform.start_thread(entry, frame)
            host.store(i64, self.context + context.POOL, pool)
        self._provide_queues(count)
        self.threads = count

    def _provide_queues(self, count: int) -> None:
        """Queues are empty between launches, so a thread count that comes back finds its own again."""
        from sparsefield.routines.append_queues import table_bytes

        if count not in self._queues:
            self._queues[count] = _forever(table_bytes(count) // 8)
        host.store(i64, self.context + context.THREADS, count)
        host.store(i64, self.context + context.QUEUES, self._queues[count])

    def provide(self, needs: list[str]) -> None:
        count = current().threads
        if self.threads != count:
            self._start_workers(count)
        if "tables" in needs and self.table_count < count > 1:
            from sparsefield.routines.scatter_tables import TABLE

            self._tables, address = host.reserve(TABLE * count, is_filled=False)
            host.store(i64, self.context + context.TABLES, address)
            self.table_count = count

    def run(self, launch: Any, function: Any, stage: tuple[Any, ...]) -> None:
        if stage[3]:
            self.provide(stage[3])
        self.running = launch.program
        if function(launch.address) and not launch.is_upkeep:
            self._raise(launch)

    def _raise(self, launch: Any) -> None:
        words = words_at(self.context, faults.WORDS)
        host.store(i64, self.context, 0)
        error, self.print_error = self.print_error, None
        for tree in launch.trees:
            tree.listed.clear()
            tree.collect()
        raise error or fault_in(launch.program, words)

    def results(self, launch: Any) -> Any:
        return launch.frame

    def call(self, launch: Any, words: list[Any], buffers: list[Any]) -> Any:
        return launch.run(words)

"""Starting and dismissing the pool's threads, and the memory that each of them needs."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.runtime.memory import address_of, forever, host
from sparsefield.tracing import context
from sparsefield.tracing.program import HEADER_WORDS


class Workers:
    """`count` is set last, so a change that Ctrl-C cuts short is made again."""

    def __init__(self, context_address: int) -> None:
        self.context = context_address
        self.count = self._table_count = self._pool = 0
        self._bell: tuple[int, ...] = ()
        self._tables: Any = None
        self._merge: Any = None
        self._queues = np.zeros((0, 0, 1), np.int64)
        platform.at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        """A forked child has none of its parent's threads, and must not ring their bell."""
        platform.close_bell(self._bell)
        self._bell, self.count, self._pool = (), 0, 0
        host.store(i64, self.context + context.POOL, 0)

    def _open_pool(self) -> None:
        from sparsefield.routines import threads
        from sparsefield.runtime.routine import Routine

        self._main = Routine(threads.pool_main).entry_point(0, 0)
        self._entry = ctypes.cast(self._main, ctypes.c_void_p).value or 0
        self._bell = self._bell or platform.open_bell()
        pool = forever(threads.POOL_BYTES // 8)
        places = threads.ENTRY, threads.HEARING, threads.RINGING
        for place, value in zip(places, (self._entry, *self._bell), strict=True):
            host.store(i64, pool + place, value)
        self._frames = {threads.DISPATCH: pool, threads.SERVE: forever(16), threads.DISMISS: forever(16)}
        for role, frame in self._frames.items():
            for word, value in ((0, self.context), (HEADER_WORDS, pool), (HEADER_WORDS + 1, role)):
                host.store(i64, frame + 8 * word, value)
        self._pool = pool

    def _replace_threads(self, count: int) -> None:
        from sparsefield.routines import threads

        if count > 1 and not self._pool:
            self._open_pool()
        if self._pool:
            host.store(i64, self._pool + threads.THREADS, count)
            self._main(self._frames[threads.DISMISS])
        # A worker that cannot be started is not missed: the others take its part.
        for _ in range(1, count):
            platform.start_thread(self._entry, self._frames[threads.SERVE])
        host.store(i64, self.context + context.POOL, self._pool if count > 1 else 0)

    def empty_queues(self) -> None:
        buffers = self._queues[:, :, 0]
        addresses = buffers[buffers != 0].tolist()
        self._queues[...] = 0
        for address in addresses:
            host.extern("free", address)

    def _replace_queues(self, count: int) -> None:
        from sparsefield.routines.append_queues import buffers_in, table_bytes

        self.empty_queues()
        self._queues = buffers_in(np.zeros(table_bytes(count) // 8, np.int64), count)
        host.store(i64, self.context + context.THREADS, count)
        host.store(i64, self.context + context.QUEUES, address_of(self._queues))

    def provide(self, count: int, needs: list[str]) -> None:
        if self.count != count:
            self.count = 0
            self._replace_threads(count)
            self._replace_queues(count)
            self.count = count
        if "tables" in needs and self._table_count < count > 1:
            from sparsefield.routines.scatter_tables import MERGER, TABLE, merge
            from sparsefield.runtime.routine import Routine

            self._table_count = 0
            self._merge = self._merge or Routine(merge).entry_point(0, 0, 0, 0)
            self._tables, address = host.reserve(TABLE * count, is_filled=False)
            host.store(i64, address + MERGER, ctypes.cast(self._merge, ctypes.c_void_p).value or 0)
            host.store(i64, self.context + context.TABLES, address)
            self._table_count = count

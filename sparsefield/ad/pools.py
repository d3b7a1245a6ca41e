"""The memory behind `transform.records`."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from sparsefield.ad.transform import records
from sparsefield.dtypes import i64
from sparsefield.runtime.backend import memory_for
from sparsefield.runtime.memory import host
from sparsefield.settings import current


def _chain(first: int) -> list[int]:
    found = []
    while first:
        found.append(first)
        first = host.load(i64, first)
    return found


def _free(header: np.ndarray) -> None:
    heads = [header[records.TABLES // 8], *header[(records.PARTS + records.FIRST) // 8 :: records.PART // 8]]
    for head in heads:
        for block in _chain(int(head)):
            host.extern("free", block)


class Pool:
    """On the device it has a fixed size: a quarter of what a tree may take."""

    def __init__(self) -> None:
        settings = current()
        self.memory = memory_for(settings)
        if self.memory.on_device:
            size = self.memory.arena_limit(settings) // 4
            self.header: Any = self.memory.xp.empty(size // 8 + 64, np.int64)
            self.address = self.memory.address_of(self.header)
            self.memory.store(i64, self.address + records.PARTS + records.END, self._start + size)
            self.rewind()
        else:
            self.header = np.zeros((records.PARTS + records.PART * settings.threads) // 8, np.int64)
            self.address = self.header.ctypes.data
            weakref.finalize(self, _free, self.header).atexit = False

    @property
    def _start(self) -> int:
        return self.address + 512  # type: ignore[no-any-return]

    def rewind(self) -> None:
        """Forget the stacks. On the host each thread has done so already."""
        if self.memory.on_device:
            self.memory.store(i64, self.address + records.PARTS + records.NEXT, self._start)

    def rows(self, width: int) -> np.ndarray:
        """The records that have been pushed, if each has `width` words with its link. Thread by thread."""
        if self.memory.on_device:
            end = self.memory.load(i64, self.address + records.PARTS + records.NEXT)
            words = self.memory.download(self.header[64 : 64 + (end - self._start) // 8])
            return words.reshape(-1, width)  # type: ignore[no-any-return]
        full, pieces = (records.CHUNK - 8) // (8 * width) * 8 * width, []
        for part in range(self.address + records.PARTS, self.address + self.header.nbytes, records.PART):
            chunks, end = _chain(host.load(i64, part + records.FIRST)), host.load(i64, part + records.NEXT)
            pieces += [ctypes.string_at(at + 8, end - at - 8 if at == chunks[-1] else full) for at in chunks]
        return np.frombuffer(b"".join(pieces), np.int64).reshape(-1, width)

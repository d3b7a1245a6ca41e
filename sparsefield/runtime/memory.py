"""The host's memory, as interpreted routines see it."""

from __future__ import annotations

import ctypes
import mmap
import struct
from functools import cache
from typing import Any

import numpy as np

from sparsefield.dtypes import BY_NAME, DataType

# Without this flag Linux counts untouched pages against its commit limit.
_NO_RESERVE = 0x4000 if hasattr(mmap, "MADV_HUGEPAGE") else 0
MAP_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
SMALL_PAGES = getattr(mmap, "MADV_NOHUGEPAGE", mmap.MADV_NORMAL)
HUGE_FROM = 4 << 20

_CELLS: dict[DataType, Any] = {
    dtype: getattr(ctypes, f"c_{dtype.dtype.name}".replace("float32", "float").replace("float64", "double"))
    for dtype in BY_NAME.values()
}


@cache
def _c_function(name: str, count: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)((name, ctypes.CDLL(None)))


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def words_at(address: int, count: int) -> tuple[int, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))


class HostMemory:
    on_device = False
    xp = np

    def load(self, dtype: DataType, address: int) -> Any:
        return _CELLS[dtype].from_address(address).value

    def store(self, dtype: DataType, address: int, value: Any) -> None:
        _CELLS[dtype].from_address(address).value = dtype.convert(value)

    def zero(self, address: int, size: int) -> None:
        ctypes.memset(address, 0, size)

    def extern(self, name: str, *arguments: int) -> int:
        return int(_c_function(name, len(arguments))(*arguments))

    def reserve(self, size: int, is_filled: bool) -> tuple[np.ndarray, int]:
        """Zeroed bytes and their address. Pages are committed when they are first touched."""
        try:
            mapping = mmap.mmap(-1, size, flags=MAP_FLAGS)
        except OSError as error:
            raise MemoryError(
                f"cannot reserve {size:,} bytes; use pointer nodes or a smaller shape"
            ) from error
        if size >= HUGE_FROM:
            self.extern("madvise", address_of(np.frombuffer(mapping, np.uint8)), size, page_advice(is_filled))
        array = np.frombuffer(mapping, np.uint8)
        return array, address_of(array)

    def view(self, base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> Any:
        return np.ndarray(shape, dtype, base, start, strides)

    def zeros(self, shape: Any, dtype: Any) -> Any:
        return np.zeros(shape, dtype)

    def download(self, array: Any) -> np.ndarray:
        """A copy in C order, on the host."""
        return np.array(array, order="C")

    def upload(self, target: Any, array: np.ndarray) -> None:
        target[...] = array


def page_advice(is_filled: bool) -> int:
    """Huge pages for memory that will be filled, small ones for tables touched here and there."""
    return HUGE_PAGES if is_filled else SMALL_PAGES


host = HostMemory()

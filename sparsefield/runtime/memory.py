"""The host's memory, as interpreted routines see it."""

from __future__ import annotations

import ctypes
import struct
from typing import Any

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import BY_NAME, DataType


class _Half(ctypes.Structure):
    _fields_ = [("bits", ctypes.c_uint16)]
    value = property(
        lambda self: struct.unpack("e", self)[0], lambda self, number: struct.pack_into("e", self, 0, number)
    )


_FLOATS = {16: _Half, 32: ctypes.c_float, 64: ctypes.c_double}
_CELLS: dict[DataType, Any] = {
    dtype: _FLOATS[dtype.bits] if dtype.is_float else getattr(ctypes, f"c_{dtype.dtype.name}")
    for dtype in BY_NAME.values()
}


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

    def send(self, address: int, array: np.ndarray) -> None:
        ctypes.memmove(address, address_of(array), array.nbytes)

    def join(self) -> None:
        """On a device, this comes before work on its arrays. The host's kernels have finished."""

    def extern(self, name: str, *arguments: int) -> int:
        return platform.call_c(name, *arguments)

    def reserve(self, size: int, is_filled: bool) -> tuple[np.ndarray, int]:
        """Zeroed bytes and their address. Pages are committed when they are first touched."""
        try:
            mapping = platform.mapping(size)
        except OSError as error:
            raise MemoryError(
                f"cannot reserve {size:,} bytes; use pointer nodes or a smaller shape"
            ) from error
        array = np.frombuffer(mapping, np.uint8)
        if size >= platform.HUGE_FROM:
            platform.advise_pages(platform.call_c, address_of(array), size, is_filled)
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


host = HostMemory()


def forever(words: int) -> int:
    """Zeroed words that are never freed, because a worker may outlive any Python object."""
    return -(-host.extern("calloc", words + 16, 8) // 128) * 128

"""Every call that the runtime makes to CuPy."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from sparsefield import libdevice

_STAGING = 1 << 16


class Driver:
    def __init__(self) -> None:
        try:
            import cupy

            device = cupy.cuda.Device()
            self.multiprocessors = device.attributes["MultiProcessorCount"]
        except ImportError as error:
            raise RuntimeError("CUDA needs CuPy; install sparsefield's cuda12 or cuda13 extra") from error
        except RuntimeError as error:
            raise RuntimeError(f"CuPy finds no CUDA device or driver ({error})") from error
        if int(device.compute_capability) < 75:
            raise RuntimeError(f"CUDA needs compute capability 7.5 or later, not {device.compute_capability}")
        libdevice.find()
        self.xp, self.total_memory = cupy, device.mem_info[1]
        self._runtime, self._latest = cupy.cuda.runtime, cupy.cuda.get_current_stream()
        # Only a copy into pinned memory returns before it is done.
        self._staging = cupy.cuda.alloc_pinned_memory(_STAGING)

    def _stream(self) -> Any:
        """The current stream, put behind our earlier work if that went to another."""
        stream = self.xp.cuda.get_current_stream()
        if stream.ptr != self._latest.ptr:
            # The other stream may have been destroyed by its owner, so it cannot be asked for an event.
            self.synchronize()
            self._latest = stream
        return stream

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)

    def view(self, base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> Any:
        return self.xp.ndarray(shape, dtype, base.data + start, strides)

    def _start_reading(self, address: int, host_address: int, size: int) -> None:
        if size:
            kind = self._runtime.memcpyDeviceToHost
            self._runtime.memcpyAsync(host_address, address, size, kind, self._stream().ptr)

    def read(self, address: int, host_address: int, size: int) -> None:
        self._start_reading(address, host_address, size)
        self._stream().synchronize()

    def read_together(self, wanted: list[tuple[int, np.ndarray]]) -> None:
        """Fill each array from its address, with one wait if they are small. One thread calls at a time."""
        staged, used = [], 0
        for address, array in wanted:
            is_staged = used + array.nbytes <= _STAGING
            place = self._staging.ptr + used if is_staged else array.ctypes.data
            self._start_reading(address, place, array.nbytes)
            if is_staged:
                staged.append((array, place))
                used += array.nbytes
        self._stream().synchronize()
        for array, place in staged:
            ctypes.memmove(array.ctypes.data, place, array.nbytes)

    def send(self, address: int, host_address: int, size: int) -> None:
        """From memory that is not pinned, which CUDA has copied by the time that the call returns."""
        if size:
            kind = self._runtime.memcpyHostToDevice
            self._runtime.memcpyAsync(address, host_address, size, kind, self._stream().ptr)

    def write(self, address: int, host_address: int, size: int) -> None:
        """From a user's memory, which may be pinned."""
        self.send(address, host_address, size)
        self._stream().synchronize()

    def zero(self, address: int, size: int) -> None:
        if size:
            self._runtime.memsetAsync(address, 0, size, self._stream().ptr)

    def synchronize(self) -> None:
        self._runtime.deviceSynchronize()

    def load(self, code: bytes, names: list[str]) -> dict[str, Any]:
        module = self.xp.cuda.function.Module()
        module.load(code + b"\0")
        return {name: module.get_function(name) for name in names}

    def launch(self, function: Any, blocks: int, threads: int, frame: Any, words: np.ndarray) -> None:
        function((blocks,), (threads,), (frame, words), stream=self._stream())

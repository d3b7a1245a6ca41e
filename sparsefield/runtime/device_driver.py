"""Every call that the runtime makes to CuPy."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from sparsefield import libdevice

_STAGING = 1 << 16
# The handles of CUDA's default stream, and of the one that is another in each thread.
_LEGACY, _PER_THREAD = 1, 2


def _stream_of(lender: Any, device: int) -> int | None:
    """The handle of the stream on which another library goes on with its array, if it tells."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(lender, torch.Tensor):
        return torch.cuda.current_stream(device).cuda_stream or _LEGACY
    named = getattr(lender, "__cuda_array_interface__", {}).get("stream")
    return named or (None if hasattr(lender, "__dlpack__") else _LEGACY)


class Driver:
    """For the device that was current when it was made. `captured` has what graphs may still refer to."""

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
        self.number, self._runtime = device.id, cupy.cuda.runtime
        self._current_stream, self._current_device = cupy.cuda.get_current_stream, self._runtime.getDevice
        self._latest, self._thread = self._current_stream(), threading.get_ident()
        self.captured: list[object] = []
        # Only a copy into pinned memory returns before it is done.
        self._staging = cupy.cuda.alloc_pinned_memory(_STAGING)

    def is_current(self) -> bool:
        return bool(self._current_device() == self.number)

    @contextmanager
    def made_current(self) -> Iterator[None]:
        previous = self._current_device()
        try:
            self._runtime.setDevice(self.number)
            yield
        finally:
            self._runtime.setDevice(previous)

    def is_steady(self) -> bool:
        """Whether work simply follows our latest: on the same device and stream, and into no graph."""
        stream = self._current_stream()
        if stream is not self._latest or self._current_device() != self.number:
            return False
        return not stream.ptr or (self._thread == threading.get_ident() and not stream.is_capturing())

    def join(self) -> bool:
        """Put the current stream behind our earlier work. Gives whether it is being captured."""
        if self.is_steady():
            return False
        if not self.is_current():
            raise RuntimeError(
                f"sf.init chose device {self.number}, and CuPy's current device is {self._current_device()}; "
                f"call cupy.cuda.Device({self.number}).use(), or sf.init again"
            )
        stream, thread = self._current_stream(), threading.get_ident()
        if stream.ptr and stream.is_capturing():
            return True
        if stream.ptr != self._latest.ptr or (stream.ptr == _PER_THREAD and thread != self._thread):
            # The other stream may have been destroyed by its owner, so it cannot be asked for an event.
            self.synchronize()
        self._latest, self._thread = stream, thread
        return False

    def refuse_capture(self, action: str) -> None:
        if self.join():
            raise RuntimeError(
                f"{action} cannot be captured in a CUDA graph; run the step once before begin_capture, "
                "and read its results after end_capture"
            )

    def join_to_read(self) -> None:
        self.refuse_capture("a wait for the device")
        if self.captured:
            # A graph may have been launched on any stream.
            self.synchronize()

    def _handle(self) -> int:
        return int(self._current_stream().ptr)

    def hand_back(self, lender: object) -> None:
        """Keep another library from using or freeing its array before our kernels have finished with it."""
        stream, theirs = self._current_stream(), _stream_of(lender, self.number)
        if self.join():
            # Whoever launches the graph orders it.
            return
        if theirs is None:
            stream.synchronize()
        elif theirs != (stream.ptr or _LEGACY):
            event = stream.record()
            self._runtime.streamWaitEvent(theirs, event.ptr)

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)

    def view(self, base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> Any:
        return self.xp.ndarray(shape, dtype, base.data + start, strides)

    def _start_reading(self, address: int, host_address: int, size: int) -> None:
        if size:
            kind = self._runtime.memcpyDeviceToHost
            self._runtime.memcpyAsync(host_address, address, size, kind, self._handle())

    def read(self, address: int, host_address: int, size: int) -> None:
        self.join_to_read()
        self._start_reading(address, host_address, size)
        self._current_stream().synchronize()

    def read_together(self, wanted: list[tuple[int, np.ndarray]]) -> None:
        """Fill each array from its address, with one wait if they are small. One thread calls at a time."""
        self.join_to_read()
        staged, used = [], 0
        for address, array in wanted:
            is_staged = used + array.nbytes <= _STAGING
            place = self._staging.ptr + used if is_staged else array.ctypes.data
            self._start_reading(address, place, array.nbytes)
            if is_staged:
                staged.append((array, place))
                used += array.nbytes
        self._current_stream().synchronize()
        for array, place in staged:
            ctypes.memmove(array.ctypes.data, place, array.nbytes)

    def send(self, address: int, host_address: int, size: int) -> None:
        """From memory that is not pinned, which CUDA has copied by the time that the call returns."""
        if self.join():
            # A graph reads the host's memory each time that it is launched.
            self.captured.append(copy := ctypes.create_string_buffer(ctypes.string_at(host_address, size)))
            host_address = ctypes.addressof(copy)
        if size:
            kind = self._runtime.memcpyHostToDevice
            self._runtime.memcpyAsync(address, host_address, size, kind, self._handle())

    def write(self, address: int, host_address: int, size: int) -> None:
        """From a user's memory, which may be pinned."""
        self.refuse_capture("a copy of a NumPy array")
        self.send(address, host_address, size)
        self._current_stream().synchronize()

    def zero(self, address: int, size: int) -> None:
        self.join()
        if size:
            self._runtime.memsetAsync(address, 0, size, self._handle())

    def synchronize(self) -> None:
        self._runtime.deviceSynchronize()

    def load(self, code: bytes, names: list[str]) -> dict[str, Any]:
        module = self.xp.cuda.function.Module()
        module.load(code + b"\0")
        return {name: module.get_function(name) for name in names}

    def graph_of(self, launches: Iterable[Callable[[], None]]) -> Callable[[], None] | None:
        """What replays these on the current stream. None if they cannot be captured."""
        try:
            with self.xp.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                try:
                    for launch in launches:
                        launch()
                finally:
                    graph = stream.end_capture()
        except RuntimeError:
            return None
        return graph.launch  # type: ignore[no-any-return]

    def bound(
        self, function: Any, blocks: int, threads: int, frame: Any, words: np.ndarray
    ) -> Callable[[], None]:
        """What launches on the current stream, with the words as they are then. `join` comes first."""
        # CuPy would make this of `words` at each launch.
        return partial(function, (blocks,), (threads,), (frame, self.xp.cuda.function.CNumpyArray(words)))

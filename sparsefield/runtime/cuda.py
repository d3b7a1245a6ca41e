"""Running kernels on a CUDA device, through CuPy, on its current stream.

Launches do not wait. Printed lines and faults stay on the device until something needs its results.
"""

from __future__ import annotations

import atexit
import sys
import warnings
from typing import Any

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import DataType, i64
from sparsefield.frontend.printing import render
from sparsefield.routines import faults
from sparsefield.runtime.backend import Backend, fault_in, launching, living, subject_of
from sparsefield.settings import Settings
from sparsefield.tracing import context
from sparsefield.tracing.buffers import Buffer, overlap_groups
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import Program

BLOCK = 128
LINES_ROOM = 8 << 20
# A loop whose length is unknown to the host gets this many blocks for each multiprocessor.
_BLOCKS_EACH, _MOST_BLOCKS_EACH = 16, 256


class Driver:
    """Every call that is made to CuPy."""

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
        self.xp, self.total_memory = cupy, device.mem_info[1]

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)

    def view(self, base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> Any:
        return self.xp.ndarray(shape, dtype, base.data + start, strides)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        stream = self.xp.cuda.get_current_stream()
        self.xp.cuda.runtime.memcpyAsync(target, source, size, kind, stream.ptr)
        stream.synchronize()

    def read(self, address: int, host_address: int, size: int) -> None:
        self._copy(host_address, address, size, self.xp.cuda.runtime.memcpyDeviceToHost)

    def write(self, address: int, host_address: int, size: int) -> None:
        self._copy(address, host_address, size, self.xp.cuda.runtime.memcpyHostToDevice)

    def zero(self, address: int, size: int) -> None:
        self.xp.cuda.runtime.memsetAsync(address, 0, size, self.xp.cuda.get_current_stream().ptr)

    def synchronize(self) -> None:
        self.xp.cuda.runtime.deviceSynchronize()

    def load(self, code: bytes, names: list[str]) -> dict[str, Any]:
        module = self.xp.cuda.function.Module()
        module.load(code + b"\0")
        return {name: module.get_function(name) for name in names}

    def launch(self, function: Any, blocks: int, threads: int, frame: Any, words: np.ndarray) -> None:
        function((blocks,), (threads,), (frame, words))


class DeviceMemory:
    """Device memory as interpreted routines and fields see it. Reading waits for the kernels."""

    on_device = True

    def __init__(self, backend: CudaBackend) -> None:
        self.wait, self.driver, self.xp = backend.wait, backend.driver, backend.driver.xp
        self.address_of, self.view, self.zero = self.driver.address_of, self.driver.view, self.driver.zero

    def fetch(self, address: int, shape: Any, dtype: Any) -> np.ndarray:
        array = np.empty(shape, dtype)
        self.driver.read(address, array.ctypes.data, array.nbytes)
        return array

    def load(self, dtype: DataType, address: int) -> Any:
        self.wait()
        return self.fetch(address, (), dtype.dtype).item()

    def store(self, dtype: DataType, address: int, value: Any) -> None:
        cell = np.array(dtype.convert(value), dtype.dtype)
        self.driver.write(address, cell.ctypes.data, cell.nbytes)

    def reserve(self, size: int, is_filled: bool) -> tuple[Any, int]:
        array = self.xp.zeros(size, np.uint8)
        return array, self.address_of(array)

    def arena_limit(self, settings: Settings) -> int:
        return int(
            settings.device_memory_fraction * self.driver.total_memory or settings.device_memory_GB * 2**30
        )

    def zeros(self, shape: Any, dtype: Any) -> Any:
        array = self.xp.empty(shape, dtype)
        self.zero(self.address_of(array), array.nbytes)
        return array

    def download(self, array: Any) -> np.ndarray:
        self.wait()
        packed = array if array.flags.c_contiguous else array.copy()
        return self.fetch(self.address_of(packed), array.shape, array.dtype)

    def upload(self, target: Any, array: np.ndarray) -> None:
        source = np.require(array, target.dtype, "C")
        packed = target if target.flags.c_contiguous else self.xp.empty(target.shape, target.dtype)
        self.driver.write(self.address_of(packed), source.ctypes.data, source.nbytes)
        if packed is not target:
            target[...] = packed


class CudaBackend(Backend):
    def __init__(self, driver: Any = None) -> None:
        self.driver = driver or Driver()
        super().__init__()
        self.memory = DeviceMemory(self)
        self.pending: dict[int, Program] = {}
        self._block, self.context = self.memory.reserve(context.SIZE + LINES_ROOM, is_filled=False)
        self.memory.store(i64, self.context + context.LINES, self.context + context.SIZE)
        self.memory.store(i64, self.context + context.LINES_ROOM, LINES_ROOM)
        atexit.register(self.wait)
        platform.at_fork(after_in_child=self.pending.clear)

    def load(self, entry: dict[str, Any]) -> dict[str, Any]:
        names = [stage[1] for stage in entry["stages"] if stage[0] == "run"]
        return self.driver.load(entry["code"], names) if names else {}

    def prepare(self, launch: Any) -> None:
        """The words go by value from the host's frame. Results and shared values use one on the device."""
        launch.device_frame = self.memory.zeros(len(launch.frame), np.int64)
        record = np.dtype([("words", np.int64, (launch.program.words,))])
        launch.by_value = launch.frame[: launch.program.words].view(record)

    def run(self, launch: Any, function: Any, stage: tuple[Any, ...]) -> None:
        blocks, threads, each = 1, 1, self.driver.multiprocessors
        if stage[3]:
            most, is_known = -(-stage[4] // BLOCK), stage[5]
            blocks, threads = (
                max(1, min(most, each * (_MOST_BLOCKS_EACH if is_known else _BLOCKS_EACH))),
                BLOCK,
            )
        self.pending[launch.number] = launch.program
        self.driver.launch(function, blocks, threads, launch.device_frame, launch.by_value)

    def results(self, launch: Any) -> Any:
        return self.memory.download(launch.device_frame)

    def call(self, launch: Any, words: list[Any], buffers: list[Buffer]) -> Any:
        """NumPy arrays are copied in, and back if they are written. Arrays that overlap stay overlapped."""
        spans = [None if buffer.on_device else buffer.span for buffer in buffers]
        if not any(spans):
            return launch.run(words)
        groups, copies = overlap_groups(spans), {}
        for group in {group for group, span in zip(groups, spans, strict=True) if span}:
            members = [span for span, other in zip(spans, groups, strict=True) if span and other == group]
            low, high = min(members)[0], max(end for _, end in members)
            copy = self.memory.xp.empty(high - low + 16, np.uint8)
            copies[group] = copy, self.driver.address_of(copy) + low % 16 - low
            self.driver.write(low + copies[group][1], low, high - low)
        for buffer, group in zip(buffers, groups, strict=True):
            words[buffer.position] += copies[group][1] if group in copies else 0
        try:
            return launch.run(words)
        finally:
            written = [
                (span, group)
                for span, group, is_written in zip(spans, groups, launch.written, strict=True)
                if span and is_written
            ]
            for (low, high), group in written:
                self.driver.read(low + copies[group][1], low, high - low)
            if written:
                self.wait()

    def wait(self) -> None:
        if not self.pending:
            return
        with launching:
            programs = dict(self.pending)
            self.pending.clear()
            self.driver.synchronize()
            words = self.memory.fetch(self.context, context.SIZE // 8, np.int64).tolist()
            if sent := words[context.SENT // 8]:
                self._print(programs, sent)
            if words[0]:
                self._raise(programs[words[1] >> SUBJECT_BITS], words[: faults.WORDS])

    def _print(self, programs: dict[int, Program], sent: int) -> None:
        start, size = self.context + context.SIZE, min(sent, LINES_ROOM)
        words, at = self.memory.fetch(start, size // 8, np.int64).tolist(), 0
        self.memory.zero(start, size)
        self.memory.zero(self.context + context.SENT, 8)
        while at < len(words) and words[at]:
            site, count = words[at : at + 2]
            sys.stdout.write(
                render(
                    subject_of(programs[site >> SUBJECT_BITS], site).detail, words[at + 2 : at + 2 + count]
                )
            )
            at += 2 + count
        if sent > LINES_ROOM:
            warnings.warn(
                "kernels printed over 8 MB between two waits, and the rest was dropped; "
                "call sf.sync() sooner",
                RuntimeWarning,
                stacklevel=4,
            )

    def _raise(self, program: Program, words: list[int]) -> None:
        self.memory.zero(self.context, 8)
        for tree in list(living) if faults.KINDS[words[0]] == "memory" else ():
            if tree.address and tree.memory is self.memory and not tree.is_destroyed:
                tree.listed.clear()
                tree.collect()
        raise fault_in(program, words)

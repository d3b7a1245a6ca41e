"""Running kernels on a CUDA device, through CuPy, on its current stream.

Launches do not wait. Printed lines and faults stay on the device until something needs its results.
"""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsefield import platform
from sparsefield.callers import warn
from sparsefield.dtypes import DataType, i64
from sparsefield.errors import ArgumentTypeError
from sparsefield.frontend.printing import render
from sparsefield.routines import faults
from sparsefield.routines.device_limits import BLOCK, MOST_WORDS
from sparsefield.runtime import graphs
from sparsefield.runtime.backend import Backend, launching, living, subject_of
from sparsefield.runtime.device_driver import Driver
from sparsefield.runtime.device_heap import Heap
from sparsefield.runtime.launch import Launch
from sparsefield.runtime.messages import fault_in
from sparsefield.settings import Settings
from sparsefield.tracing import context
from sparsefield.tracing.buffers import Buffer, overlap_groups
from sparsefield.tracing.context import SUBJECT_BITS
from sparsefield.tracing.program import Program

LINES_ROOM = 8 << 20
# A loop whose length is unknown to the host gets this many blocks for each multiprocessor.
BLOCKS_EACH, _MOST_BLOCKS_EACH = 16, 256


class DeviceMemory:
    """Device memory as interpreted routines and fields see it. Reading waits for the kernels."""

    on_device = True

    def __init__(self, backend: CudaBackend) -> None:
        self.wait, self.driver, self.join = backend.settle, backend.driver, backend.driver.join
        self.address_of, self.zero = self.driver.address_of, self.driver.zero
        self.heap = Heap(self)

    @property
    def xp(self) -> Any:
        """CuPy, with its current stream behind our kernels."""
        self.join()
        return self.driver.xp

    def view(self, base: Any, start: int, dtype: Any, shape: Any, strides: Any) -> Any:
        self.join()
        return self.driver.view(base, start, dtype, shape, strides)

    def fetch(self, address: int, shape: Any, dtype: Any) -> np.ndarray:
        array = np.empty(shape, dtype)
        self.driver.read(address, array.ctypes.data, array.nbytes)
        return array

    def send(self, address: int, array: np.ndarray) -> None:
        """Copy an array of ours to the device, without a wait."""
        self.driver.send(address, array.ctypes.data, array.nbytes)

    def _settled(self, address: int, shape: Any, dtype: Any) -> np.ndarray:
        """`fetch`, once the kernels have finished without a fault. A small array costs only one wait."""
        array = np.empty(shape, dtype)
        self.wait((address, array))
        return array

    def load(self, dtype: DataType, address: int) -> Any:
        return self._settled(address, (), dtype.dtype).item()

    def store(self, dtype: DataType, address: int, value: Any) -> None:
        self.send(address, np.array(dtype.convert(value), dtype.dtype))

    def reserve(self, size: int, is_filled: bool) -> tuple[Any, int]:
        self.driver.refuse_capture("the first use of a field or a builder")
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
        if not array.flags.c_contiguous:
            self.driver.join_to_read()
        packed = array if array.flags.c_contiguous else array.copy()
        return self._settled(self.address_of(packed), array.shape, array.dtype)

    def upload(self, target: Any, array: np.ndarray) -> None:
        source = np.require(array, target.dtype, "C")
        packed = target if target.flags.c_contiguous else self.xp.empty(target.shape, target.dtype)
        self.driver.write(self.address_of(packed), source.ctypes.data, source.nbytes)
        if packed is not target:
            target[...] = packed


class CudaBackend(Backend):
    """`pending` has the programs launched since the last wait, and `replayable` those that graphs hold."""

    def __init__(self, driver: Any = None) -> None:
        self.driver = driver or Driver()
        self.memory, self._is_inherited = DeviceMemory(self), False
        self.pending: dict[int, Program] = {}
        self.replayable: dict[int, Program] = {}
        super().__init__()
        self._block, self.context = self.memory.reserve(context.SIZE + LINES_ROOM, is_filled=False)
        self.memory.store(i64, self.context + context.LINES, self.context + context.SIZE)
        self.memory.store(i64, self.context + context.LINES_ROOM, LINES_ROOM)
        atexit.register(self._report_at_exit)
        platform.at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        """A forked child cannot use its parent's device, but may go on with the CPU."""
        self.pending.clear()
        self.replayable.clear()
        self._is_inherited = True

    def _report_at_exit(self) -> None:
        if self.pending or self.replayable:
            self.wait()

    def restart(self) -> None:
        super().restart()
        self.replayable.clear()
        self.driver.captured.clear()
        if self.memory.heap.retired and not self._is_inherited:
            with self.driver.made_current():
                self.memory.heap.balance()

    def load(self, entry: dict[str, Any]) -> dict[str, Any]:
        names = [stage[1] for stage in entry["stages"] if stage[0] == "run"]
        self.driver.join()
        return self.driver.load(entry["code"], names) if names else {}

    def prepare(self, launch: Any) -> None:
        """Results and shared values use a frame on the device, and so do more words than fit by value."""
        launch.device_frame = self.memory.zeros(len(launch.frame), np.int64)
        launch.overflow = launch.frame[MOST_WORDS : launch.program.words]
        launch.functions = [function for _, function in launch.stages]
        stages = [stage for stage, _ in launch.stages]
        launch.stages = list(zip(stages, self.bound(launch, launch.frame), strict=True))

    def bound(self, launch: Launch, frame: np.ndarray) -> list[Any]:
        """For each stage that runs code, what launches it with the words that `frame` has then."""
        count = min(launch.program.words, MOST_WORDS)
        words = frame[:count].view(np.dtype([("words", np.int64, (count,))]))
        return [
            function and self.driver.bound(function, *self._grid(*stage[3:6]), launch.device_frame, words)
            for (stage, _), function in zip(launch.stages, launch.functions, strict=True)
        ]

    def is_steady(self) -> bool:
        """Whether native code may make a launch."""
        return not self.memory.heap.retired and self.driver.is_steady()

    def announcement(self, launch: Launch) -> Callable[[], None]:
        return partial(self.pending.__setitem__, launch.number, launch.program)

    def _grid(self, needs: list[str], iterations: int, is_known: bool) -> tuple[int, int]:
        if "threads" not in needs:
            return 1, 1
        # Each thread would hold a listing of its own.
        if "snapshots" in needs:
            return 1, BLOCK
        most = self.driver.multiprocessors * (_MOST_BLOCKS_EACH if is_known else BLOCKS_EACH)
        return max(1, min(-(-iterations // BLOCK), most)), BLOCK

    def run(self, launch: Any, function: Any, stage: tuple[Any, ...]) -> None:
        if "snapshots" in stage[3]:
            self.memory.heap.expect_borrowers(launch.trees, self._grid(*stage[3:6])[1])
        if len(launch.overflow):
            self.memory.send(self.driver.address_of(launch.device_frame) + 8 * MOST_WORDS, launch.overflow)
        self.pending[launch.number] = launch.program
        function()

    def results(self, launch: Any) -> Any:
        return self.memory.download(launch.device_frame)

    def call(self, launch: Launch, words: list[Any], buffers: list[Buffer]) -> Any:
        for buffer in buffers:
            if buffer.on_device and buffer.device != self.driver.number and 0 not in buffer.shape:
                raise ArgumentTypeError(
                    f"{buffer.name} is on device {buffer.device}, and sf.init chose device "
                    f"{self.driver.number}; pass a copy that is there"
                )
        if self.driver.join():
            with graphs.capturing(self, launch):
                return self._with_copies(launch, words, buffers)
        if self.memory.heap.retired:
            self.memory.heap.balance()
        try:
            return self._with_copies(launch, words, buffers)
        finally:
            for buffer in buffers:
                if buffer.lender is not None:
                    self.driver.hand_back(buffer.lender)

    def _with_copies(self, launch: Launch, words: list[Any], buffers: list[Buffer]) -> Any:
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
                self.settle()

    def wait(self) -> None:
        """For all work on the device, which includes CuPy's and the solver libraries'."""
        if not self._is_inherited:
            with self.driver.made_current():
                self.driver.refuse_capture("a wait for the device")
                self.driver.synchronize()
                self.settle()

    def settle(self, *wanted: tuple[int, np.ndarray]) -> None:
        """Let our kernels finish, fill each array from its address, and pass on their lines and fault."""
        if not (self.pending or self.replayable):
            for address, array in wanted:
                self.driver.read(address, array.ctypes.data, array.nbytes)
            return
        with launching:
            programs, record = self.pending | self.replayable, np.empty(context.SIZE // 8, np.int64)
            self.driver.read_together([(self.context, record), *wanted])
            self.pending.clear()
            words = record.tolist()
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
            warn(
                "kernels printed over 8 MB between two waits, and the rest was dropped; "
                "call sf.sync() sooner",
                RuntimeWarning,
            )

    def _raise(self, program: Program, words: list[int]) -> None:
        self.memory.zero(self.context, 8)
        for tree in list(living) if faults.KINDS[words[0]] == "memory" else ():
            if tree.address and tree.memory is self.memory and not tree.is_destroyed:
                tree.listed.clear()
                tree.collect()
        raise fault_in(program, words)

"""The device's code and runtime, run on the host: `pytest --arch=emulated`.

Kernels are traced and optimised as for CUDA and launched by the CUDA back end, but compiled for the CPU
with their thread index as an argument. A few real threads share each grid, so races are real. Only
CuPy and the instructions that span a warp are replaced.
"""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np

from sparsefield import platform
from sparsefield.dtypes import i64
from sparsefield.numba_ext.codegen import memory
from sparsefield.numba_ext.codegen.compiler import Compilation
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.codegen.ptx import PtxTarget
from sparsefield.routines.device_limits import STRIDE_SHIFT
from sparsefield.runtime import loader
from sparsefield.runtime.backend import backends
from sparsefield.runtime.cuda import CudaBackend
from sparsefield.runtime.memory import address_of, host

# Odd, so that no loop's length is a convenient multiple of the grid.
GRID = 5
_Kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


class EmulatedTarget(PtxTarget):
    pointer, scope, gathers, _emitting = CpuTarget.pointer, CpuTarget.scope, False, nullcontext
    math, pause = CpuTarget.library_math, CpuTarget.pause
    optimise, assembly, emit = CpuTarget.optimise, CpuTarget.assembly, CpuTarget.emit

    def thread(self, text):
        return "%thread", "%threads"

    def sum_in_place(self, text, word, number):
        return text.put(f"add i64 {word}, {number}")

    def close(self, text, name):
        text.entry.insert(0, f"%words = load {self.words}, ptr %passed")
        text.finish(f"void @{name}(ptr %frame, ptr %passed, i64 %thread, i64 %threads)")

    def claim(self, text, statement, address):
        place = "ptr " + memory.pointer(text, address)
        first = memory.update(text, "add", i64, place, str(statement.attribute or 1))
        return text.put(f"or i64 {first}, {bool(statement.attribute) << STRIDE_SHIFT}")

    def in_warp(self, text, statement, *given):
        """Each thread is a warp."""
        return {"arrived": "1", "lane": "0", "alike": "1"}.get(statement.word) or given[-1]

    def across_block(self, text, statement, value, neutral):
        return value


class EmulatedDriver:
    xp, multiprocessors, total_memory, number = np, 1, 8 << 30, 0
    # It has one device and one stream, which is never captured.
    made_current, captured, graph_of = nullcontext, [], staticmethod(lambda launches: None)
    is_current = is_steady = staticmethod(lambda: True)
    join = join_to_read = refuse_capture = synchronize = staticmethod(lambda *_: False)
    address_of, view, zero = staticmethod(address_of), host.view, host.zero

    def __init__(self):
        self._hire()
        platform.at_fork(after_in_child=self._hire)

    def _hire(self):
        self.workers = ThreadPoolExecutor(GRID)

    def read(self, address, host_address, size):
        ctypes.memmove(host_address, address, size)

    def write(self, address, host_address, size):
        ctypes.memmove(address, host_address, size)

    send = write

    def read_together(self, wanted):
        for address, array in wanted:
            self.read(address, array.ctypes.data, array.nbytes)

    def load(self, code, names):
        return {name: _Kernel(address) for name, address in loader.load(code, names).items()}

    def bound(self, *arguments):
        return partial(self.launch, *arguments)

    def launch(self, function, blocks, threads, frame, words):
        count, places = min(blocks * threads, GRID), (address_of(frame), address_of(words))
        if count == 1:
            function(*places, 0, 1)
        else:
            list(self.workers.map(lambda thread: function(*places, thread, count), range(count)))


class EmulatedBackend(CudaBackend):
    def compile(self, program):
        """Every kernel must also compile to PTX."""
        assert b".target sm_" in Compilation(program).entry()["code"]
        return Compilation(program, EmulatedTarget(program.words)).entry()


def install():
    """Make `sf.init(arch=sf.cuda)` use the emulation."""
    if not isinstance(backends.get("cuda"), EmulatedBackend):
        backends["cuda"] = EmulatedBackend(EmulatedDriver())

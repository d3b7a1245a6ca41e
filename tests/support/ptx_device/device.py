"""A device made of host memory and `machine.c`: its allocations, its modules, and counts of its work."""

import bisect
import ctypes
import functools
import hashlib
import os
import subprocess
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ptx_device.assembler import Assembly, N, PtxError

_HERE = Path(__file__).parent
_ALIGNMENT, _POISON, _MOST_POISONED = 512, 0xA5, 1 << 24
# Instructions after which a launch counts as endless.
_PATIENCE = 1_000_000_000


class _Launch(ctypes.Structure):
    _fields_ = [
        *[(name, ctypes.c_void_p) for name in ("code", "constants_end", "parameters", "allocations")],
        *[
            (name, ctypes.c_int64)
            for name in """code_size entry parameter_bytes allocation_count registers local_bytes shared_bytes
            blocks threads may_diverge patience seed""".split()
        ],
        ("counts", ctypes.c_int64 * N["COUNTS"]),
        ("longest", ctypes.c_int64),
        ("error", ctypes.c_char * 256),
    ]


@functools.cache
def _machine():
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_HERE.glob("*.[ch]")))).hexdigest()
    library = _HERE / "__pycache__" / f"machine-{digest[:16]}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        unfinished = library.with_suffix(f".{os.getpid()}")
        options = "-O2 -shared -fPIC -frounding-math -ffp-contract=off -fno-strict-aliasing".split()
        subprocess.run(["cc", *options, _HERE / "machine.c", "-o", unfinished, "-lm"], check=True)
        unfinished.replace(library)
    return ctypes.CDLL(str(library))


class Allocation:
    """Device memory, which is freed when nothing holds this. NumPy can view it, as `bytes`."""

    def __init__(self, device, size, is_zeroed):
        self._block = np.zeros(size + _ALIGNMENT, np.uint8)
        self.ptr, self.size = -(-self._block.ctypes.data // _ALIGNMENT) * _ALIGNMENT, size
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "u1",
            "data": (self.ptr, False),
        }
        if not is_zeroed:
            self.bytes[:_MOST_POISONED] = _POISON
        device.allocations[self.ptr], self.device_id = self, device.number()

    @property
    def bytes(self):
        return np.asarray(self)


class _Current(threading.local):
    """The streams that this thread has entered. Of each, `ptr`, `non_blocking` and `recorded` count here."""

    streams = ()


class Device:
    """`counts` has launches, waits, sorts, atomics, barriers, instructions, allocations, driver queries,
    and work that is `unordered` with another stream's. `longest` is the most instructions of one thread.
    With `may_diverge`, the lanes of a warp sometimes reach `activemask` apart, as they may on a device."""

    total_memory, multiprocessors = 8 << 30, 1

    def __init__(self):
        self.allocations = weakref.WeakValueDictionary()
        self.counts, self._lock = Counter(), threading.RLock()
        self.seed, self.may_diverge, self.longest = 0, True, 0
        # The streams whose work nobody has waited for: for each, the others that have been put behind it.
        self.busy, self.current = {}, _Current()
        self._blocking = {0}
        # What is done to each module's text before it is loaded, to plant faults.
        self.tamper = str
        # Copies into pinned memory, which arrive at the next wait.
        self.deliveries = []

    def allocate(self, size, is_zeroed=False):
        if size > self.total_memory:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        with self._lock:
            self.counts["allocations"] += 1
            return Allocation(self, size, is_zeroed)

    @property
    def bytes_in_use(self):
        return sum(allocation.size for allocation in self._living())

    def _living(self):
        with self._lock:
            return [allocation for _, allocation in sorted(self.allocations.items())]

    def allocation_at(self, address, size=0):
        """The allocation that holds these bytes, or None."""
        living = self._living()
        below = living[: bisect.bisect_right(living, address, key=lambda allocation: allocation.ptr)]
        return below[-1] if below and address + size <= below[-1].ptr + below[-1].size else None

    @property
    def is_busy(self):
        return bool(self.busy)

    @property
    def recorded(self):
        """The work that the current stream has captured, if it is capturing."""
        return self.current.streams[-1].recorded if self.current.streams else None

    def submit(self, action):
        action() if self.recorded is None else self.recorded.append(action)

    def work(self, launches=0):
        stream = self.current.streams[-1] if self.current.streams else None
        own = stream.ptr if stream else 0
        self._blocking |= {own} if stream and not stream.non_blocking else set()
        for other, followers in list(self.busy.items()):
            is_implied = 0 in (own, other) and {own, other} <= self._blocking
            self.counts["unordered"] += not (own == other or own in followers or is_implied)
        self.counts["launches"] += launches
        self.busy[own] = set()

    def wait(self):
        if self.recorded is not None:
            raise PtxError("cudaErrorStreamCaptureUnsupported: a wait while the stream is capturing")
        self.counts["waits"] += 1
        self.busy.clear()
        while self.deliveries:
            address, content = self.deliveries.pop(0)
            ctypes.memmove(address, content, len(content))

    @contextmanager
    def counting(self):
        """What is done within, with warps that stay together wherever they can."""
        before, done, self.may_diverge = self.counts.copy(), Counter(), False
        self.longest = 0
        try:
            yield done
        finally:
            done.update(self.counts - before, longest=self.longest)
            self.may_diverge = True

    def load(self, text):
        variables = []

        def place(content):
            variables.append(self.allocate(len(content)))
            variables[-1].bytes[:] = np.frombuffer(content, np.uint8)
            return variables[-1].ptr

        assembly = Assembly(self.tamper(text), place)
        assembly.variables = variables
        return assembly

    def launch(self, assembly, name, blocks, threads, arguments):
        """`arguments` has the bytes of each parameter."""
        kernel, parameters = assembly.functions[name], b""
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise PtxError(f"cannot launch {blocks} blocks of {threads} threads")
        for parameter, argument in zip(kernel.parameters, arguments, strict=True):
            if len(argument) != parameter.size:
                raise PtxError(f"{name} takes a parameter of {parameter.size} bytes, not {len(argument)}")
            parameters = parameters.ljust(parameter.address, b"\0") + argument
        with self._lock:
            living = self._living()
            spans = np.array([(0, 0), *((each.ptr, each.ptr + each.size) for each in living)], np.uint64)
            constants_end, passed = assembly.constants[-1:], np.frombuffer(parameters, np.uint8)
            launch = _Launch(
                *(array.ctypes.data for array in (assembly.code, constants_end, passed, spans)),
                *(len(assembly.code), kernel.start, len(parameters), len(spans), assembly.registers),
                *(assembly.local_bytes, assembly.shared_bytes, blocks, threads),
                *(self.may_diverge, _PATIENCE, self.seed),
            )
            has_failed, self.seed = _machine().run(ctypes.byref(launch)), launch.seed
            self.work(launches=1)
            self.longest = max(self.longest, launch.longest)
            self.counts.update(dict(zip(("instructions", "atomics", "barriers"), launch.counts, strict=True)))
        if has_failed:
            line, cause = launch.error.decode().split(" ", 1)
            raise PtxError(f"{name}, {cause}, at `{' '.join(assembly.lines[int(line) - 1].split())}`")


device = Device()

"""What stands in for `cupy.cuda`: the device, its streams, copies and modules."""

import ctypes
import itertools
from functools import partial
from types import SimpleNamespace

import numpy as np

from ptx_device import arrays
from ptx_device.assembler import PtxError
from ptx_device.device import device
from ptx_device.signatures import checked, real

_TO_DEVICE, _TO_HOST = (real(f"cupy.cuda.runtime.memcpy{way}") for way in ("HostToDevice", "DeviceToHost"))
_pinned = {}
_handles = itertools.count(3)


class Device:
    id, compute_capability = 0, "90"
    attributes = {"MultiProcessorCount": device.multiprocessors}

    @property
    def mem_info(self):
        return device.total_memory - device.bytes_in_use, device.total_memory


def setDevice(number):
    Device.id = number


class Graph:
    def __init__(self, actions):
        self._actions = actions

    @checked("cupy.cuda.Graph.launch")
    def launch(self):
        device.counts["graphs"] += 1
        for action in self._actions:
            device.submit(action)


_events = {}


class Stream:
    @checked("cupy.cuda.Stream.__init__")
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.non_blocking, self.recorded = 0 if null else next(_handles), non_blocking, None

    def __enter__(self):
        device.current.streams += (self,)
        return self

    def __exit__(self, *error):
        device.current.streams = device.current.streams[:-1]

    @checked("cupy.cuda.Stream.synchronize")
    def synchronize(self):
        others = {ptr: after for ptr, after in device.busy.items() if self.ptr not in (ptr, *after)}
        device.wait()
        device.busy |= others

    @checked("cupy.cuda.Stream.record")
    def record(self):
        _events[handle := next(_handles)] = device.busy.get(self.ptr, set())
        return SimpleNamespace(ptr=handle)

    @checked("cupy.cuda.Stream.is_capturing")
    def is_capturing(self):
        return self.recorded is not None

    @checked("cupy.cuda.Stream.begin_capture")
    def begin_capture(self, mode=None):
        if not self.ptr:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self.recorded = []

    @checked("cupy.cuda.Stream.end_capture")
    def end_capture(self):
        actions, self.recorded = self.recorded, None
        return Graph(actions)


@checked("cupy.cuda.runtime.streamWaitEvent")
def streamWaitEvent(stream, event):
    _events.pop(event).add(0 if stream == 1 else stream)


Stream.null = Stream(null=True)


def get_current_stream():
    return (Stream.null, *device.current.streams)[-1]


@checked("cupy.cuda.alloc_pinned_memory")
def alloc_pinned_memory(size):
    block = np.zeros(size, np.uint8)
    _pinned[block.ctypes.data] = block
    return SimpleNamespace(ptr=block.ctypes.data)


def _require_device_memory(address, size):
    if device.allocation_at(address, size) is None:
        raise PtxError(f"cudaErrorInvalidValue: {size} bytes at {address:#x} are not device memory")


def _submit(stream, action, *arguments):
    if stream != get_current_stream().ptr:
        raise PtxError("the stand-in takes work only on the current stream")
    device.submit(partial(action, *arguments))


@checked("cupy.cuda.runtime.memcpyAsync")
def memcpyAsync(dst, src, size, kind, stream):
    _submit(stream, _copy, dst, src, size, kind)


def _copy(dst, src, size, kind):
    on_device, on_host = {_TO_DEVICE: (dst, src), _TO_HOST: (src, dst)}[kind]
    _require_device_memory(on_device, size)
    if device.allocation_at(on_host, size):
        raise PtxError(f"cudaErrorInvalidValue: {on_host:#x} is not host memory")
    if kind == _TO_HOST and any(start <= dst < start + len(block) for start, block in _pinned.items()):
        device.deliveries.append((dst, ctypes.string_at(src, size)))
    else:
        ctypes.memmove(dst, src, size)
    device.work()


@checked("cupy.cuda.runtime.memsetAsync")
def memsetAsync(ptr, value, size, stream):
    _submit(stream, _set, ptr, value, size)


def _set(ptr, value, size):
    _require_device_memory(ptr, size)
    ctypes.memset(ptr, value, size)
    device.work()


class CNumpyArray:
    def __init__(self, v):
        self.array = v


def _as_parameter(argument):
    """CuPy passes its own arrays by address, and NumPy's by value if they have one element."""
    if isinstance(argument, CNumpyArray):
        return argument.array.tobytes()
    if isinstance(argument, arrays.ndarray):
        return np.uint64(argument.data.ptr).tobytes()
    if isinstance(argument, np.ndarray | np.generic) and argument.size == 1:
        return argument.tobytes()
    raise TypeError(f"Unsupported type {type(argument)}")


class Module:
    @checked("cupy.cuda.function.Module.load")
    def load(self, cubin):
        text, end, _ = cubin.partition(b"\0")
        if not end:
            raise PtxError("PTX must end with a zero byte")
        self._assembly = device.load(text.decode())

    @checked("cupy.cuda.function.Module.get_function")
    def get_function(self, name):
        if not self._assembly.functions[name].is_kernel:
            raise PtxError(f"{name} is not a kernel")

        def launch(grid, block, args):
            (blocks,), (threads,) = grid, block
            device.submit(
                partial(device.launch, self._assembly, name, blocks, threads, list(map(_as_parameter, args)))
            )

        return launch


def _namespace(path, **members):
    for name in members:
        real(f"{path}.{name}")
    return SimpleNamespace(**members)


device.number = lambda: Device.id
cuda = _namespace(
    "cupy.cuda",
    Device=checked("cupy.cuda.Device")(lambda: Device()),
    Stream=Stream,
    get_current_stream=get_current_stream,
    alloc_pinned_memory=alloc_pinned_memory,
    function=_namespace("cupy.cuda.function", Module=Module, CNumpyArray=CNumpyArray),
    runtime=_namespace(
        "cupy.cuda.runtime",
        memcpyAsync=memcpyAsync,
        memsetAsync=memsetAsync,
        streamWaitEvent=streamWaitEvent,
        getDevice=lambda: Device.id,
        setDevice=setDevice,
        memcpyHostToDevice=_TO_DEVICE,
        memcpyDeviceToHost=_TO_HOST,
        deviceSynchronize=checked("cupy.cuda.runtime.deviceSynchronize")(lambda: device.wait()),
        getDeviceProperties=checked("cupy.cuda.runtime.getDeviceProperties")(
            lambda _: {"name": b"PTX on the host"}
        ),
        driverGetVersion=lambda: 0,
        runtimeGetVersion=lambda: 0,
    ),
)

"""What stands in for `cupy.cuda`: the device, its streams, copies and modules."""

import ctypes
import itertools
import threading
from types import SimpleNamespace

import numpy as np

from ptx_device import arrays
from ptx_device.assembler import PtxError
from ptx_device.device import device
from ptx_device.signatures import checked, real

_TO_DEVICE, _TO_HOST = (real(f"cupy.cuda.runtime.memcpy{way}") for way in ("HostToDevice", "DeviceToHost"))
_pinned = {}
_handles = itertools.count(1)


class Device:
    id, compute_capability = 0, "90"
    attributes = {"MultiProcessorCount": device.multiprocessors}

    @property
    def mem_info(self):
        return device.total_memory - device.bytes_in_use, device.total_memory


class _Streams(threading.local):
    entered = ()


_streams = _Streams()


class Stream:
    @checked("cupy.cuda.Stream.__init__")
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else next(_handles)

    def __enter__(self):
        _streams.entered += (self,)
        return self

    def __exit__(self, *error):
        _streams.entered = _streams.entered[:-1]

    @checked("cupy.cuda.Stream.synchronize")
    def synchronize(self):
        device.wait()


Stream.null = Stream(null=True)


@checked("cupy.cuda.get_current_stream")
def get_current_stream():
    return (Stream.null, *_streams.entered)[-1]


@checked("cupy.cuda.alloc_pinned_memory")
def alloc_pinned_memory(size):
    block = np.zeros(size, np.uint8)
    _pinned[block.ctypes.data] = block
    return SimpleNamespace(ptr=block.ctypes.data)


def _require_device_memory(address, size):
    if device.allocation_at(address, size) is None:
        raise PtxError(f"cudaErrorInvalidValue: {size} bytes at {address:#x} are not device memory")


@checked("cupy.cuda.runtime.memcpyAsync")
def memcpyAsync(dst, src, size, kind, stream):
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
    _require_device_memory(ptr, size)
    ctypes.memset(ptr, value, size)
    device.work()


def _as_parameter(argument):
    """CuPy passes its own arrays by address, and NumPy's by value if they have one element."""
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

        def launch(grid, block, args, shared_mem=0, stream=None):
            (blocks,), (threads,) = grid, block
            device.launch(self._assembly, name, blocks, threads, list(map(_as_parameter, args)))

        return launch


def _namespace(path, **members):
    for name in members:
        real(f"{path}.{name}")
    return SimpleNamespace(**members)


cuda = _namespace(
    "cupy.cuda",
    Device=checked("cupy.cuda.Device")(lambda: Device()),
    Stream=Stream,
    get_current_stream=get_current_stream,
    alloc_pinned_memory=alloc_pinned_memory,
    function=_namespace("cupy.cuda.function", Module=Module),
    runtime=_namespace(
        "cupy.cuda.runtime",
        memcpyAsync=memcpyAsync,
        memsetAsync=memsetAsync,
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

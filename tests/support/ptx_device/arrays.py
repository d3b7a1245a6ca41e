"""CuPy's arrays and array functions, computed by NumPy in the device's memory.

As in CuPy, they do not mix with NumPy's arrays, a reduction gives an array, and looking at a value waits.
Each call that computes counts as one launch, which for a sort or a scan is fewer than CuPy makes.
"""

import operator
import weakref
from functools import cached_property, partial
from types import SimpleNamespace

import numpy as np

from ptx_device import signatures
from ptx_device.device import device

# Their arguments may be the host's.
_UPLOADS = {"array", "asarray", "asanyarray"}
# These set or copy memory, without a kernel.
_WITHOUT_LAUNCH = {"zeros", "zeros_like", "empty", "empty_like", "copy", *_UPLOADS}
# The size of their result depends on the data.
_WAITING = {"nonzero", "flatnonzero", "unique", "bincount", "argwhere", "repeat"}
_SORTS = {"sort", "argsort", "lexsort", "unique"}
_OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split()
_DLPACK_CUDA = 2
_PLAIN = "shape", "strides", "dtype"
# The array that each allocation was made for. It is the `base` of the views of it.
_owners = weakref.WeakValueDictionary()


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + operator.index(offset))


def _allocation_of(values):
    while isinstance(values, np.ndarray):
        values = values.base
    return values if hasattr(values, "ptr") else None


def to_host(value, accepts_host=False):
    if isinstance(value, ndarray):
        return value.values
    if isinstance(value, np.ndarray) and value.ndim and not accepts_host:
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (tuple, list):
        return type(value)(to_host(item, accepts_host) for item in value)
    return value


def to_device(result, is_unset=False):
    """A result of NumPy's as CuPy would give it, copied to the device's memory if it is not there."""
    if type(result) in (tuple, list):
        return type(result)(map(to_device, result))
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = object.__new__(ndarray)
    if (allocation := _allocation_of(result)) is not None:
        array.values, array.base = result, _owners.get(id(allocation))
        return array
    if result.dtype.kind not in "biufcV":
        raise ValueError(f"Unsupported dtype {result.dtype}")
    order = "F" if result.flags.f_contiguous and not result.flags.c_contiguous else "C"
    memory = device.allocate(result.nbytes, is_zeroed=not is_unset).bytes
    array.values = np.ndarray(result.shape, result.dtype, memory, order=order)
    _owners[id(_allocation_of(memory))] = array
    if not is_unset:
        array.values[...] = result
    return array


def computed(name, function, arguments, keywords, accepts_host=False):
    given = to_host(arguments, accepts_host)
    compute = partial(
        function, *given, **{key: to_host(value, accepts_host) for key, value in keywords.items()}
    )
    is_in_place = (
        "out" in keywords or name in ("fill", "setitem") or (name[:3] == "__i" and name != "__invert__")
    )
    if is_in_place and device.recorded is not None:
        device.submit(partial(computed, name, function, arguments, keywords, accepts_host))
        return keywords.get("out", to_device(getattr(function, "__self__", None)))
    with np.errstate(all="ignore"):
        result = compute()
    is_view = not is_in_place and isinstance(result, np.ndarray) and _allocation_of(result) is not None
    array = to_device(result, is_unset=name.startswith("empty"))
    if is_view or name.startswith("empty"):
        return array
    if device.recorded is not None:
        device.submit(lambda: np.copyto(array.values, compute()))
    device.submit(partial(device.work, launches=name not in _WITHOUT_LAUNCH))
    device.counts["sorts"] += name in _SORTS
    if name in _WAITING:
        device.wait()
    return array


class ndarray:
    __array_priority__, __array_ufunc__, __hash__ = 100, None, None
    base = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        signatures.check("cupy.ndarray", (shape, dtype, memptr, strides, order), {})
        if memptr is None:
            self.values = to_device(np.empty(shape, dtype, order), is_unset=True).values
            _owners[id(_allocation_of(self.values))] = self
        else:
            self.values = np.ndarray(
                shape, dtype, memptr.mem.bytes, memptr.ptr - memptr.mem.ptr, strides, order
            )

    shape, strides, dtype = (cached_property(operator.attrgetter(f"values.{name}")) for name in _PLAIN)

    @cached_property
    def data(self):
        allocation = _allocation_of(self.values)
        return MemoryPointer(allocation, self.values.ctypes.data - allocation.ptr)

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__ | {"data": (self.data.ptr, False), "stream": 1}

    @property
    def flags(self):
        """CuPy has only these. It says `owndata` of all that it imports, so that tells nothing."""
        flags = self.values.flags
        return SimpleNamespace(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous, owndata=True)

    def __dlpack_device__(self):
        device.counts["queries"] += 1
        return _DLPACK_CUDA, self.data.device_id

    def __dlpack__(self, **options):
        return self.copy() if options.get("copy") else self

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def _based(self, result):
        """An array over a pointer has no base, but is that of its own views."""
        if type(result) is ndarray and result is not self:
            if _allocation_of(result.values) is _allocation_of(self.values):
                result.base = self if self.base is None else self.base
        return result

    def __getattr__(self, name):
        if name == "values" or name.startswith("__"):
            raise AttributeError(name)
        signatures.real(f"cupy.ndarray.{name}")
        attribute = getattr(self.values, name)
        if not callable(attribute):
            return to_device(attribute)

        def method(*arguments, **keywords):
            signatures.check(f"cupy.ndarray.{name}", (self, *arguments), keywords)
            if name in ("item", "tolist", "tobytes"):
                device.wait()
                return attribute(*arguments, **keywords)
            if name == "argsort":
                keywords["kind"] = "stable"
            return self._based(computed(name, attribute, arguments, keywords))

        return method

    @signatures.checked("cupy.ndarray.get")
    def get(self, stream=None, order="C"):
        device.work()
        device.wait()
        return np.array(self.values, order=order)

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key):
        key = to_host(key if isinstance(key, tuple) else (key,), accepts_host=True)
        if any(getattr(part, "dtype", None) == np.dtype(bool) for part in key):
            device.wait()
        key += () if any(part is ... for part in key) else (...,)
        return self._based(computed("getitem", lambda: self.values[key], (), {}))

    def __setitem__(self, key, value):
        computed("setitem", partial(self.values.__setitem__, to_host(key, accepts_host=True)), (value,), {})

    def __reduce__(self):
        return to_device, (self.get(),)

    def __repr__(self):
        return repr(self.get())


def _define_operators():
    def computing(name):
        return lambda self, *other: computed(name, getattr(self.values, name), other, {})

    def reading(convert):
        return lambda self: convert(self.get())

    names = [f"{side}{name}" for name in _OPERATORS for side in ("", "r", "i")]
    for name in [*names, *"lt le gt ge eq ne neg pos abs invert".split()]:
        setattr(ndarray, f"__{name}__", computing(f"__{name}__"))
    for convert in (int, float, bool, complex):
        setattr(ndarray, f"__{convert.__name__}__", reading(convert))


_define_operators()


def _imported(interface):
    """A view of what `__cuda_array_interface__` describes. Like CuPy, it forgets that it may be read-only."""
    if interface.get("stream") is not None:
        device.wait()
    allocation = device.allocation_at(interface["data"][0])
    start = MemoryPointer(allocation, interface["data"][0] - allocation.ptr)
    return ndarray(interface["shape"], interface["typestr"], start, interface.get("strides"))


class Function:
    """The function or ufunc of this name, as `cupy.<name>`."""

    def __init__(self, name):
        signatures.real(f"cupy.{name}")
        self._name, self._numpy = name, operator.attrgetter(name)(np)

    def __getattr__(self, name):
        return Function(f"{self._name}.{name}")

    def __call__(self, *arguments, **keywords):
        name = self._name
        is_method = "." in name and isinstance(getattr(self._numpy, "__self__", None), np.ufunc)
        signatures.check(f"cupy.{name}", (self,) * is_method + arguments, keywords)
        is_foreign = name in _UPLOADS and not isinstance(arguments[0], ndarray)
        if is_foreign and hasattr(arguments[0], "__cuda_array_interface__"):
            arguments = _imported(arguments[0].__cuda_array_interface__), *arguments[1:]
        if name == "argsort":
            keywords["kind"] = "stable"
        return computed(name, self._numpy, arguments, keywords, accepts_host=name in _UPLOADS)


@signatures.checked("cupy.zeros")
def zeros(shape, dtype=float, order="C"):
    """Without touching the pages, of which an arena has many."""
    memory = device.allocate(int(np.prod(shape, dtype=object)) * np.dtype(dtype).itemsize, is_zeroed=True)
    device.work()
    return ndarray(shape, dtype, MemoryPointer(memory, 0), order=order)


def from_dlpack(exporter, *, copy=None):
    """The stand-in's capsule is the array itself."""
    exporter.__dlpack_device__()
    shared = exporter.__dlpack__(
        stream=device.current.streams[-1].ptr if device.current.streams else 1, copy=copy
    )
    return ndarray(shared.shape, shared.dtype, shared.data, shared.strides)

"""Loading compiled code into this process. It is never unloaded: workers may be running it at exit.

On x86-64 Linux the code is a flat image (see `numba_ext.image`), which spares a warm run the import of
LLVM, a quarter of its time. Elsewhere it is an object file, which LLVM's JIT links.
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

from sparsefield.runtime.memory import MAP_FLAGS, host

USES_IMAGES = (os.uname().sysname, os.uname().machine) == ("Linux", "x86_64")
_library_numbers = itertools.count()


@cache
def host_features() -> tuple[str, str, str]:
    """LLVM's triple, processor and features."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def processor() -> str:
    """Text that differs between any two processors that LLVM would compile differently for."""
    if not USES_IMAGES:
        return repr(host_features())
    with open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        return "".join(line for line in first if line.startswith(("vendor", "cpu family", "model", "flags")))


@cache
def _c_function(name: str) -> int:
    """The process's own, so that a replaced `malloc` is honoured, or else the mathematics library's."""
    function = getattr(ctypes.CDLL(None), name, None) or ctypes.CDLL("libm.so.6")[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _map_image(code: bytes, words: list[tuple[int, str, int]], offsets: dict[str, int]) -> dict[str, int]:
    base = host.extern("mmap", 0, len(code), mmap.PROT_READ | mmap.PROT_WRITE, MAP_FLAGS, -1, 0)
    if base < 0:
        raise MemoryError("there is no address space left for a kernel's code")
    image = bytearray(code)
    for place, name, addend in words:
        struct.pack_into("Q", image, place, (_c_function(name) if name else base) + addend)
    ctypes.memmove(base, bytes(image), len(image))
    if host.extern("mprotect", base, len(code), mmap.PROT_READ | mmap.PROT_EXEC) & 0xFFFFFFFF:
        raise PermissionError("this system forbids executable memory, which compiled kernels need")
    return {name: base + offset for name, offset in offsets.items()}


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    host_features()
    engine = llvm.create_lljit_compiler(use_jit_link=True)
    engine._owned = True
    return engine


def _link_object(code: bytes, names: list[str]) -> dict[str, int]:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_engine(), f"sparsefield{next(_library_numbers)}")
    library.detach()
    return {name: library[name] for name in names}


def load(code: Any, names: Iterable[str]) -> dict[str, int]:
    """The address of each named function."""
    if not (names := list(names)):
        return {}
    addresses = _link_object(code, names) if isinstance(code, bytes) else _map_image(*code)
    return {name: addresses[name] for name in names}

"""Every call that is made to the operating system.

The functions that take an `extern` serve compiled routines too: it calls a C function by name, either at
once or by emitting the call.
"""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

Extern = Callable[..., Any]

PAGE = mmap.PAGESIZE
HUGE_FROM = 4 << 20
# Whether compiled code is mapped as a flat image, without LLVM's JIT.
USES_IMAGES = (os.uname().sysname, os.uname().machine) == ("Linux", "x86_64")
# The C function that gives the processor to another thread.
YIELD = "sched_yield"
# Without this flag Linux counts untouched pages against its commit limit.
_NO_RESERVE = 0x4000 if hasattr(mmap, "MADV_HUGEPAGE") else 0
_MAP_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
_SMALL_PAGES = getattr(mmap, "MADV_NOHUGEPAGE", mmap.MADV_NORMAL)


def available_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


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


def cache_home() -> Path:
    """The folder in which this user's programs keep their caches."""
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    # For a user without a home, `~` stays as it is. That must not become a folder in the working directory.
    return Path("/", os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default))


def at_fork(**handlers: Callable[[], Any]) -> None:
    """Register `before`, `after_in_parent` and `after_in_child`."""
    os.register_at_fork(**handlers)


@cache
def c_address(name: str) -> int:
    """Of the process's own function, so that a replaced `malloc` is honoured, or else of libm's."""
    function = getattr(ctypes.CDLL(None), name, None) or ctypes.CDLL("libm.so.6")[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _c_function(name: str, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(c_address(name))


def call_c(name: str, *arguments: int) -> int:
    """Call a C function whose arguments and result are pointers or integers."""
    return _c_function(name, len(arguments))(*arguments)


def mapping(size: int) -> mmap.mmap:
    """Zeroed pages that Python owns. They are committed when they are first touched."""
    return mmap.mmap(-1, size, flags=_MAP_FLAGS)


def map_pages(extern: Extern, size: Any) -> Any:
    """The address of zeroed pages, or a number that is not positive."""
    return extern("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, _MAP_FLAGS, -1, 0)


def unmap_pages(extern: Extern, start: Any, size: Any) -> None:
    extern("munmap", start, size)


def advise_pages(extern: Extern, start: Any, size: Any, is_filled: Any) -> None:
    """Ask for huge pages if the memory will be filled (1), and small ones if touched here and there (0)."""
    slack = start % PAGE
    extern("madvise", start - slack, size + slack, _SMALL_PAGES + is_filled * (_HUGE_PAGES - _SMALL_PAGES))


def find_resident(start: int, pages: int, flags: int) -> None:
    """Set the lowest bit of one byte at `flags` for each page that takes memory."""
    call_c("mincore", start, pages * PAGE, flags)


def drop_pages(start: int, pages: int) -> None:
    """Give back pages that hold only zeros."""
    call_c("madvise", start, pages * PAGE, mmap.MADV_DONTNEED)


def make_executable(start: int, size: int) -> None:
    if call_c("mprotect", start, size, mmap.PROT_READ | mmap.PROT_EXEC) & 0xFFFFFFFF:
        raise PermissionError("this system forbids executable memory, which compiled kernels need")


def start_thread(entry: int, argument: int) -> None:
    """Run `entry(argument)` on a thread that nobody joins, if one can be had."""
    handle = ctypes.c_uint64()
    if not call_c("pthread_create", ctypes.addressof(handle), 0, entry, argument) & 0xFFFFFFFF:
        call_c("pthread_detach", handle.value)


def thread_identity(extern: Extern) -> Any:
    return extern("pthread_self")


def open_pipe() -> tuple[int, int]:
    """The reading and the writing end."""
    return os.pipe()


def close_pipe_end(end: int) -> None:
    os.close(end)


def write_pipe(extern: Extern, end: Any, address: Any, count: Any) -> None:
    extern("write", end, address, count)


def read_pipe(extern: Extern, end: Any, address: Any) -> Any:
    """Wait for one byte. Gives 0 once the writing end is closed."""
    return extern("read", end, address, 1) & 0xFFFFFFFF

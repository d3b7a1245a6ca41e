"""Every call that is made to the operating system: Linux, macOS or Windows.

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

IS_WINDOWS, IS_LINUX = sys.platform == "win32", sys.platform == "linux"
PAGE = mmap.PAGESIZE
HUGE_FROM = 4 << 20
SIGINT, _TIME_UTC = 2, 1
# Whether compiled code is mapped as a flat image, without LLVM's JIT.
USES_IMAGES = "AMD64" in sys.version if IS_WINDOWS else IS_LINUX and os.uname().machine == "x86_64"
# Whether LLVM's calling convention that keeps every register is used. It has been tested on no other system.
CAN_KEEP_REGISTERS = IS_LINUX and USES_IMAGES
# The C function that gives the processor to another thread.
YIELD = "SwitchToThread" if IS_WINDOWS else "sched_yield"
# Threads get what the main one has on Linux. Elsewhere they would get a sixteenth or an eighth of it.
_STACK = 8 << 20
_LOW_HALF = 0xFFFFFFFF
# Windows' constants for VirtualAlloc and its kin, and for CreateThread.
_COMMIT, _RESERVE, _RELEASE, _RESET, _READ_WRITE, _READ_EXECUTE = 0x1000, 0x2000, 0x8000, 0x80000, 4, 0x20
_STACK_IS_RESERVED = 0x10000
_AVX2 = ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "sse4.2")
_LINUX_FLAGS = {"bmi": "bmi1", "lzcnt": "abm", "sse4.2": "sse4_2"}
# For each instruction set but the processor's own: LLVM's name for it, and the features that it needs.
INSTRUCTION_SETS = {
    "avx512": ("x86-64-v4", (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")),
    "avx2": ("x86-64-v3", _AVX2),
    "x86-64": ("x86-64", ("sse2",)),
}


def available_cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def physical_memory() -> int:
    if IS_WINDOWS:
        status = (ctypes.c_uint64 * 8)(64)
        call_c("GlobalMemoryStatusEx", ctypes.addressof(status))
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@cache
def host_features() -> tuple[str, str, str]:
    """LLVM's triple, processor and features. On Windows too, objects are ELF, which `codegen.image` links."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple() + "-elf" * IS_WINDOWS
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        # Where LLVM cannot ask the system, as on some of Apple's processors, the name implies them.
        features = ""
    return triple, llvm.get_host_cpu_name(), features


def target_features(instruction_set: str) -> tuple[str, str, str]:
    """As `host_features`, for code that keeps to this instruction set."""
    if instruction_set == "native":
        return host_features()
    name, features = INSTRUCTION_SETS[instruction_set]
    return host_features()[0], name, ",".join("+" + feature for feature in features)


def missing_features(instruction_set: str) -> list[str]:
    """What this processor lacks of one of `INSTRUCTION_SETS`."""
    present = host_features()[2].split(",")
    return [feature for feature in INSTRUCTION_SETS[instruction_set][1] if "+" + feature not in present]


def can_run(instruction_set: str) -> bool:
    """Whether no feature is missing. On Linux it does without LLVM, which a warm run does not import."""
    if not (IS_LINUX and USES_IMAGES):
        return not missing_features(instruction_set)
    flags = processor().split()
    return all(
        _LINUX_FLAGS.get(feature, feature) in flags for feature in INSTRUCTION_SETS[instruction_set][1]
    )


def system() -> str:
    """Text that differs between any two systems that cannot run each other's compiled code."""
    return f"{sys.platform} {'x86-64' if USES_IMAGES else host_features()[0].partition('-')[0]}"


@cache
def processor() -> str:
    """Text that differs between any two processors that LLVM would compile differently for."""
    if not (IS_LINUX and USES_IMAGES):
        return repr(host_features())
    with open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        return "".join(line for line in first if line.startswith(("vendor", "cpu family", "model", "flags")))


def cache_home() -> Path:
    """The folder in which this user's programs keep their caches."""
    default = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    chosen = os.environ.get("LOCALAPPDATA" if IS_WINDOWS else "XDG_CACHE_HOME")
    # For a user without a home, `~` stays as it is. That must not become a folder in the working directory.
    return Path("/", chosen or os.path.expanduser(default))


def at_fork(**handlers: Callable[[], Any]) -> None:
    """Register `before`, `after_in_parent` and `after_in_child`."""
    if not IS_WINDOWS:
        os.register_at_fork(**handlers)


# C functions.


@cache
def _libraries() -> list[Any]:
    """The process's own functions come first, so that a replaced `malloc` is honoured."""
    if IS_WINDOWS:
        return [ctypes.pythonapi, *map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll"))]
    # The last converts to and from `f16` where the instruction set cannot. NumPy has loaded it already.
    return [ctypes.CDLL(None), *map(ctypes.CDLL, ("libm.so.6", "libgcc_s.so.1") * IS_LINUX)]


@cache
def c_address(name: str) -> int:
    for spelling, library in itertools.product((name, "_" + name), _libraries()):
        if function := _item(library, spelling):
            return ctypes.cast(function, ctypes.c_void_p).value or 0
    raise LookupError(f"compiled code needs the C function {name}, which this system does not have")


def _item(library: Any, name: str) -> Any:
    try:
        return library[name]
    except AttributeError:
        return None


@cache
def _c_function(name: str, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * count)(c_address(name))


def call_c(name: str, *arguments: int) -> int:
    """Call a C function whose arguments and result are pointers or integers."""
    return _c_function(name, len(arguments))(*arguments)


# Memory.


def _map_flags() -> int:
    # Without the last flag Linux counts untouched pages against its commit limit.
    return mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000 * IS_LINUX


def mapping(size: int) -> mmap.mmap:
    """Zeroed pages that Python owns. They take memory when they are first touched."""
    return mmap.mmap(-1, size) if IS_WINDOWS else mmap.mmap(-1, size, flags=_map_flags())


def map_pages(extern: Extern, size: Any) -> Any:
    """The address of zeroed pages, or a number that is not positive."""
    if IS_WINDOWS:
        return extern("VirtualAlloc", 0, size, _RESERVE | _COMMIT, _READ_WRITE)
    return extern("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, _map_flags(), -1, 0)


def unmap_pages(extern: Extern, start: Any, size: Any) -> None:
    if IS_WINDOWS:
        extern("VirtualFree", start, 0, _RELEASE)
    else:
        extern("munmap", start, size)


def advise_pages(extern: Extern, start: Any, size: Any, is_filled: Any) -> None:
    """Ask for huge pages if the memory will be filled (1), and small ones if touched here and there (0)."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        slack, small = start % PAGE, mmap.MADV_NOHUGEPAGE
        extern("madvise", start - slack, size + slack, small + is_filled * (mmap.MADV_HUGEPAGE - small))


def find_resident(start: int, pages: int, flags: int) -> None:
    """Set the lowest bit of one byte at `flags` for each page that takes memory. On Windows, of none."""
    if not IS_WINDOWS:
        call_c("mincore", start, pages * PAGE, flags)


def drop_pages(start: int, pages: int) -> bool:
    """Give pages back. Each then holds either what it did or zeros; true if it is sure to be zeros."""
    if IS_WINDOWS:
        call_c("VirtualAlloc", start, pages * PAGE, _RESET, _READ_WRITE)
        return False
    advice = mmap.MADV_DONTNEED if IS_LINUX else mmap.MADV_FREE
    return not call_c("madvise", start, pages * PAGE, advice) & _LOW_HALF and IS_LINUX


def make_executable(start: int, size: int) -> None:
    if IS_WINDOWS:
        before = ctypes.c_uint32()
        has_failed = (
            not call_c("VirtualProtect", start, size, _READ_EXECUTE, ctypes.addressof(before)) & _LOW_HALF
        )
    else:
        has_failed = bool(call_c("mprotect", start, size, mmap.PROT_READ | mmap.PROT_EXEC) & _LOW_HALF)
    if has_failed:
        raise PermissionError("this system forbids executable memory, which compiled kernels need")


# Threads.


def start_thread(entry: int, argument: int) -> None:
    """Run `entry(argument)` on a thread that nobody joins, if one can be had."""
    if IS_WINDOWS:
        if thread := call_c("CreateThread", 0, _STACK, entry, argument, _STACK_IS_RESERVED, 0):
            call_c("CloseHandle", thread)
        return
    handle, room = ctypes.c_uint64(), (ctypes.c_uint64 * 32)()
    attributes = 0 if IS_LINUX else ctypes.addressof(room)
    if attributes:
        call_c("pthread_attr_init", attributes)
        call_c("pthread_attr_setstacksize", attributes, _STACK)
    if not call_c("pthread_create", ctypes.addressof(handle), attributes, entry, argument) & _LOW_HALF:
        call_c("pthread_detach", handle.value)


def thread_identity(extern: Extern) -> Any:
    """Not zero, and different from other threads' above the lowest twelve bits."""
    return (extern("GetCurrentThreadId") & _LOW_HALF) << 12 if IS_WINDOWS else extern("pthread_self")


def python_thread(extern: Extern) -> Any:
    """What `threading.get_ident` gives."""
    return extern("PyThread_get_thread_ident") & (_LOW_HALF if IS_WINDOWS else -1)


def read_clock(extern: Extern, place: Any) -> None:
    """Store the seconds of the time of day in 64 bits, and after them its nanoseconds in 32."""
    extern("_timespec64_get" if IS_WINDOWS else "timespec_get", place, _TIME_UTC)


def open_bell() -> tuple[int, int]:
    """What `await_ring` and `ring` take: a semaphore twice, or a pipe's ends, which macOS has too."""
    if IS_WINDOWS:
        semaphore = call_c("CreateSemaphoreW", 0, 0, 1 << 30, 0)
        return semaphore, semaphore
    return os.pipe()


def close_bell(bell: tuple[int, ...]) -> None:
    """In a forked child."""
    for end in bell:
        os.close(end)


def ring(extern: Extern, bell: Any, scratch: Any, count: Any) -> None:
    """Wake `count` threads. That many bytes can be read at `scratch`."""
    if IS_WINDOWS:
        extern("ReleaseSemaphore", bell, count, 0)
    else:
        extern("write", bell, scratch, count)


def await_ring(extern: Extern, bell: Any, scratch: Any) -> None:
    if IS_WINDOWS:
        extern("WaitForSingleObject", bell, _LOW_HALF)
    else:
        extern("read", bell, scratch, 1)


# Ctrl-C.


# The addresses of this package's handlers.
own_handlers: set[int] = set()


def signal_handler(number: int) -> int:
    """The address of the C function that a signal calls."""
    return _c_function("PyOS_getsig", 1)(number)


def set_signal_handler(number: int, address: int) -> None:
    call_c("PyOS_setsig", number, address)


def interrupt_raises() -> bool:
    """Whether Python answers SIGINT with `KeyboardInterrupt`."""
    import signal

    return signal.getsignal(SIGINT) is signal.default_int_handler


@cache
def pythons_signal_handler() -> int:
    """The C function behind all handlers in Python, found by setting one for a moment on an idle signal."""
    import signal

    for name in ("SIGURG", "SIGWINCH", "SIGBREAK", "SIGTERM"):
        number = getattr(signal, name, 0)
        if number and not call_c("PyOS_getsig", number):
            try:
                signal.signal(number, lambda *_: None)
                return call_c("PyOS_getsig", number)
            finally:
                signal.signal(number, signal.SIG_DFL)
    return 0

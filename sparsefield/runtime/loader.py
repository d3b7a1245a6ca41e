"""Loading compiled code into this process. It is never unloaded: workers may be running it at exit.

On x86-64 Linux and Windows the code is a flat image (see `codegen.image`), which on Linux spares a
warm run the import of LLVM, a quarter of its time. Elsewhere it is an object file, for LLVM's JIT.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
from collections.abc import Iterable
from functools import cache
from typing import Any

from sparsefield import platform

_library_numbers = itertools.count()


def _map_image(
    symbols: dict[str, int], code: bytes, words: list[tuple[int, str, int]], offsets: dict[str, int]
) -> dict[str, int]:
    base = platform.map_pages(platform.call_c, len(code))
    if base <= 0:
        raise MemoryError("there is no address space left for a kernel's code")
    image = bytearray(code)
    for place, name, addend in words:
        address = (symbols.get(name) or platform.c_address(name)) if name else base
        struct.pack_into("Q", image, place, address + addend)
    ctypes.memmove(base, bytes(image), len(image))
    platform.make_executable(base, len(code))
    return {name: base + offset for name, offset in offsets.items()}


@cache
def _engine() -> Any:
    import llvmlite.binding as llvm

    platform.host_features()
    try:
        engine = llvm.create_lljit_compiler(use_jit_link=True)
    except RuntimeError:
        # On Windows, llvmlite is built with LLVM's older linker alone.
        engine = llvm.create_lljit_compiler()
    engine._owned = True
    return engine


def _link_object(code: bytes, names: list[str], symbols: dict[str, int]) -> dict[str, int]:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_engine(), f"sparsefield{next(_library_numbers)}")
    library.detach()
    return {name: library[name] for name in names}


def load(code: Any, names: Iterable[str], **symbols: int) -> dict[str, int]:
    """The address of each named function. `symbols` are addresses that the code refers to by name."""
    if not (names := list(names)):
        return {}
    addresses = _link_object(code, names, symbols) if isinstance(code, bytes) else _map_image(symbols, *code)
    return {name: addresses[name] for name in names}

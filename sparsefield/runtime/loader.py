"""Loading object files into this process, with llvmlite alone."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

_library_numbers = itertools.count()
_loaded: list[Any] = []


@cache
def host_features() -> tuple[str, str, str]:
    """The triple, the processor and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _engine() -> Any:
    host_features()
    engine = llvm.create_lljit_compiler(use_jit_link=True)
    # Workers may still be running this code while the interpreter shuts down, so it is never unloaded.
    engine._owned = True
    return engine


def load(code: bytes, names: Iterable[str]) -> dict[str, int]:
    """The address of each named function."""
    names, builder = list(names), llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    if not names:
        return {}
    for name in names:
        builder.export_symbol(name)
    library = builder.link(_engine(), f"sparsefield{next(_library_numbers)}")
    library._owned = True
    _loaded.append(library)
    return {name: library[name] for name in names}

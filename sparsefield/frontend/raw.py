"""Unchecked memory operations on 64-bit addresses, for the runtime's own routines.

They emit operations while a routine is traced. Otherwise they act at once on the memory that
`using` selects, so the same source serves kernels and single-cell access from Python.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.tracing.program import active, state, writing
from sparsefield.values.scalar import binary, effect, emit, tracing, typed


class _Interpreted(threading.local):
    memory: Any = None


interpreted = _Interpreted()


def using(memory: Any) -> None:
    """Choose the memory that this thread's interpreted routines act on."""
    interpreted.memory = memory


@contextmanager
def interpreting(memory: Any) -> Iterator[None]:
    """`using`, for code that may run in the middle of tracing or of another interpreted routine."""
    outer, interpreted.memory = interpreted.memory, memory
    try:
        with writing(None):
            yield
    finally:
        interpreted.memory = outer


def on_device() -> bool:
    return bool(interpreted.memory.on_device if state.program is None else state.program.on_device)


def load(dtype: DataType, address: Any, ordering: str = "") -> Any:
    """`ordering` is empty for a plain load, or LLVM's `monotonic`, `acquire` or `seq_cst`."""
    if not tracing():
        return interpreted.memory.load(dtype, address)
    return emit("peek", dtype, typed(address, i64), attribute=ordering)


def store(dtype: DataType, address: Any, value: Any, ordering: str = "") -> None:
    if not tracing():
        interpreted.memory.store(dtype, address, value)
    else:
        effect("poke", typed(address, i64), typed(value, dtype), attribute=ordering)


def fetch(operator: str, dtype: DataType, address: Any, value: Any, ordering: str = "monotonic") -> Any:
    """Combine `value` into memory atomically, and return what was there."""
    if tracing():
        return emit("fetch", dtype, typed(address, i64), typed(value, dtype), attribute=(operator, ordering))
    old = load(dtype, address)
    store(dtype, address, binary(operator, old, value))
    return old


def swap_if(dtype: DataType, address: Any, expected: Any, value: Any) -> Any:
    """Store `value` atomically if `expected` is there, and return what was there."""
    if tracing():
        return emit("swap_if", dtype, typed(address, i64), typed(expected, dtype), typed(value, dtype))
    old = load(dtype, address)
    if old == expected:
        store(dtype, address, value)
    return old


def zero(address: Any, size: Any) -> None:
    if not tracing():
        interpreted.memory.zero(address, size)
    else:
        effect("zero", typed(address, i64), typed(size, i64))


def leading_zeros(x: Any) -> Any:
    """Of a 64-bit integer that is not negative."""
    return emit("clz", i64, typed(x, i64)) if tracing() else 64 - x.bit_length()


def extern(name: str, *arguments: Any) -> Any:
    """Call a C library function whose arguments and result are pointers or integers."""
    if not tracing():
        return interpreted.memory.extern(name, *arguments)
    return emit("extern", i64, *[typed(argument, i64) for argument in arguments], attribute=name)


def call(function: Any, *arguments: Any) -> None:
    """Call a C function that takes pointers or 64-bit integers and returns nothing."""
    effect("indirect", *[typed(argument, i64) for argument in (function, *arguments)])


def pause() -> None:
    """Give way while waiting for another thread."""
    if tracing():
        effect("pause")


def prefetch(address: Any) -> None:
    """Start loading an address into the host's cache. It need not be valid."""
    if tracing():
        effect("prefetch", typed(address, i64))


def claim_in_warp(address: Any) -> Any:
    """Add one to a 64-bit counter and return its old value, with one update for a whole warp."""
    return emit("claim", i64, typed(address, i64))


def address(array: Any) -> Any:
    """Where an array argument's data starts. The array counts as written."""
    active().written.add(array.operand)
    return array.data

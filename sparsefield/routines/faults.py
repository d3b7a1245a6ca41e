"""Recording the first fault in compiled code, and turning the record into an exception.

A record is `kind, site, count, values...` in 64-bit words. A kind of 0 means that there is none.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from sparsefield.dtypes import DataType, i64
from sparsefield.errors import CapacityError, KernelAssertionError, KernelIndexError
from sparsefield.frontend import raw
from sparsefield.frontend.func import unobtrusive
from sparsefield.frontend.markers import static
from sparsefield.settings import current

WORDS = 32
VALUE_LIMIT = WORDS - 3
KINDS = ("", *"index entry inactive division step full memory triplet assert foreign absent bound".split())
KINDS += ("value", "depth", "frames", "locals", "nan")
_NAMED = {"assert": KernelAssertionError, "value": ValueError, "depth": RecursionError, "frames": MemoryError}
_MODES = 'Pass out_of_bounds="zero" to init to read 0 and drop writes there, or "unchecked" to skip the test'
_NOT_A_NUMBER = "That is what int() makes of a NaN or a huge float; init(trap_nan=True) finds the first NaN"


@unobtrusive
def record(_: None, context: int, kind: int, site: int, *values: int) -> int:
    if raw.load(i64, context, "monotonic") == 0:
        if raw.swap_if(i64, context, 0, kind) == 0:
            raw.store(i64, context + 8, site)
            raw.store(i64, context + 16, len(values))
            for position, value in static(enumerate(values[:VALUE_LIMIT])):
                raw.store(i64, context + 24 + 8 * position, value)
    return 0


def _halves(values: Sequence[int]) -> tuple[list[int], tuple[int, ...]]:
    middle = len(values) // 2
    return list(values[:middle]), tuple(values[middle:])


def outside(name: str, index: Sequence[int], shape: Sequence[int], offset: Sequence[int] = ()) -> str:
    start = f" and offset {tuple(offset)}" if any(offset) else ""
    return f"index {list(index)} is outside {name}, of shape {tuple(shape)}{start}"


def _advice(index: Sequence[int]) -> str:
    is_extreme = any(abs(abs(i) - end) < 1 << 16 for i in index for end in (1 << 31, 1 << 63))
    return f"{_NOT_A_NUMBER}. {_MODES}" if is_extreme else _MODES


def made_nan(template: str, dtype: DataType, words: Sequence[int]) -> Exception:
    operands = struct.unpack("2d", struct.pack("2q", *words))
    return FloatingPointError(f"{template.format(*map(str, map(dtype.dtype.type, operands)))} makes a NaN")


def exception(words: Sequence[int], name: str, offset: Sequence[int] = (), where: str = "") -> Exception:
    """The exception for a record. `name` is what the user calls the thing that faulted."""
    kind, values = KINDS[words[0]], words[3 : 3 + words[2]]
    error: Any = KernelIndexError if kind in ("index", "entry") and current().debug else IndexError
    if kind == "index":
        text = f"{outside(name, *_halves(values), offset)}. {_advice(_halves(values)[0])}"
    elif kind == "entry":
        text = f"index {values[0]} is outside a vector or matrix axis of length {values[1]}. "
        text += _advice(values[:1])
    elif kind == "triplet":
        text = outside(f"the matrix {name}", *_halves(values))
    elif kind == "absent":
        text = f"the matrix {name} stores no entry at {list(values)}"
        text += "; a kernel can only change entries of its pattern"
    elif kind == "inactive":
        text = f"cell {list(values)} of {name} is inactive, and no_activate forbids activating it"
    elif kind == "division":
        error, text = ZeroDivisionError, f"integer division of {values[0]} by zero"
    elif kind == "bound":
        error = OverflowError
        text = f"a loop's bound is {values[0] % 2**64}, and its index is i64; loop over an offset from it"
    elif kind == "step":
        error, text = ValueError, "the step of a range must not be zero"
    elif kind == "full":
        error = CapacityError
        text = f"the list {name}{list(values[1:]) or ''} is full at {values[0]} elements; declare it longer"
    elif kind == "locals":
        error, text = (
            MemoryError,
            f"out of memory for the kernel's variables: {values[0]:,} bytes were refused",
        )
    elif kind == "memory":
        error = MemoryError
        text = f"out of memory for {name}: {values[0]:,} more bytes were refused"
        text += "; raise device_memory_GB in init" if values[1] else ""
    else:
        error, text = _NAMED.get(kind, RuntimeError), name
    return error(where + text)  # type: ignore[no-any-return]

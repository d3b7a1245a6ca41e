"""Which entries of a vector or matrix a subscript or a swizzle names."""

from __future__ import annotations

import operator
from typing import Any

from sparsefield.errors import UsageAttributeError
from sparsefield.values.entries import INTEGERS
from sparsefield.values.picking import pick
from sparsefield.values.scalar import SCALARS, Scalar, binary, read, tracing

Shape = tuple[int, ...]
# What one subscript selects along its axis: a position, several positions, or a run-time position.
Choice = Any

SWIZZLE_LETTERS = ("xyzw", "rgba", "stpq")
# The position that each letter names on its own.
COMPONENTS = {letter: position for letters in SWIZZLE_LETTERS for position, letter in enumerate(letters)}


def describe(shape: Shape) -> str:
    """A shape in words, for messages."""
    return f"a {shape[0]}-vector" if len(shape) == 1 else f"a {shape[0]}x{shape[1]} matrix"


def swizzle(name: str, shape: Shape) -> list[int]:
    """The positions that an attribute such as `xy` or `bgr` names."""
    for letters in SWIZZLE_LETTERS if len(shape) == 1 and 0 < len(name) <= 4 else ():
        if not name.strip(letters):
            positions = list(map(letters.index, name))
            if max(positions) >= shape[0]:
                raise UsageAttributeError(
                    f"{describe(shape)} has no `{name}`; its components are {', '.join(letters[: shape[0]])}"
                )
            return positions
    raise AttributeError(f"{describe(shape)} has no attribute `{name}`")


def plain_position(key: Any, shape: Shape) -> int | None:
    """Of the entry that `key` names, if that is one integer within each axis."""
    if len(shape) == 1:
        if type(key) in INTEGERS and (0 <= key < shape[0] or (-shape[0] <= key < 0 and not tracing())):
            return int(key) % shape[0]
    elif type(key) is tuple and len(key) == 2:
        (row, column), (n, m) = key, shape
        if type(row) in INTEGERS and type(column) in INTEGERS and 0 <= row < n and 0 <= column < m:
            return int(row) * m + int(column)
    return None


def choose(subscripts: tuple[Any, ...], shape: Shape) -> list[Choice]:
    """The checked choice along each axis."""
    if len(subscripts) != len(shape):
        form = "one index, as in v[i]" if len(shape) == 1 else "two indices, as in m[i, j] or m[i, :]"
        raise IndexError(f"{describe(shape)} takes {form}; got {len(subscripts)}")
    return [_choice(subscript, extent, shape) for subscript, extent in zip(subscripts, shape, strict=True)]


def clamped(subscripts: tuple[Any, ...], shape: Shape) -> tuple[Any, ...]:
    """The subscripts, with each integer brought into its axis."""
    inside = [
        binary("max", binary("min", index, extent - 1), 0) if isinstance(index, SCALARS) else index
        for index, extent in zip(subscripts, shape, strict=False)
    ]
    return *inside, *subscripts[len(shape) :]


def _choice(subscript: Any, extent: int, shape: Shape) -> Choice:
    if isinstance(subscript, Scalar):
        if subscript.dtype.is_float:
            raise TypeError(f"an index must be an integer, not {subscript.dtype}; cast it with int(...)")
        return read(subscript)
    if isinstance(subscript, slice):
        bounds = (subscript.start, subscript.stop, subscript.step)
        if any(isinstance(bound, Scalar) and bound.value is None for bound in bounds):
            raise TypeError("a slice needs bounds known at compile time; index the entries one by one")
        if not (positions := range(extent)[subscript]):
            raise IndexError(f"this slice of {describe(shape)} is empty; it must keep at least one entry")
        return positions
    if not hasattr(subscript, "__index__"):
        raise TypeError(f"an index must be an integer or a slice, not {type(subscript).__name__}")
    position = operator.index(subscript)
    if not (0 if tracing() else -extent) <= position < extent:
        raise IndexError(f"index {position} is outside {describe(shape)}; use 0 to {extent - 1}")
    return position % extent


def chosen_shape(choices: list[Choice]) -> Shape:
    return tuple(len(choice) for choice in choices if isinstance(choice, range))


def gather(entries: Any, shape: Shape, choices: list[Choice], start: int = 0) -> list[Any]:
    """The chosen entries themselves, so that assigning to one assigns to the matrix."""
    if not choices:
        return [entries[start]]
    choice, stride = choices[0], shape[1] if len(shape) == 2 else 1

    def at(position: int) -> list[Any]:
        return gather(entries, shape[1:], choices[1:], start + position * stride)

    if isinstance(choice, Scalar):
        # One pick for each axis, so that each index is checked against its own extent.
        return [pick(list(options), choice) for options in zip(*map(at, range(shape[0])), strict=True)]
    if isinstance(choice, range):
        return [entry for position in choice for entry in at(position)]
    return at(choice)

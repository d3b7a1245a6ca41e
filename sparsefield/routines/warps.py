"""Work that the lanes of a warp share, on the device.

It is done among the lanes that happen to arrive together, so it is right under any divergence. A set of lanes
is a mask of 32 bits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sparsefield.dtypes import BY_NAME, DataType, i32, i64, u1
from sparsefield.frontend import raw
from sparsefield.frontend.func import hot
from sparsefield.frontend.markers import static
from sparsefield.frontend.variables import declare
from sparsefield.values.scalar import Scalar, bit_cast, emit, tracing, typed, unary


def exist() -> bool:
    """Not on the host, nor where Python interprets a routine on the device's memory."""
    return tracing() and raw.on_device()


def _in_warp(name: str, dtype: DataType, *arguments: Any) -> Any:
    return emit("in_warp", dtype, *map(typed, arguments), attribute=name)


def arrived() -> Scalar:
    """The lanes that are here with this one. All of them must then make each call that is given them."""
    return _in_warp("arrived", i32)


def lane() -> Scalar:
    return _in_warp("lane", i32)


def alike(lanes: Scalar, word: Any) -> Scalar:
    """Those of the lanes that give the same word."""
    return _in_warp("alike", i32, lanes, typed(word, i64))


def meet(lanes: Scalar) -> None:
    """Wait for the lanes, and see what they have stored."""
    _in_warp("meet", i32, lanes)


def lowest(lanes: Any) -> Any:
    """Or 32, of none."""
    return unary("popcnt", (lanes & -lanes) - i32(1))


def _is_any(lanes: Scalar, truth: Any) -> Any:
    return _in_warp("any", u1, lanes, truth)


def _value_in(lanes: Scalar, source: Any, value: Any) -> Any:
    return _in_warp("shuffle", value.dtype, lanes, source, value)


class Sums(NamedTuple):
    """Numbers of one type, at these distances in bytes from one address."""

    dtype_name: str
    distances: tuple[int, ...]

    @property
    def key(self) -> tuple[str, tuple[int, ...]]:
        return self.dtype_name, self.distances


def whole_type(dtype: DataType) -> DataType:
    return i64 if dtype.bits == 64 else i32


def _variables(dtype: DataType, words: tuple[int, ...]) -> list[Any]:
    return [declare(bit_cast(typed(word, whole_type(dtype)), dtype)) for word in words]


@hot
def add_together(sums: Sums, address: int, *bits: int) -> int:
    """Atomic adds, of which the lowest lane with each address makes one for all that have it.

    Each lane points to the next of its kind, adds that one's sums, and takes over its pointer.
    """
    dtype = static(BY_NAME[sums.dtype_name])
    values = static(_variables(dtype, bits))
    lanes, own = arrived(), lane()
    peers = alike(lanes, address)
    following = lowest(peers & i32(-2) << own)
    while _is_any(lanes, following < 32):
        source = following if following < 32 else own
        for value in static(values):
            more = _value_in(lanes, source, value)
            value.store(value + more if following < 32 else value)
        following = _value_in(lanes, source, following)
    if lowest(peers) == own:
        for distance, value in static(zip(sums.distances, values, strict=True)):
            raw.fetch("add", dtype, address + distance, value)
    return 0

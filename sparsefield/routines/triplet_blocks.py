"""Appending small matrices on the host. A block is one triplet, its corner with the value 0, and its values.

Those go to the lane's own buffer for them, in a run that has one shape of block. A caller asks for `room`
there, `put`s the values, and pushes. A matrix that cannot stay in blocks is then copied out as triplets: if
its corners are not multiples of their shape, if blocks and other things take turns, or if the builder says
so. Either way each entry gets its values in the same order.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from sparsefield.dtypes import DataType, i32, i64, u32
from sparsefield.frontend import raw
from sparsefield.frontend.func import apart, cold, func, hot
from sparsefield.frontend.markers import static
from sparsefield.routines.triplet_buffers import (
    BLOCKS,
    ECHO_END,
    END,
    HAS_HAD_BLOCKS,
    NEXT,
    RUN_BLOCKS,
    RUN_SHAPE,
    SHAPE,
    START,
    TRIPLETS,
    WANTS_TRIPLETS,
    WIDTHS,
    Width,
    continue_run,
    grow,
    push,
    shape_code,
    take,
)


class Tiling(NamedTuple):
    """An n x m matrix of values of `size` bytes, laid out as h x w blocks. Its indices follow, as i32."""

    size: int
    n: int
    m: int
    h: int
    w: int

    @property
    def key(self) -> tuple[int, ...]:
        return tuple(self)

    @property
    def value_bytes(self) -> int:
        return self.size * self.n * self.m

    @property
    def bits(self) -> DataType:
        return i64 if self.size == 8 else i32

    @func
    def offset_of(self, a: Any, b: Any) -> Any:
        """Of the value in row a and column b."""
        block = a // self.h * (self.m // self.w) + b // self.w
        return ((block * self.h + a % self.h) * self.w + b % self.w) * self.size


@hot
def room(tiling: Tiling, lane: int, context: int, site: int) -> int:
    """Where the values go, or 0 if memory has run out."""
    address, size = raw.load(i64, lane + BLOCKS + NEXT), tiling.value_bytes + 4 * (tiling.n + tiling.m)
    if address + size > raw.load(i64, lane + BLOCKS + END):
        address = grow(None, lane + BLOCKS, context, site, size)
    return address


@hot
def put(width: Width, address: int, bits: int) -> int:
    raw.store(static(i64 if width.key == 8 else i32), address, bits)
    return 0


@func
def _write_corner(tiling: Tiling, address: int, row: int, column: int) -> None:
    raw.store(i32, address, row)
    raw.store(i32, address + 4, column)
    raw.store(tiling.bits, address + 8, 0)


@cold
def _open_blocks(_: None, lane: int, context: int, site: int, shape: int) -> int:
    run = continue_run(None, lane, context, site)
    if run != 0:
        raw.store(i64, run + RUN_SHAPE, shape)
        raw.store(
            i64, run + RUN_BLOCKS, raw.load(i64, lane + BLOCKS + NEXT) - raw.load(i64, lane + BLOCKS + START)
        )
        raw.store(i64, lane + SHAPE, shape)
        raw.store(i64, lane + HAS_HAD_BLOCKS, 1)
        # No triplet is an echo, and the next one opens a run.
        raw.store(i64, lane + ECHO_END, 1)
    return 0


@func
def _strays(indices: int, count: int, side: int) -> int:
    """0 if the indices come in groups that count up from a multiple of `side`."""
    found = 0
    for first in range(0, count, side):
        corner = i64(raw.load(i32, indices + 4 * first))
        found |= corner % side
        for k in range(1, side):
            found |= raw.load(i32, indices + 4 * (first + k)) - corner - k
    return found


@apart
def push_element(tiling: Tiling, builder: int, lane: int, context: int, site: int) -> int:
    """Append the matrix that has been put in the room, with its indices."""
    values, shape = raw.load(i64, lane + BLOCKS + NEXT), static(shape_code(tiling.h, tiling.w))
    rows = values + tiling.value_bytes
    columns, is_kept = rows + 4 * tiling.n, False
    if static(tiling.h * tiling.w > 1):
        may_open = raw.load(i64, builder + WANTS_TRIPLETS) | raw.load(i64, lane + HAS_HAD_BLOCKS) == 0
        if may_open or raw.load(i64, lane + SHAPE) == shape:
            if _strays(rows, tiling.n, tiling.h) | _strays(columns, tiling.m, tiling.w) == 0:
                if may_open:
                    _open_blocks(None, lane, context, site, shape)
                is_kept = raw.load(i64, lane + SHAPE) == shape
    if is_kept:
        record = static(8 + tiling.size)
        address = take(
            lane + TRIPLETS, context, site, record * (tiling.n // tiling.h) * (tiling.m // tiling.w)
        )
        if address != 0:
            raw.store(i64, lane + BLOCKS + NEXT, rows)
            for a in range(0, tiling.n, tiling.h):
                for b in range(0, tiling.m, tiling.w):
                    _write_corner(
                        tiling, address, raw.load(i32, rows + 4 * a), raw.load(i32, columns + 4 * b)
                    )
                    address += record
    else:
        for a in range(tiling.n):
            for b in range(tiling.m):
                row, column = raw.load(i32, rows + 4 * a), raw.load(i32, columns + 4 * b)
                bits = raw.load(tiling.bits, values + tiling.offset_of(a, b))
                push(static(WIDTHS[tiling.size]), lane, context, site, row, column, bits)
    return 0


@hot
def push_block(
    tiling: Tiling, builder: int, lane: int, context: int, site: int, row: int, column: int
) -> int:
    """The same for one block whose corner is given."""
    address, record = raw.load(i64, lane + TRIPLETS + NEXT), static(8 + tiling.size)
    indices = raw.load(i64, lane + BLOCKS + NEXT) + tiling.value_bytes
    is_aligned = u32(row) % u32(tiling.h) | u32(column) % u32(tiling.w) == 0
    has_room = address + record <= raw.load(i64, lane + TRIPLETS + END)
    if is_aligned and has_room and raw.load(i64, lane + SHAPE) == static(shape_code(tiling.h, tiling.w)):
        raw.store(i64, lane + TRIPLETS + NEXT, address + record)
        raw.store(i64, lane + BLOCKS + NEXT, indices)
        _write_corner(tiling, address, row, column)
    else:
        for k in static(range(tiling.n + tiling.m)):
            raw.store(i32, indices + 4 * k, row + k if static(k < tiling.n) else column + (k - tiling.n))
        push_element(tiling, builder, lane, context, site)
    return 0

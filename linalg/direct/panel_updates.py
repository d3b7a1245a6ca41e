"""The left-looking step that all supernodal factorizations share: a panel gathers the earlier ones' updates.

A symmetric factor has one set of panels. LU has two in one array, L and then Uᵀ, and each is updated by its
own rows times the other's: `own` and `other` are where the two sets begin.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.linalg.blas import (
    CALL_BYTES,
    ITEM,
    ONE,
    TRANSPOSED,
    ZERO,
    entry_points,
    gemm,
    require_room,
    single_threaded,
    trsm,
)
from sparsefield.linalg.csr.chunks import lower_bound
from sparsefield.linalg.direct.schedule import Schedule
from sparsefield.linalg.direct.symbolic import (
    ENTRIES,
    FIRST,
    HEIGHT,
    MAX_WIDTH,
    ROWS,
    UPDATES,
    VALUES,
    WIDTH,
    Analysis,
    check_fits,
    too_large,
)
from sparsefield.settings import current

TILE = 512  # rows of one update that are computed before they are added to the panel
SIGNED = TILE * MAX_WIDTH  # where a thread's buffer keeps a block of L S, after a tile
SMALL = 300  # multiplications under which a loop beats a call to BLAS


def allocate(count: int, dtype: np.dtype) -> np.ndarray:
    """Room for a factor's values."""
    check_fits(count * dtype.itemsize)
    try:
        return np.empty(count, dtype)
    except MemoryError:
        raise too_large(count * dtype.itemsize) from None


def run_rounds(run_tasks: Any, analysis: Analysis, dtype: np.dtype, *arguments: Any) -> None:
    """Call a routine for each round, with the analysis before `arguments` and workspace after them."""
    schedule = Schedule(analysis, current().threads)
    where = np.empty((schedule.threads, TILE + len(analysis.order)), np.int32)
    buffer = np.empty((schedule.threads, SIGNED + MAX_WIDTH**2), dtype)
    calls = np.empty((schedule.threads, CALL_BYTES), np.uint8)
    layout = schedule.sequence, analysis.panels, analysis.rows, analysis.updates, analysis.entries
    require_room(schedule.threads)
    with single_threaded:
        for tasks in schedule.rounds():
            run_tasks(tasks, *layout, *arguments, where, buffer, calls, entry_points(dtype))


@func
def load(
    panels: Any, entries: Any, data: Any, diagonal: Any, values: Any,
    s: Any, low: Any, high: Any, own: Any, source: Any,
) -> None:  # fmt: skip
    """Set rows `low:high` of panel s to the matrix's entries, which begin at `data[source]`."""
    base = own + panels[s, VALUES]
    height = panels[s, HEIGHT]
    for c in range(panels[s, WIDTH]):
        for p in range(base + c * height + low, base + c * height + high):
            values[p] = 0
        if low <= c and c < high:
            values[base + c * height + c] = diagonal[panels[s, FIRST] + c]
    for e in range(panels[s, ENTRIES], panels[s + 1, ENTRIES]):
        if low <= entries[e, 1] and entries[e, 1] < high:
            values[base + entries[e, 2] * height + entries[e, 1]] = data[source + entries[e, 0]]


@func
def _signed_block(
    panels: Any, values: Any, signs: Any, buffer: Any, item: Any, t: Any, d: Any, start: Any, count: Any
) -> Any:
    """The address and stride of `count` rows of panel d times S: a copy, unless its signs are all 1."""
    stride = panels[d, HEIGHT]
    address = raw.address(values) + start * item
    first = panels[d, FIRST]
    others = 0
    for k in range(panels[d, WIDTH]):
        others += i64(signs[first + k] < 0)
    if others > 0:
        for k in range(panels[d, WIDTH]):
            for j in range(count):
                buffer[t, SIGNED + k * count + j] = values[start + k * stride + j] * signs[first + k]
        address = raw.address(buffer) + (t * buffer.shape[1] + SIGNED) * item
        stride = count
    return address, stride


@func
def _update_tile(
    panels: Any, rows: Any, values: Any, signs: Any, where: Any, buffer: Any, blas: Any, call: Any,
    t: Any, s: Any, d: Any, offset: Any, count: Any, top: Any, m: Any, own: Any, other: Any,
) -> None:  # fmt: skip
    """Panel s -= (rows `top:top + m` of panel d) S (its rows `offset:offset + count`)ᵀ."""
    height = panels[s, HEIGHT]
    width = panels[d, WIDTH]
    stride = panels[d, HEIGHT]
    source = own + panels[d, VALUES]
    facing = other + panels[d, VALUES] + offset
    columns = panels[d, ROWS] + offset
    origin = own + panels[s, VALUES] - panels[s, FIRST] * height
    for i in range(m):
        where[t, i] = where[t, TILE + rows[panels[d, ROWS] + top + i]]
    if m * count * width <= SMALL or width == 1:
        for j in range(count):
            target = origin + rows[columns + j] * height
            for k in range(width):
                scale = values[facing + k * stride + j] * signs[panels[d, FIRST] + k]
                for i in range(max(0, offset + j - top), m):
                    values[target + where[t, i]] -= values[source + k * stride + top + i] * scale
    else:
        item = blas[ITEM]
        b, ldb = _signed_block(panels, values, signs, buffer, item, t, d, facing, count)
        c = raw.address(buffer) + t * buffer.shape[1] * item
        in_place = (
            where[t, m - 1] - where[t, 0] == m - 1 and rows[columns + count - 1] - rows[columns] < count
        )
        if in_place:
            c = raw.address(values) + (origin + rows[columns] * height + where[t, 0]) * item
        a = raw.address(values) + (source + top) * item
        beta = ONE if in_place else ZERO
        gemm(blas, call, TRANSPOSED, m, count, width, a, stride, b, ldb, beta, c, height if in_place else m)
        if not in_place:
            for j in range(count):
                target = origin + rows[columns + j] * height
                for i in range(max(0, offset + j - top), m):
                    values[target + where[t, i]] += buffer[t, j * m + i]


@func
def gather(
    panels: Any, rows: Any, updates: Any, values: Any, signs: Any, where: Any, buffer: Any,
    blas: Any, call: Any, t: Any, s: Any, low: Any, high: Any, own: Any, other: Any,
) -> None:  # fmt: skip
    """Apply every earlier panel's update to rows `low:high` of panel s."""
    listed = panels[s, ROWS]
    for r in range(low, high):
        where[t, TILE + rows[listed + r]] = r
    for u in range(panels[s, UPDATES], panels[s + 1, UPDATES]):
        d = updates[u, 0]
        offset = i64(updates[u, 1])
        base = panels[d, ROWS]
        top = offset
        bottom = panels[d, HEIGHT]
        if high - low < panels[s, HEIGHT]:
            top = lower_bound(rows, base + top, base + bottom, rows[listed + low]) - base
            bottom = lower_bound(rows, base + top, base + bottom, rows[listed + high - 1] + 1) - base
        while top < bottom:
            m = min(i64(TILE), bottom - top)
            count = min(i64(updates[u, 2]), top + m - offset)
            _update_tile(
                panels,
                rows,
                values,
                signs,
                where,
                buffer,
                blas,
                call,
                t,
                s,
                d,
                offset,
                count,
                top,
                m,
                own,
                other,
            )
            top += m


@func
def divide(
    panels: Any,
    values: Any,
    signs: Any,
    blas: Any,
    call: Any,
    s: Any,
    low: Any,
    high: Any,
    own: Any,
    other: Any,
) -> None:
    """Rows `low:high` of panel s, below the other set's diagonal block L, become themselves times L⁻ᵀ S."""
    base = own + panels[s, VALUES]
    height = panels[s, HEIGHT]
    block = raw.address(values) + (other + panels[s, VALUES]) * blas[ITEM]
    below = raw.address(values) + (base + low) * blas[ITEM]
    trsm(blas, call, TRANSPOSED, high - low, panels[s, WIDTH], block, height, below, height)
    for j in range(panels[s, WIDTH]):
        sign = signs[panels[s, FIRST] + j]
        if sign != 1:
            for p in range(base + j * height + low, base + j * height + high):
                values[p] *= sign

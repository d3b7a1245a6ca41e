"""One panel's step of a triangular solve, on the columns `low:low + count` of y, whose rows are `ld` apart.

Going forward, what a panel takes from later rows goes to the copy of y that begins at row `copy`. A narrow
panel is done in registers. A wide one goes through BLAS, or for a single vector, which memory bounds, through
plain loops that threads can share.
"""

from __future__ import annotations

from typing import Any

from sparsefield.dtypes import i64
from sparsefield.frontend import raw
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.linalg.blas import ITEM, ONE, PLAIN, TRANSPOSED, ZERO, gemm, trsm
from sparsefield.linalg.direct.symbolic import FIRST, HEIGHT, ROWS, VALUES, WIDTH
from sparsefield.values.matrix import Vector

TOGETHER = 4  # a wide panel's columns that are read side by side, and the least width of one
LANES = 8, 1  # columns of y at a time


@func
def narrow(
    panels: Any, rows: Any, values: Any, y: Any, blas: Any, is_backward: Any,
    s: Any, copy: Any, ld: Any, low: Any, count: Any,
) -> None:  # fmt: skip
    first, width, height, others = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT], panels[s, ROWS]
    c = i64(low)
    for lanes in static(LANES[1:] if blas is None else LANES):
        while c + lanes <= low + count:
            for step in range(width):
                j = width - 1 - step if is_backward else step
                column, own = panels[s, VALUES] + j * height, (first + j) * ld + c
                known = Vector([y[own + k] for k in static(range(lanes))])
                for i in range(j + 1, height if is_backward else j):
                    other = rows[others + i] * ld + c
                    known -= values[column + i] * Vector([y[other + k] for k in static(range(lanes))])
                known /= values[column + j]
                for k in static(range(lanes)):
                    y[own + k] = known[k]
                for i in range(j + 1, j if is_backward else height):
                    other = (rows[others + i] + (0 if i < width else copy)) * ld + c
                    left = Vector([y[other + k] for k in static(range(lanes))]) - values[column + i] * known
                    for k in static(range(lanes)):
                        y[other + k] = left[k]
            c += lanes


@func
def through_blas(
    panels: Any, rows: Any, values: Any, y: Any, front: Any, blas: Any, call: Any, is_backward: Any,
    t: Any, s: Any, ld: Any, low: Any, count: Any,
) -> None:  # fmt: skip
    """To BLAS, y is its own transpose."""
    item, width, height = blas[ITEM], panels[s, WIDTH], panels[s, HEIGHT]
    below, others = height - width, panels[s, ROWS] + width
    block = raw.address(values) + panels[s, VALUES] * item
    rest, own = block + width * item, raw.address(y) + (panels[s, FIRST] * ld + low) * item
    spare = raw.address(front) + t * front.shape[1] * item
    if is_backward:
        for i in range(below):
            for k in range(count):
                front[t, i * count + k] = y[rows[others + i] * ld + low + k]
        gemm(blas, call, PLAIN, count, width, below, spare, count, rest, height, ONE, own, ld)
        trsm(blas, call, PLAIN, count, width, block, height, own, ld)
    else:
        trsm(blas, call, TRANSPOSED, count, width, block, height, own, ld)
        gemm(blas, call, TRANSPOSED, count, below, width, own, ld, rest, height, ZERO, spare, count)
        for i in range(below):
            for k in range(count):
                y[rows[others + i] * ld + low + k] += front[t, i * count + k]


@func
def forward_triangle(panels: Any, values: Any, y: Any, s: Any) -> None:
    first, width = panels[s, FIRST], panels[s, WIDTH]
    for j in range(width):
        column = panels[s, VALUES] + j * panels[s, HEIGHT]
        known = y[first + j] / values[column + j]
        y[first + j] = known
        for i in range(j + 1, width):
            y[first + i] -= values[column + i] * known


@func
def forward_below(
    panels: Any, rows: Any, values: Any, y: Any, front: Any, t: Any, s: Any, copy: Any, part: Any, parts: Any
) -> None:
    first, width, height = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT]
    low, high = width + (height - width) * part // parts, width + (height - width) * (part + 1) // parts
    for i in range(low, high):
        front[t, i] = 0
    j = 0
    for count in static((TOGETHER, 1)):
        while j + count <= width:
            column = panels[s, VALUES] + j * height
            for i in range(low, high):
                for k in static(range(count)):
                    front[t, i] += values[column + k * height + i] * y[first + j + k]
            j += count
    for i in range(low, high):
        y[copy + rows[panels[s, ROWS] + i]] -= front[t, i]


@func
def backward_below(
    panels: Any, rows: Any, values: Any, y: Any, front: Any, t: Any, s: Any, part: Any, parts: Any
) -> None:
    first, width, height = panels[s, FIRST], panels[s, WIDTH], panels[s, HEIGHT]
    for i in range(width, height):
        front[t, i] = y[rows[panels[s, ROWS] + i]]
    j = width * part // parts
    for count in static((TOGETHER, 1)):
        while j + count <= width * (part + 1) // parts:
            column = panels[s, VALUES] + j * height
            totals = Vector.zero(values.dtype, count)
            for i in range(width, height):
                for k in static(range(count)):
                    totals[k] += values[column + k * height + i] * front[t, i]
            for k in static(range(count)):
                y[first + j + k] -= totals[k]
            j += count


@func
def backward_triangle(panels: Any, values: Any, y: Any, s: Any) -> None:
    first, width = panels[s, FIRST], panels[s, WIDTH]
    for j in range(width - 1, -1, -1):
        column = panels[s, VALUES] + j * panels[s, HEIGHT]
        total = values.dtype(0)
        for i in range(j + 1, width):
            total += values[column + i] * y[first + i]
        y[first + j] = (y[first + j] - total) / values[column + j]

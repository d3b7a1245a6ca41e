"""The routines that draw into a frame: floats in the shape `(width, height, 4)`, from the bottom left.

Shapes are sorted into upright strips, keeping their order, and each strip is painted by one thread. So the
picture does not depend on the number of threads, and a strip stays in the cache while it is painted.

Routines are unchecked: every pixel index here comes from `_pixel`, which clamps to the frame.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sparsefield.dtypes import f32, f64, i32, i64, u8
from sparsefield.frontend.func import func
from sparsefield.frontend.markers import static
from sparsefield.runtime.routine import parallel, routine
from sparsefield.values import functions as fn
from sparsefield.values.matrix import Vector

CIRCLE, LINE, TRIANGLE = range(3)
STRIP = 32
# Beyond this a coordinate counts as not finite, and its shape is left out.
_FAR = 1e18


class Shapes(NamedTuple):
    """`a` has a row for each shape. Each other array has as many, or one that serves them all."""

    kinds: np.ndarray
    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    radii: np.ndarray
    colours: np.ndarray


def paint(frame: np.ndarray, shapes: Shapes) -> None:
    """Draw the shapes in order. Points run from 0 to 1 across the frame, and radii are in pixels."""
    width, height = frame.shape[:2]
    reach, starts = np.empty((len(shapes.a), 2), np.int32), np.zeros(-(-width // STRIP) + 2, np.int64)
    _measure(*shapes[:5], width, height, reach)
    _count(reach, starts)
    np.cumsum(starts, out=starts)
    order = np.empty(starts[-1], np.int32)
    _sort(reach, starts, order)
    _paint(frame, *shapes, starts, order)


@func
def _own(array: Any, n: Any) -> Any:
    return min(n, array.shape[0] - 1)


@func
def _point(points: Any, n: Any, width: Any, height: Any) -> Any:
    row = _own(points, n)
    return Vector([f64(points[row, 0] * f32(width)), f64(points[row, 1] * f32(height))])


@func
def _pixel(at: Any, low: Any, high: Any) -> Any:
    """The first pixel at or after `at`, kept from `low` to `high`."""
    return i64(fn.ceil(fn.select(at > low, fn.select(at < high, at, f64(high)), f64(low))))


@routine
def _measure(kinds: Any, a: Any, b: Any, c: Any, radii: Any, width: Any, height: Any, reach: Any) -> None:
    """The first strip that each shape may touch, and the one after its last."""
    for n in parallel(a.shape[0]):
        kind, radius = kinds[_own(kinds, n)], f64(radii[_own(radii, n)])
        p = _point(a, n, width, height)
        q = fn.select(kind == CIRCLE, p, _point(b, n, width, height))
        r = fn.select(kind == TRIANGLE, _point(c, n, width, height), p)
        left = _pixel(min(p[0], q[0], r[0]) - radius - 0.5, 0, width)
        right = _pixel(max(p[0], q[0], r[0]) + radius + 0.5, 0, width)
        is_seen = (left < right) & ((abs(p) + abs(q) + abs(r)).sum() + abs(radius) < _FAR)
        reach[n, 0] = i32(left // STRIP)
        reach[n, 1] = i32(fn.select(is_seen, (right + STRIP - 1) // STRIP, 0))


@routine
def _count(reach: Any, starts: Any) -> None:
    for n in range(reach.shape[0]):
        for strip in range(reach[n, 0], reach[n, 1]):
            starts[strip + 2] += 1


@routine
def _sort(reach: Any, starts: Any, order: Any) -> None:
    """Each strip's cursor is the entry after its own, and so ends as the next strip's start."""
    for n in range(reach.shape[0]):
        for strip in range(reach[n, 0], reach[n, 1]):
            order[starts[strip + 1]] = i32(n)
            starts[strip + 1] += 1


@func
def _blend(frame: Any, x: Any, y: Any, colour: Any, depth: Any) -> None:
    """`depth` is how far inside the shape's edge the pixel lies."""
    cover = fn.select(depth > 0, fn.select(depth < 1, depth, f32(1)), f32(0))
    old = Vector([frame[x, y, k] for k in static(range(4))])
    new = old * (f32(1) - cover) + colour * cover
    for k in static(range(4)):
        frame[x, y, k] = new[k]


@func
def _circle(frame: Any, left: Any, right: Any, p: Any, radius: Any, colour: Any) -> None:
    """As in Taichi, a circle measures to the pixels' corners, and a line or a triangle to their centres."""
    bottom, top = _pixel(p[1] - radius, 0, frame.shape[1]), _pixel(p[1] + radius, 0, frame.shape[1])
    for x in range(_pixel(p[0] - radius, left, right), _pixel(p[0] + radius, left, right)):
        for y in range(bottom, top):
            _blend(frame, x, y, colour, f32(radius) - fn.sqrt(f32((x - p[0]) ** 2 + (y - p[1]) ** 2)))


@func
def _line(frame: Any, left: Any, right: Any, p: Any, q: Any, radius: Any, colour: Any) -> None:
    along = q - p
    inverse = 1 / max(along.norm_sqr(), 1e-30)
    low, high = min(p, q) - radius, max(p, q) + radius
    # In each column, only pixels within `half` of the endless line through p and q can be covered.
    slope, half = 0.0, _FAR
    if abs(along[0]) > 1e-6:
        slope, half = along[1] / along[0], radius * along.norm() / abs(along[0])
    for x in range(_pixel(low[0], left, right), _pixel(high[0], left, right)):
        middle = p[1] + slope * (x - p[0])
        bottom = _pixel(max(low[1], middle - half), 0, frame.shape[1])
        for y in range(bottom, _pixel(min(high[1], middle + half), 0, frame.shape[1])):
            offset = Vector([x - p[0], y - p[1]])
            t = offset.dot(along) * inverse
            offset -= along * fn.select(t > 0, fn.select(t < 1, t, 1.0), 0.0)
            _blend(frame, x, y, colour, f32(radius) - fn.sqrt(f32(offset.norm_sqr())))


@func
def _triangle(frame: Any, left: Any, right: Any, p: Any, q: Any, r: Any, colour: Any) -> None:
    """Each column is filled between the edges that cross it, so triangles that share an edge leave no gap."""
    for x in range(_pixel(min(p[0], q[0], r[0]), left, right), _pixel(max(p[0], q[0], r[0]), left, right)):
        low, high = _FAR, -_FAR
        for one, other in static(((p, q), (q, r), (r, p))):
            start, end = fn.select(one[0] < other[0], one, other), fn.select(one[0] < other[0], other, one)
            if start[0] <= x < end[0]:
                crossing = start[1] + (x - start[0]) * (end[1] - start[1]) / (end[0] - start[0])
                low, high = min(low, crossing), max(high, crossing)
        for y in range(_pixel(low, 0, frame.shape[1]), _pixel(high, 0, frame.shape[1])):
            for k in static(range(4)):
                frame[x, y, k] = colour[k]


@routine
def _paint(
    frame: Any, kinds: Any, a: Any, b: Any, c: Any, radii: Any, colours: Any, starts: Any, order: Any
) -> None:
    width, height = i64(frame.shape[0]), i64(frame.shape[1])
    for strip in parallel(starts.shape[0] - 2):
        left, right = strip * STRIP, min(width, (strip + 1) * STRIP)
        for at in range(starts[strip], starts[strip + 1]):
            n = i64(order[at])
            kind, radius, code = kinds[_own(kinds, n)], f64(radii[_own(radii, n)]), colours[_own(colours, n)]
            colour = f32(i32(Vector([code >> 16, code >> 8, code, 255])) & 255) / f32(255)
            p = _point(a, n, width, height)
            if kind == CIRCLE:
                _circle(frame, left, right, p, radius, colour)
            elif kind == LINE:
                _line(frame, left, right, p - 0.5, _point(b, n, width, height) - 0.5, radius, colour)
            else:
                q, r = _point(b, n, width, height), _point(c, n, width, height)
                _triangle(frame, left, right, p - 0.5, q - 0.5, r - 0.5, colour)


@routine
def fill(frame: Any, red: Any, green: Any, blue: Any) -> None:
    for x in parallel(frame.shape[0]):
        for y in range(frame.shape[1]):
            for k, level in static(enumerate((red, green, blue, 1))):
                frame[x, y, k] = f32(level)


@routine
def copy(target: Any, source: Any) -> None:
    """Of two matrices."""
    for x in parallel(source.shape[0]):
        for y in range(source.shape[1]):
            target[x, y] = source[x, y]


def expand(frame: np.ndarray, image: np.ndarray, white: float) -> None:
    """Copy an image of the frame's size. One channel is grey, and two are red and green."""
    dtype = image.dtype if image.dtype in (np.uint8, np.float64) else np.float32
    _expand(frame, np.require(image, dtype, ["C", "A"]), 1 / white)


@routine
def _expand(frame: Any, image: Any, scale: Any) -> None:
    for x in parallel(frame.shape[0]):
        for channels in static((1, 2, 3, 4)):
            if image.shape[2] == channels:
                for y in range(frame.shape[1]):
                    levels = [f32(image[x, y, k]) * f32(scale) for k in static(range(channels))]
                    for k in static(range(4)):
                        if static(k == 3 and channels < 4):
                            frame[x, y, k] = f32(1)
                        elif static(k == channels == 2):
                            frame[x, y, k] = f32(0)
                        else:
                            frame[x, y, k] = levels[static(k % channels)]


@routine
def quantise(rows: Any, frame: Any) -> None:
    """Opaque bytes from the top left, in the shape `(height, width, 4)`."""
    width, height = i64(frame.shape[0]), i64(frame.shape[1])
    for strip in parallel((width + 15) // 16):
        for y in range(height):
            for x in range(strip * 16, min(width, strip * 16 + 16)):
                level = Vector([frame[x, y, k] for k in static(range(4))])
                byte = i32(
                    fn.select(level > 0, fn.select(level < 1, level, f32(1)), f32(0)) * f32(255) + f32(0.5)
                )
                for k in static(range(4)):
                    rows[height - 1 - y, x, k] = u8(byte[k] | (255 if k == 3 else 0))


def expand_to_bytes(image: np.ndarray, white: float) -> np.ndarray:
    """An image of 1 to 4 channels as opaque rows."""
    frame, rows = np.empty((*image.shape[:2], 4), np.float32), np.empty((*image.shape[1::-1], 4), np.uint8)
    expand(frame, image, white)
    quantise(rows, frame)
    return rows

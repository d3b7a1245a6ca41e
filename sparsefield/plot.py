"""Pictures of fields and sparse matrices. They need Matplotlib: install the `plot` extra."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from sparsefield.fields.field import Field, StructField
from sparsefield.fields.recorded import recorded

try:
    from matplotlib import pyplot, ticker
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("sf.plot needs Matplotlib; install sparsefield's `plot` extra") from error

__all__ = ["field", "spy"]

_INACTIVE = "0.92"
# Pixels along an axis. What is thinly spread gets fewer, so that a screen shows each of them.
_FINE, _COARSE = 1024, 256


def _axes(ax: Any) -> Any:
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _binned(points: np.ndarray, weights: Any, shape: Any, most: int) -> tuple[Any, Any, list[int]]:
    """The count and the sum of the points in each pixel, and how many cells a pixel spans on each axis."""
    steps = [max(-(-extent // most), 1) for extent in shape]
    rows, columns = (max(-(-extent // step), 1) for extent, step in zip(shape, steps, strict=True))
    pixels = points[:, 0] // steps[0] * columns + points[:, 1] // steps[1]
    counts, sums = (np.bincount(pixels, w, rows * columns).reshape(rows, columns) for w in (None, weights))
    return counts, sums, steps


def _cut(x: Field, indices: np.ndarray, given: Any) -> dict[int, int]:
    """The index at which each axis that is not drawn is held. By default, that of the most active cells."""
    cut = {operator.index(axis): operator.index(at) for axis, at in dict(given or {}).items()}
    for axis, at in cut.items():
        if not (0 <= axis < len(x.shape) and 0 <= at - x.offset[axis] < x.shape[axis]):
            raise IndexError(f"cannot cut axis {axis} at {at} in shape {x.shape} with offset {x.offset}")
        indices = indices[indices[:, axis] == at]
    for axis in [axis for axis in range(len(x.shape)) if axis not in cut][2:]:
        layers, counts = np.unique(indices[:, axis], return_counts=True)
        fullest = layers[counts == counts.max()] if len(layers) else [x.offset[axis]]
        cut[axis] = int(fullest[len(fullest) // 2])
        indices = indices[indices[:, axis] == cut[axis]]
    return cut


def _draw_line(ax: Any, points: np.ndarray, values: np.ndarray, options: dict[str, Any]) -> None:
    gaps = np.flatnonzero(np.diff(points) > 1) + 1
    along, heights = (np.insert(part.astype(float), gaps, np.nan) for part in (points, values))
    ax.plot(along, heights, **{"marker": ".", **options})


def _draw_image(
    ax: Any, points: Any, values: Any, box: list[tuple[int, int]], options: dict[str, Any]
) -> Any:
    starts, shape = zip(*box, strict=True)
    is_thin = 20 * len(points) < shape[0] * shape[1]
    counts, sums, steps = _binned(points - starts, values, shape, _COARSE if is_thin else _FINE)
    means = np.ma.masked_array(sums / np.maximum(counts, 1), counts == 0)
    spans = zip(starts, counts.shape, steps, strict=True)
    extent = [edge - 0.5 for start, pixels, step in spans for edge in (start, start + pixels * step)]
    aspect = "equal" if max(shape) <= 4 * min(shape) else "auto"
    ax.set_facecolor(_INACTIVE)
    return ax.imshow(means.T, **{"origin": "lower", "extent": extent, "aspect": aspect, **options})


def field(x: Field, *, cut: dict[int, int] | None = None, ax: Any = None, **options: Any) -> Axes:
    """Draw a field's active cells: one axis as a line, two as an image. Returns the Matplotlib axes.

    Vectors and matrices are drawn by their norm. `cut={2: 10}` holds axis 2 at index 10; axes beyond
    two are otherwise cut where most cells are active. `options` go to `plot` or `imshow`.
    """
    if not isinstance(x, Field) or isinstance(x, StructField):
        raise TypeError(f"expected a scalar, vector or matrix field, not {type(x).__name__}")
    indices, values = x.to_sparse()
    held = _cut(x, indices, cut)
    drawn = [axis for axis in range(len(x.shape)) if axis not in held]
    if not drawn:
        raise ValueError("there is no axis left to draw along")
    chosen = (indices[:, list(held)] == list(held.values())).all(axis=1)
    points, values = indices[chosen][:, drawn], values[chosen].astype(float)
    label = x.name or "value"
    if values.ndim > 1:
        label, values = f"norm of {label}", np.linalg.norm(values, axis=tuple(range(1, values.ndim)))
    letters, ax = [chr(ord("i") + axis) for axis in range(len(x.shape))], _axes(ax)
    box = [(x.offset[axis], x.shape[axis]) for axis in drawn]
    if len(drawn) == 1:
        _draw_line(ax, points[:, 0], values, options)
        ax.set(xlim=(box[0][0] - 0.5, sum(box[0]) - 0.5), ylabel=label)
    else:
        ax.figure.colorbar(_draw_image(ax, points, values, box, options), ax=ax, label=label)
        ax.set_ylabel(letters[drawn[1]])
    _whole_ticks(*[ax.xaxis, ax.yaxis][: len(drawn)])
    where = "".join(f", {letters[axis]} = {at}" for axis, at in sorted(held.items()))
    ax.set(xlabel=letters[drawn[0]], title=f"{len(values):,} active cells{where}")
    return ax


def _whole_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


@recorded("show")
def spy(A: Any, *, ax: Any = None, **options: Any) -> Axes:
    """Draw where a `SparseMatrix` or a SciPy matrix stores entries. Returns the Matplotlib axes.

    A pixel of a large matrix is darker the more entries it covers. `options` go to `imshow`.
    """
    matrix = A.to_scipy() if hasattr(A, "to_scipy") else A
    if not hasattr(matrix, "tocoo") or matrix.ndim != 2:
        raise TypeError(f"expected a SparseMatrix or a SciPy sparse matrix, not {type(A).__name__}")
    entries, (rows, columns) = matrix.tocoo(), matrix.shape
    points = np.stack([entries.row, entries.col], axis=1).astype(np.int64)
    counts, _, steps = _binned(points, None, matrix.shape, _COARSE)
    # One entry alone in its pixel must still show, so the shades start well above white.
    shades = np.where(counts > 0, 0.45 + 0.55 * counts / max(counts.max(), 1), 0)
    extent = -0.5, counts.shape[1] * steps[1] - 0.5, counts.shape[0] * steps[0] - 0.5, -0.5
    aspect = "equal" if max(rows, columns) <= 4 * min(rows, columns) else "auto"
    style = {"cmap": "Greys", "vmin": 0, "vmax": 1, "interpolation": "nearest", "aspect": aspect}
    ax = _axes(ax)
    ax.imshow(shades, **{**style, "extent": extent, **options})
    _whole_ticks(ax.xaxis, ax.yaxis)
    ax.set(xlabel="column", ylabel="row", title=f"{rows:,} x {columns:,}, {entries.nnz:,} entries")
    return ax

"""Fields and arrays as pictures.

A program's picture is indexed `[x, y]` from the bottom left. A file's or a screen's is *rows*: bytes indexed
`[row, column, channel]` from the top left.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields.field import Field, StructField
from sparsefield.fields.tensors import from_torch
from sparsefield.fields.views import packed_view
from sparsefield.tools.extras import library


def numbers(source: Any, what: str) -> np.ndarray:
    """A field, tensor or nested list as an array to be read at once: it may be the source's own memory."""
    if isinstance(source, StructField):
        raise TypeError(f"{what} cannot be a struct field; pass one of its members {source.keys}")
    if isinstance(source, Field):
        view = packed_view(source.components)
        if isinstance(view, np.ndarray):
            return view.reshape(source.shape + getattr(source.element_type, "shape", ()))
    if hasattr(source, "to_numpy"):
        source = source.to_numpy()
    elif hasattr(source, "detach"):
        source = from_torch(source)
    elif hasattr(source, "__cuda_array_interface__"):
        source = source.get()
    array = np.asarray(source)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers, not {array.dtype}")
    return array


def vectors(source: Any, what: str, *sizes: int) -> np.ndarray:
    """`source` as an `(n, size)` array, for one of `sizes`."""
    array = numbers(source, what)
    if array.shape == (0,):
        return array.reshape(0, sizes[0])
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 or array.shape[1] not in sizes:
        wanted = " or ".join(f"(n, {size})" for size in sizes)
        raise ValueError(f"{what} must have the shape {wanted}, not {array.shape}")
    return array


def picture(source: Any) -> tuple[np.ndarray, float]:
    """`source` in the shape `(width, height, channels)`, and the value that stands for full brightness."""
    array = numbers(source, "an image")
    if array.ndim == 4 and array.shape[3] == 1:
        array = array[..., 0]
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] > 4 or not array.size:
        raise ValueError(f"an image has the shape (width, height) and 1 to 4 channels, not {array.shape}")
    if array.dtype.kind == "i":
        raise ValueError(
            f"an image of {array.dtype} has no agreed white; use floats from 0 to 1, or uint8 from 0 to 255"
        )
    return array, float(np.iinfo(array.dtype).max) if array.dtype.kind == "u" else 1.0


def to_rows(source: Any) -> np.ndarray:
    """Rows of as many channels as it has. NaN is black."""
    array, white = picture(source)
    if array.dtype != np.uint8:
        level = array.astype(np.float32) if array.dtype.kind != "f" or array.itemsize < 4 else array
        array = (np.fmin(np.fmax(level, 0), white) * (255 / white) + 0.5).astype(np.uint8)
    return np.ascontiguousarray(array.swapaxes(0, 1)[::-1])


def from_rows(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows[::-1].swapaxes(0, 1))


def scalar_grid(source: Any, normalize: bool) -> np.ndarray:
    """A 2-D scalar field as floats. `normalize` stretches its finite values from 0 to 1."""
    values = numbers(source, "a contour's field").astype(np.float32)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"a contour needs a 2-D field of scalars, not the shape {values.shape}")
    finite = values[np.isfinite(values)]
    if normalize and finite.size:
        values = (values - finite.min()) / (np.ptp(finite) or 1)
    return values


def vector_grid(source: Any) -> np.ndarray:
    values = numbers(source, "a vector field")
    if values.ndim != 3 or values.shape[2] != 2:
        raise ValueError(f"a vector field must have the shape (nx, ny, 2), not {values.shape}")
    return values


def colour_mapped(values: np.ndarray, name: str) -> np.ndarray:
    """RGBA for values from 0 to 1, by one of Matplotlib's colour maps."""
    return np.asarray(library("matplotlib", "plot").colormaps[name](values))

"""Image files: Pillow writes them, and OpenImageIO, which knows every kind that Taichi does, reads them."""

from __future__ import annotations

import contextlib
import io
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sparsefield.files import FileName, write_bytes
from sparsefield.tools.extras import library
from sparsefield.tools.pixels import from_rows, numbers, picture, to_rows

# Formats that hold amounts of light, which a screen shows through this gamma.
_LINEAR, _GAMMA = ("hdr", "openexr"), 2.2
# The shares of red, green and blue in grey, out of 256.
_LUMA = np.array([77, 150, 29], np.uint16)


def _with_channels(rows: np.ndarray, count: int) -> np.ndarray:
    """Convert between grey, grey and alpha, RGB, and RGBA."""
    if rows.shape[2] == count:
        return rows
    colour, alpha = np.split(rows, [1 if rows.shape[2] < 3 else 3], axis=2)
    if colour.shape[2] == 1:
        colour = colour.repeat(1 if count < 3 else 3, axis=2)
    elif count < 3:
        colour = (colour @ _LUMA >> 8).astype(np.uint8)[..., None]
    if count % 2:
        return colour
    return np.dstack([colour, alpha if alpha.size else np.full(rows.shape[:2], 255, np.uint8)])


def encoded(rows: np.ndarray, suffix: str) -> bytes:
    """The contents of an image file of the kind that `suffix` names."""
    pillow = library("PIL.Image", "gui")
    kind = pillow.registered_extensions().get(suffix.lower())
    if kind not in pillow.SAVE:
        raise ValueError(f"cannot write an image of the kind {suffix!r}; end its name in .png, .jpg or .bmp")
    if rows.shape[2] == 2 and kind != "PNG":
        rows = _with_channels(rows, 4)
    if kind == "JPEG":
        rows = rows[..., :3]
    stream = io.BytesIO()
    options = {"JPEG": {"quality": 95}, "PNG": {"compress_level": 3}}.get(kind, {})
    pillow.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows).save(stream, kind, **options)
    return stream.getvalue()


def write_rows(rows: np.ndarray, filename: FileName) -> None:
    write_bytes(filename, encoded(rows, Path(filename).suffix))


def imwrite(img: ArrayLike, filename: FileName) -> None:
    """Save a field or array of floats from 0 to 1, or of unsigned integers, indexed from the bottom left.

    Its channels are grey, grey and alpha, RGB, or RGBA.
    """
    write_rows(to_rows(img), filename)


def _decoded(path: str) -> np.ndarray:
    """The file's first picture, as rows."""
    oiio = library("OpenImageIO", "gui")
    options = oiio.ImageSpec()
    options["oiio:UnassociatedAlpha"], options["bmp:monochrome_detect"] = 1, 0
    if (file := oiio.ImageInput.open(path, options)) is None:
        raise OSError(f"cannot read {path} as an image: {oiio.geterror()}")
    with contextlib.closing(file):
        # A complaint about a header that could still be read, as many cameras' JPEGs get, harms no pixel.
        spec, _ = file.spec(), file.geterror()
        pixels = file.read_image(0, 0, 0, 4, spec.format)
        if (problem := file.geterror()) or pixels is None:
            raise OSError(f"cannot read {path} as an image: {problem}")
    image = oiio.ImageBuf(pixels)
    image.orientation = spec.get("Orientation", 1)
    rows = oiio.ImageBufAlgo.reorient(image, nthreads=1).get_pixels(spec.format)
    if file.format_name() == "bmp" and not rows[..., 3:].any():
        # Windows fills a 32-bit pixel's unused byte with zero.
        rows[..., 3:] = 255
    if rows.dtype.kind != "f":
        return (rows.clip(0) >> 8 * rows.itemsize - 8).astype(np.uint8)
    level = np.fmin(np.fmax(rows.astype(np.float32), 0), 1)
    if file.format_name() in _LINEAR:
        level[..., : 1 if rows.shape[2] < 3 else 3] **= 1 / _GAMMA
    return (level * 255 + 0.5).astype(np.uint8)


def imread(filename: FileName, channels: int = 0) -> np.ndarray:
    """Bytes in the shape `(width, height, channels)`, upright. `channels=0` keeps those of the file."""
    if channels not in range(5):
        raise ValueError(f"channels must be from 0 to 4, not {channels!r}")
    # For the system's own error where there is no such file.
    os.stat(filename)
    rows = _decoded(os.fspath(filename))
    return from_rows(_with_channels(rows, channels or rows.shape[2]))


def imresize(img: ArrayLike, w: int, h: int | None = None) -> np.ndarray:
    """The image at `w` by `h` pixels, each copied from the nearest one below it. `h` defaults to `w`."""
    array, h = numbers(img, "an image"), w if h is None else h
    if array.ndim < 2 or not array.size or min(w, h) < 1:
        raise ValueError(f"cannot resize an image of shape {array.shape} to {w} by {h}")
    return array[np.ix_(np.arange(w) * array.shape[0] // w, np.arange(h) * array.shape[1] // h)]


def imshow(img: ArrayLike, title: str = "imshow") -> None:
    """Show an image until its window is closed or Escape is pressed. In a notebook it appears inline."""
    from sparsefield.gui import GUI

    array, _ = picture(img)
    if array.shape[2] == 2:
        array = array[..., [0, 0, 0, 1]]
    with GUI(title, array.shape[:2]) as gui:
        while True:
            gui.set_image(array)
            gui.show()
            if not gui._screen.is_interactive or gui.get_event(GUI.ESCAPE, GUI.EXIT):
                return

"""Image files, through Pillow."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from sparsefield.tools.extras import library
from sparsefield.tools.pixels import from_rows, numbers, picture, to_rows

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def encoded(rows: np.ndarray, suffix: str) -> bytes:
    """The contents of an image file of the kind that `suffix` names."""
    pillow = library("PIL.Image", "gui")
    kind = pillow.registered_extensions().get(suffix.lower())
    if kind not in pillow.SAVE:
        raise ValueError(f"cannot write an image of the kind {suffix!r}; end its name in .png, .jpg or .bmp")
    if kind == "JPEG":
        rows = rows[..., :3]
    stream = io.BytesIO()
    options = {"JPEG": {"quality": 95}, "PNG": {"compress_level": 3}}.get(kind, {})
    pillow.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows).save(stream, kind, **options)
    return stream.getvalue()


def write_rows(rows: np.ndarray, filename: str | os.PathLike[str]) -> None:
    path = Path(filename)
    path.write_bytes(encoded(rows, path.suffix))


def imwrite(img: Any, filename: str | os.PathLike[str]) -> None:
    """Save a field or array of floats from 0 to 1, or of unsigned integers, indexed from the bottom left."""
    write_rows(to_rows(img), filename)


def imread(filename: str | os.PathLike[str], channels: int = 0) -> np.ndarray:
    """Bytes in the shape `(width, height, channels)`, upright. `channels=0` keeps those of the file."""
    if channels not in (0, *_MODES):
        raise ValueError(f"channels must be from 0 to 4, not {channels!r}")
    pillow = library("PIL.Image", "gui")
    with pillow.open(filename) as opened:
        image = library("PIL.ImageOps", "gui").exif_transpose(opened)
    if image.mode.startswith("I"):
        image = pillow.fromarray((np.clip(image, 0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = pillow.fromarray(to_rows(from_rows(np.asarray(image)))[..., 0])
    channels = channels or (1 if image.mode in ("1", "L", "LA") else 3) + image.has_transparency_data
    return from_rows(np.atleast_3d(np.array(image.convert(_MODES[channels])))).copy()


def imresize(img: Any, w: int, h: int | None = None) -> np.ndarray:
    """The image at `w` by `h` pixels, each copied from the nearest one below it. `h` defaults to `w`."""
    array, h = numbers(img, "an image"), w if h is None else h
    if array.ndim < 2 or not array.size or min(w, h) < 1:
        raise ValueError(f"cannot resize an image of shape {array.shape} to {w} by {h}")
    return array[np.ix_(np.arange(w) * array.shape[0] // w, np.arange(h) * array.shape[1] // h)]


def imshow(img: Any, title: str = "imshow") -> None:
    """Show an image until its window is closed or Escape is pressed. In a notebook it appears inline."""
    from sparsefield.gui import GUI

    array, _ = picture(img)
    with GUI(title, array.shape[:2]) as gui:
        while True:
            gui.set_image(array)
            gui.show()
            if not gui._screen.is_interactive or gui.get_event(GUI.ESCAPE, GUI.EXIT):
                return

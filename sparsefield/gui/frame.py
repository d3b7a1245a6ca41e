"""The picture that is being drawn."""

from __future__ import annotations

from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from sparsefield.gui import raster
from sparsefield.gui.colours import hex_to_rgb
from sparsefield.tools.extras import library
from sparsefield.tools.pixels import picture

_MOST_QUEUED = 1 << 14
# A font's size here is the height of a line, and in Pillow that of the letters.
_LETTER_SHARE = 0.86


@lru_cache(16)
def _font(size: float) -> Any:
    """DejaVu Sans, which Matplotlib brings. Pillow's own font has little but ASCII."""
    # Importing Matplotlib only to ask where it is would hold up the first frame.
    spec = find_spec("matplotlib") or library("matplotlib", "gui").__spec__
    path = Path(str(spec.origin)).with_name("mpl-data") / "fonts" / "ttf" / "DejaVuSans.ttf"
    return library("PIL.ImageFont", "gui").truetype(path, max(1, size * _LETTER_SHARE))


@lru_cache(256)
def _lettering(content: str, size: float) -> np.ndarray:
    """How much of each pixel the text covers, in the shape `(width, height, 1)`."""
    pillow, draw = library("PIL.Image", "gui"), library("PIL.ImageDraw", "gui")
    *_, width, height = draw.Draw(pillow.new("L", (1, 1))).textbbox((0, 0), content, _font(size))
    mask = pillow.new("L", (int(width) + 1, int(height) + 1))
    draw.Draw(mask).text((0, 0), content, 255, _font(size))
    return np.asarray(mask, np.float32)[::-1].T[..., None] / 255


class Frame:
    """Single shapes are queued and drawn together. A clearing that an image then covers is never done."""

    def __init__(self, width: int, height: int, colour: int) -> None:
        self.size = width, height
        self._pixels = np.empty((width, height, 4), np.float32)
        self._queue: list[tuple[float, ...]] = []
        self._clear_to: Any = hex_to_rgb(colour)

    def clear(self, colour: int) -> None:
        self._clear_to = hex_to_rgb(colour)
        self._queue.clear()

    def pixels(self) -> np.ndarray:
        """The frame itself, with everything drawn."""
        if self._clear_to is not None:
            raster.fill(self._pixels, *self._clear_to)
            self._clear_to = None
        if self._queue:
            table = np.array(self._queue)
            self._queue.clear()
            floats = [
                table[:, part].astype(np.float32) for part in (slice(1, 3), slice(3, 5), slice(5, 7), 7)
            ]
            kinds, colours = table[:, 0].astype(np.uint8), table[:, 8].astype(np.uint32)
            raster.paint(self._pixels, raster.Shapes(kinds, *floats, colours))  # type: ignore[call-arg]
        return self._pixels

    def add(self, kind: int, a: Any, b: Any, c: Any, radius: Any, colour: Any) -> None:
        """Draw one shape."""
        try:
            points = float(a[0]), float(a[1]), float(b[0]), float(b[1]), float(c[0]), float(c[1])
            self._queue.append((kind, *points, float(radius), int(colour) & 0xFFFFFF))
        except (TypeError, IndexError) as error:
            raise TypeError(
                f"a shape takes points (x, y), a number for radius and an integer 0xRRGGBB for color: {error}"
            ) from None
        if len(self._queue) >= _MOST_QUEUED:
            self.pixels()

    def add_many(self, kind: int, corners: list[np.ndarray], radii: np.ndarray, colours: np.ndarray) -> None:
        """Draw shapes of one kind. `corners` has one to three arrays of points."""
        if len({len(points) for points in corners}) > 1:
            raise ValueError(f"the arrays of points differ in length: {[len(points) for points in corners]}")
        if len(corners[0]):
            a, b, c = [np.array(points, np.float32, order="C") for points in corners] + [
                np.zeros((1, 2), np.float32) for _ in range(3 - len(corners))
            ]
            shapes = raster.Shapes(np.array([kind], np.uint8), a, b, c, radii.astype(np.float32), colours)
            raster.paint(self.pixels(), shapes)

    def set_image(self, source: Any) -> None:
        image, white = picture(source)
        if image.shape[:2] != self.size:
            raise ValueError(
                f"the image is {image.shape[:2]} and the window {self.size}; see sf.tools.imresize"
            )
        raster.expand(self._pixels, image, white)
        self._clear_to = None
        self._queue.clear()

    def write(self, content: str, left: int, top: int, size: float, colour: int) -> None:
        cover = _lettering(content, size)
        bottom = top - cover.shape[1]
        target = self.pixels()[max(left, 0) : max(left + len(cover), 0), max(bottom, 0) : max(top, 0)]
        cover = cover[max(-left, 0) :, max(-bottom, 0) :][: target.shape[0], : target.shape[1]]
        target += cover * (np.array([*hex_to_rgb(colour), 1], np.float32) - target)

    def copy_to(self, image: np.ndarray) -> None:
        raster.copy(image.reshape(len(image), -1), self.pixels().reshape(len(image), -1))

    def rows(self) -> np.ndarray:
        """As a screen or a file holds it."""
        rows = np.empty((*self.size[::-1], 4), np.uint8)
        raster.quantise(rows, self.pixels())
        return rows

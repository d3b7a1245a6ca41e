"""What a `GUI` can draw. Points run from (0, 0) at the bottom left to (1, 1), and radii are in pixels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sparsefield.fields.rows import in_use
from sparsefield.gui.colours import from_palette, packed
from sparsefield.gui.frame import Frame
from sparsefield.gui.raster import CIRCLE, LINE, TRIANGLE
from sparsefield.tools.pixels import colour_mapped, numbers, scalar_grid, vector_grid, vectors

WHITE = 0xFFFFFF


def arrow_lines(origins: Any, directions: Any, tip_scale: float = 0.2, angle: float = 45) -> list[Any]:
    """The starts and the ends of arrows' shafts, of their left barbs, and of their right barbs."""
    tips, lines = origins + directions, []
    for turn in (math.radians(180 - angle), math.radians(180 + angle)):
        cos, sin = tip_scale * math.cos(turn), tip_scale * math.sin(turn)
        lines.append((tips, tips + directions @ np.array([[cos, sin], [-sin, cos]])))
    return [(origins, tips), *lines]


def _lattice(shape: tuple[int, ...], bound: float) -> np.ndarray:
    """Evenly spaced points, the outermost of which are `bound` cells from the edge."""
    axes = [np.linspace(bound / count, 1 - bound / count, count) for count in shape[:2]]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)


def _per_point(value: Any, what: str) -> np.ndarray:
    array = numbers(value, what)
    return array.ravel() if array.ndim == 2 else array


def _stretched(values: np.ndarray, size: int) -> np.ndarray:
    """Linear interpolation along the first axis, which becomes the last."""
    at = np.linspace(0, len(values) - 1, size, dtype=np.float32)
    below = at.astype(int)
    above = np.minimum(below + 1, len(values) - 1)
    return np.asarray(values[below].T + (values[above] - values[below]).T * (at - below))


class Drawing:
    def __init__(self, res: tuple[int, int], background_color: int) -> None:
        self.res, self.background_color = res, background_color
        self._frame = Frame(*res, int(background_color))
        self.img = np.zeros((*res, 4), np.float32)

    def clear(self, color: int | None = None) -> None:
        """Fill the frame with a colour, by default the background's."""
        self._frame.clear(int(self.background_color if color is None else color))

    def set_image(self, img: Any) -> None:
        """Replace the frame with a field or array of its size: floats from 0 to 1, or unsigned integers."""
        self._frame.set_image(img)

    def get_image(self) -> np.ndarray:
        """The frame as floats in the shape `(width, height, 4)`. Each call refills the same array."""
        self._frame.copy_to(self.img)
        return self.img

    def contour(self, scalar_field: Any, normalize: bool = False) -> None:
        """Fill the frame with a 2-D field's values from 0 to 1, in Matplotlib's plasma colours."""
        values = _stretched(_stretched(scalar_grid(scalar_field, normalize), self.res[0]), self.res[1])
        self.set_image(colour_mapped(values, "plasma"))

    def _many(self, kind: int, corners: list[np.ndarray], radius: Any, color: Any) -> None:
        count, radii = len(corners[0]), numbers(radius, "radius")
        if radii.shape not in ((), (count,)):
            raise ValueError(
                f"radius must be a number or {count} of them, not an array of shape {radii.shape}"
            )
        self._frame.add_many(kind, corners, radii.reshape(-1), packed(color, count))

    def circle(self, pos: Any, color: int = WHITE, radius: float = 1) -> None:
        """Draw one disc."""
        self._frame.add(CIRCLE, pos, (0, 0), (0, 0), radius, color)

    def circles(
        self, pos: Any, radius: Any = 1, color: Any = WHITE, palette: Any = None, palette_indices: Any = None
    ) -> None:
        """Draw discs at `(n, 2)` points. `palette_indices` choose their colours from `palette`."""
        pos, radius, color, palette_indices = in_use(pos, radius, color, palette_indices)
        centres = vectors(pos, "pos", 2)
        if palette is not None or palette_indices is not None:
            color = from_palette(palette, palette_indices, len(centres))
        self._many(CIRCLE, [centres], radius, color)

    def line(self, begin: Any, end: Any, radius: float = 1, color: int = WHITE) -> None:
        """Draw one line, with round ends."""
        self._frame.add(LINE, begin, end, (0, 0), radius, color)

    def lines(self, begin: Any, end: Any, radius: Any = 1, color: Any = WHITE) -> None:
        """Draw lines between two `(n, 2)` arrays of points."""
        begin, end, radius, color = in_use(begin, end, radius, color)
        self._many(LINE, [vectors(begin, "begin", 2), vectors(end, "end", 2)], radius, color)

    def triangle(self, a: Any, b: Any, c: Any, color: int = WHITE) -> None:
        """Fill one triangle."""
        self._frame.add(TRIANGLE, a, b, c, 0, color)

    def triangles(self, a: Any, b: Any, c: Any, color: Any = WHITE) -> None:
        """Fill the triangles between three `(n, 2)` arrays of corners."""
        a, b, c, color = in_use(a, b, c, color)
        self._many(TRIANGLE, [vectors(a, "a", 2), vectors(b, "b", 2), vectors(c, "c", 2)], 0, color)

    def rect(self, topleft: Any, bottomright: Any, radius: float = 1, color: int = WHITE) -> None:
        """Outline a rectangle."""
        corners = [topleft, (bottomright[0], topleft[1]), bottomright, (topleft[0], bottomright[1])]
        for side in range(4):
            self.line(corners[side], corners[(side + 1) % 4], radius, color)

    def arrow(
        self, orig: Any, direction: Any, radius: float = 1, color: int = WHITE, **kwargs: float
    ) -> None:
        """Draw one arrow. `tip_scale` and `angle`, in degrees, shape its head."""
        for begin, end in arrow_lines(numbers(orig, "orig"), numbers(direction, "direction"), **kwargs):
            self.line(begin, end, radius, color)

    def arrows(self, orig: Any, direction: Any, radius: Any = 1, color: Any = WHITE, **kwargs: float) -> None:
        """Draw arrows from `(n, 2)` points along `(n, 2)` directions."""
        orig, direction, radius, color = in_use(orig, direction, radius, color)
        for begin, end in arrow_lines(vectors(orig, "orig", 2), vectors(direction, "direction", 2), **kwargs):
            self.lines(begin, end, radius, color)

    def point_field(self, radius: Any, color: Any = WHITE, bound: float = 0.5) -> None:
        """Draw a lattice of discs, whose radii are a 2-D array."""
        radii = numbers(radius, "radius")
        if radii.ndim != 2:
            raise ValueError(f"radius must have the shape (nx, ny), not {radii.shape}")
        self.circles(_lattice(radii.shape, bound), radii.ravel(), _per_point(color, "color"))

    def arrow_field(
        self, direction: Any, radius: Any = 1, color: Any = WHITE, bound: float = 0.5, **kwargs: float
    ) -> None:
        """Draw a lattice of arrows, whose directions have the shape `(nx, ny, 2)`."""
        grid, radius, color = vector_grid(direction), _per_point(radius, "radius"), _per_point(color, "color")
        self.arrows(_lattice(grid.shape, bound), grid.reshape(-1, 2), radius, color, **kwargs)

    def vector_field(self, vector_field: Any, arrow_spacing: int = 5, color: int = WHITE) -> None:
        """Draw an arrow at every `arrow_spacing`-th cell. The field's longest spans a tenth of the frame."""
        grid = vector_grid(vector_field)
        cells, directions = sampled_arrows(grid, arrow_spacing, 0.1)
        self.arrows(cells / grid.shape[:2], directions, color=color)

    def text(self, content: str, pos: Any, font_size: float = 15, color: int = WHITE) -> None:
        """Write text whose top left corner is at `pos`."""
        left, top = float(pos[0]) * self.res[0], float(pos[1]) * self.res[1]
        if math.isfinite(left + top):
            self._frame.write(str(content), round(left), round(top), float(font_size), int(color))


def sampled_arrows(grid: np.ndarray, spacing: int, longest: float) -> tuple[np.ndarray, np.ndarray]:
    """The indices of every `spacing`-th cell of a 2-D field of vectors, and the arrows there."""
    if spacing < 1:
        raise ValueError(f"arrow_spacing must be at least 1, not {spacing}")
    lengths = np.hypot(grid[..., 0], grid[..., 1])
    scale = longest / (lengths.max(initial=0, where=np.isfinite(lengths)) or 1)
    cells = np.mgrid[: grid.shape[0] : spacing, : grid.shape[1] : spacing].reshape(2, -1)
    return cells.T, grid[cells[0], cells[1]] * scale

"""Points on a canvas run from (0, 0) at the bottom left to (1, 1), and sizes are shares of its height."""

from __future__ import annotations

from typing import Any

import numpy as np

from sparsefield.fields.rows import active_rows, in_use, to_length
from sparsefield.gui.drawing import arrow_lines, sampled_arrows
from sparsefield.gui.raster import expand_to_bytes
from sparsefield.tools.pixels import colour_mapped, picture, scalar_grid, vector_grid
from sparsefield.ui import items
from sparsefield.ui.items import Item, Layer
from sparsefield.ui.scene import GREY, Scene
from sparsefield.ui.stage import Stage


class Canvas:
    """Made by `Window.get_canvas`. What is drawn later covers what was drawn earlier."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def _add(self, item: Item) -> None:
        self._stage.add(Layer([item]))

    def set_background_color(self, color: Any) -> None:
        """Red, green and blue from 0 to 1, for this frame and later ones."""
        self._stage.set_background(items.rgb(color))

    def set_image(self, img: Any) -> None:
        """Cover the canvas with a field or array of any size: floats from 0 to 1, or unsigned integers."""
        self._add(Item("image", {"grid": expand_to_bytes(*picture(img))}))

    def contour(self, scalar_field: Any, cmap_name: str = "plasma", normalize: bool = False) -> None:
        """Cover the canvas with a 2-D field's values from 0 to 1, in one of Matplotlib's colour maps."""
        self.set_image(colour_mapped(scalar_grid(scalar_field, normalize), cmap_name))

    def triangles(
        self, vertices: Any, color: Any = GREY, indices: Any = None, per_vertex_color: Any = None
    ) -> None:
        """Fill the triangles that each three vertices, or each three `indices`, make."""
        active, (vertices, per_vertex_color) = active_rows(vertices), to_length(vertices, per_vertex_color)
        positions, flat = items.points(vertices, "vertices", 2, 3), Scene()
        if indices is None and active is not None:
            indices = items.corners(len(positions), active, 3, None)
        flat.ambient_light((1, 1, 1))
        flat.mesh(
            positions, indices, positions, color, items.colours(color, per_vertex_color, len(positions))
        )
        self._add(*flat._take().items)

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
    ) -> None:
        """Draw the lines that each two vertices, or each two `indices`, make."""
        active, (vertices, per_vertex_color) = active_rows(vertices), to_length(vertices, per_vertex_color)
        positions = items.points(vertices, "vertices", 2, 3)
        shades, pairs = (
            items.colours(color, per_vertex_color, len(positions)),
            items.corners(len(positions), active, 2, indices),
        )
        self._add(items.segments(positions, shades, pairs, float(width) * self._stage.size[1]))

    def circles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
    ) -> None:
        """Draw discs."""
        centers, per_vertex_color, per_vertex_radius = in_use(centers, per_vertex_color, per_vertex_radius)
        positions = items.points(centers, "centers", 2, 3)
        arrays = {
            "positions": positions,
            "colors": items.colours(color, per_vertex_color, len(positions)),
            "sizes": items.radii(radius, per_vertex_radius, len(positions)) * (2 * self._stage.size[1]),
        }
        self._add(Item("discs", arrays))

    def vector_field(
        self,
        vector_field: Any,
        arrow_spacing: int = 5,
        scale: float = 0.1,
        width: float = 0.002,
        color: Any = (0, 0, 0),
    ) -> None:
        """Draw an arrow at every `arrow_spacing`-th cell. The field's longest spans `scale` of the canvas."""
        grid = vector_grid(vector_field)
        cells, directions = sampled_arrows(grid, arrow_spacing, scale)
        ends = np.array(
            arrow_lines(cells / np.maximum(np.subtract(grid.shape[:2], 1), 1), directions, angle=30)
        )
        self.lines(ends.swapaxes(1, 2).reshape(-1, 2), width, color=color)

    def scene(self, scene: Scene) -> None:
        """Draw a 3-D scene. That empties it of all but its camera and its ambient light."""
        self._stage.add(scene._take())

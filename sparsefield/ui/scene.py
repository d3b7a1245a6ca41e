"""Spheres, meshes, lines and lights in 3-D."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from sparsefield.fields.rows import active_rows, in_use, to_length
from sparsefield.tools.pixels import numbers
from sparsefield.ui import items
from sparsefield.ui.camera import Camera
from sparsefield.ui.items import Item, Layer

GREY = (0.5, 0.5, 0.5)


class Scene:
    """What is added stays until `canvas.scene(scene)` draws it. Without a light, all but lines are black."""

    def __init__(self) -> None:
        self._camera, self._ambient = Camera(), np.zeros(3, np.float32)
        self._items: list[Item] = []
        self._lights: list[np.ndarray] = []

    def _take(self) -> Layer:
        lights = np.array([(len(self._lights) // 2, 0, 0), self._ambient, *self._lights], np.float32)
        lit = [
            item if item.kind == "segments" else item._replace(arrays=item.arrays | {"lights": lights})
            for item in self._items
        ]
        self._items, self._lights = [], []
        return Layer(lit, self._camera)

    def set_camera(self, camera: Camera) -> None:
        """See the scene from where the camera is now."""
        camera.get_view_matrix(), camera.get_projection_matrix(1)
        self._camera = copy.deepcopy(camera)

    def ambient_light(self, color: Any) -> None:
        """The light that reaches every surface alike."""
        self._ambient = items.rgb(color)

    def point_light(self, pos: Any, color: Any) -> None:
        """Add a light, which neither fades with distance nor casts shadows."""
        self._lights += [items.points([[pos[k] for k in range(len(pos))]], "pos", 3)[0], items.rgb(color)]

    def particles(
        self,
        centers: Any,
        radius: float,
        color: Any = GREY,
        per_vertex_color: Any = None,
        per_vertex_radius: Any = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Add spheres, whose radii are in the scene's units."""
        shown = items.part_of(active_rows(centers), index_offset, index_count)
        centers, per_vertex_color, per_vertex_radius = in_use(centers, per_vertex_color, per_vertex_radius)
        positions = items.points(centers, "centers", 3)
        arrays = {
            "positions": positions[shown],
            "colors": items.with_alpha(color, per_vertex_color, len(positions))[shown],
            "sizes": items.radii(radius, per_vertex_radius, len(positions))[shown],
        }
        self._items.append(Item("spheres", arrays))

    def lines(
        self,
        vertices: Any,
        width: float,
        indices: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
    ) -> None:
        """Add the lines that each two vertices, or each two `indices`, make. `width` is in pixels."""
        active, (vertices, per_vertex_color) = active_rows(vertices), to_length(vertices, per_vertex_color)
        positions = items.points(vertices, "vertices", 3)
        pairs = items.corners(
            len(positions), active, 2, indices, vertex_offset, vertex_count, index_offset, index_count
        )
        shades = items.colours(color, per_vertex_color, len(positions))
        self._items.append(items.segments(positions, shades, pairs, float(width)))

    def mesh(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Add the triangles that each three vertices, or each three `indices`, make.

        Lights reach the side from which a triangle runs anticlockwise, or with `two_sided` either side.
        With `indices`, `vertex_offset` is added to each; without, it is the first vertex that is drawn.
        """
        looks = normals, color, per_vertex_color, two_sided
        ranges = vertex_offset, vertex_count, index_offset, index_count
        self.mesh_instance(vertices, indices, *looks, None, 0, None, *ranges, show_wireframe)

    def mesh_instance(
        self,
        vertices: Any,
        indices: Any = None,
        normals: Any = None,
        color: Any = GREY,
        per_vertex_color: Any = None,
        two_sided: bool = False,
        transforms: Any = None,
        instance_offset: int = 0,
        instance_count: int | None = None,
        vertex_offset: int = 0,
        vertex_count: int | None = None,
        index_offset: int = 0,
        index_count: int | None = None,
        show_wireframe: bool = False,
    ) -> None:
        """Add a mesh once for each 4x4 matrix in `transforms`. These multiply column vectors."""
        active = active_rows(vertices)
        vertices, normals, per_vertex_color = to_length(vertices, normals, per_vertex_color)
        positions = items.points(vertices, "vertices", 3)
        count = len(positions)
        triangles = items.corners(
            count, active, 3, indices, vertex_offset, vertex_count, index_offset, index_count
        )
        if normals is not None:
            normals = items.given_normals(normals, count)
        elif indices is None:
            normals = items.smooth_normals(positions, triangles)
        else:
            # A part of a mesh is shaded as it is in the whole.
            every = items.whole(items.index_list(indices)[index_offset % 3 :] + vertex_offset, 3)
            normals = items.smooth_normals(positions, every[((every >= 0) & (every < count)).all(axis=1)])
        arrays = {
            "corners": (triangles[:, [0, 1, 1, 2, 2, 0]] if show_wireframe else triangles).ravel(),
            "positions": positions,
            "normals": normals,
            "colors": items.with_alpha(color, per_vertex_color, count),
            "columns": _columns(transforms, instance_offset, instance_count),
            "sides": np.array([2 if two_sided else 1], np.int32),
        }
        self._items.append(Item("wireframe" if show_wireframe else "mesh", arrays))


def _columns(transforms: Any, offset: int, count: int | None) -> np.ndarray:
    shown = items.part_of(active_rows(transforms), offset, count)
    matrices = np.eye(4)[None] if transforms is None else numbers(in_use(transforms)[0], "transforms")
    if matrices.shape[1:] != (4, 4):
        raise ValueError(f"transforms must have the shape (n, 4, 4), not {matrices.shape}")
    return matrices[shown].swapaxes(1, 2).reshape(-1, 4).astype(np.float32)

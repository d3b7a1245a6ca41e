"""Items as pygfx's objects. These are slow to make, so each frame refills those of the frames before."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import pygfx as gfx

from sparsefield.ui import lit, unlit
from sparsefield.ui.items import Item

_COLOURED = {"color_mode": "vertex"}
_QUEUE = 2000
_MAKERS: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "image": (gfx.Image, gfx.ImageBasicMaterial, {"clim": (0, 255), "interpolation": "linear"}),
    "segments": (gfx.Line, unlit.SegmentMaterial, _COLOURED),
    "discs": (gfx.Points, unlit.PointsMaterial, _COLOURED | {"size_mode": "vertex"}),
    "mesh": (gfx.WorldObject, lit.MeshMaterial, {}),
    "wireframe": (gfx.WorldObject, lit.WireframeMaterial, {}),
    "spheres": (gfx.WorldObject, lit.SphereMaterial, {}),
}


def _room(item: Item) -> dict[str, tuple[int, ...]]:
    """The shapes of the buffers. Lengths are rounded up, so that an item can grow a little in place."""
    if item.kind == "image":
        return {"grid": item.arrays["grid"].shape}
    return {
        name: (max(64, 1 << (len(array) - 1).bit_length()), *array.shape[1:])
        for name, array in item.arrays.items()
    }


def _make(item: Item, is_flat: bool) -> Any:
    kind, material, options = _MAKERS[item.kind]
    empty = {name: np.zeros(shape, item.arrays[name].dtype) for name, shape in _room(item).items()}
    buffers = {
        name: gfx.Texture(a, dim=2, colorspace="physical") if name == "grid" else gfx.Buffer(a)
        for name, a in empty.items()
    }
    depth = {"depth_test": not is_flat, "depth_write": not is_flat}
    # With one queue for all, things are drawn, and so blended, in the order in which they were added.
    mode = "blend" if issubclass(material, lit.MeshMaterial) else "solid"
    made = kind(gfx.Geometry(**buffers), material(alpha_mode=mode, render_queue=_QUEUE, **depth, **options))
    if item.kind == "image":
        height, width = empty["grid"].shape[:2]
        made.local.scale, made.local.position = (
            (1 / width, -1 / height, 1),
            (0.5 / width, 1 - 0.5 / height, 0),
        )
    return made


def _refill(made: Any, item: Item) -> None:
    for name, array in item.arrays.items():
        buffer = getattr(made.geometry, name)
        buffer.data[: len(array)] = array
        buffer.update_full()
        if name != "grid" and buffer.draw_range != (0, len(array)):
            buffer.draw_range = 0, len(array)
    if item.kind == "segments":
        made.material.thickness = item.width


class Objects:
    def __init__(self) -> None:
        self._spare: dict[Any, list[Any]] = defaultdict(list)
        self._used: dict[Any, list[Any]] = defaultdict(list)

    def for_item(self, item: Item, is_flat: bool) -> Any:
        key = item.kind, is_flat, *_room(item).values()
        made = self._spare[key].pop(0) if self._spare[key] else _make(item, is_flat)
        self._used[key].append(made)
        _refill(made, item)
        return made

    def end_frame(self) -> None:
        self._spare, self._used = self._used, defaultdict(list)

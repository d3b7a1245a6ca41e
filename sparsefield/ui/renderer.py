"""Layers into pixels, by pygfx. It always renders off screen, so frames can go to any kind of screen."""

from __future__ import annotations

from typing import Any

import numpy as np
import pygfx as gfx
import wgpu

from sparsefield.ui import unlit
from sparsefield.ui.items import Item, Layer
from sparsefield.ui.objects import Objects

# These multiply column vectors. The second turns Taichi's depth, which is 1 when near, into pygfx's.
_CANVAS = np.array([[2, 0, 0, -1], [0, 2, 0, -1], [0, 0, 1, 0.5], [0, 0, 0, 1]], float)
_REVERSED = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, -1, 1], [0, 0, 0, 1]], float)


class _Camera(gfx.Camera):
    def __init__(self) -> None:
        super().__init__()
        self._projection = _CANVAS

    def follow(self, camera: Any, aspect: float) -> None:
        self._projection = _REVERSED @ camera._projection(aspect).T
        self.local.matrix = np.linalg.inv(camera.get_view_matrix().T.astype(float))
        self.flag_update()

    def _update_projection_matrix(self) -> np.ndarray:
        return self._projection


def device() -> Any:
    try:
        return gfx.renderers.wgpu.get_shared().device
    except RuntimeError as error:
        raise RuntimeError(
            "sf.ui found no Vulkan, Metal or Direct3D driver. Mesa has one that runs on the CPU (on Debian, "
            "`mesa-vulkan-drivers`); sf.GUI needs none"
        ) from error


def read(texture: Any, dtype: Any, aspect: str = "all") -> np.ndarray:
    """A texture of four bytes a pixel, as `(height, width, channels)`."""
    width, height, _ = texture.size
    layout = {"offset": 0, "bytes_per_row": 4 * width, "rows_per_image": height}
    data = device().queue.read_texture({"texture": texture, "aspect": aspect}, layout, texture.size)
    return np.frombuffer(data, dtype).reshape(height, width, -1)


def _texture(size: tuple[int, int]) -> Any:
    return gfx.Texture(dim=2, size=(*size, 1), format="rgba8unorm", usage=wgpu.TextureUsage.RENDER_ATTACHMENT)


class Renderer:
    def __init__(self, size: tuple[int, int]) -> None:
        device()
        self.size, self._objects = size, Objects()
        self._gfx = gfx.WgpuRenderer(_texture(size), pixel_ratio=1, ppaa="none", pixel_filter="nearest")
        # pygfx has no public way to blend colours as they are stored; see `unlit`.
        self._gfx._blender.texture_info["color"]["format"] = wgpu.TextureFormat.rgba8unorm
        # A frame ends by being copied to a target. We read it from before that copy, so one pixel will do.
        self._sink = _texture((1, 1))
        self._background = gfx.Background(None, unlit.BackgroundMaterial("black"))
        self._flat, self._camera, self._scene = _Camera(), _Camera(), gfx.Scene()
        self._has_depth = False

    def render(self, background: np.ndarray, layers: list[Layer]) -> np.ndarray:
        """The picture, as rows."""
        self._background.material.set_colors(gfx.Color(*np.clip(background, 0, 1).tolist()))
        self._has_depth = False
        flat = [self._background]
        for layer in layers:
            is_flat = layer.camera is None
            made = [self._objects.for_item(item, is_flat) for item in layer.items if _is_seen(item)]
            if is_flat:
                # An image covers all that is under it.
                flat = made if layer.items[0].kind == "image" else flat + made
            elif made:
                self._draw(flat, self._flat)
                self._camera.follow(layer.camera, self.size[0] / self.size[1])
                self._draw(made, self._camera)
                flat, self._has_depth = [], True
        self._draw(flat, self._flat)
        self._gfx.flush(self._sink)
        self._objects.end_frame()
        return np.asarray(self._gfx.snapshot())

    def _draw(self, objects: list[Any], camera: _Camera) -> None:
        if objects:
            for order, made in enumerate(objects):
                made.render_order = order
            self._scene.add(*objects)
            self._gfx.render(self._scene, camera, flush=False)
            self._scene.clear()

    def depth(self) -> np.ndarray:
        """Of the latest picture, as rows: 1 at the near plane, and 0 at the far one."""
        if not self._has_depth:
            return np.zeros(self.size[::-1], np.float32)
        # pygfx has no public way to its depth texture.
        return 1 - read(self._gfx._blender.get_texture("depth"), np.float32, "depth-only")[..., 0]


def _is_seen(item: Item) -> bool:
    return all(len(array) for array in item.arrays.values())

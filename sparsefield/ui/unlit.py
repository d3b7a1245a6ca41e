"""pygfx's materials for points, lines and the background, without their conversion to linear light.

Taichi blends colours as they are stored. So our target holds plain bytes, and no shader converts.
"""

from __future__ import annotations

import pygfx as gfx
from pygfx.renderers.wgpu import register_wgpu_render_function
from pygfx.renderers.wgpu.shaders.backgroundshader import BackgroundShader
from pygfx.renderers.wgpu.shaders.lineshader import LineSegmentShader
from pygfx.renderers.wgpu.shaders.pointsshader import PointsShader


def _unconverted(kind: type, material: type, shader: type) -> type:
    ours = type(f"Plain{material.__name__}", (material,), {})

    @register_wgpu_render_function(kind, ours)
    class Shader(shader):
        def __init__(self, wobject: gfx.WorldObject) -> None:
            super().__init__(wobject)
            # pygfx shares compiled shaders whose variables are equal.
            self["material_name"] = ours.__name__

        def get_code(self) -> str:
            return str(super().get_code()).replace("srgb2physical(", "(")

    return ours


PointsMaterial = _unconverted(gfx.Points, gfx.PointsMaterial, PointsShader)
SegmentMaterial = _unconverted(gfx.Line, gfx.LineSegmentMaterial, LineSegmentShader)
BackgroundMaterial = _unconverted(gfx.Background, gfx.BackgroundMaterial, BackgroundShader)

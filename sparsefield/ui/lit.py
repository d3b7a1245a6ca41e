"""Two materials for pygfx, which has no lit points, and whose lights add up differently from Taichi's.

A surface shows its colour times the ambient light plus each point light's cosine, all without gamma.
"""

from __future__ import annotations

from typing import Any

import pygfx as gfx
from pygfx.renderers.wgpu import BaseShader, Binding, register_wgpu_render_function

# `lights` holds their count, the ambient light, and then each one's position and colour.
_SHADING = """
{$ include 'pygfx.std.wgsl' $}

fn shaded(colour: vec4f, place: vec3f, normal: vec3f, is_two_sided: bool) -> vec4f {
    var light = load_s_lights(1);
    for (var n = 0; n < i32(load_s_lights(0).x); n++) {
        let cosine = dot(normal, normalize(load_s_lights(2 + 2 * n) - place));
        light += load_s_lights(3 + 2 * n) * select(max(cosine, 0.0), abs(cosine), is_two_sided);
    }
    return vec4f(saturate(colour.rgb * light), saturate(colour.a));
}
"""

_MESH = """
@vertex
fn vs_main(@builtin(vertex_index) corner: u32, @builtin(instance_index) instance: u32) -> Varyings {
    let n = load_s_corners(i32(corner));
    let k = 4 * i32(instance);
    let m = mat4x4f(load_s_columns(k), load_s_columns(k + 1), load_s_columns(k + 2), load_s_columns(k + 3));
    let cofactors = mat3x3f(cross(m[1].xyz, m[2].xyz), cross(m[2].xyz, m[0].xyz), cross(m[0].xyz, m[1].xyz));
    let normal = cofactors * load_s_normals(n) * sign(dot(m[0].xyz, cofactors[0]));
    let place = m * vec4f(load_s_positions(n), 1.0);

    var varyings: Varyings;
    varyings.position = vec4<f32>(u_stdinfo.projection_transform * u_stdinfo.cam_transform * place);
    varyings.place = vec3<f32>(place.xyz / place.w);
    varyings.normal = vec3<f32>(normal / max(length(normal), 1e-30));
    varyings.colour = vec4<f32>(load_s_colors(n));
    return varyings;
}

@fragment
fn fs_main(varyings: Varyings) -> FragmentOutput {
    let normal = varyings.normal / max(length(varyings.normal), 1e-30);
    var out: FragmentOutput;
    out.color = shaded(varyings.colour, varyings.place, normal, load_s_sides(0) == 2);
    return out;
}
"""

# Each sphere is a square that faces the eye and just covers it. A ray through each pixel finds the surface.
_SPHERES = """
fn sight(place: vec3f) -> vec3f {
    return select(normalize(place), vec3f(0.0, 0.0, -1.0), is_orthographic());
}

@vertex
fn vs_main(@builtin(vertex_index) corner: u32) -> Varyings {
    let n = i32(corner / 6u);
    let centre = (u_stdinfo.cam_transform * vec4f(load_s_positions(n), 1.0)).xyz;
    let radius = max(load_s_sizes(n), 0.0);
    let spread = inverseSqrt(max(1.0 - radius * radius / dot(centre, centre), 1e-4));
    let across = normalize(cross(sight(centre), vec3f(0.0, 1.0, 0.0)));
    var signs = array(vec2f(-1, -1), vec2f(1, -1), vec2f(1, 1), vec2f(-1, -1), vec2f(1, 1), vec2f(-1, 1));
    let reach = signs[corner % 6u] * radius * select(spread, 1.0, is_orthographic());
    let offset = across * reach.x + cross(across, sight(centre)) * reach.y;

    var varyings: Varyings;
    varyings.position = vec4<f32>(u_stdinfo.projection_transform * vec4f(centre + offset, 1.0));
    varyings.sphere = vec4<f32>(centre, radius);
    varyings.offset = vec3<f32>(offset);
    varyings.colour = vec4<f32>(load_s_colors(n));
    return varyings;
}

@fragment
fn fs_main(varyings: Varyings) -> FragmentOutput {
    let ray = sight(varyings.sphere.xyz + varyings.offset);
    let nearest = varyings.offset - ray * dot(varyings.offset, ray);
    let inside = varyings.sphere.w * varyings.sphere.w - dot(nearest, nearest);
    if (inside <= 0.0) { discard; }
    let outward = nearest - ray * sqrt(inside);
    let surface = vec4f(varyings.sphere.xyz + outward, 1.0);
    let projected = u_stdinfo.projection_transform * surface;
    let normal = normalize((u_stdinfo.cam_transform_inv * vec4f(outward, 0.0)).xyz);

    var out: FragmentOutput;
    out.color = shaded(varyings.colour, (u_stdinfo.cam_transform_inv * surface).xyz, normal, false);
    out.depth = projected.z / projected.w;
    return out;
}
"""


class MeshMaterial(gfx.Material):
    code, topology = _MESH, "triangle-list"
    buffers: tuple[str, ...] = ("corners", "positions", "normals", "colors", "columns", "sides", "lights")

    def counts(self, geometry: Any) -> tuple[int, int]:
        """Of vertices and of instances."""
        return geometry.corners.draw_range[1], geometry.columns.draw_range[1] // 4


class WireframeMaterial(MeshMaterial):
    topology = "line-list"


class SphereMaterial(MeshMaterial):
    code, buffers = _SPHERES, ("positions", "colors", "sizes", "lights")

    def counts(self, geometry: Any) -> tuple[int, int]:
        return 6 * geometry.positions.draw_range[1], 1


@register_wgpu_render_function(gfx.WorldObject, MeshMaterial)
class _Shader(BaseShader):
    type = "render"

    def __init__(self, wobject: Any) -> None:
        super().__init__(wobject)
        self._code = _SHADING + wobject.material.code
        # pygfx shares compiled shaders whose variables are equal.
        self["material_name"] = type(wobject.material).__name__

    def get_bindings(self, wobject: Any, shared: Any, scene: Any) -> dict[int, Any]:
        uniforms = {"stdinfo": shared, "wobject": wobject, "material": wobject.material}
        bindings = [
            Binding(f"u_{name}", "buffer/uniform", of.uniform_buffer) for name, of in uniforms.items()
        ]
        bindings += [
            Binding(f"s_{name}", "buffer/read_only_storage", getattr(wobject.geometry, name))
            for name in wobject.material.buffers
        ]
        self.define_bindings(0, dict(enumerate(bindings)))
        return {0: dict(enumerate(bindings))}

    def get_pipeline_info(self, wobject: Any, shared: Any) -> dict[str, str]:
        return {"primitive_topology": wobject.material.topology, "cull_mode": "none"}

    def get_render_info(self, wobject: Any, shared: Any) -> dict[str, Any]:
        return {"indices": wobject.material.counts(wobject.geometry)}

    def get_code(self) -> str:
        return str(self._code)

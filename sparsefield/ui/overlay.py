"""Dear ImGui's state for one window: it takes the window's events, and draws over its frames."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import wgpu
from imgui_bundle import imgui
from wgpu.utils.imgui import ImguiWgpuBackend

from sparsefield.gui.events import MOVE, WHEEL, Event, EventType
from sparsefield.ui.renderer import device, read

_FORMAT = "rgba8unorm"
_BUTTONS = {"LMB": 0, "RMB": 1, "MMB": 2}
_KEYS = {
    "Control": "mod_ctrl", "Shift": "mod_shift", "Alt": "mod_alt", "Return": "enter", "Escape": "escape",
    "BackSpace": "backspace", "Delete": "delete", "Tab": "tab", "Left": "left_arrow", "Right": "right_arrow",
}  # fmt: skip


class Overlay:
    def __init__(self) -> None:
        self._context = imgui.create_context()
        imgui.set_current_context(self._context)
        self._backend = ImguiWgpuBackend(device(), _FORMAT)
        self._io, self._started_at = self._backend.io, time.perf_counter()
        self._texture: Any = None
        self._is_started = False
        self.open_panels = 0

    def start(self, size: tuple[int, int]) -> Any:
        """The library, ready to take this frame's widgets."""
        imgui.set_current_context(self._context)
        if not self._is_started:
            now = time.perf_counter()
            self._io.display_size, self._io.delta_time = size, max(now - self._started_at, 1e-6)
            imgui.new_frame()
            self._is_started, self._started_at = True, now
        return imgui

    def takes(self, event: Event, size: tuple[int, int]) -> bool:
        """Pass an event on, and tell whether it was meant for a widget."""
        imgui.set_current_context(self._context)
        is_down = event.type == EventType.PRESS
        if event.key in (MOVE, WHEEL, *_BUTTONS):
            self._io.add_mouse_pos_event(event.pos[0] * size[0], (1 - event.pos[1]) * size[1] - 1)
            if event.key == WHEEL:
                self._io.add_mouse_wheel_event(event.delta[0] / 120, event.delta[1] / 120)
            elif event.key != MOVE:
                self._io.add_mouse_button_event(_BUTTONS[event.key], is_down)
            return bool(self._io.want_capture_mouse)
        if event.key in _KEYS:
            self._io.add_key_event(getattr(imgui.Key, _KEYS[event.key]), is_down)
        elif is_down and len(event.key) == 1:
            self._io.add_input_characters_utf8(event.key)
        return bool(self._io.want_text_input)

    def finish(self, size: tuple[int, int]) -> None:
        """End the frame. One with no widgets still uses up its events."""
        self.start(size)
        while self.open_panels:
            self.open_panels -= 1
            imgui.end()
        imgui.render()
        self._is_started = False

    def over(self, rows: np.ndarray) -> np.ndarray:
        """A picture with this frame's widgets on it."""
        height, width = rows.shape[:2]
        self.finish((width, height))
        if not imgui.get_draw_data().total_vtx_count:
            return rows
        gpu, size = device(), (width, height, 1)
        if self._texture is None or self._texture.size != size:
            usage = (
                wgpu.TextureUsage.RENDER_ATTACHMENT | wgpu.TextureUsage.COPY_SRC | wgpu.TextureUsage.COPY_DST
            )
            self._texture = gpu.create_texture(size=size, format=_FORMAT, usage=usage)
        gpu.queue.write_texture({"texture": self._texture}, rows, {"bytes_per_row": 4 * width}, size)
        encoder = gpu.create_command_encoder()
        target = {"view": self._texture.create_view(), "load_op": "load", "store_op": "store"}
        drawing = encoder.begin_render_pass(color_attachments=[target])
        self._backend.render(imgui.get_draw_data(), drawing)
        drawing.end()
        gpu.queue.submit([encoder.finish()])
        return read(self._texture, np.uint8)

"""`Window`: 2-D and 3-D pictures and widgets, rendered by pygfx and Dear ImGui."""

from sparsefield.ui.camera import Camera, ProjectionMode, make_camera
from sparsefield.ui.canvas import Canvas
from sparsefield.ui.scene import Scene
from sparsefield.ui.widgets import Gui
from sparsefield.ui.window import Window

SHIFT, ALT, CTRL, CAPSLOCK = "Shift", "Alt", "Control", "CapsLock"
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "
UP, DOWN, LEFT, RIGHT = "Up", "Down", "Left", "Right"
LMB, MMB, RMB = "LMB", "MMB", "RMB"
PRESS, RELEASE = "Press", "Release"

__all__ = [
    "ALT", "BACKSPACE", "CAPSLOCK", "CTRL", "DOWN", "ESCAPE", "LEFT", "LMB", "MMB", "PRESS", "RELEASE",
    "RETURN", "RIGHT", "RMB", "SHIFT", "SPACE", "TAB", "UP",
    "Camera", "Canvas", "Gui", "ProjectionMode", "Scene", "Window", "make_camera",
]  # fmt: skip

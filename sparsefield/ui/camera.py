"""Where a scene is seen from."""

from __future__ import annotations

import math
import time
from enum import Enum
from typing import Any

import numpy as np

from sparsefield.values.matrix import Vector

# The camera stops short of looking along its up direction, where left and right are undefined.
_STEEPEST = 0.99 * math.pi / 2


class ProjectionMode(Enum):
    """For `Camera.projection_mode`."""

    Perspective = 0
    Orthogonal = 1


def _array(vector: Any) -> np.ndarray:
    return np.array([vector[k] for k in range(3)], float)


class Camera:
    """It starts at the origin, looking along +z with +y up, and a field of view of 45 degrees."""

    def __init__(self) -> None:
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)
        self._mode, self._fov, self._near, self._far = ProjectionMode.Perspective, 45.0, 0.1, 1000.0
        self._left, self._right, self._top, self._bottom = -1.0, 1.0, -1.0, 1.0
        self._dragged_from: tuple[float, float] | None = None
        self._tracked_at: float | None = None

    def position(self, x: float, y: float, z: float) -> None:
        """Set `curr_position`."""
        self.curr_position = Vector([float(x), float(y), float(z)])

    def lookat(self, x: float, y: float, z: float) -> None:
        """Set `curr_lookat`, the point in the middle of the picture."""
        self.curr_lookat = Vector([float(x), float(y), float(z)])

    def up(self, x: float, y: float, z: float) -> None:
        """Set `curr_up`, the direction that is up in the picture."""
        self.curr_up = Vector([float(x), float(y), float(z)])

    def projection_mode(self, mode: ProjectionMode) -> None:
        """Choose between perspective and a parallel projection."""
        self._mode = ProjectionMode(mode)

    def fov(self, fov: float) -> None:
        """The angle from the bottom of the picture to its top, in degrees."""
        if not 0 < fov < 180:
            raise ValueError(f"fov must be between 0 and 180 degrees, not {fov}")
        self._fov = float(fov)

    def left(self, left: float) -> None:
        """The left edge of a parallel projection."""
        self._left = float(left)

    def right(self, right: float) -> None:
        """The right edge of a parallel projection."""
        self._right = float(right)

    def top(self, top: float) -> None:
        """As in Taichi, the *lower* edge of a parallel projection: -1 at first."""
        self._top = float(top)

    def bottom(self, bottom: float) -> None:
        """As in Taichi, the *upper* edge of a parallel projection: 1 at first."""
        self._bottom = float(bottom)

    def z_near(self, z_near: float) -> None:
        """Nothing nearer than this is drawn."""
        self._near = float(z_near)

    def z_far(self, z_far: float) -> None:
        """Nothing further than this is drawn."""
        self._far = float(z_far)

    def _axes(self) -> np.ndarray:
        """The directions right, up and backwards."""
        back = _array(self.curr_position) - _array(self.curr_lookat)
        right = np.cross(_array(self.curr_up), back)
        if not np.linalg.norm(right) > 0:
            raise ValueError(
                f"the camera at {self.curr_position} cannot look at {self.curr_lookat} with {self.curr_up} "
                "as up: the line of sight must have a length, and must not be along the up direction"
            )
        axes = np.array([right, np.cross(back, right), back])
        return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))

    def get_view_matrix(self) -> np.ndarray:
        """From the world to the camera. It multiplies row vectors: `point @ view`."""
        view = np.eye(4)
        view[:3, :3] = self._axes().T
        view[3, :3] = -_array(self.curr_position) @ view[:3, :3]
        return view.astype(np.float32)

    def get_projection_matrix(self, aspect: float) -> np.ndarray:
        """It multiplies row vectors, and gives depth from 1 at `z_near` to 0 at `z_far`."""
        return self._projection(aspect).astype(np.float32)

    def _projection(self, aspect: float) -> np.ndarray:
        near, far, matrix = self._near, self._far, np.zeros((4, 4))
        width, height = self._right - self._left, self._bottom - self._top
        is_perspective = self._mode is ProjectionMode.Perspective
        if not (near < far and (near > 0 if is_perspective else width and height)):
            raise ValueError("the camera sees nothing: it needs 0 < z_near < z_far, and edges that differ")
        if is_perspective:
            zoom = 1 / math.tan(math.radians(self._fov) / 2)
            matrix[0, 0], matrix[1, 1], matrix[2, 3] = zoom / aspect, zoom, -1
            matrix[2:, 2] = near / (far - near), far * near / (far - near)
        else:
            matrix[0, 0], matrix[1, 1], matrix[2, 2] = 2 / width, 2 / height, 1 / (far - near)
            middle = (self._left + self._right) / width, (self._top + self._bottom) / height
            matrix[3] = -middle[0], -middle[1], far / (far - near), 1
        return matrix

    def track_user_inputs(
        self,
        window: Any,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """Move with W, A, S, D, and E and Q for up and down. Turn with the mouse while `hold_key` is down.

        `movement_speed` is the distance in a sixtieth of a second; the others are radians for each window.
        """
        now, before = time.perf_counter(), self._tracked_at
        self._tracked_at = now
        step = 0.0 if before is None else movement_speed * 60 * min(now - before, 0.25)
        right, _, back = self._axes()
        up = _array(self.curr_up) / np.linalg.norm(_array(self.curr_up))
        ways = {"w": -back, "s": back, "a": -right, "d": right, "e": up, "q": -up}
        shift = step * sum((way for key, way in ways.items() if window.is_pressed(key)), np.zeros(3))
        eye, sight = _array(self.curr_position), _array(self.curr_lookat) - _array(self.curr_position)

        cursor, start = window.get_cursor_pos(), self._dragged_from
        self._dragged_from = cursor if hold_key is None or window.is_pressed(hold_key) else None
        if start and self._dragged_from and cursor != start:
            yaw = (cursor[0] - start[0]) * yaw_speed
            pitch = math.asin(np.clip(-back @ up, -1, 1)) + (cursor[1] - start[1]) * pitch_speed
            pitch = min(_STEEPEST, max(-_STEEPEST, pitch))
            level = math.cos(yaw) * np.cross(up, right) + math.sin(yaw) * right
            sight = np.linalg.norm(sight) * (math.cos(pitch) * level + math.sin(pitch) * up)
        self.position(*(eye + shift))
        self.lookat(*(eye + shift + sight))


def make_camera() -> Camera:
    """An older spelling of `Camera()`."""
    return Camera()

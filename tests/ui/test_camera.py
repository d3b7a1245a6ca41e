from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


def test_the_matrices_are_taichis():
    camera = sf.ui.make_camera()
    assert_allclose(camera.get_view_matrix(), np.diag([-1, 1, -1, 1]))
    perspective = [[1.20711, 0, 0, 0], [0, 2.41421, 0, 0], [0, 0, 0.0001, -1], [0, 0, 0.10001, 0]]
    assert_allclose(camera.get_projection_matrix(2), perspective, atol=1e-5)
    camera.position(0, 0.5, 3), camera.lookat(0, 0, 0)
    assert_allclose(
        camera.get_view_matrix()[1:, 1:3], [[0.98639, 0.1644], [-0.1644, 0.98639], [0, -3.04138]], atol=1e-5
    )
    camera.projection_mode(sf.ui.ProjectionMode.Orthogonal)
    camera.left(-2), camera.right(2), camera.top(1), camera.bottom(-1)
    parallel = [[0.5, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0.001, 0], [0, 0, 1.0001, 1]]
    assert_allclose(camera.get_projection_matrix(2), parallel, atol=1e-5)


def test_keys_move_it_and_a_drag_turns_it(monkeypatch):
    monkeypatch.setattr(
        "sparsefield.ui.camera.time", SimpleNamespace(perf_counter=iter(np.arange(9) / 60).__next__)
    )
    camera = sf.ui.Camera()
    camera.lookat(0, 0, -1)

    def track(keys, cursor):
        window = SimpleNamespace(is_pressed=keys.__contains__, get_cursor_pos=lambda: cursor)
        camera.track_user_inputs(window, 0.5, np.pi, np.pi, hold_key="RMB")
        return camera.curr_position.to_list(), (camera.curr_lookat - camera.curr_position).to_list()

    track([], (0, 0))
    assert_allclose(track(["w", "d", "e"], (0.3, 0)), [(0.5, 0.5, -0.5), (0, 0, -1)], atol=1e-6)
    track(["RMB"], (0.25, 0))
    assert_allclose(track(["RMB"], (0.75, 0))[1], (1, 0, 0), atol=1e-6)
    assert 0.99 < track(["RMB"], (0.75, 0.9))[1][1] < 1


def test_a_camera_with_no_direction_is_refused():
    camera = sf.ui.Camera()
    camera.lookat(0, 5, 0)
    with pytest.raises(ValueError, match="along the up direction"):
        sf.ui.Scene().set_camera(camera)

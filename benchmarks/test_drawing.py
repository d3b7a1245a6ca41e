"""Frames of a `GUI` with no window: cleared, drawn, and read back."""

import numpy as np
import pytest

SIDE = 1024
pytestmark = pytest.mark.libraries("sparsefield", "passes-off", "taichi")


def drawn(sf, measure, case, size, draw):
    gui = sf.GUI("drawing", SIDE, show_gui=False)

    def frame():
        gui.clear()
        draw(gui)
        return gui.get_image()

    return measure(f"drawing: {case}", frame, size=size)


def test_circles(sf, measure, scale):
    points = np.random.default_rng(0).uniform(0.25, 0.75, (200_000 * scale, 2)).astype(np.float32)
    image = drawn(sf, measure, "circles", f"{len(points):,}", lambda gui: gui.circles(points, 1.5, 0xFF0000))
    assert image[300:700, 300:700, 0].mean() > 0.9 and not image[:200, :, :3].any()


def test_lines(sf, measure, scale):
    starts = np.random.default_rng(0).uniform(0.1, 0.9, (20_000 * scale, 2)).astype(np.float32)
    image = drawn(sf, measure, "lines", f"{len(starts):,}", lambda gui: gui.lines(starts, starts + 0.02))
    assert image[200:800, 200:800, 1].mean() > 0.3 and not image[:90, :, :3].any()


def test_image(sf, measure):
    colours = np.random.default_rng(0).random((SIDE, SIDE, 3), np.float32)
    field = sf.Vector.field(3, sf.f32, (SIDE, SIDE))
    field.from_numpy(colours)
    image = drawn(sf, measure, "image", f"{SIDE}²", lambda gui: gui.set_image(field))
    np.testing.assert_array_equal(image[..., :3], colours)

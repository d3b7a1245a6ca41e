import numpy as np
import pytest
from displays import require_driver, run_on_virtual_screen
from numpy.testing import assert_allclose
from PIL import Image

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
RED, GREEN, BLUE, BLACK = (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0)
SQUARE = np.array([(-0.5, -0.5, 0), (0.5, -0.5, 0), (0.5, 0.5, 0), (-0.5, 0.5, 0)])
FACES = np.array([0, 1, 2, 0, 2, 3])


@pytest.fixture(scope="module")
def shared_window():
    require_driver()
    return sf.ui.Window("test", (160, 100), show_window=False)


@pytest.fixture
def window(shared_window):
    shared_window.show()
    shared_window.get_canvas().set_background_color(BLACK)
    return shared_window


def lit_scene(ambient=1.0):
    """The plane z = 0 is seen at 50 pixels a unit, with its origin at (80, 50)."""
    scene, camera = sf.ui.Scene(), sf.ui.Camera()
    camera.position(0, 0, 1), camera.lookat(0, 0, 0), camera.fov(90)
    scene.set_camera(camera)
    scene.ambient_light((ambient,) * 3)
    return scene


def seen(window, scene=None):
    if scene:
        window.get_canvas().scene(scene)
    return window.get_image_buffer_as_numpy()[..., :3]


def assert_colours(image, expected):
    assert_allclose([image[at] for at in expected], list(expected.values()), atol=0.02)


def test_flat_shapes_lie_in_the_order_they_were_drawn(window, tmp_path):
    canvas, centre = window.get_canvas(), sf.Vector.field(2, float, 1)
    canvas.set_background_color((0.2, 0.4, 0.6))
    centre[0] = 0.25, 0.5
    canvas.circles(centre, 0.2, RED)
    centre[0] = 0.75, 0.5
    canvas.lines([(0, 0.5), (1, 0.5)], 0.1, color=GREEN)
    canvas.circles(centre, 0.5, per_vertex_color=[BLUE], per_vertex_radius=[0.1])
    canvas.triangles([(0, 1), (0, 0.8), (1, 1)], per_vertex_color=[BLACK, BLACK, (1, 1, 1)])
    image, background = seen(window), (0.2, 0.4, 0.6)
    assert_colours(image, {(40, 53): GREEN, (40, 57): RED, (57, 57): RED, (61, 57): background})
    assert_colours(image, {(120, 50): BLUE, (120, 62): background, (80, 97): (0.5, 0.5, 0.5)})
    window.save_image(tmp_path / "a.png")
    assert_allclose(np.asarray(Image.open(tmp_path / "a.png"))[::-1].swapaxes(0, 1) / 255, image, atol=1e-6)


def test_each_frame_shows_its_own_shapes_whatever_their_number(window):
    for count in (3, 1, 0, 70, 2):
        window.get_canvas().circles(
            np.c_[(np.arange(count) * 2 + 1.5) / 160, np.full(count, 0.505)], 0.007, RED
        )
        assert np.count_nonzero(seen(window)[:, 50, 0]) == count


def test_images_contours_and_arrows(window):
    canvas, image = (
        window.get_canvas(),
        np.random.default_rng(0).integers(256, size=(160, 100, 3), dtype=np.uint8),
    )
    canvas.set_image(image)
    assert_allclose(seen(window), image / 255, atol=1.1 / 255)
    canvas.contour(np.array([[3.0, 3.0], [3.0, 5.0]]), "gray", normalize=True)
    arrows = np.zeros((3, 3, 2))
    arrows[1, 1] = -7, 0
    canvas.vector_field(arrows, 1, 0.25, 0.04, RED)
    assert_colours(seen(window), {(9, 9): BLACK, (150, 90): (1, 1, 1), (60, 50): RED, (30, 50): BLACK})


def test_a_sphere_has_its_true_outline_depth_and_shading(window):
    scene = lit_scene(0.2)
    scene.point_light((0, 1e4, 0), (0.8, 0, 0))
    scene.particles([(9, 9, 0), (0, 0, 0), (1, 0, 0)], 0.6, (1, 1, 0.5), index_offset=1, index_count=1)
    image, depth = seen(window, scene), sf.field(float, (160, 100))
    assert np.count_nonzero(image[..., 1]) == pytest.approx(np.pi * 37.5**2, rel=0.01)
    assert_colours(image, {(80, 30): (0.2, 0.2, 0.1), (80, 75): (0.2 + 0.8 * 0.38, 0.2, 0.1)})
    window.get_depth_buffer(depth)
    assert depth[80, 50] == pytest.approx(0.1 / 0.4, abs=1e-3) and depth[0, 0] == 0


def test_meshes_hide_what_is_behind_them_and_are_lit_from_their_front(window):
    for faces, two_sided, level in ((FACES, False, 1), (FACES[::-1], False, 0), (FACES[::-1], True, 1)):
        scene = lit_scene(0)
        scene.point_light((0, 0, 1e3), (1, 1, 1))
        scene.mesh(SQUARE, faces, color=RED, two_sided=two_sided)
        scene.lines([(-3, 0, -0.1), (3, 0, -0.1)], 4, color=GREEN)
        assert_colours(seen(window, scene), {(80, 50): (level, 0, 0), (110, 50): GREEN, (110, 54): BLACK})


def test_instances_ranges_and_wireframes(window):
    scene, moves = lit_scene(), np.tile(np.eye(4), (3, 1, 1))
    moves[:, 0, 3] = -1, 0, 1
    scene.mesh_instance(SQUARE, FACES, color=BLUE, transforms=moves, instance_offset=1, index_count=3)
    assert_colours(seen(window, scene), {(45, 40): BLACK, (95, 40): BLUE, (145, 40): BLUE, (65, 60): BLACK})
    scene.mesh(SQUARE[FACES], color=RED, vertex_offset=3, show_wireframe=True)
    image = seen(window, scene)[..., 0]
    assert image[53:57, 50].max() == 1 and not image[60:70, 50].any() and not image[103:107, 50].any()


def test_bad_input_is_named(window):
    for call, error, words in [
        (lambda: sf.ui.Scene().mesh(SQUARE, [0, 1, 4]), IndexError, "4 vertices"),
        (lambda: sf.ui.Scene().mesh(SQUARE, FACES * 1.0), TypeError, "integers"),
        (lambda: sf.ui.Scene().particles(SQUARE, 1, per_vertex_color=[RED]), ValueError, "1 entries for 4"),
        (lambda: sf.ui.Scene().particles(SQUARE[:, :2], 1), ValueError, r"\(n, 3\)"),
        (lambda: window.get_canvas().circles(SQUARE, 1, 0xFF0000), ValueError, "red, green and blue"),
        (window.GUI.end, RuntimeError, "begin"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_widgets_are_drawn_and_keep_their_values(window):
    for _ in range(3):
        window.show()
        with window.get_gui().sub_window("panel", 0, 0, 0.5, 0.9) as panel:
            panel.text("100%s", RED)
            values = [
                panel.slider_float("", 0.1, 0, 1),
                panel.slider_int("i", 3, 0, 9),
                panel.checkbox("c", True),
            ]
            values += [panel.color_edit_3("k", (0.1, 0.2, 0.3)), panel.button("b")]
    assert values == [0.1, 3, True, (0.1, 0.2, 0.3), False]
    image = seen(window)
    assert ((image[:80, :, 0] > 0.8) & (image[:80, :, 1] < 0.2)).any() and not image[82:].any()


def test_a_real_window_shows_frames_and_shares_events_with_its_widgets(tmp_path):
    require_driver()
    script = """
        window, value, taken = sf.ui.Window("scene", (300, 200), vsync=True), 0.0, []
        number = place("scene", 0, 0)

        def frame():
            global value
            window.get_canvas().circles([(0.9, 0.1)], 0.05, (1, 0, 0))
            with window.get_gui().sub_window("panel", 0, 0, 0.6, 0.4) as panel:
                value = panel.slider_float("value", value, 0, 1)
            window.show()
            taken.extend(event.key for event in window.get_events(sf.ui.PRESS))

        until(lambda: frame() or on_screen(270, 180) == (255, 0, 0))
        send("mousemove", 100, 36)
        until(lambda: frame() or window.get_cursor_pos()[0] == 1 / 3)
        frame(), frame()
        send("mousedown", 1)
        until(lambda: frame() or value > 0.5)
        assert not window.is_pressed(sf.ui.LMB)
        send("mouseup", 1, "mousemove", 240, 149)
        until(lambda: frame() or window.get_cursor_pos() == (0.8, 0.25))
        frame(), frame(), frame()
        send("click", 3, "keydown", "w")
        until(lambda: frame() or "w" in taken)
        frame()
        assert taken == [sf.ui.RMB, "w"] and window.is_pressed("w")
        assert window.get_event(sf.ui.RELEASE) and window.event.key == sf.ui.RMB
        send("windowsize", number, 400, 300)
        until(lambda: frame() or on_screen(360, 270) == (255, 0, 0))
        assert window.get_window_shape() == (400, 300)
        window.destroy()
        assert not window.running
    """
    run_on_virtual_screen(script, tmp_path)


@pytest.mark.parametrize("kind", ["mesh", "particles"])
def test_a_vertex_alpha_shows_what_is_behind(window, kind):
    scene, veil = lit_scene(), np.array([(1, 0, 0, 0.25)] * 4)
    window.get_canvas().set_background_color((0, 0.4, 0))
    scene.mesh(SQUARE - (0.6, 0, 0.5), FACES, color=BLUE)
    if kind == "mesh":
        scene.mesh(SQUARE, FACES, per_vertex_color=veil)
    else:
        scene.particles(np.zeros((1, 3)), 0.4, per_vertex_color=veil)
    assert_colours(seen(window, scene), {(70, 50): (0.25, 0, 0.75), (90, 50): (0.25, 0.3, 0)})
    assert window.get_image_buffer_as_numpy()[..., 3].min() == 1

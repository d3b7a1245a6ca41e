import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf

SIZE = (100, 37)
PIXELS = np.stack(np.indices(SIZE), -1).astype(float)


@pytest.fixture
def gui():
    return sf.GUI("test", SIZE, show_gui=False)


def seen(gui):
    return gui.get_image()[..., :3].copy()


def circle_cover(a, radius):
    return np.clip(radius - np.linalg.norm(PIXELS - a * SIZE, axis=-1), 0, 1)


def line_cover(a, b, radius):
    offset, along = PIXELS + 0.5 - a * SIZE, (b - a) * SIZE
    t = np.clip(offset @ along / max(along @ along, 1e-30), 0, 1)
    return np.clip(radius - np.linalg.norm(offset - t[..., None] * along, axis=-1), 0, 1)


def triangle_cover(a, b, c):
    sides = [
        (PIXELS + 0.5 - p * SIZE) @ ((q - p) * SIZE)[::-1].dot(np.diag([1, -1]))
        for p, q in ((a, b), (b, c), (c, a))
    ]
    return 1.0 * (np.ptp(np.sign(sides), axis=0) == 0)


def layered(covers, colours):
    image = np.zeros((*SIZE, 3))
    for cover, colour in zip(covers, colours, strict=True):
        image += cover[..., None] * (sf.hex_to_rgb(colour) - image)
    return image


@pytest.mark.parametrize("shape", ["circle", "line", "triangle"])
def test_shapes_cover_what_their_definitions_say_and_in_order(gui, shape):
    rng = np.random.default_rng(1)
    (a, b, c), radii, colours = (
        rng.uniform(-0.3, 1.3, (3, 60, 2)),
        rng.uniform(0, 7, 60),
        rng.integers(1 << 24, size=60),
    )
    if shape == "line":
        b[0], b[1, 0], b[2, 1] = a[0], a[1, 0], a[2, 1]
    cover, arguments = {
        "circle": (circle_cover, {"pos": a, "radius": radii}),
        "line": (line_cover, {"begin": a, "end": b, "radius": radii}),
        "triangle": (triangle_cover, {"a": a, "b": b, "c": c}),
    }[shape]
    getattr(gui, shape + "s")(**arguments, color=colours)
    together = seen(gui)
    assert_allclose(together, layered(map(cover, *arguments.values()), colours), atol=1e-4)
    gui.clear()
    for n, colour in enumerate(colours):
        getattr(gui, shape)(**{name: value[n] for name, value in arguments.items()}, color=colour)
    assert_array_equal(seen(gui), together)


def test_the_edges_have_the_values_that_taichi_gives():
    gui = sf.GUI(res=(12, 10), show_gui=False)
    gui.circle((0.5, 0.5), radius=2.5)
    assert_allclose(gui.get_image()[4:9, 7, 0], [0, 0.264, 0.5, 0.264, 0], atol=1e-3)
    gui.clear()
    gui.line((2 / 12, 0.5), (9 / 12, 0.5), radius=1.3)
    assert_allclose(gui.get_image()[:3, 4:6, 0].T, [[0, 0.593, 0.8]] * 2, atol=1e-3)


def test_single_shapes_batches_images_and_clearing_keep_their_order(gui):
    middle = np.array([[0.5, 0.5]])
    steps = [
        (lambda: gui.circle(middle[0], 0xFF0000, 5), (1, 0, 0)),
        (lambda: gui.circles(middle, 5, 0x00FF00), (0, 1, 0)),
        (lambda: gui.set_image(np.full(SIZE, 0.5)), (0.5,) * 3),
        (lambda: gui.clear(0x0000FF), (0, 0, 1)),
        (gui.show, (0, 0, 0)),
    ]
    for first, _ in steps:
        for second, colour in steps:
            first(), second()
            assert_array_equal(seen(gui)[50, 18], colour)


def test_triangles_that_share_an_edge_leave_no_gap():
    gui = sf.GUI(res=16, show_gui=False)
    gui.triangle((0, 0), (1, 0), (1, 1))
    gui.triangle((0, 0), (0, 1), (1, 1))
    assert gui.get_image().min() == 1


def test_a_simulation_that_blew_up_still_draws_its_finite_points(gui):
    wild = np.array([[np.nan, 0.5], [0.5, np.nan], [np.inf, 0.5], [0.5, -np.inf], [1e30, 1e30], [0.5, 0.5]])
    gui.circles(wild, 3)
    gui.lines(wild[:-1], np.full((5, 2), 0.2))
    gui.triangles(wild[:-1], np.zeros((5, 2)), np.ones((5, 2)))
    gui.circles(np.full((2, 2), 0.1), [np.nan, -4])
    gui.circles([])
    assert_allclose(seen(gui)[..., 0], circle_cover(wild[-1], 3), atol=1e-5)
    gui.line((-1e6, 0.5), (1e6, 0.5), 2)
    assert seen(gui)[:, 18].min() == 1


def test_palettes_and_fields_of_points(gui):
    points, kinds = sf.Vector.field(2, float, 2), sf.field(int, 2)
    points.from_numpy(np.array([[0.2, 0.5], [0.8, 0.5]]))
    kinds[0] = 1
    gui.circles(points, 4, palette=[0xFF0000, 0x0000FF], palette_indices=kinds)
    assert_array_equal(seen(gui)[[20, 80], 18], [(0, 0, 1), (1, 0, 0)])


@pytest.mark.parametrize(
    "channels, order", [((), [0, 0, 0]), ((2,), [0, 1]), ((3,), [0, 1, 2]), ((4,), [0, 1, 2, 3])]
)
@pytest.mark.parametrize("dtype, white", [(np.float32, 1), (np.uint8, 255), (np.uint16, 65535)])
def test_images_of_each_kind(gui, channels, order, dtype, white):
    image = (np.random.default_rng(0).random(SIZE + channels) * white).astype(dtype)
    field = sf.Vector.field(channels[0], dtype, SIZE) if channels else sf.field(dtype, SIZE)
    field.from_numpy(image)
    for source in (image, np.asfortranarray(image), field):
        gui.clear(0xFFFFFF)
        gui.set_image(source)
        assert_allclose(
            gui.get_image()[..., : len(order)], np.atleast_3d(image)[..., order] / white, atol=1e-6
        )
        assert len(order) > 2 or not seen(gui)[..., 2].any()


def test_an_image_that_was_read_is_not_the_frame(gui):
    gui.clear(0xFFFFFF)
    image = gui.get_image()
    gui.show()
    gui.circle((0.5, 0.5), 0xFF0000, 9)
    assert image.min() == 1
    image[:] = 7
    assert seen(gui).max() == 1


def test_arrows_rectangles_and_lattices_are_made_of_lines_and_discs(gui):
    def drawn(draw):
        gui.clear()
        draw()
        return seen(gui)

    barb = 0.1 / 2**0.5
    starts, ends = (
        [(0.1, 0.4), (0.6, 0.4), (0.6, 0.4)],
        [(0.6, 0.4), (0.6 - barb, 0.4 + barb), (0.6 - barb, 0.4 - barb)],
    )
    box = np.array([(0.1, 0.9), (0.5, 0.9), (0.5, 0.2), (0.1, 0.2)])
    for ours, plain in [
        (lambda: gui.arrow((0.1, 0.4), (0.5, 0)), lambda: gui.lines(starts, ends)),
        (lambda: gui.arrows([(0.1, 0.4)], [(0.5, 0)]), lambda: gui.lines(starts, ends)),
        (lambda: gui.rect(box[0], box[2]), lambda: gui.lines(box, np.roll(box, -1, 0))),
        (lambda: gui.point_field([[2], [5]]), lambda: gui.circles([(0.25, 0.5), (0.75, 0.5)], [2, 5])),
        (lambda: gui.arrow_field([[(0.3, 0.1)]]), lambda: gui.arrow((0.5, 0.5), (0.3, 0.1))),
        (lambda: gui.vector_field(np.full((2, 2, 2), (3, 4))), lambda: gui.arrow((0, 0), (0.06, 0.08))),
    ]:
        assert drawn(plain).any()
        assert_allclose(drawn(ours), drawn(plain), atol=1e-4)


def test_a_contour_interpolates_before_it_colours(gui):
    plasma = pytest.importorskip("matplotlib").colormaps["plasma"]
    gui.contour(np.array([[2.0, 2.0], [6.0, 6.0]]), normalize=True)
    assert_allclose(gui.get_image()[:, 5], plasma(np.linspace(0, 1, SIZE[0])), atol=0.01)


def test_text_hangs_from_its_corner_and_is_cut_at_the_edges(gui):
    gui.text("Hg", (0.3, 0.9), 20, 0x00FF00)
    whole = seen(gui)
    x, y = np.nonzero(whole[..., 1])
    assert 30 <= x.min() < 34 and 26 < y.max() < 34 and not whole[..., 0].any()
    gui.clear()
    gui.text("Hg", (-0.1, 0.9 - 20 / 37), 20, 0x00FF00)
    for far in ((-3, 0.5), (3, 0.5), (0.5, -3), (0.5, 3), (np.nan, 0)):
        gui.text("Hg", far)
    assert_array_equal(seen(gui)[:60, :17], whole[40:, 20:])


def test_accents_greek_and_symbols_are_drawn_as_themselves(gui):
    pictures = set()
    for letter in (letters := "\U000f0000éüµ²×ρΔж→"):
        gui.clear()
        gui.text(letter, (0.3, 0.9), 20)
        pictures.add(seen(gui).tobytes())
    assert len(pictures) == len(letters)


def test_colours_convert_as_in_taichi():
    assert sf.hex_to_rgb(0xFF3300) == (1, 0.2, 0)
    assert sf.rgb_to_hex((0.5, 0.999, 1.2)) == 0x7FFEFF
    assert sf.rgb_to_hex(np.array([[0.5, 0.2], [0.1, 1], [0, 0]])).tolist() == [0x7F1900, 0x33FF00]
    greys = np.arange(256) * 0x010101
    assert_array_equal(sf.rgb_to_hex(sf.hex_to_rgb(greys)), greys)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda g: g.circles(np.zeros((4, 3))), ValueError, r"\(n, 2\)"),
        (lambda g: g.circles(np.zeros((4, 2)), radius=[1, 2]), ValueError, "4 of them"),
        (lambda g: g.circles(np.zeros((4, 2)), color=(1, 0, 0)), ValueError, "rgb_to_hex"),
        (lambda g: g.circles(np.zeros((1, 2)), palette=[1], palette_indices=[1]), IndexError, "1 colours"),
        (lambda g: g.circles(np.zeros((1, 2)), palette=[1]), ValueError, "together"),
        (lambda g: g.lines(np.zeros((4, 2)), np.zeros((3, 2))), ValueError, "differ in length"),
        (lambda g: g.circle(0.5), TypeError, r"\(x, y\)"),
        (lambda g: g.set_image(np.zeros((3, 3))), ValueError, "imresize"),
        (lambda g: g.set_image(np.zeros(SIZE, int)), ValueError, "uint8"),
        (lambda g: g.show("frame.txt"), ValueError, ".png"),
        (lambda g: sf.GUI(res=(0, 3)), ValueError, "res"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(gui, call, error, words):
    gui.circle((0.5, 0.5), radius=4)
    with pytest.raises(error, match=words):
        call(gui)
    assert_allclose(seen(gui)[..., 0], circle_cover(np.array([0.5, 0.5]), 4), atol=1e-5)

import numpy as np
from numpy.testing import assert_allclose

import sparsefield as sf


def test_at_rest_the_cushion_is_as_compressed_as_its_load_and_modulus_say(example, init):
    init(default_fp=sf.f64)
    scene = example.Scene(8, young=1000.0, step=0.05, drop=0.02)
    for _ in range(8):
        scene.advance()
    corners = scene.x.to_numpy()[scene.triangles.to_numpy()]
    F = (corners[:, 1:] - corners[:, :1]).swapaxes(1, 2) @ np.linalg.inv(scene.rest.to_numpy())
    ball = scene.mass.to_numpy().sum() - example.WIDTH * example.HEIGHT
    # However the load is spread, the mean stress is that of the ball and of half the cushion's own weight.
    stress = example.GRAVITY * (ball / example.WIDTH + example.HEIGHT / 2)

    assert_allclose(1 - F[: scene.cushion, 1, 1].mean(), stress * (1 - example.POISSON**2) / 1000, rtol=0.02)
    assert corners[..., 1].min() > 0 and corners[scene.cushion :, :, 1].min() > 0.95 * example.HEIGHT


def test_it_saves_a_picture(example, picture):
    example.main(picture, 8, (1, 40))
    assert picture.exists()

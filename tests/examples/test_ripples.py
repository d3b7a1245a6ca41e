import numpy as np
from numpy.testing import assert_allclose


def test_the_sparse_pond_follows_a_dense_one_and_then_empties(example):
    pond = example.Pond(128)
    pond.touch(0.3, 0.4, False)
    height, speed = pond.height.to_numpy(), 0
    for _ in range(15):
        pond.advance(0.002)
    for _ in range(60):
        padded = np.pad(height, 1, "edge")
        pull = padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2] - 4 * height
        speed = 0.998 * speed + example.COURANT_SQUARED * pull
        height = 0.998 * height + speed
    assert height.max() > 0.05 and pond.blocks.stats().active < 48
    assert_allclose(pond.height.to_numpy(), height, atol=2 * example.CALM)
    for _ in range(20):
        pond.advance(0.2)
    assert pond.blocks.stats().active == 0


def test_it_saves_a_picture(example, picture):
    example.main(10, picture, size=128)
    assert picture.exists()

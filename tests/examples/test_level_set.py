import numpy as np
from numpy.testing import assert_allclose


def test_area_falls_at_two_pi_while_the_band_follows_the_curve(example):
    curve = example.Curve(128)
    curve.draw_flower(42, 12, 5)
    curve.rebuild_band()
    area, band = curve.area(), curve.far.to_numpy() == 0
    curve.advance(500)
    assert_allclose((area - curve.area()) / 500, 2 * np.pi, rtol=0.01)
    moved = curve.far.to_numpy() == 0
    assert (moved & ~band).any() and moved.sum() < min(band.sum(), 0.4 * band.size)


def test_it_saves_a_picture(example, picture):
    example.main(picture, size=64)
    assert picture.exists()

import numpy as np
from numpy.testing import assert_allclose


def test_a_collision_conserves_mass_and_momentum_and_makes_no_energy(example):
    solid = example.two_blocks(gravity=0.0)
    before = solid.v.to_numpy()
    solid.advance(700)
    after, half = solid.v.to_numpy(), len(before) // 2
    assert_allclose(solid.mass.to_numpy().sum(), len(before), rtol=1e-5)
    assert_allclose(after.mean(axis=0), before.mean(axis=0), atol=1e-3)
    assert after[:half, 0].mean() < 0.5 * before[:half, 0].mean(), "the blocks must have met"
    assert 0.3 < np.sum(after**2) / np.sum(before**2) < 1


def test_blocks_fall_freely_until_they_meet(example):
    solid = example.two_blocks(side=8, gravity=9.8)
    solid.advance(200)
    assert_allclose(solid.v.to_numpy()[:, 1], -9.8 * 200 * example.DT, atol=1e-3)


def test_it_saves_a_picture(example, picture):
    example.main(picture, steps=(1, 10))
    assert picture.exists()

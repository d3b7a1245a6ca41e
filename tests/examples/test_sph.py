import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist


def test_cell_lists_give_the_density_that_all_pairs_give(example):
    water = example.Water(0.3, 0.4, spacing=0.025)
    water.advance(0.2)
    x = water.x.to_numpy()
    water.step()
    q = np.minimum(cdist(x, x) / water.reach, 1)
    weights = 7 / np.pi * (water.spacing / water.reach) ** 2 * (1 - q) ** 4 * (1 + 4 * q)
    assert_allclose(water.density.to_numpy(), weights.sum(axis=1), rtol=1e-4)


def test_water_at_rest_has_hydrostatic_pressure(example):
    water = example.Water(1.0, 0.4, spacing=0.025, viscosity=1.0)
    water.advance(2.0)  # Until the sound waves have died down: their phase follows the threads' order.
    y, pressure = water.x.to_numpy()[:, 1], water.pressure.to_numpy()
    bulk = (0.08 < y) & (y < 0.28)
    # At this coarse spacing the settled slope is about 8% too steep.
    assert_allclose(np.polyfit(y[bulk], pressure[bulk], 1)[0], -example.GRAVITY, rtol=0.15)
    floor = (example.SOUND_SPEED / water.spacing) ** 2 * np.maximum(water.spacing / 2 - y, 0)
    assert_allclose(floor.mean(), example.GRAVITY, rtol=0.05)


def test_it_saves_a_picture(example, picture):
    example.main(picture, spacing=0.03, interval=0.05)
    assert picture.exists()

import numpy as np

import sparsefield as sf


def test_projection_removes_the_divergence_and_touches_only_the_liquid(example, init):
    init(default_fp=sf.f64)
    liquid, centres = example.Liquid(128), (np.indices((128, 128)) + 0.5) / 128
    inside = np.zeros((128, 128), bool)
    for x, y, radius in example.DROPS:
        liquid.add_drop(x, y, radius)
        inside |= np.hypot(centres[0] - x, centres[1] - y) < radius
    before = liquid.largest_divergence()
    unknowns, result = liquid.project()
    assert result.converged and before > 0.1
    assert liquid.largest_divergence() < 1e-6 * before
    np.testing.assert_array_equal(unknowns.indices, np.argwhere(inside))
    np.testing.assert_array_equal(liquid.pressure.to_sparse()[0], np.argwhere(inside))


def test_it_saves_a_picture(example, picture):
    example.main(picture, size=64)
    assert picture.exists()

import numpy as np
from numpy.testing import assert_allclose

import sparsefield as sf


def test_it_comes_to_rest_with_its_weight_on_the_two_corners(example, init):
    init(default_fp=sf.f64)
    cloth = example.Cloth(14)
    for _ in range(600):
        cloth.step()
    x, ends, rest = cloth.x.to_numpy(), cloth.ends.to_numpy(), cloth.rest.to_numpy()
    d = x[ends[:, 1]] - x[ends[:, 0]]
    pull = example.STIFFNESS * (1 - rest / np.linalg.norm(d, axis=1))[:, None] * d
    force = np.zeros_like(x)
    np.add.at(force, ends[:, 0], pull)
    np.add.at(force, ends[:, 1], -pull)

    assert x[[0, 13]].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert abs(cloth.v.to_numpy()).max() < 0.02
    assert_allclose(force[[0, 13]].sum(axis=0), [0, 0, -example.GRAVITY * (1 - 2 * cloth.mass)], atol=0.02)


def test_it_saves_a_picture(example, picture):
    example.main(picture, side=6)
    assert picture.exists()

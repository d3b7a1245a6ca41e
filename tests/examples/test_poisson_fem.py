import numpy as np
from numpy.testing import assert_allclose

import sparsefield as sf


def test_the_error_is_of_second_order(example, init):
    init(default_fp=sf.f64)
    errors = np.array([example.solve(cells)[3] for cells in (16, 32, 64, 128)])
    assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.06)
    assert errors[-1] < 5e-4


def test_it_saves_a_picture(example, picture):
    example.main(picture, sizes=(8, 16))
    assert picture.exists()

import numpy as np
import pytest
from displays import require_driver
from scipy.spatial.distance import pdist


@pytest.mark.cpu_only
def test_grains_fall_off_the_ball_and_pass_through_nothing(example):
    sand = example.Sand(3, 3)
    sand.ball[0] += (0.11, 0, 0)
    sand.advance(3000, 9.8)
    x, slack = sand.x.to_numpy(), 0.8 * example.RADIUS
    assert np.median(x[:, 1]) < 3 * example.RADIUS and x.min() > slack
    assert pdist(x).min() > 2 * slack
    assert np.linalg.norm(x - sand.ball.to_numpy(), axis=1).min() > example.BALL + slack


@pytest.fixture
def driver():
    """Skips before `picture` is set up, which would insist on a file."""
    require_driver()


@pytest.mark.cpu_only
def test_it_saves_a_picture(driver, example, picture):
    example.main(1, picture, across=3, layers=3)
    assert picture.exists()

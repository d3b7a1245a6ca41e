import numpy as np
import pytest

import sparsefield as sf


@pytest.fixture(autouse=True)
def double(fresh, init):
    init(default_fp=sf.f64)


@pytest.fixture
def loss(double):
    return sf.field(float, (), needs_grad=True, needs_dual=True)


@pytest.fixture
def vector(double):
    """Makes a field of these numbers, with both derivatives."""

    def make(*numbers):
        made = sf.field(float, len(numbers), needs_grad=True, needs_dual=True)
        made.from_numpy(np.array(numbers, float))
        return made

    return make


@pytest.fixture
def slopes(loss):
    """Central differences of `loss` after `run()`, for each number in `x`. `x` is put back."""

    def find(run, x, step=1e-6):
        start = x.to_numpy()

        def at(values):
            x.from_numpy(values)
            loss[None] = 0
            run()
            return loss[None]

        units = np.eye(start.size).reshape(-1, *start.shape)
        found = [(at(start + step * unit) - at(start - step * unit)) / (2 * step) for unit in units]
        x.from_numpy(start)
        return np.reshape(found, start.shape)

    return find

"""A handful of random kernels. `tests/support/random_kernels.py` runs as many as you like."""

import pytest
import random_kernels


@pytest.mark.parametrize("seed", [*range(24), 1282, 41093, 43481])
def test_passes_on_and_off_agree_with_the_model(seed, init):
    random_kernels.check(seed, init)

"""A few of the random functions. See `random_functions.py` for a long run."""

import pytest
from random_functions import check


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", [3])
def test_the_pipeline_agrees_with_stock_numba(seed):
    lifted, _ = check(seed)
    assert lifted

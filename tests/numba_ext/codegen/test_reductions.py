"""A sample of the reductions that `tests/support/reductions.py` sweeps."""

import pytest
from reductions import all_reductions, check


@pytest.mark.parametrize("case", all_reductions()[:16], ids=lambda case: "-".join(map(str, case)))
def test_a_reduction_agrees_with_numpy(case, init):
    check(case, init)

"""A handful of random kernels. `tests/support/random_kernels.py` runs as many as you like."""

import os
import time

import one_value
import pytest
from isolation import failures
from random_kernels import check, tree_case, typed_case


@pytest.mark.parametrize("seed", [*range(12), 1282, 41093, 43481])
def test_kernels_on_trees_agree_with_the_model(seed, init):
    check(tree_case(seed), init)


@pytest.mark.parametrize("seed", range(0, 71, 4))
def test_kernels_of_every_dtype_agree_with_the_model(seed, init):
    check(typed_case(seed), init)


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", [0, 1, 13, 19])
def test_one_expression_has_one_value(seed, init):
    one_value.check(seed, init)


@pytest.mark.cpu_only
def test_a_check_that_dies_or_hangs_is_one_failure():
    def attempt(item):
        assert item != "wrong", "it is wrong"
        if item == "dies":
            os._exit(3)
        time.sleep(60 * (item == "hangs"))

    found = dict(failures(attempt, ["first", "dies", "wrong", "last"]))
    assert found.pop("wrong").startswith("it is wrong")
    assert found == {"first": None, "dies": "the process died of status 3", "last": None}
    assert dict(failures(attempt, ["hangs"], 0.05)) == {"hangs": "no end after 0.05 seconds"}

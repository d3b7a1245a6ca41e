"""Variables and cells from outside a loop that its iterations only use as scratch, or only set."""

import numpy as np
import pytest
from optimised import dense

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
VALUES = np.random.default_rng(0).random((2000, 24), "f4")


def test_variables_declared_before_a_parallel_loop_belong_to_its_iterations():
    x, out = dense(VALUES, sf.f32), dense(np.zeros(2000), sf.f32)

    @sf.jit
    def sum_rows():
        total = weight = 0.0
        for i in out:
            if i % 2:
                total = 1.0
            else:
                total = 0.0
            for j in range(24):
                weight = sf.exp(-x[i, j])
                total += weight * x[i, j]
            out[i] = total

    for _ in range(50):
        sum_rows()
        expected = (np.exp(-VALUES) * VALUES).sum(1) + np.arange(2000) % 2
        np.testing.assert_allclose(out.to_numpy(), expected, rtol=1e-5)
    assert "carries a value" not in sum_rows.explain() and "atomic" not in sum_rows.explain()


def test_a_scratch_cell_ends_with_the_value_of_some_iteration():
    x, out, scratch = dense(VALUES.ravel(), sf.f32), dense(0 * VALUES.ravel(), sf.f32), dense([-1], sf.f32)

    @sf.jit
    def through():
        for i in x:
            scratch[0] = sf.exp(x[i])
            scratch[0] *= 2
            out[i] = scratch[0]

    through()
    np.testing.assert_allclose(out.to_numpy(), 2 * np.exp(VALUES.ravel()), rtol=1e-6)
    assert scratch[0] in out.to_numpy() and "carries a value" not in through.explain()


def test_a_variable_that_is_assigned_only_sometimes_is_no_scratch():
    x, out = dense(VALUES.ravel(), sf.f32), dense(0 * VALUES.ravel(), sf.f32)

    @sf.jit
    def hold():
        held = -1.0
        sf.loop_config(serialize=True)
        for i in range(x.shape[0]):
            if x[i] > 0.9:
                held = sf.sqrt(x[i])
            out[i] = held

    hold()
    latest = np.maximum.accumulate(np.where(VALUES.ravel() > 0.9, np.arange(VALUES.size), -1))
    np.testing.assert_array_equal(out.to_numpy(), np.where(latest < 0, -1, np.sqrt(VALUES.ravel()[latest])))


@pytest.mark.parametrize("places", [1, 2])
def test_the_last_iteration_to_set_a_variable_decides_it(places):
    values = np.zeros(50_001, "f4")
    values[[5, 40_000, 40_003]] = 4, 16, 9
    x = dense(values, sf.f32)

    @sf.jit
    def last() -> float:
        found = 0.0
        sf.loop_config(serialize=True)
        for i in range(x.shape[0]):
            if sf.exp(x[i]) > 2:
                found = sf.sqrt(x[i])
            if sf.static(places == 2):
                if x[i] > 10:
                    found = sf.sqrt(x[i])
        return found

    assert last() == 3
    assert ("carries a value" in last.explain()) == (places == 2)

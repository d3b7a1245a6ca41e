"""A sample of the reductions that `tests/support/reductions.py` sweeps."""

import pytest
from reductions import Reduction, all_reductions, check

import sparsefield as sf


@pytest.mark.parametrize("case", all_reductions()[:10], ids=lambda case: "-".join(map(str, case)))
def test_a_reduction_agrees_with_numpy(case, init):
    check(case, init)


@pytest.mark.parametrize(
    ("dtype", "operator", "trips"), [("f16", "min", 56), ("f32", "max", 30), ("f64", "min", 9)]
)
def test_rows_that_llvm_would_vectorise_with_a_mask(dtype, operator, trips, init):
    check(Reduction(dtype, operator, "local", trips), init)


def test_an_atomic_maximum_into_one_half_precision_cell():
    peak = sf.field(sf.f16, 2)

    @sf.jit
    def climb():
        for step in range(900):
            sf.atomic_max(peak[0], 0.5 * step)

    climb()
    assert peak[0] == 449.5

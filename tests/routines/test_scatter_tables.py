import numpy as np
import pytest

import sparsefield as sf
from sparsefield.routines import line_shadows
from sparsefield.routines.scatter_claims import LINE

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_addresses_that_compete_for_a_slot_lose_nothing(init, dtype):
    init(cpu_max_num_threads=4)
    period = LINE * line_shadows.SLOTS // np.dtype(dtype).itemsize
    rng = np.random.default_rng(0)
    where = rng.integers(0, 3, 50_000) * period + rng.integers(0, 200, 50_000)

    @sf.jit
    def count(target, index):
        for p in index:
            target[index[p]] += 1

    target = np.zeros(2 * period + 200, dtype)
    for _ in range(2):
        count(target, where)
    assert "thread-private" in count.explain()
    cells, counts = np.unique(where, return_counts=True)
    np.testing.assert_array_equal(target[cells], 2 * counts)
    assert np.count_nonzero(target) == len(cells)


def test_cells_that_straddle_lines_and_mix_types_are_merged_exactly(init):
    init(cpu_max_num_threads=4)
    wide, tally, bystander = sf.Vector.field(19, sf.f32), sf.field(sf.i32), sf.field(sf.f32)
    sf.root.dense(sf.i, 101).place(wide, tally, bystander)
    bystander.fill(-0.0)

    @sf.jit
    def spread():
        for p in range(101 * 400):
            wide[p * 7 % 101] += sf.Vector(list(range(19)))
            tally[p * 7 % 101] -= 1

    spread()
    assert "thread-private" in spread.explain()
    assert (wide.to_numpy() == 400 * np.arange(19)).all() and (tally.to_numpy() == -400).all()
    assert np.signbit(bystander.to_numpy()).all()

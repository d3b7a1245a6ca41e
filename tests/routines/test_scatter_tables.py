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


@pytest.mark.parametrize("order", ["sorted", "shuffled", "sorted, then far"])
def test_a_large_target_is_added_to_in_place_and_loses_nothing(init, order):
    init(cpu_max_num_threads=4)
    rng = np.random.default_rng(1)
    where = np.sort(rng.integers(0, 6_000_000, 400_000))
    strays = {"sorted": slice(0), "shuffled": slice(None), "sorted, then far": slice(None, None, 7)}[order]
    where[strays] = rng.permutation(where[strays])

    @sf.jit
    def count(target, index):
        for p in index:
            target[index[p]] += 1
            target[index[p] + 1] += 2

    target = np.zeros(6_000_001, np.int32)
    for _ in range(3):
        count(target, where)
    expected = np.bincount(where, minlength=len(target)) + 2 * np.bincount(where + 1, minlength=len(target))
    np.testing.assert_array_equal(target, 3 * expected)


@pytest.mark.parametrize(("side", "is_sorted"), [(40, False), (2500, True), (2500, False)])
def test_stencils_add_to_shadows_of_blocks_whether_or_not_they_all_fit(init, side, is_sorted):
    init(cpu_max_num_threads=2)
    tally, weight = sf.field(sf.i32), sf.field(sf.f32)
    sf.root.pointer(sf.ij, 160).dense(sf.ij, 16).place(tally, weight)
    corners = np.random.default_rng(2).integers(0, side, (150_000, 2), dtype=np.int32)
    corners = corners[corners[:, 0].argsort()] if is_sorted else corners

    @sf.jit
    def spread(corners):
        for p in range(corners.shape[0]):
            for a, b in sf.static(sf.ndrange(3, 3)):
                tally[corners[p, 0] + a, corners[p, 1] + b] += 1
                weight[corners[p, 0] + a, corners[p, 1] + b] += a

    spread(corners)
    assert "corners only" in spread.explain() and "shadow" in spread.inspect_ir()
    counts = np.bincount(corners @ [2560, 1], minlength=2560**2).reshape(2560, 2560).astype(np.int32)
    along = sum(np.roll(counts, b, 1) for b in range(3))
    np.testing.assert_array_equal(tally.to_numpy(), sum(np.roll(along, a, 0) for a in range(3)))
    np.testing.assert_array_equal(weight.to_numpy(), sum(a * np.roll(along, a, 0) for a in range(3)))


@pytest.mark.parametrize("threads", [2, 7])
def test_lone_adds_to_hot_cells_and_to_far_ones_are_all_merged(init, threads):
    init(cpu_max_num_threads=threads)
    rng = np.random.default_rng(2)
    hot, far = rng.integers(0, 90_000, 300_000), rng.integers(0, 5_000_000, 100_000)

    @sf.jit
    def count(target, index):
        for p in index:
            target[index[p]] += 1

    target, rounds = np.zeros(5_000_000, np.int32), [hot, far, np.concatenate([hot, far, hot]), hot]
    for where in rounds:
        count(target, where)
    np.testing.assert_array_equal(target, np.bincount(np.concatenate(rounds), minlength=len(target)))

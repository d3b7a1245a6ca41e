import numpy as np
import pytest

import sparsefield as sf
from sparsefield.routines import line_shadows, mirrors, scatter_claims
from sparsefield.routines.scatter_claims import LINE
from sparsefield.tracing import buffers

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def no_array_is_modest(monkeypatch):
    monkeypatch.setattr(buffers, "MODEST_BYTES", 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_addresses_that_compete_for_a_slot_lose_nothing(init, dtype, no_array_is_modest):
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
def test_a_large_target_is_added_to_in_place_and_loses_nothing(init, order, no_array_is_modest):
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
def test_lone_adds_to_hot_cells_and_to_far_ones_are_all_merged(init, threads, no_array_is_modest):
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


def test_the_parts_of_a_table_do_not_overlap():
    assert mirrors.END <= scatter_claims.SUMS


@pytest.mark.parametrize("layout", [sf.Layout.AOS, sf.Layout.SOA])
@pytest.mark.parametrize(("threads", "side"), [(2, 9), (5, 301), (3, 900)])
def test_stencils_add_to_mirrors_of_dense_fields(init, layout, threads, side):
    init(cpu_max_num_threads=threads)
    grid = sf.Struct.field(
        {"pull": sf.math.vec3, "tally": sf.i32, "wide": sf.u64}, shape=(side, side), layout=layout
    )
    rng, counts = np.random.default_rng(3), np.zeros((side, side), int)

    @sf.jit
    def spread(corners):
        for p in range(corners.shape[0]):
            for a, b in sf.static(sf.ndrange(3, 3)):
                cell = corners[p, 0] + a, corners[p, 1] + b
                grid[cell].pull += sf.Vector([1, 2, 3])
                grid[cell].tally -= 1
                grid[cell].wide += sf.u64(1 << 40)

    for count in (60_000, 700, 3, 60_000):
        spread(corners := rng.integers(0, side - 2, (count, 2), dtype=np.int32))
        for shift in np.ndindex(3, 3):
            np.add.at(counts, tuple((corners + shift).T), 1)
    assert "mirror" in spread.inspect_ir()
    found = grid.to_numpy()
    np.testing.assert_array_equal(found["pull"], counts[..., None] * [1, 2, 3])
    np.testing.assert_array_equal([-found["tally"], found["wide"] >> 40], [counts, counts])


@pytest.mark.parametrize("threads", [1, 4])
def test_a_store_beside_mirrored_adds_wipes_those_before_it(init, threads):
    init(cpu_max_num_threads=threads)
    size, x = 50_000, sf.field(sf.i32, 50_001)
    order = np.random.default_rng(4).permutation(size).astype(np.int32)

    @sf.jit
    def run(order):
        for p in order:
            x[size] += 1
            x[order[p]] += 5
            if p % 3 == 0:
                x[order[p]] = 100
            x[order[p]] += 2

    x.fill(10)
    run(order)
    assert "mirror" in run.inspect_ir() and x[size] == 10 + size
    np.testing.assert_array_equal(x.to_numpy()[order], np.where(np.arange(size) % 3, 17, 102))


def test_a_fault_leaves_the_mirrors_clean(init):
    init(cpu_max_num_threads=3)
    x, where = sf.field(sf.i32, 1000), np.arange(90_000, dtype=np.int32) % 1000

    @sf.jit
    def count(index):
        for p in index:
            x[index[p]] += 1

    with pytest.raises(IndexError):
        count(np.append(where, np.int32(-70_000)))
    x.fill(0)
    count(where)
    assert (x.to_numpy() == 90).all()


@pytest.mark.parametrize("case", ["too large", "wide cells", "one cell", "read", "beside a strided array"])
def test_what_gets_no_mirror(case):
    width, size = 40 if case == "wide cells" else 1, 20_000_000 if case == "too large" else 300_000
    x, other, steps = (
        sf.Vector.field(width, sf.f32, size),
        np.zeros(18, np.float32)[::2],
        1 if case == "one cell" else 4,
    )

    @sf.jit
    def run(other):
        for p in range(1000):
            for k in sf.static(range(steps)):
                x[p // 2 + 50 * k][0] += 1 + (0 * x[0][0] if sf.static(case == "read") else 0)
            if sf.static(case == "beside a strided array"):
                other[p % 9] += 1

    run(other)
    assert "mirror" not in run.inspect_ir() and x[0][0] == 2


@pytest.mark.parametrize(
    ("order", "other", "is_mirrored"), [("ijk", "next", True), ("ijk", "any", False), ("jik", "next", False)]
)
def test_adds_to_a_few_steps_of_a_long_history_get_mirrors_of_those(init, order, other, is_mirrored):
    init(cpu_max_num_threads=3, out_of_bounds="zero")
    u = sf.field(sf.i32, (300, 256, 256), order=order)

    @sf.jit
    def spread(t: sf.i32, s: sf.i32):
        for i, j in sf.ndrange(256, 256):
            u[t, i, j + 1] += 1
            u[t, i - 1, j] += 10
            u[t + 1 if sf.static(other == "next") else s, i, j // 2] += 100

    expected = np.zeros((304, 256, 256), np.int32)
    for t in [-1, 0, 7, 8, 299, 300]:
        spread(t, t + 1)
        expected[t, :, 1:] += 1
        expected[t, :-1] += 10
        expected[t + 1, :, :128] += 200
    spread(2**31 - 1, -5)
    assert ("mirror" in spread.inspect_ir()) == is_mirrored
    np.testing.assert_array_equal(u.to_numpy(), expected[:300])

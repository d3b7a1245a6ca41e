"""Loops that are spelled differently and must come to the same code."""

import itertools

import numpy as np
import pytest
from optimised import dense

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("width", [2, 4])
def test_a_sparse_stencil_needs_no_static_to_find_only_its_corners(width):
    bases = np.random.default_rng(0).integers(0, 33 - width, (50, 3), "i4")
    at, grid, expected = sf.Vector.field(3, int, 50), sf.field(int), np.zeros((32,) * 3, "i4")
    sf.root.pointer(sf.ijk, 8).dense(sf.ijk, 4).place(grid)
    at.from_numpy(bases)

    @sf.jit
    def spread():
        for p in at:
            for step in sf.grouped(sf.ndrange(width, width, width)):
                grid[at[p] + step] += p

    spread()
    for step in itertools.product(range(width), repeat=3):
        np.add.at(expected, tuple((bases + step).T), range(50))
    np.testing.assert_array_equal(grid.to_numpy(), expected)
    assert "at its corners only" in spread.explain()


@pytest.mark.parametrize("base", [2**31 - 2, -(2**31), -1])
def test_an_index_that_wraps_beside_a_counter_is_still_outside(base):
    x = sf.field(int, 64)

    @sf.jit
    def total(base: int) -> int:
        found = 0
        for _ in range(1):
            for k in range(-20, 20):
                found += x[base + k]
        return found

    with pytest.raises(IndexError):
        total(base)


@pytest.mark.parametrize(("first", "last"), [(0, 700), (3, 698), (5, 5), (9, 2)])
def test_short_rows_under_any_range_run_as_one_loop(first, last):
    x, start = sf.field(int, (700, 6)), np.arange(4200, dtype="i4").reshape(700, 6)
    x.from_numpy(start)

    @sf.jit
    def double(first: int, last: int):
        for i in range(max(first, 0), min(last, 700)):
            for j in range(6):
                x[i, j] *= 2

    double(first, last)
    start[first:last] *= 2
    np.testing.assert_array_equal(x.to_numpy(), start)
    assert double.inspect_ir().count("= for") == 1


def test_a_maximum_that_looks_first_gives_old_values_in_the_order_of_its_iteration():
    best, at, seen = sf.field(int, 500), sf.field(int, 500), sf.Vector.field(3, int, 500)
    at.from_numpy(np.random.default_rng(0).permutation(500).astype("i4"))

    @sf.jit
    def raise_thrice():
        for i in at:
            seen[i] = [sf.atomic_max(best[at[i]], value) for value in (i + 1, -1, i + 2)]

    raise_thrice()
    assert seen.to_numpy().tolist() == [[0, i + 1, i + 1] for i in range(500)]
    np.testing.assert_array_equal(best.to_numpy()[at.to_numpy()], range(2, 502))
    assert "a look shows" in raise_thrice.explain()


@pytest.mark.parametrize("dtype", [sf.i8, sf.u16, sf.i32, sf.u32])
def test_lanes_divide_integers_exactly(dtype):
    edges = [dtype.min, dtype.min + 1, -7, -1, 0, 1, 2, 3, 7, dtype.max // 3, dtype.max - 1, dtype.max]
    pairs = [(a, b) for a in edges for b in edges if b and min(a, b) >= dtype.min] * 40
    given, out = sf.Vector.field(2, dtype, len(pairs)), sf.Vector.field(2, dtype, len(pairs))
    given.from_numpy(np.array(pairs, dtype.dtype))

    @sf.jit
    def divide():
        for i in given:
            out[i] = given[i].x // given[i].y, given[i].x % given[i].y

    divide()
    np.testing.assert_array_equal(out.to_numpy(), np.array([divmod(*p) for p in pairs]).astype(dtype.dtype))


def test_a_periodic_red_black_sweep_needs_no_test_of_independence():
    start = np.random.default_rng(0).integers(0, 99, (64, 256), "i4")
    u = sf.field(int, start.shape)
    u.from_numpy(start)

    @sf.jit
    def sweep():
        for i, j in u:
            if (i + j) % 2 == 0:
                u[i, j] = u[i, (j + 1) % 256] - u[i, (j - 1) % 256] + u[(i + 1) % 64, j]

    sweep()
    swept = np.roll(start, -1, 1) - np.roll(start, 1, 1) + np.roll(start, -1, 0)
    np.testing.assert_array_equal(u.to_numpy(), np.where(np.indices(start.shape).sum(0) % 2, start, swept))
    assert sweep.inspect_ir().count("[versions]") == 1


def test_a_flattened_test_carries_nothing_to_the_next_iteration():
    start = np.random.default_rng(0).normal(size=(32, 256)).astype("f4")
    v = sf.field(float, start.shape)
    v.from_numpy(start)

    @sf.jit
    def walls():
        for i, j in v:
            v[i, j] -= 1
            if j < 3 and v[i, j] < 0 or j > 250 and v[i, j] > 0:
                v[i, j] = 0

    walls()
    moved, j = start - 1, np.arange(256)
    np.testing.assert_array_equal(
        v.to_numpy(), np.where((j < 3) & (moved < 0) | (j > 250) & (moved > 0), 0, moved)
    )
    assert "carries a value" not in walls.explain()


def test_a_search_changes_over_between_thin_and_thick_cells():
    rng = np.random.default_rng(0)
    counts = np.repeat([1, 30, 0, 2, 25, 1], 50)
    starts, homes = np.r_[0, counts.cumsum()], np.repeat(np.arange(300), counts)
    ids, spots = rng.permutation(len(homes)), rng.random(len(homes), "f4")
    first, home, order = dense(starts), dense(homes), dense(ids)
    x, hits, met = dense(spots, sf.f32), dense(0 * ids), dense(0 * ids)

    @sf.jit
    def search():
        for i in home:
            for cell in range(max(home[i] - 1, 0), min(home[i] + 2, 300)):
                for slot in range(first[cell], first[cell + 1]):
                    j = order[slot]
                    if abs(x[j] - x[i]) < 0.1:
                        hits[j] += 1
                        met[i] += j

    search()
    is_near = (abs(homes[:, None] - homes) <= 1) & (abs(spots[ids] - spots[:, None]) < np.float32(0.1))
    np.testing.assert_array_equal(hits.to_numpy()[ids], is_near.sum(0))
    np.testing.assert_array_equal(met.to_numpy(), is_near @ ids)
    assert "listed first" in search.explain() and "meet few candidates" in search.explain()


@pytest.mark.parametrize("stride", [7, 6])
def test_a_quotient_and_its_remainder_make_the_counter_again(stride):
    counts = dense([0] * 7000)

    @sf.jit
    def count(n: int, m: int):
        for cell in range(n * m):
            counts[cell // m * (m if sf.static(stride == 7) else m - 1) + cell % m] += 1

    count(1000, 7)
    cells = np.arange(7000)
    np.testing.assert_equal(counts.to_numpy(), np.bincount(cells // 7 * stride + cells % 7, minlength=7000))
    assert ("is plain" in count.explain()) == (stride == 7)


def test_a_search_sifts_members_that_are_chosen_from_two_fields(capsys):
    rng = np.random.default_rng(0)
    ids, spots = rng.integers(0, 200, (42, 30)), rng.random(201, "f4")
    ids[20, 7] = 200
    members, counts, hits = dense(ids), dense([30] * 42), dense([0] * 200)
    fluid, wall = dense(spots[:120], sf.f32), dense(spots[120:200], sf.f32)

    @sf.jit
    def search():
        for i in range(40):
            for cell in range(i, i + 3):
                for k in range(counts[cell]):
                    j, spot = members[cell, k], 2.0
                    if j < 120:
                        spot = fluid[j]
                    elif j < 200:
                        spot = wall[j - 120]
                    else:
                        print("stray")
                    if spot * spot < 0.25:
                        hits[j] += 1

    search()
    met = np.concatenate([ids[i : i + 3].ravel() for i in range(40)])
    np.testing.assert_array_equal(hits.to_numpy(), np.bincount(met)[:200] * (spots[:200] < 0.5))
    assert capsys.readouterr().out == "stray\n" * 3 and "get this far" in search.explain()


@pytest.mark.parametrize("fill", [0.1, 0.9, 1])
@pytest.mark.parametrize("sizes", [(16, 16), (7, 13), (3, 150), (70, 1), (2, 128)])
def test_a_bitmasked_loop_walks_runs_of_its_active_cells(sizes, fill):
    x, y = sf.field(sf.f32), sf.field(sf.f32)
    sf.root.pointer(sf.ij, 4).bitmasked(sf.ij, sizes).place(x, y)
    chosen = (np.random.default_rng(0).random(x.shape) < fill).astype("i4")

    @sf.jit
    def run(chosen: sf.types.ndarray()) -> int:
        count = 0
        for i, j in sf.ndrange(*x.shape):
            if chosen[i, j]:
                x[i, j] = i - j
        for i, j in x:
            y[i, j] += sf.exp(x[i, j] / 256)
            count += 1
        return count

    assert run(chosen) == chosen.sum()
    expected = np.exp(np.subtract(*np.indices(x.shape)) / 256)
    np.testing.assert_allclose(y.to_numpy(), chosen * expected, rtol=1e-6)


@pytest.mark.parametrize("step", [1, -1])
def test_adds_to_evenly_spaced_cells_are_vectors(init, step):
    init(cpu_max_num_threads=3)
    n, spots = 700, np.random.default_rng(0).integers(0, 9, (700, 3))
    x, force = sf.Vector.field(3, sf.f32, n), sf.Vector.field(3, sf.f32, n)
    x.from_numpy(spots.astype("f4"))

    @sf.jit
    def pull():
        for i in range(n):
            for k in range(i + 1, n):
                j = k if sf.static(step > 0) else n + i - k
                force[i] += x[j] - x[i]
                force[j] -= x[j] - x[i]

    pull()
    np.testing.assert_array_equal(force.to_numpy(), spots.sum(0) - n * spots)
    assert "lie evenly" in pull.explain()


@pytest.mark.parametrize("dtype", [sf.f32, sf.i64])
def test_adds_round_an_inner_loop_are_vectors_or_one_sum(init, dtype):
    init(cpu_max_num_threads=3)
    rng, (n, m, taps) = np.random.default_rng(0), (90, 300, 7)
    values, weights = rng.integers(0, 5, (n, m)), rng.integers(0, 5, (taps, taps))
    x, w = dense(values, dtype), dense(weights, dtype)
    spread, moments = sf.field(dtype, (n + taps, m + taps)), sf.field(dtype, (taps, taps))

    @sf.jit
    def splat():
        for i, j in x:
            for a in range(taps):
                for b in range(taps):
                    if j % 5 != b:
                        spread[i + a, j + b] += x[i, j] * w[a, b]
                        moments[a, b] += x[i, j] * a

    splat()
    expected, sums = np.zeros(spread.shape), np.zeros(moments.shape)
    for a, b in np.ndindex(taps, taps):
        chosen = values * (np.arange(m) % 5 != b)
        expected[a : a + n, b : b + m] += chosen * weights[a, b]
        sums[a, b] = chosen.sum() * a
    np.testing.assert_array_equal(spread.to_numpy(), expected)
    np.testing.assert_array_equal(moments.to_numpy(), sums)
    assert "lie evenly" in splat.explain()


def test_an_inner_loop_may_be_far_longer_than_the_field_that_it_adds_to(init):
    init(cpu_max_num_threads=3)
    rows, total = 40, sf.field(int, (8, 600))

    @sf.jit
    def spread(reach: int):
        for i in range(rows):
            for j in range(600):
                for k in range(-reach, reach):
                    if 0 <= k < 8:
                        total[k, j] += i

    for reach in (3, 50):
        total.fill(0)
        spread(reach)
        expected = (np.arange(8) < reach)[:, None] * sum(range(rows))
        np.testing.assert_array_equal(total.to_numpy(), np.broadcast_to(expected, total.shape))


def test_adds_that_overlap_from_one_iteration_to_the_next_all_arrive(init):
    init(cpu_max_num_threads=3)
    values = np.random.default_rng(0).integers(0, 9, (300, 301))
    u, change = dense(values), dense(0 * values)

    @sf.jit
    def fluxes():
        for i, j in sf.ndrange(299, 300):
            change[i, j] += 2 * u[i, j]
            change[i, j + 1] -= u[i, j]
            change[i + 1, j] -= u[i, j]

    fluxes()
    expected, inner = 0 * values, values[:-1, :-1]
    expected[:-1, :-1] += 2 * inner
    expected[:-1, 1:] -= inner
    expected[1:, :-1] -= inner
    np.testing.assert_array_equal(change.to_numpy(), expected)


@pytest.mark.parametrize("size", [3, 5])
def test_a_run_time_index_into_a_small_vector_needs_no_memory(size):
    axes = np.random.default_rng(0).integers(0, size, (50, 7))
    steps, ends = dense(axes), sf.Vector.field(size, int, 50)

    @sf.jit
    def wander(count: int):
        for i in ends:
            at = sf.Vector.zero(int, size)
            for k in range(count):
                at[steps[i, k]] += 1
            ends[i] = at

    wander(7)
    np.testing.assert_array_equal(ends.to_numpy(), [np.bincount(row, minlength=size) for row in axes])
    assert ("stack" in wander.inspect_ir()) == (size == 5)


def test_a_short_loop_gets_no_lanes_where_its_store_is_soon_read():
    rows = np.random.default_rng(0).random((2000, 6, 7), "f4")
    x = dense(rows, sf.f32)

    @sf.jit
    def eliminate():
        for e in range(2000):
            for k in range(5):
                for j in range(k, 7):
                    x[e, k + 1, j] -= x[e, k, j]

    eliminate()
    for k in range(5):
        rows[:, k + 1, k:] -= rows[:, k, k:]
    np.testing.assert_array_equal(x.to_numpy(), rows)
    assert "range(k, 7):\n    loop runs in" not in eliminate.explain()


def test_an_index_that_wraps_back_inside_reads_that_cell():
    x = dense(range(8))

    @sf.jit
    def read(a: int, b: int) -> int:
        return x[a + b]

    assert read(-(2**31), 3 - 2**31) == 3


@pytest.mark.parametrize("kind", [sf.i32, sf.i64])
def test_a_periodic_stencil_loses_its_wraps_whatever_the_type_of_its_size(kind):
    @sf.jit
    def smooth(a, out, n: kind):
        for i, j in sf.ndrange(n, n):
            out[i, j] = a[i, (j + 1) % n] + a[(i - 1) % n, (j - 1) & 63]

    a, out = np.random.default_rng(0).integers(9, size=(2, 64, 64))
    smooth(a, out, 64)
    np.testing.assert_array_equal(out, np.roll(a, -1, 1) + np.roll(a, (1, 1), (0, 1)))
    assert "with no clamped or wrapped index" in smooth.explain()

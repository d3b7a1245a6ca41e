"""Loops that lanes would get wrong if they took them for something simpler. No lanes are forced."""

import re

import numba
import numpy as np
import pytest
from optimised import dense, notes

import sparsefield as sf


def random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize("extreme", [min, max])
def test_the_extreme_of_a_row_of_nans_is_nan(extreme):
    given = random(3, 3000)
    given[1], given[2, ::2] = np.nan, np.nan
    rows, out = dense(given, sf.f32), dense([0] * 3, sf.f32)

    @sf.jit
    def fold():
        for p in out:
            best = sf.exp(rows[p, 0])
            for j in range(3000):
                best = extreme(best, sf.exp(rows[p, j]))
            out[p] = best

    fold()
    wanted = (np.fmin if extreme is min else np.fmax).reduce(np.exp(given), axis=1)
    np.testing.assert_allclose(out.to_numpy(), wanted, rtol=1e-5)


def test_an_inner_loop_that_keeps_its_checks_sees_the_earlier_stores():
    given = random(2000)
    drive, state, weight = dense(given, sf.f32), dense(0 * given, sf.f32), dense([0] + [0.1] * 39, sf.f32)

    @sf.jit
    def recur():
        sf.loop_config(serialize=True)
        for i in range(2000):
            heard = 0.0
            if i > 0:
                for j in range(40):
                    if weight[j] != 0:
                        heard += weight[j] * state[j - 1]
            state[i] = sf.sin(drive[i]) + sf.exp(-drive[i]) * heard

    recur()
    wanted = np.zeros(2000)
    for i, x in enumerate(given):
        wanted[i] = np.sin(x) + np.exp(-x) * 0.1 * wanted[:39].sum()
    np.testing.assert_allclose(state.to_numpy(), wanted, rtol=1e-4)


def test_a_key_that_is_loaded_under_an_if_repeats_no_iteration():
    given, cells = random(5000), np.random.default_rng(1).integers(0, 40, 5000)
    energy, cell_of, heat = dense(given, sf.f32), dense(cells), dense([0] * 40, sf.f32)

    @sf.jit
    def absorb() -> int:
        missed = 0
        sf.loop_config(serialize=True)
        for i in range(5000):
            if energy[i] > 0.25:
                heat[cell_of[i]] = sf.sin(heat[cell_of[i]]) * 0.5 + sf.exp(energy[i])
            else:
                missed += 1
        return missed

    wanted = np.zeros(40)
    for cell, x in zip(cells[given > 0.25], given[given > 0.25], strict=True):
        wanted[cell] = np.sin(wanted[cell]) * 0.5 + np.exp(x)
    assert absorb() == (given <= 0.25).sum()
    np.testing.assert_allclose(heat.to_numpy(), wanted, rtol=1e-4)


def test_a_sum_that_is_saved_and_restored_loses_what_came_between():
    given = random(8, 6, 400)
    cost, accepted, out = dense(given, sf.f32), dense([0, 1] * 3), dense([0] * 8, sf.f32)

    @sf.jit
    def trials():
        for p in out:
            total = 0.0
            for trial in range(6):
                saved = total
                for j in range(400):
                    total += sf.exp(-cost[p, trial, j])
                if accepted[trial] == 0:
                    total = saved
            out[p] = total

    trials()
    np.testing.assert_allclose(out.to_numpy(), np.exp(-given[:, 1::2]).sum(axis=(1, 2)), rtol=1e-4)


def test_a_compensated_sum_is_computed_as_written():
    @sf.jit
    def kahan(a) -> float:
        total, lost = 0.0, 0.0
        sf.loop_config(serialize=True)
        for i in range(a.shape[0]):
            term = a[i] - lost
            following = total + term
            lost = (following - total) - term
            total = following
        return total

    assert kahan(np.full(1_000_000, 0.1, np.float32)) == 100_000


def test_a_second_loop_finds_the_maximum_of_the_first():
    points, best, hits = sf.Vector.field(3, sf.f32, 4000), dense([0], sf.f32), dense([0])

    @sf.func
    def height(p):
        return p.dot(sf.Vector([0.3, 0.2, 0.7])) * 1.1 + 0.3

    @sf.jit
    def find():
        best[0], hits[0] = 0, 0
        for i in points:
            sf.atomic_max(best[0], height(points[i]))
        for i in points:
            if height(points[i]) == best[0]:
                hits[0] = 1

    for given in random(20, 4000, 3):
        points.from_numpy(given)
        find()
        assert hits[0] == 1


@pytest.mark.cpu_only
def test_a_struct_chosen_from_several_fields_gets_lanes():
    kinds, given = np.arange(5000) * 7 % 3, random(3, 2, 5000)
    a, b, c = fields = [sf.Struct.field({"size": sf.f32, "turn": sf.f32}, shape=5000) for _ in range(3)]
    kind, out = dense(kinds), dense(0 * kinds, sf.f32)
    for field, (size, turn) in zip(fields, given, strict=True):
        field.from_numpy({"size": size, "turn": turn})

    @sf.jit
    def shade():
        for i in out:
            shape = a[i]
            if kind[i] == 1:
                shape = b[i]
            elif kind[i] == 2:
                shape = c[i]
            out[i] = sf.exp(shape.size) * sf.sin(shape.turn)

    shade()
    size, turn = given[kinds, :, np.arange(5000)].T
    np.testing.assert_allclose(out.to_numpy(), np.exp(size) * np.sin(turn), rtol=1e-5)
    assert "vector lanes" in str(notes(shade)["for i in out:"])


@pytest.mark.cpu_only
def test_what_has_no_vector_form_is_named_at_its_line():
    x, total = dense(random(50_000), sf.f32), numba.njit(lambda a: a.sum())

    @sf.jit
    def scale(factors):
        for i in x:
            value = sf.exp(x[i])
            x[i] = value * total(factors)

    scale(np.ones(2, np.float32))
    np.testing.assert_allclose(x.to_numpy(), 2 * np.exp(random(50_000)), rtol=1e-5)
    assert "a call of a Numba function has no vector form" in str(
        notes(scale)["x[i] = value * total(factors)"]
    )


@pytest.mark.cpu_only
def test_lanes_wait_only_for_a_listed_cell_that_repeats_in_every_index():
    pairs = np.stack([np.arange(6000) // 100, np.random.default_rng(1).integers(0, 70, 6000)], 1)
    listed, heat, wanted = dense(pairs), dense(np.zeros((60, 70)), sf.f32), np.zeros((60, 70))

    @sf.jit
    def warm():
        sf.loop_config(serialize=True)
        for m in range(6000):
            i, j = listed[m, 0], listed[m, 1]
            heat[i, j] = sf.sin(heat[i, j]) * 0.5 + sf.exp(m / 6000) + sf.log(m + 1.0)

    warm()
    for m, (i, j) in enumerate(pairs):
        wanted[i, j] = np.sin(wanted[i, j]) * 0.5 + np.exp(m / 6000) + np.log(m + 1)
    np.testing.assert_allclose(heat.to_numpy(), wanted, rtol=1e-4)
    if "vector lanes" in warm.explain():
        assert re.search(r"repeated %\d+, %\d+", warm.inspect_ir())


@pytest.mark.cpu_only
def test_a_loop_along_a_short_axis_is_known_to_be_short_and_faults_past_it():
    x, count = dense(np.ones((5000, 2)), sf.f32), dense([2])

    @sf.jit
    def double():
        for i in range(5000):
            for part in range(count[0]):
                x[i, part] = sf.exp(x[i, part])

    double()
    count[0] = 1
    double()
    np.testing.assert_allclose(x.to_numpy(), np.full((5000, 2), [np.exp(np.e), np.e]), rtol=1e-6)
    assert not any("vector lanes" in line for line in notes(double)["for part in range(count[0]):"])
    count[0] = 3
    with pytest.raises(IndexError):
        double()


@pytest.mark.cpu_only
def test_what_only_a_hit_uses_is_computed_only_for_a_hit():
    points, centres = random(3000, 3), 1 - random(40, 3)
    x, centre, normal = (sf.Vector.field(3, sf.f32, len(given)) for given in (points, centres, points))
    x.from_numpy(points)
    centre.from_numpy(centres)

    @sf.func
    def hit(point, k):
        gap = (point - centre[k]).norm_sqr()
        return gap, (point - centre[k]) / sf.sqrt(gap)

    @sf.jit
    def nearest():
        for i in x:
            least, found = 9.0, sf.Vector([0.0, 0.0, 0.0])
            for k in range(40):
                gap, direction = hit(x[i], k)
                if gap < least:
                    least, found = gap, direction
            normal[i] = found

    nearest()
    gaps = points - centres[np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)]
    np.testing.assert_allclose(normal.to_numpy(), gaps / np.linalg.norm(gaps, axis=1)[:, None], atol=1e-5)
    told = nearest.explain()
    assert "vector lanes" not in told or "computed only in the branch that uses it" in told


@pytest.mark.parametrize("is_serial", [False, True])
@pytest.mark.parametrize("dtype, step", [(sf.i32, 1), (sf.i64, 3), (sf.u32, 2)])
def test_tickets_that_are_drawn_in_lanes_leave_no_gap(is_serial, dtype, step):
    given = random(20_001)
    x, count, kept = dense(given, sf.f32), dense([5], dtype), dense([-1] * (3 * len(given) + 5))

    @sf.jit
    def compact(amount: dtype):
        sf.loop_config(serialize=is_serial)
        for i in range(len(given)):
            if sf.sqrt(x[i]) < 0.6:
                kept[sf.atomic_add(count[0], amount)] = i

    compact(step)
    wanted, found = np.flatnonzero(np.sqrt(given) < np.float32(0.6)), kept.to_numpy()[5 : count[0] : step]
    assert (found if is_serial else np.sort(found)).tolist() == wanted.tolist()
    assert (kept.to_numpy() >= 0).sum() == len(wanted)


@pytest.mark.cpu_only
def test_a_rare_swap_in_a_search_keeps_its_order_and_the_search_its_lanes():
    places, order = random(600, 2), list(range(600))
    x, ids = sf.Vector.field(2, sf.f32, 600), dense(order)
    x.from_numpy(places)

    @sf.jit
    def collide():
        sf.loop_config(serialize=True)
        for i in range(600):
            for j in range(i + 1, 600):
                if (x[i] - x[j]).norm() < 0.02:
                    ids[i], ids[j] = ids[j], ids[i]

    collide()
    for i, j in np.argwhere(np.triu(np.linalg.norm(places[:, None] - places, axis=2) < 0.02, 1)):
        order[i], order[j] = order[j], order[i]
    assert ids.to_numpy().tolist() == order
    assert "runs lane by lane from here" in collide.explain()


@pytest.mark.cpu_only
def test_rows_that_each_wait_for_their_last_cell_share_the_lanes():
    given = random(256, 300)
    x = dense(given, sf.f32)

    @sf.jit
    def eliminate():
        for i in range(256):
            for j in range(1, 300):
                x[i, j] = x[i, j] / (2 + x[i, j - 1])
            x[i, 0] = 0

    eliminate()
    for j in range(1, 300):
        given[:, j] /= 2 + given[:, j - 1]
    np.testing.assert_array_equal(x.to_numpy()[:, 1:], given[:, 1:])
    assert any("vector lanes" in note for note in notes(eliminate)["for i in range(256):"])


@pytest.mark.cpu_only
def test_each_lane_sorts_a_small_vector_of_its_own():
    given = random(3000, 7)
    x = sf.Vector.field(7, sf.f32, 3000)
    x.from_numpy(given)

    @sf.jit
    def sort():
        for i in x:
            row = x[i]
            for a in range(1, 7):
                key, b = row[a], a - 1
                while b >= 0 and row[b] > key:
                    row[b + 1] = row[b]
                    b -= 1
                row[b + 1] = key
            x[i] = row

    sort()
    np.testing.assert_array_equal(x.to_numpy(), np.sort(given, 1))
    assert any("vector lanes" in note for note in notes(sort)["for i in x:"])


@pytest.mark.parametrize("length", [0, 1, 2, 501])
def test_a_blocks_cells_each_get_the_whole_of_a_long_sum(length):
    weights, sums, terms = sf.field(sf.f32), sf.field(sf.f32), np.arange(length, dtype="f4")
    sf.root.pointer(sf.i, 4).dense(sf.i, 64).place(weights, sums)
    weights.from_numpy(np.arange(256, dtype="f4") % 9 + 1)

    @sf.jit
    def product(d):
        for i in weights:
            sums[i] = 3.0
            for j in range(d.shape[0]):
                sums[i] += weights[i] * d[j]

    product(terms)
    np.testing.assert_array_equal(sums.to_numpy(), 3 + weights.to_numpy() * terms.sum())

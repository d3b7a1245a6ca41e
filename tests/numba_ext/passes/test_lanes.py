"""Loops in vector lanes compute what they compute serially, and those that must not get lanes do not."""

from unittest import mock

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import blocked, dense, notes

import sparsefield as sf
from sparsefield.numba_ext.codegen.cpu import CpuTarget
from sparsefield.numba_ext.passes.costs import table
from sparsefield.runtime.backend import backend_for

pytestmark = pytest.mark.cpu_only
WIDTHS = pytest.mark.parametrize("width", [4, 8, 16])
RNG = np.random.default_rng(0)


def agree(function, arrays, init, width=8, **options):
    """Run with lanes forced and with none. Gives what `explain` says of the first."""
    results = []
    for disabled in ([], ["lanes"]):
        init(disabled_passes=disabled, fast_math=False, **options)
        kernel, copies = sf.jit(function), [array.copy() for array in arrays]
        with forced_lanes(width):
            results.append((kernel(*copies), copies, kernel.explain()))
    np.testing.assert_equal(results[0][:2], results[1][:2])
    assert f"runs in {width} vector lanes" in results[0][2] and "lanes" not in results[1][2].partition(": ")[
        2
    ].replace("test_lanes", "")
    return results[0][2]


def said_of(kernel, loop):
    return "\n".join(notes(kernel)[f"for {loop}:"])


@WIDTHS
def test_while_break_continue_and_inner_loops(width, init):
    def collatz(start, out):
        for i in start:
            n, steps = start[i], 0
            if n % 7 == 0:
                continue
            while n != 1:
                if steps > 50:
                    break
                n = n // 2 if n % 2 == 0 else 3 * n + 1
                for k in range(n % 3, n % 5):
                    if k == 2:
                        continue
                    steps += k
                steps += 1
            out[i] = steps

    agree(collatz, [np.arange(1, 204, dtype=np.int32), np.zeros(203, np.int32)], init, width)


@WIDTHS
def test_a_lane_that_has_left_a_loop_keeps_its_variables(width, init):
    def escape(start, out):
        for i in start:
            z, steps, odd = start[i], 0, 0
            while z < 1000:
                steps += 1
                if z % 5 == 0:
                    z += 2
                    continue
                z = 2 * z + 1
                if z % 7 == 0:
                    break
                odd += z % 3
            out[i] = z * 10_000 + steps * 100 + odd

    def halve(start, out):
        for i in start:
            z, steps = start[i], 0
            while z > 1:
                z, steps = z // 2 - steps, steps + 1
            out[i] = z * 100 + steps

    for function in (escape, halve):
        agree(function, [np.arange(1, 204, dtype=np.int32) ** 2, np.zeros(203, np.int32)], init, width)


@WIDTHS
@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
def test_gathered_and_scattered_rows(width, dtype, init):
    def permute(order, a, out):
        for i in order:
            if order[i] % 3 != 0:
                for k in sf.static([0, 1, 2, 3, 4, 6]):
                    out[i, k] = a[order[i], 6 - k]

    rows = RNG.integers(0, 99, (37, 7)).astype(dtype)
    agree(permute, [RNG.permutation(37).astype(np.int32), rows, np.zeros_like(rows)], init, width)


def test_random_numbers_do_not_depend_on_the_lane(init):
    def draw(out):
        for i in out:
            while sf.random() < 0.7:
                out[i] += sf.random()

    agree(draw, [np.zeros(101, np.float32)], init)


def test_a_local_matrix_indexed_at_run_time_has_a_copy_for_each_lane(init):
    def tally(picks, out):
        for i in out:
            counts = sf.Vector([0, 0, 0, 0])
            for k in range(picks.shape[1]):
                counts[picks[i, k]] += k
            out[i] = counts[0] + 100 * counts[i % 4]

    assert "lane by lane" not in agree(tally, [RNG.integers(0, 4, (29, 6)), np.zeros(29, np.int32)], init)


@WIDTHS
def test_iterations_with_the_same_loaded_index_take_turns(width, init):
    def update(ids, x):
        sf.loop_config(serialize=True)
        for k in ids:
            x[ids[k]] = x[ids[k]] * 3 + k

    assert "lane by lane" not in agree(update, [RNG.integers(0, 9, 77), np.ones(9, np.int64)], init, width)


def test_a_store_that_feeds_the_next_iteration_keeps_its_order(init):
    def running(x):
        for i in range(1, x.shape[0]):
            x[i] = x[i // 2] + x[i] * x[i]

    report = agree(running, [np.arange(30, dtype=np.int32)], init, cpu_max_num_threads=1)
    assert "lane by lane from here: one iteration may touch a cell that another writes" in report


def test_a_carried_variable_and_a_float_sum_keep_their_order(init):
    def smooth(x) -> float:
        state, total = 0.0, 0.0
        sf.loop_config(serialize=True)
        for i in x:
            state = 0.5 * state + x[i] * x[i]
            total += x[i]
        return state + total

    assert "carries a value" in agree(smooth, [RNG.normal(size=99).astype(np.float32)], init)


def test_printed_lines_keep_their_order(init, capsys):
    def shout(x):
        sf.loop_config(serialize=True)
        for i in x:
            if x[i] % 2 == 1:
                print("a", i)
            print("b", i)

    agree(shout, [np.arange(11, dtype=np.int32)], init)
    assert capsys.readouterr().out == 2 * "".join(f"a {i}\n" * (i % 2) + f"b {i}\n" for i in range(11))


def test_a_fault_in_one_lane_names_its_index_and_spares_the_others():
    x, ids, out = dense(range(20)), dense([3] * 5 + [77] + [4] * 5), dense([-1] * 11)

    @sf.jit
    def gather():
        for i in ids:
            out[i] = x[ids[i]]

    with forced_lanes(8), pytest.raises(IndexError, match=r"\[77\]"):
        gather()
    assert out.to_numpy().tolist() == [3] * 5 + [0] + [4] * 5


def test_lanes_that_are_off_divide_by_nothing_and_activate_nothing():
    (node, x), divisors = blocked(blocks=8), dense([0, 2, 0, 0, 0, 0, 0, 0, 0, -1, 0])

    @sf.jit
    def spread():
        for i in divisors:
            if divisors[i] != 0:
                x[3 * i] = 12 // divisors[i]

    with forced_lanes(8):
        spread()
    assert (x[3], x[27], node.stats().active) == (6, -12, 2)


def test_the_costs_choose_the_outer_loop_the_inner_one_or_neither():
    x, y, start = (sf.field(dtype, shape=10_000) for dtype in (sf.f32, sf.f32, sf.i32))
    points = sf.Vector.field(3, sf.f32, shape=10_000)

    @sf.jit
    def three():
        for i in x:
            while y[i] < x[i]:
                y[i] += sf.exp(x[i])
        for p in x:
            total = 0.0
            for q in range(start[p], start[p] + 40):
                total += (points[p] - points[q]).norm()
            y[p] = total
        for c in x:
            y[c] = x[c] + 1

    three()
    assert "vector lanes" in said_of(three, "i in x")
    assert "vector lanes" in said_of(three, "q in range(start[p], start[p] + 40)")
    assert "no lanes" in said_of(three, "p in x") and "vector lanes" in said_of(three, "c in x")


def test_a_loop_that_breaks_or_holds_a_lock_gets_none():
    x, lock, count = dense([0, 0, 1, 0]), dense([0]), dense([0])

    @sf.jit
    def search():
        sf.loop_config(serialize=True)
        for i in x:
            if x[i] == 1:
                break
            x[i] = 2
        for _ in range(100_000):
            while sf.atomic_or(lock[0], 1) == 1:
                pass
            count[0] = count[0] + 1
            lock[0] = 0

    with forced_lanes(8):
        search()
    assert (x.to_numpy().tolist(), count[0]) == ([2, 2, 1, 0], 100_000)
    assert (
        "no lanes: it can end early" in search.explain()
        and "no lanes: it may wait for a lock" in search.explain()
    )


@pytest.mark.parametrize("name", ["svd", "polar_decompose", "sym_eig"])
def test_decompositions_run_in_lanes(name):
    matrices, rebuilt = (sf.Matrix.field(3, 3, sf.f32, shape=1001) for _ in range(2))
    given = RNG.normal(size=(1001, 3, 3)).astype(np.float32)
    given[::5] = np.eye(3)
    matrices.from_numpy(given + given.swapaxes(1, 2))

    @sf.jit
    def rebuild():
        for p in matrices:
            parts = getattr(sf, name)(matrices[p])
            if sf.static(name == "sym_eig"):
                scaled = sf.Matrix.cols([parts[1][:, k] * parts[0][k] for k in range(3)])
                rebuilt[p] = scaled @ parts[1].transpose()
            else:
                rebuilt[p] = parts[0] @ (
                    parts[1] @ parts[2].transpose() if sf.static(name == "svd") else parts[1]
                )

    rebuild()
    assert "vector lanes" in rebuild.explain()
    np.testing.assert_allclose(rebuilt.to_numpy(), matrices.to_numpy(), atol=2e-5)


def test_a_gathering_loop_runs_by_lane_and_the_arithmetic_after_it_in_lanes():
    table, ids = dense(RNG.random((500, 3)), sf.f64), dense(RNG.integers(0, 500, 4000 * 9))
    counts, out = dense(RNG.integers(0, 10, 4000)), dense(np.zeros(4000), sf.f64)

    @sf.jit
    def run(room: int):
        for p in counts:
            total = sf.Vector.zero(sf.f64, 3)
            for k in range(p * room, p * room + counts[p]):
                total += sf.Vector([table[ids[k], 0], table[ids[k], 1], table[ids[k], 2]])
            out[p] = sf.cos(total[0]) * sf.exp(-total[1]) + sf.log(1 + total[2])

    with forced_lanes(4, by_lane=True):
        run(9)
    used = np.arange(9) < counts.to_numpy()[:, None]
    a, b, c = (table.to_numpy()[ids.to_numpy().reshape(-1, 9)] * used[..., None]).sum(1).T
    np.testing.assert_allclose(out.to_numpy(), np.cos(a) * np.exp(-b) + np.log(1 + c), atol=1e-12)
    assert "one lane after the other" in run.explain()


@pytest.mark.parametrize("is_static", [True, False])
def test_a_branch_that_scatters_to_blocks_runs_by_lane_and_its_indices_in_lanes(is_static):
    side, shifts = 24, np.array([d for d in np.ndindex(3, 3, 3) if 1 in d], np.int32) - 1
    leaving, (arriving, bounced) = sf.field(sf.f32), (sf.Vector.field(len(shifts), sf.f32) for _ in range(2))
    sf.root.pointer(sf.ijk, side // 3).dense(sf.ijk, 3).place(leaving, arriving, bounced)
    direction = sf.Vector.field(3, sf.i32, len(shifts))
    given = RNG.random((side,) * 3, np.float32) * (np.indices((side,) * 3)[0] < 9)
    direction.from_numpy(shifts)
    leaving.from_numpy(given)

    @sf.func
    def send(cell, q):
        target = cell + direction[q]
        target += side * (target < 0) - side * (target >= side)
        if leaving[cell] > 0.5:
            arriving[target][q] = leaving[cell]
        else:
            bounced[cell][q] = leaving[cell]

    @sf.jit
    def stream():
        for cell in sf.grouped(leaving):
            if sf.static(is_static):
                for q in sf.static(range(len(shifts))):
                    send(cell, q)
            else:
                for q in range(len(shifts)):
                    send(cell, q)

    with forced_lanes(16, by_lane=None):
        stream()
    expected = [np.roll(given * (given > 0.5), shift, (0, 1, 2)) for shift in shifts]
    np.testing.assert_array_equal(arriving.to_numpy(), np.stack(expected, -1))
    np.testing.assert_array_equal(bounced.to_numpy()[..., 7], given * (given <= 0.5))
    assert "branch runs for one lane after the other" in stream.explain()


def test_a_short_window_at_a_loaded_base_gets_no_lanes():
    x, out = dense(RNG.random(4000) * 50, sf.f64), dense(np.zeros(4000 * 3), sf.f64)

    @sf.jit
    def run(size: int):
        for p in x:
            base, place = int(sf.floor((x[p] - 0.25) * 2 - 0.5)), p * size
            for i in range(base, base + size):
                if (weight := 1 - abs(x[p] - i / 2) / 3) > 0:
                    out[place] = weight
                    place += 1

    run(3)
    assert (
        "vector lanes" not in str(notes(run).get("for i in range(base, base + size):"))
        and (out.to_numpy() > 0).all()
    )


@pytest.mark.parametrize(("size", "terms", "is_joined"), [(3, 60, True), (3, 2, False), (8, 60, False)])
def test_the_loops_over_a_small_block_run_as_one_round_heavy_work(size, terms, is_joined):
    x, y = sf.field(sf.f32), sf.field(sf.f32)
    sf.root.pointer(sf.ijk, 5).dense(sf.ijk, (2, 5, size)).place(x, y)
    values = RNG.random(x.shape, np.float32)
    x.from_numpy(values)

    @sf.jit
    def series():
        for i, j, k in x:
            total = 0.0
            for _ in sf.static(range(terms)):
                total = total * x[i, j, k] + 0.5
            y[i, j, k] = total + i - 2 * j + 3 * k

    series()
    wanted = np.polyval([0.5] * terms, values) + np.tensordot([1, -2, 3], np.indices(x.shape), 1)
    np.testing.assert_allclose(y.to_numpy(), wanted, atol=1e-3)
    assert ("short nested loops run as one" in series.explain()) == is_joined


@pytest.mark.parametrize("order", ["in turn", "transposed", "shifted"])
def test_wide_cells_of_small_blocks_are_reached_from_the_joined_loop(order):
    x, y = sf.Vector.field(19, sf.f32), sf.Vector.field(19, sf.f32)
    sf.root.pointer(sf.ijk, 4).dense(sf.ijk, 3).place(x, y)
    values, mixing = RNG.random((12, 12, 12, 19), np.float32), RNG.random((19, 19), np.float32)
    x.from_numpy(values)

    @sf.jit
    def collide():
        for i, j, k in x:
            source = sf.Vector([i, j, k])
            if sf.static(order == "transposed"):
                source = sf.Vector([j, i, k])
            if sf.static(order == "shifted"):
                source = sf.Vector([i, j, k // 3 * 3 + 2 - k % 3])
            y[i, j, k] = sf.Matrix(mixing) @ x[source]

    collide()
    shifted = values.reshape(12, 12, 4, 3, 19)[:, :, :, ::-1].reshape(values.shape)
    read = {"in turn": values, "transposed": values.swapaxes(0, 1), "shifted": shifted}[order]
    np.testing.assert_allclose(y.to_numpy(), read @ mixing.T, rtol=1e-5)
    assert "short nested loops run as one" in collide.explain()
    assert "llvm.prefetch" in collide.inspect_llvm()


@pytest.mark.parametrize("bits", [256, 512])
def test_wider_registers_do_not_move_lanes_to_the_loop_round_a_sum(bits, init, monkeypatch):
    init(offline_cache=False)
    monkeypatch.setattr(CpuTarget, "vector_bits", lambda self: bits)
    monkeypatch.setattr(backend_for("cpu"), "loaded", {})
    weights, terms = sf.field(sf.f32), sf.field(sf.f32, shape=4096)
    sf.root.pointer(sf.i, 256).dense(sf.i, 16).place(weights)
    points, forces = (sf.Vector.field(3, sf.f32, shape=4096) for _ in range(2))
    count, near = sf.field(sf.i32, shape=4096), sf.field(sf.i32, shape=(4096, 96))

    @sf.jit
    def sums():
        for i in weights:
            total = 0.0
            for j in range(4096):
                total += weights[i] * terms[j]
            weights[i] = total
        for p in points:
            force = sf.Vector.zero(sf.f32, 3)
            for k in range(count[p]):
                apart = points[p] - points[near[p, k]]
                if apart.norm() < 0.1:
                    force += (1 - apart.norm() / 0.1) ** 2 / apart.norm() * apart
            forces[p] = force

    sums()
    assert "no lanes" in said_of(sums, "i in weights") and "no lanes" in said_of(sums, "p in points")
    assert "vector lanes" in said_of(sums, "k in range(count[p])")


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
def test_integers_are_divided_exactly_at_the_ends_of_their_range(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = np.array([low, low + 1, -7, -1, 0, 1, 3, high // 3, high - 1, high]).astype(dtype)
    a, b, out = np.repeat(ends, 10), np.tile(ends, 10), np.zeros((2, 100), dtype)

    @sf.jit
    def divide(a, b, out):
        for i in a:
            if b[i] != 0:
                out[0, i], out[1, i] = a[i] // b[i], a[i] % b[i]

    with forced_lanes(8), np.errstate(all="ignore"):
        divide(a, b, out)
        np.testing.assert_equal(out, np.array([a // b, a % b]))
    assert "vector lanes" in divide.explain()


def test_a_chain_of_results_gets_twice_the_lanes():
    x, steps = np.linspace(1, 1e6, 1000, dtype="f4"), np.zeros(1000, "i4")

    @sf.jit
    def settle(x, steps):
        for i in x:
            value = x[i]
            while value > 1.5:
                value = sf.sqrt(value)
                steps[i] += 1

    with forced_lanes(16), mock.patch.object(table, "CHAIN_WORK", 300):
        settle(x, steps)
    expected = np.zeros_like(steps)
    while (x > 1.5).any():
        expected += x > 1.5
        x = np.sqrt(x)
    np.testing.assert_array_equal(steps, expected)
    assert "32 vector lanes" in settle.explain()


def test_a_short_chain_in_step_gets_four_times_the_lanes():
    x = np.random.default_rng(0).random(1000, "f4")
    expected, kept, count = x.copy(), np.zeros(1000, "i4"), dense([0])

    @sf.jit
    def fade(x, kept, rounds: int):
        for i in x:
            value = x[i]
            for _ in range(rounds):
                if value < 0.1:
                    kept[sf.atomic_add(count[0], 1)] = i
                value = sf.sin(value) / 2 + 0.5
            x[i] = value

    with forced_lanes(16), mock.patch.object(table, "CHAIN_WORK", 300):
        fade(x, kept, 2)
    np.testing.assert_allclose(x, np.sin(np.sin(expected) / 2 + 0.5) / 2 + 0.5, rtol=1e-6)
    assert sorted(kept[: count[0]]) == np.flatnonzero(expected < 0.1).tolist()
    assert "64 vector lanes" in fade.explain()


@pytest.mark.parametrize("activates", [False, True])
def test_a_box_of_blocks_serves_later_rounds_only_while_it_holds(activates):
    u, values = sf.field(int), np.zeros((32, 32), "i4")
    sf.root.pointer(sf.ij, 8).dense(sf.ij, 4).place(u)
    rng = np.random.default_rng(0)
    spots = np.r_[np.cumsum(rng.random((400, 2)) < 0.06, 0) % 31, rng.integers(0, 31, (50, 2))]
    at, seen = dense(spots), dense([0] * len(spots))
    for i, j in rng.integers(0, 32, (40, 2)):
        u[i, j] = values[i, j] = i + j

    @sf.jit
    def sample():
        sf.loop_config(serialize=True)
        for p in range(len(spots)):
            for a, b in sf.static(sf.ndrange(2, 2)):
                seen[p] += u[at[p, 0] + a, at[p, 1] + b]
            if sf.static(activates):
                u[at[p, 0], at[p, 1]] = p

    with forced_lanes(8):
        sample()
    for p, (i, j) in enumerate(spots):
        assert seen[p] == values[i : i + 2, j : j + 2].sum()
        values[i, j] = p if activates else values[i, j]


@pytest.mark.parametrize(("factor", "is_sum"), [(1, True), (-1, False), (3, False)])
def test_a_64_bit_total_is_a_sum_only_if_it_is_kept_as_it_is(factor, is_sum):
    @sf.jit
    def fold(x) -> sf.i64:
        total = sf.i64(0)
        sf.loop_config(serialize=True)
        for i in range(999):
            total = factor * total + x[i] + 2
        return total

    x = np.random.default_rng(0).integers(-(2**40), 2**40, 999)
    expected = 0
    for value in x.tolist():
        expected = (factor * expected + value + 2 + 2**63) % 2**64 - 2**63
    with forced_lanes(8):
        assert fold(x) == expected
        assert ("8 vector lanes" in fold.explain() and "lane by lane" not in fold.explain()) == is_sum


def test_a_remainder_of_floats_in_a_branch_that_scatters():
    @sf.jit
    def wrap(x, at, out):
        for i in x:
            if x[i] > 0:
                out[at[i]] = x[i] % 7.0

    x, out = np.float32([-1, 9.5, 2**40] * 333), np.zeros(999, np.float32)
    wrap(x, np.arange(999)[::-1].copy(), out)
    np.testing.assert_array_equal(out[::-1], np.where(x > 0, x % 7, 0))

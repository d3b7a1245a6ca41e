"""Plain updates where an iteration owns its cell, and reductions and private sums where it does not."""

from contextlib import nullcontext

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import Code, blocked, dense, notes

import sparsefield as sf

N = 50_000


def is_plain(kernel):
    return Code(kernel).count("atomic") == 0


@pytest.mark.parametrize(
    "index, is_owned",
    [
        (lambda i, p: i, True),
        (lambda i, p: 7 - i, True),
        (lambda i, p: 2 * i + 1, True),
        (lambda i, p: i + p * p, True),
        (lambda i, p: i // 2, False),
        (lambda i, p: i % 4, False),
        pytest.param(lambda i, p: i * p, True, marks=pytest.mark.cpu_only),
        (lambda i, p: i * 65536 * 65536, False),
        (lambda i, p: (i * 1073741824) // 1073741824 + 2, False),
    ],
)
def test_an_update_is_plain_only_at_a_one_to_one_index(index, is_owned):
    x = dense([0] * 16)

    @sf.jit
    def run(p: int):
        for i in range(8):
            x[index(i, p)] += 1

    run(2)
    with np.errstate(over="ignore"):
        expected = np.bincount([index(np.int32(i), 2) for i in range(8)], minlength=16)
    assert x.to_numpy().tolist() == expected.tolist()
    assert is_plain(run) == is_owned


@pytest.mark.parametrize("width, is_owned", [(3, True), (4, False)])
def test_a_window_is_owned_only_if_it_fits_the_stride(width, is_owned):
    x, y = dense([0] * 32), dense([0] * 32)

    @sf.jit
    def run():
        for i in range(8):
            for k in range(width):
                x[3 * i + k] += 1
        for i, k in sf.ndrange(8, width):
            y[3 * i + k] += 1

    run()
    assert x[3] == y[3] == width - 2
    assert (Code(run).count("atomic") >= 2) != is_owned
    assert is_plain(run) == is_owned


def test_updates_are_plain_in_a_stepped_range_and_at_an_offset_from_a_field():
    x, start = dense([0] * 8), dense([2])

    @sf.jit
    def run(n: int):
        for i in range(1, n, 2):
            x[i] += 1
        for i in range(n):
            x[start[0] + i] += 10

    run(5)
    assert x.to_numpy().tolist() == [0, 1, 10, 11, 10, 10, 10, 0]
    assert is_plain(run)


def test_updates_are_plain_in_a_grouped_struct_for_over_a_sparse_vector_field():
    v = sf.Vector.field(2, sf.i32)
    sf.root.pointer(sf.ij, 3).dense(sf.ij, 3).place(v, offset=(-4, -4))
    v[-4, 2] = [1, 1]

    @sf.func
    def push(I):
        v[I] += I

    @sf.jit
    def run():
        for I in sf.grouped(v):
            push(I)

    run()
    assert list(v[-4, 2]) == [-3, 3]
    assert is_plain(run)


def test_a_neighbour_a_missing_axis_or_a_transpose_keeps_the_atomic():
    x, rows, square = dense([0] * 5), dense([0] * 4), dense([[0] * 4] * 4)

    @sf.jit
    def run():
        for i in range(4):
            x[i] += 1
            x[i + 1] += 1
        for i, j in sf.ndrange(4, 4):
            rows[i] += j
            square[i, j] += 1
            square[j, i] += 1

    run()
    assert (x[1], rows[1], square[1, 2]) == (2, 6, 2)
    assert "plain" not in run.explain()


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["shifted", "broadcast"])
def test_overlapping_memory_keeps_the_atomic(kind):
    @sf.jit
    def run(a, b):
        for i in a:
            a[i] += 1
            b[i] += 1

    buffer = np.zeros(N + 1, np.int32)
    if kind == "shifted":
        run(buffer[:-1], buffer[1:])
        assert (buffer[1:-1] == 2).all()
    else:
        run(np.lib.stride_tricks.as_strided(buffer, (N,), (0,)), np.zeros(N, np.int32))
        assert buffer[0] == N
    assert not any("plain" in note for note in notes(run)["a[i] += 1"])


def test_reductions_leave_no_atomic_in_the_loop():
    @sf.data_oriented
    class Totals:
        def __init__(self):
            self.sum, self.most = sf.Vector.field(2, sf.i64, shape=()), dense([-5])

        @sf.func
        def count(self, i):
            self.sum[None] += sf.Vector([1, i])
            sf.atomic_max(self.most[0], i % 1000)

        @sf.jit
        def run(self) -> int:
            odd = 0
            for i in range(N):
                self.count(i)
                if i % 2:
                    odd += 1
            return odd

    totals = Totals()
    assert totals.run() == N // 2
    assert (list(totals.sum[None]), totals.most[0]) == ([N, N * (N - 1) // 2], 999)
    assert Code(Totals.run).depths("atomic") == [0, 0, 0]


@pytest.mark.parametrize("is_optimising", [True, False])
def test_the_sum_of_a_loop_too_short_for_threads_is_seen_after_it(init, is_optimising):
    init(advanced_optimization=is_optimising)
    _, x = blocked()

    @sf.jit
    def run(step: int) -> int:
        total = x[1]
        for _ in range(10):
            total += step
        if total > 1:
            x[0] = 1
        for i in x:
            x[i] += 1
        return total

    assert run(4) == 40


@pytest.mark.parametrize("case", ["under a test", "heavy", "several counters"])
def test_a_counter_whose_old_value_is_used_stays_atomic(case, init):
    init(cpu_max_num_threads=16)
    cursor, taken = dense([0, N // 2]), dense([0] * N)

    @sf.jit
    def run(limit=3):
        for i in range(N):
            if sf.static(case == "heavy"):
                taken[sf.atomic_add(cursor[0], 1)] = int(2 + sum([sf.sin(i + k) for k in range(8)]) / 8)
            elif sf.static(case == "several counters"):
                taken[sf.atomic_add(cursor[i * 2 // N], 1)] = 1
            elif i % 3 < limit:
                taken[sf.atomic_add(cursor[0], 1)] = 1

    run()
    assert taken.to_numpy().all()
    assert Code(run).count("atomic") == 1 and 0 not in Code(run).depths("atomic")


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [2, 16])
def test_constraints_that_update_what_they_read_give_up_a_few_threads(init, threads):
    init(cpu_max_num_threads=threads)
    pairs, expected = np.random.default_rng(0).permutation(2 * N).reshape(N, 2), np.arange(2.0 * N)
    ends, x = dense(pairs), dense(expected, sf.f32)

    @sf.jit
    def project():
        for c in range(N):
            gap = (x[ends[c, 0]] - x[ends[c, 1]]) / 2
            x[ends[c, 0]] -= gap
            x[ends[c, 1]] += gap

    project()
    expected[pairs] = expected[pairs].mean(1, keepdims=True)
    np.testing.assert_array_equal(x.to_numpy(), expected)
    assert Code(project).count("atomic") == 2 * (threads == 16)


@pytest.mark.cpu_only
def test_a_search_keeps_its_threads_since_its_hits_may_be_rare(init):
    init(cpu_max_num_threads=2)
    x = dense(np.arange(100) * 10)

    @sf.jit
    def push():
        for i in x:
            for j in range(i):
                if abs(x[i] - x[j]) < 5:
                    x[j] += 1

    push()
    assert x[0] == 0 and Code(push).count("atomic") == 1


@pytest.mark.cpu_only
def test_a_prefix_sum_by_atomics_runs_on_one_thread_in_a_register():
    sizes, starts = dense(np.arange(N) % 5), dense([0] * N)

    @sf.jit
    def run():
        total = 0
        for i in range(N):
            starts[i] = sf.atomic_add(total, sizes[i])
        return total

    ends = np.cumsum(sizes.to_numpy())
    assert run() == ends[-1] and (starts.to_numpy()[1:] == ends[:-1]).all()
    assert not Code(run).count("atomic") and "runs on one thread" in run.explain()


def test_mixed_operators_stay_atomic_and_in_order():
    x = dense([1, 1])

    @sf.jit
    def run(at: int):
        for i in range(2):
            for _ in range(3 * i):
                x[at] += 1
                x[at] *= 2

    run(1)
    assert x[1] == 22
    assert Code(run).depths("atomic") == [2, 2]


def test_a_reduction_over_nothing_activates_nothing():
    node, x = blocked()

    @sf.jit
    def run(n: int):
        for i in range(n):
            x[5] += i

    run(0)
    assert not sf.is_active(node, [1])
    run(1)
    assert sf.is_active(node, [1])


def test_a_scatter_onto_a_sparse_vector_field_sums_privately(arch):
    v = sf.Vector.field(2, sf.i32)
    sf.root.pointer(sf.i, 8).dense(sf.i, 3).place(v)

    @sf.func
    def deposit(p):
        v[p * 7 % 10] += sf.Vector([1, 2])

    @sf.jit
    def run():
        for p in range(N):
            deposit(p)

    run()
    assert v.to_numpy()[:12].tolist() == [[N // 10, N // 5]] * 10 + [[0, 0]] * 2
    assert ("thread-private" in run.explain()) == (arch == "cpu")


@pytest.mark.cpu_only
def test_a_scatter_that_is_read_in_its_loop_is_not_private():
    x, seen = dense([0] * 4), dense([0] * 8)

    @sf.jit
    def run():
        for p in range(8):
            x[p % 4] += 1
            seen[p] = x[p % 4]

    run()
    assert seen.to_numpy().min() == 1
    assert "thread-private" not in run.explain()


@pytest.mark.parametrize("uses_index", [False, True])
def test_appends_wait_for_their_owner_unless_their_index_is_used(arch, uses_index):
    members, places = sf.field(sf.i32), dense([0] * 600)
    sf.root.dense(sf.i, 3).dynamic(sf.j, 256, chunk_size=8).place(members)

    @sf.jit
    def run():
        for p in range(600):
            place = members[p % 3].append(p)
            if sf.static(uses_index):
                places[p] = place

    run()
    found = members.to_numpy()[:, :200]
    assert sorted(found[1]) == list(range(1, 600, 3))
    assert not uses_index or found[1, places[301]] == 301
    assert ("queued" in run.explain()) == (arch == "cpu" and not uses_index)


@pytest.mark.parametrize("fast_math, atomics", [(True, 1), (False, 3)])
def test_updates_in_a_row_to_a_listed_cell_are_one_atomic(init, fast_math, atomics):
    init(fast_math=fast_math, disabled_passes=["one_thread"])
    order, parts = np.random.default_rng(0).permutation(N), np.arange(3 * N).reshape(N, 3) % 11
    listed, given, total, twice = dense(order), dense(parts, sf.f32), *(dense([1] * N, sf.f32) for _ in "ab")

    @sf.jit
    def run():
        for m in range(N):
            for k in sf.static(range(3)):
                total[listed[m]] += given[m, k]
            twice[m] = 2 * total[listed[m]]

    run()
    np.testing.assert_array_equal(twice.to_numpy(), 2 + 2 * parts.sum(1))
    assert Code(run).count("atomic") == atomics


def test_updates_stay_apart_across_a_read_a_jump_or_another_operator():
    listed, x, seen = dense([2, 0, 1]), dense([1] * 3), dense([0] * 3)

    @sf.jit
    def run():
        for m in range(3):
            cell = listed[m]
            x[cell] += 1
            seen[m] = x[cell]
            x[cell] += 2
            x[cell] *= 3
            x[cell] += 4
            if m == 1:
                continue
            x[cell] += 5

    run()
    assert (seen.to_numpy().tolist(), x.to_numpy().tolist()) == ([2, 2, 2], [16, 21, 21])


@pytest.mark.cpu_only
def test_without_fast_math_one_iterations_adds_are_rounded_one_by_one(init):
    init(fast_math=False, cpu_max_num_threads=1)
    total, count = dense([2.0**24] * 4, sf.f32), dense([8] * 4)

    @sf.jit
    def add():
        for i in range(2):
            for _ in range(count[i]):
                total[i] += 1.0
                total[count[i] - 5] += 1.0

    add()
    assert total.to_numpy().tolist() == [2.0**24] * 4


@pytest.mark.parametrize("shape", [(1, 1, 900), (33, 47, 29)])
def test_the_axes_that_an_ndrange_sums_over_need_no_atomic(shape):
    @sf.jit
    def product(a, b, c):
        for i, j, k in sf.ndrange(c.shape[0], c.shape[1], a.shape[1]):
            c[i, j] += a[i, k] * b[k, j]

    (n, m, length), rng = shape, np.random.default_rng(0)
    a, b, c = rng.integers(0, 9, (n, length)), rng.integers(0, 9, (length, m)), np.zeros((n, m), int)
    product(a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    assert Code(product).count("atomic") == 0


def test_the_sum_of_a_row_that_is_found_by_division_is_gathered():
    values = np.random.default_rng(0).integers(0, 9, (50, 300))
    x, sums = dense(values), dense([0] * 50)

    @sf.jit
    def add_up():
        for cell in range(50 * 300):
            sums[cell // 300] += x[cell // 300, cell % 300]

    add_up()
    np.testing.assert_array_equal(sums.to_numpy(), values.sum(1))
    assert "gathered in a register" in add_up.explain()


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("leaf", "side", "shift", "ratio", "is_plain"),
    [
        ("dense", 4, 0, 2, True),
        ("dense", 4, 0, 4, True),
        ("dense", 4, 0, 8, False),
        ("dense", 4, 1, 2, False),
        ("dense", 64, 0, 2, False),
        ("bitmasked", 16, 0, 16, False),
    ],
)
def test_adds_that_meet_only_within_a_block_of_one_thread_are_plain(init, leaf, side, shift, ratio, is_plain):
    init(cpu_max_num_threads=4)
    fine, coarse = sf.field(sf.i32), sf.field(sf.i32, (513, 513))
    getattr(sf.root.pointer(sf.ij, 512 // side), leaf)(sf.ij, side).place(fine)
    fine.from_numpy(given := np.random.default_rng(0).integers(1, 9, (512, 512), np.int32))

    @sf.jit
    def restrict():
        for at in sf.grouped(fine):
            coarse[(at + shift) // ratio] += fine[at]

    restrict()
    expected = np.zeros((513, 513), int)
    np.add.at(expected, tuple((np.indices((512, 512)) + shift) // ratio), given)
    np.testing.assert_array_equal(coarse.to_numpy(), expected)
    assert ("update of coarse is plain" in restrict.explain()) == is_plain


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(16))
def test_no_add_to_a_coarser_grid_is_lost_in_any_layout(init, seed):
    init(cpu_max_num_threads=4)
    rng = np.random.default_rng(seed)
    sides, ratios = rng.choice([2, 3, 4, 8, 12], (2, 2)).tolist()
    shifts = (rng.choice([0, 0, 0, 1, 4], 2) * (rng.random() < 0.4)).tolist()
    ratios = [ratio if rng.random() < 0.3 else side for ratio, side in zip(ratios, sides, strict=True)]
    kinds = [rng.choice(["pointer", "bitmasked", "dense"]), rng.choice(["pointer", "pointer", "bitmasked"])]
    top = getattr(getattr(sf.root, kinds[0])(sf.ij, 8), kinds[1])(sf.ij, 6)
    fine, coarse, start = (
        sf.field(sf.i32),
        sf.field(sf.i32, (300, 300), offset=(-6, -6)),
        -4 * (seed % 3 == 0),
    )
    getattr(top, rng.choice(["dense", "dense", "bitmasked"]))(sf.ij, sides).place(fine, offset=(start, start))
    fine.from_numpy(given := rng.integers(1, 9, fine.shape, np.int32))

    @sf.jit
    def restrict():
        for i, j in fine:
            coarse[(i + shifts[0]) // ratios[0], (j + shifts[1]) // ratios[1]] += fine[i, j]

    with forced_lanes(8, innermost=seed % 4 == 1) if seed % 2 else nullcontext():
        restrict()
    expected, at = np.zeros((300, 300), int), np.indices(fine.shape) + start
    np.add.at(expected, tuple((at[k] + shifts[k]) // ratios[k] + 6 for k in range(2)), given)
    np.testing.assert_array_equal(coarse.to_numpy(), expected)

"""Contiguous arrays of up to `MODEST_BYTES` get the mirrors, short offsets and tables of fields."""

import numba
import numpy as np
import pytest
from forced_lanes import forced_lanes
from typed_scenes import fenced

import sparsefield as sf
from sparsefield.tracing.buffers import MODEST_BYTES

pytestmark = pytest.mark.cpu_only
RNG = np.random.default_rng(0)


def at_page_end(values):
    array = fenced(values.shape, values.dtype)
    array[...] = values
    return array


def counter():
    @sf.jit
    def count(target, index):
        for p in index:
            target[index[p]] += 1

    return count


@pytest.mark.parametrize("caller", ["python", "njit"])
def test_each_size_runs_its_own_code_however_often_the_other_has(init, caller):
    init(cpu_max_num_threads=3)
    count = counter()
    call = count if caller == "python" else numba.njit(lambda target, index: count(target, index))
    for size in [5, MODEST_BYTES // 4, MODEST_BYTES // 4 + 1, 70_000]:
        target, where = np.zeros(size, np.int32), RNG.integers(0, size, 30_000)
        for _ in range(40):
            call(target, where)
        np.testing.assert_array_equal(target, 40 * np.bincount(where, minlength=size))
        assert caller == "njit" or ("mirror" in count.inspect_ir()) == (target.nbytes <= MODEST_BYTES)


def test_a_named_array_that_is_replaced_by_a_large_one_loses_its_mirror(init):
    init(cpu_max_num_threads=3)

    @sf.jit
    def count():
        for p in range(90_000):
            target[p * 7919 % target.shape[0]] += 1

    for size in (100, MODEST_BYTES):
        target = sf.ndarray(sf.i32, size)
        count()
        assert target.to_numpy().sum() == 90_000 and ("mirror" in count.inspect_ir()) == (size == 100)


@pytest.mark.parametrize("size", [1000, MODEST_BYTES // 4])
def test_arrays_that_outgrow_the_room_together_lose_nothing(init, size):
    init(cpu_max_num_threads=3)

    @sf.jit
    def count(a, b, c, d, index):
        for p in index:
            for target in sf.static([a, b, c, d]):
                target[index[p]] += 1

    targets, where = [np.zeros(size, np.int32) for _ in range(4)], RNG.integers(0, size, 90_000)
    count(*targets, where)
    for target in targets:
        np.testing.assert_array_equal(target, np.bincount(where, minlength=size))


def test_overlapping_arrays_get_no_mirror(init):
    init(cpu_max_num_threads=3)

    @sf.jit
    def count(a, b, index):
        for p in index:
            a[index[p]] += 1
            b[index[p]] += 2

    whole, where = np.zeros(9001, np.int32), RNG.integers(0, 9000, 200_000)
    count(whole[:-1], whole[1:], where)
    expected = np.bincount(where, minlength=9001) + 2 * np.bincount(where + 1, minlength=9001)
    assert "mirror" not in count.inspect_ir() and (whole == expected).all()


def test_members_of_several_types_are_merged_apart(init):
    init(cpu_max_num_threads=3)
    cells = sf.ndarray(sf.types.struct(n=sf.i16, w=sf.f64, k=sf.i32), 777)

    @sf.jit
    def spread(cells, index):
        for p in index:
            cells[index[p]].n += sf.i16(1)
            cells[index[p]].w += 0.5
            cells[index[p]].k -= 3

    spread(cells, where := RNG.integers(0, 777, 200_000))
    counts = np.bincount(where)
    assert "mirror" in spread.inspect_ir()
    assert [(cells[k].n, cells[k].w, cells[k].k) for k in range(777)] == [(n, n / 2, -3 * n) for n in counts]


def test_sums_of_columns_go_as_vectors(init):
    init(cpu_max_num_threads=3)

    @sf.jit
    def columns(a, sums):
        for i, j in a:
            sums[j] += a[i, j]

    for shape in [(900, 301), (3, 50_000), (0, 40)]:
        columns(a := RNG.integers(0, 99, shape), sums := np.zeros(shape[1], np.int64))
        np.testing.assert_array_equal(sums, a.sum(0))
    assert "lie evenly" in columns.explain()


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("width", [8, 16])
def test_a_table_that_ends_at_an_unmapped_page_is_read_at_any_length(dtype, width):
    @sf.jit
    def look_up(table, kinds, out):
        for i in out:
            if kinds[i] >= 0:
                out[i] = table[kinds[i], 0] + 3 * table[kinds[i], 1]

    with forced_lanes(width):
        for rows in [0, 1, 7, 8, 16, 17, 32, 33, 100]:
            table, kinds = (
                at_page_end(RNG.integers(0, 99, (rows, 2)).astype(dtype)),
                RNG.integers(-1, rows, 75),
            )
            look_up(table, at_page_end(kinds.astype(np.int32)), out := np.zeros(75, dtype))
            np.testing.assert_array_equal(out, np.append(table @ [1, 3], 0)[kinds])


@pytest.mark.parametrize("origin", [0, 2**31 - 50, -(2**31)])
def test_parts_of_an_offset_may_pass_32_bits(origin):
    @sf.jit
    def corners(grid, at, origin: sf.i32, out):
        for p in out:
            i, j = at[p, 0] - origin, at[p, 1] - origin
            out[p] = grid[i, j] + 3 * grid[i + 1, j] + 9 * grid[i + 1, j + 1]

    grid, at = at_page_end(RNG.integers(0, 99, (30, 30))), RNG.integers(0, 29, (75, 2))
    with forced_lanes(16):
        corners(grid, (at + origin).astype(np.int32), origin, out := np.zeros(75, np.int64))
    i, j = at.T
    np.testing.assert_array_equal(out, grid[i, j] + 3 * grid[i + 1, j] + 9 * grid[i + 1, j + 1])


def test_one_array_passed_twice_is_one_to_the_optimiser_and_no_other_pair_is(init):
    init(cpu_max_num_threads=1)

    @sf.jit
    def add(out, a, b):
        for i in out:
            out[i] = a[i] + b[i]

    x, y, ones = np.zeros(101, np.int32), np.zeros(101, np.int32), np.ones(101, np.int32)
    for _ in range(80):
        add(x, x, ones)
    assert (x == 80).all() and "vector lanes" in add.explain() and "lane by lane" not in add.explain()
    assert add.shortcuts
    add(y, x, ones)
    assert (x == 80).all() and (y == 81).all()
    add(x[1:], x[:-1], ones)
    assert (x == 80 + np.arange(101)).all()
    with pytest.raises(IndexError):
        add(x, x[:50], ones)


def test_an_array_passed_twice_has_the_sum_of_both_gradients():
    @sf.jit
    def dot(a, b, total):
        for i in a:
            total[None] += a[i] * b[i]

    x, total = sf.ndarray(sf.f32, 300, needs_grad=True), sf.ndarray(sf.f32, (), needs_grad=True)
    x.from_numpy(np.arange(300, dtype=np.float32))
    with sf.ad.Tape(total):
        dot(x, x, total)
    np.testing.assert_array_equal(x.grad.to_numpy(), 2 * np.arange(300))

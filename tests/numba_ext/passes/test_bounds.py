"""Bounds checks leave hot loops, and inner loops vectorise."""

import re
from contextlib import nullcontext

import numpy as np
import pytest
from optimised import Code, dense

import sparsefield as sf


def test_ranges_and_conditions_settle_checks():
    x = dense(range(8))

    @sf.jit
    def settled(a, k):
        for i in range(a.shape[0]):
            if i < 7:
                a[i] = x[i + 1] + x[k % 8]

    a = np.zeros(9, np.int32)
    settled(a, -1)
    assert a.tolist() == [8, 9, 10, 11, 12, 13, 14, 0, 0]
    assert "check" not in settled.inspect_ir()


def test_an_early_exit_settles_the_checks_after_it():
    u, out = dense(range(8)), dense([0] * 8)

    @sf.func
    def sample(k):
        if k < 0 or k >= 8:
            return -1
        return u[k]

    @sf.jit
    def run(k: int):
        for i in u:
            if i == 0 or i == 7:
                continue
            out[i] = u[i - 1] + u[i + 1] + sample(k)

    run(8)
    assert out.to_numpy().tolist() == [0, 1, 3, 5, 7, 9, 11, 0]
    assert "check" not in run.inspect_ir()


def test_an_access_that_an_early_exit_protects_stays_behind_it():
    @sf.jit
    def run(a, at):
        for _ in range(2):
            for j in range(a.shape[0]):
                if at < 0 or at >= a.shape[0]:
                    continue
                a[at] = a[at] * j

    @sf.jit
    def total(a, at):
        found = 0
        for j in range(a.shape[0]):
            if at < 0 or at >= a.shape[0]:
                continue
            found += a[at] * j
        return found

    a = np.ones(4, np.int32)
    run(a, 1 << 44)
    assert [total(a, 1 << 44), total(a, 1)] == [0, 6]


def test_an_exit_that_cuts_out_the_middle_settles_nothing():
    u = dense(range(8))

    @sf.jit
    def run():
        for i in u:
            if i == 1:
                continue
            u[i - 1] += 1

    with pytest.raises(IndexError):
        run()
        sf.sync()


def test_a_sum_that_wraps_is_still_checked():
    x = dense(range(8))

    @sf.jit
    def run(i: int) -> int:
        found = 0
        if i > 0:
            if i + 2147483647 < 8:
                found = x[i + 2147483647]
        return found

    with pytest.raises(IndexError):
        run(5)


@pytest.mark.cpu_only
def test_a_loop_is_tested_once_and_faults_where_it_would_have():
    count = dense([6])

    @sf.func
    def step(a, i):
        return a[i + 2] - a[i]

    @sf.jit
    def run(a, out):
        for i in range(count[0]):
            out[i] = step(a, i)

    a, out = np.arange(8) ** 2, np.zeros(9, np.int64)
    run(a, out)
    assert out.tolist() == [4, 8, 12, 16, 20, 24, 0, 0, 0]
    assert "check" not in Code(run).innermost()
    count[0], out[:] = 7, 0
    with pytest.raises(IndexError, match=r"index \[8\]"):
        run(a, out)
    assert out[:6].tolist() == [4, 8, 12, 16, 20, 24]


def test_a_loop_that_leaves_before_the_edge_does_not_fault():
    @sf.jit
    def first_negative(a):
        found = -1
        sf.loop_config(serialize=True)
        for i in range(1000):
            if a[i] < 0:
                found = i
                break
        return found

    assert first_negative(np.array([1, 2, -1])) == 2


def test_an_index_that_wraps_within_the_loop_takes_the_checked_copy(init):
    init(out_of_bounds="zero")
    x = dense([0] * 4)

    @sf.jit
    def run(n: int):
        sf.loop_config(serialize=True)
        for i in range(n):
            x[i * 1073741824 + 1] += 1

    run(9)
    assert x.to_numpy().tolist() == [0, 3, 0, 0]


@pytest.mark.parametrize("other", [-1, 0, 3, 5, 9])
def test_a_loop_skips_just_the_iteration_that_it_names(arch, other):
    out = dense([0, 0])

    @sf.jit
    def run(other: int, n: int):
        for i in range(2):
            for j in range(n):
                if j == other:
                    continue
                out[i] += 1 << j

    run(other, 6)
    assert out[1] == sum(1 << j for j in range(6) if j != other)
    assert ("two stretches" in run.explain()) == (arch == "cpu")


def _is_vectorised(kernel, operation):
    return re.search(rf"= {operation} [a-z ]*<(vscale x )?\d+ x float>", kernel.inspect_llvm()) is not None


@pytest.mark.cpu_only
def test_an_update_in_an_inner_loop_vectorises():
    @sf.jit
    def run(v, d, out):
        for i in range(v.shape[0]):
            for j in range(d.shape[0]):
                out[i] += v[i] * d[j]

    out = np.zeros(3, np.float32)
    run(np.arange(3, dtype=np.float32), np.ones(100, np.float32), out)
    assert out.tolist() == [0, 100, 200]
    assert _is_vectorised(run, "fadd")


@pytest.mark.cpu_only
def test_a_stencil_and_a_sum_over_a_pointer_grid_vectorise():
    u, out, blocks = sf.field(sf.f32), sf.field(sf.f32), sf.root.pointer(sf.ij, 4)
    blocks.dense(sf.ij, 8).place(u)
    blocks.dense(sf.ij, 8).place(out)
    u[12, 12] = 1

    @sf.jit
    def stencil():
        for i, j in u:
            out[i, j] = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]

    @sf.jit
    def total() -> float:
        found = 0.0
        for i, j in out:
            found += out[i, j]
        return found

    stencil()
    assert total() == 4
    assert _is_vectorised(stencil, "fadd")
    assert _is_vectorised(total, "fadd")


@pytest.mark.cpu_only
@pytest.mark.parametrize("corner", [(0, 0), (13, 13), (-1, 5), (5, -1), (14, 5), (5, 14), (-3, 16)])
def test_a_box_of_accesses_is_tested_at_its_ends(corner):
    grid, at = sf.field(sf.i32), dense([corner] * 2)
    sf.root.pointer(sf.ij, 4).dense(sf.ij, 4).place(grid)
    values, out = np.arange(256, dtype=np.int32).reshape(16, 16), dense([0, 0])
    grid.from_numpy(values)

    @sf.jit
    def run():
        for p in out:
            i, j, total = at[p, 0], at[p, 1], 0
            for a, b in sf.static(sf.ndrange(3, 3)):
                total += grid[i + a, j + b]
            out[p] = total

    if 0 <= min(corner) and max(corner) <= 13:
        run()
        assert out[0] == values[corner[0] :, corner[1] :][:3, :3].sum()
    else:
        with pytest.raises(IndexError):
            run()
    assert "tested together" in run.explain()


@pytest.mark.cpu_only
@pytest.mark.parametrize("fast_math", [True, False])
def test_a_long_sum_is_split_into_partial_sums_only_under_fast_math(init, fast_math, capfd):
    init(fast_math=fast_math)

    @sf.jit
    def run(d, out):
        for i in range(out.shape[0]):
            total = 0.0
            for j in range(d.shape[0]):
                total += d[j]
            out[i] = total

    d, out = np.float32([2**24, *[1] * 999]), np.zeros(2, np.float32)
    run(d, out)
    assert (out[0] > 2**24) == fast_math
    assert (
        max(map(int, re.findall(r"= phi <(\d+) x float>", run.inspect_llvm())), default=0) >= 32 * fast_math
    )
    assert capfd.readouterr().err == ""


@pytest.mark.cpu_only
def test_many_neighbours_under_a_condition_are_tested_together():
    x, corners = dense(range(40)), dense([0, -1, 7, 31])

    @sf.jit
    def total() -> int:
        result = 0
        for p in corners:
            if corners[p] >= 0:
                for k in sf.static(range(9)):
                    result += x[corners[p] + k]
        return result

    assert total() == 9 * (0 + 7 + 31) + 3 * 36 and "tested together" in total.explain()
    corners[3] = 32
    with pytest.raises(IndexError, match="40"):
        total()


@pytest.mark.cpu_only
@pytest.mark.parametrize("corner", [(0, 0), (6, 6), (7, 3), (3, 7), (-1, 3)])
def test_the_four_cells_of_a_splat_are_tested_together(corner):
    grid, at = dense(np.zeros((8, 8))), dense([(2, 2), corner])

    @sf.jit
    def splat():
        for p in range(2):
            for a, b in sf.static(sf.ndrange(2, 2)):
                grid[at[p, 0] + a, at[p, 1] + b] += 1

    with nullcontext() if min(corner) >= 0 and max(corner) < 7 else pytest.raises(IndexError):
        splat()
        assert grid.to_numpy()[corner[0] :, corner[1] :][:2, :2].sum() == 4 == grid.to_numpy().sum() / 2
    assert "tested together" in splat.explain()


@pytest.mark.parametrize("row", [0, 6, 7, -1, 2**29, 2**29 + 3, 2**28, 2**28 - 1, -(2**28)])
def test_the_neighbours_of_a_flat_index_wrap_as_its_sum_does(row):
    x, at = dense(range(64)), dense([(2, 1), (row, 6)])

    @sf.jit
    def total() -> int:
        result = 0
        for p, a, b in sf.ndrange(2, 2, 2):
            result += x[(at[p, 0] + a) * 8 + at[p, 1] + b]
        return result

    cells = [((row + a) * 8 + 6 + b) % 2**32 for a in (0, 1) for b in (0, 1)]
    with nullcontext() if max(cells) < 64 else pytest.raises(IndexError):
        assert total() == 17 + 18 + 25 + 26 + sum(cells)

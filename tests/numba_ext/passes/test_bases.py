"""A stencil at a computed base has a plain copy for the interior, and is right at and beyond the edges."""

import numpy as np
import pytest
from forced_lanes import forced_lanes
from optimised import dense
from random_kernels import define

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
SPLIT = "away from the edges"
BASES = np.r_[np.random.default_rng(0).integers(-4, 52, (300, 2)), [[2**31 - 5, 9], [9, 5 - 2**31]]]
EDGES = {
    "guard": "if 0 <= i < 48 and 0 <= j < 48: {}",
    "argument": "if i >= 0 and j >= 0 and i <= n - 1 and n > j: {}",
    "continue": "if i < 1 or i > 46 or j < 0 or j >= n: continue\n   {}",
    "clamp": "i, j = max(0, min(i, 47)), min(max(j, 0), n - 1); {}",
    "wrap": "i, j = i % 48, j % n; {}",
}


def stencil(edge, work, last="pass"):
    source = f"""def kernel(grid, at, out, n):
 for p in range({len(BASES)}):
  x, y, total = at[p, 0], at[p, 1], 0
  for a, b in sf.ndrange((-1, 2), (0, 3)):
   i, j = x + a, y + b
   {edge.format(work)}
  {last}"""
    return define(source, {"sf": sf}, f"<{edge} {work}>")


@pytest.mark.parametrize("limit", [48, 20])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("edge", EDGES.values(), ids=EDGES)
def test_scatters_and_gathers_give_what_python_does(edge, is_sparse, limit):
    grid, expected, sums = sf.field(sf.i32), np.zeros((48, 48), int), np.zeros(len(BASES), int)
    (sf.root.pointer if is_sparse else sf.root.dense)(sf.ij, 6).dense(sf.ij, 8).place(grid)
    at, out = dense(BASES), dense(sums)
    scatter = stencil(edge, "grid[i, j] += p + 7 * a + b")
    gather = stencil(edge, "total += grid[i, j] * (3 * a + b)", "out[p] = total")
    for function in (scatter, gather):
        function(expected, BASES, sums, limit)
        with forced_lanes(8):
            (kernel := sf.jit(function))(grid, at, out, limit)
            assert SPLIT in kernel.explain() or (function is gather and "if" not in edge and not is_sparse)
    np.testing.assert_array_equal(grid.to_numpy(), expected)
    np.testing.assert_array_equal(out.to_numpy(), sums)


def test_a_guard_that_lets_too_much_through_still_faults():
    kernel = sf.jit(stencil("if 0 <= i <= 48 and 0 <= j < 48: {}", "grid[i, j] += 1"))
    with pytest.raises(IndexError, match="48"):
        kernel(dense(np.zeros((48, 48))), dense(BASES), dense([0]), 48)
    assert SPLIT in kernel.explain()


def test_a_test_in_the_middle_is_no_edge():
    kernel = sf.jit(stencil("if i < 24 and j > 20: {}", "grid[i, j] += 1"))
    kernel(grid := dense(np.zeros((48, 48))), dense(0 * BASES + 22), dense([0]), 48)
    assert SPLIT not in kernel.explain() and grid.to_numpy().sum() == 9 * len(BASES)


@pytest.mark.parametrize(
    "test",
    [
        "ok = ((c >= 0) & (c < 48)).all() and not (c == 47).any()",
        "ok = c.min() >= 0 and c.max() <= 46",
        "ok = not (c.min() < 0 or c.max() > 46)",
        "ok = (c < 0).sum() + (c > 46).sum() == 0",
        "ok = int(0 <= i < 47) * int(0 <= j < 47) == 1",
        "ok = 1\n   if i < 0 or i > 46: ok = 0\n   if j < 0 or j > 46: ok = 0",
    ],
)
def test_any_spelling_of_a_guard_is_seen_through(test):
    kernel = sf.jit(stencil(f"c = sf.Vector([i, j]); {test}\n   if ok: {{}}", "grid[c] += 1"))
    kernel(grid := dense(np.zeros((48, 48))), dense(BASES), dense([0]), 48)
    cells = (BASES[:, None] + np.argwhere(np.ones((3, 3))) - (1, 0)).reshape(-1, 2)
    expected = np.zeros((48, 48), int)
    np.add.at(expected, tuple(cells[((cells >= 0) & (cells < 47)).all(1)].T), 1)
    np.testing.assert_array_equal(grid.to_numpy(), expected)
    assert SPLIT in kernel.explain()


@pytest.mark.parametrize("dtype", [sf.i8, sf.u8, sf.i16, sf.i64])
def test_a_base_of_any_integer_type(dtype):
    bases, expected = BASES[:300] % 52, np.zeros((48, 48), int)
    function = stencil(EDGES["argument"].replace("<= n - 1", "< 48"), "grid[i, j] += p")
    function(expected, given := np.r_[bases, bases[:2]], None, 48)
    sf.jit(function)(grid := dense(0 * expected), dense(given, dtype), dense([0]), 48)
    np.testing.assert_array_equal(grid.to_numpy(), expected)


def test_a_load_stays_under_the_condition_that_took_its_clamp_away():
    x, limit = dense(range(64)), dense([9])

    @sf.jit
    def total(far: int) -> int:
        result, last = 0, limit[0] % 64
        sf.loop_config(serialize=True)
        for i in range(50):
            if i > 20 and 0 <= far <= limit[0] % 64:
                result += x[max(min(far, last), 0)]
        return result

    assert [total(far) for far in (7, 2**30, -(2**30))] == [7 * 29, 0, 0]

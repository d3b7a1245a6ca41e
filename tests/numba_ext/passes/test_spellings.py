"""Loops that are spelled differently and must come to the same code."""

import itertools

import numpy as np
import pytest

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

"""Dynamic lists: copying along a long one, beside a dense copy, and appending to many short ones."""

import math

import numpy as np
import pytest

from benchmarks.libraries import COMPILERS, FIELDS, OURS

ITEMS = 2**20
CAPACITY = 256


def time_copy(program, measure, items, dynamic):
    values = np.random.default_rng(0).random((items, 2), np.float32)
    copy, output = program("lists").prepare_copy(values, dynamic)
    measure(f"lists: {'dynamic' if dynamic else 'dense'} copy", copy, size=f"{items:,} pairs")
    np.testing.assert_array_equal(output(), values)


@pytest.mark.libraries(*FIELDS)
def test_dynamic_copy(library, program, measure, scale):
    if scale > 1 and library.name not in OURS:
        pytest.skip(f"{library.title} takes quadratic time here")
    time_copy(program, measure, ITEMS * scale, dynamic=True)


@pytest.mark.libraries(*COMPILERS)
def test_dense_copy(program, measure, scale):
    time_copy(program, measure, ITEMS * scale, dynamic=False)


@pytest.mark.libraries(*COMPILERS)
def test_append(program, measure, scale):
    time_append(program, measure, scale)


def time_append(program, measure, scale, place=np.asarray):
    points, side = ITEMS * scale, round(128 * math.sqrt(scale))
    cell = np.random.default_rng(0).integers(0, side, (points, 2), dtype=np.int32)
    sort, output = program("lists").prepare_bins(place(cell), side, CAPACITY)
    measure("lists: append", sort, size=f"{points:,} points, {side}² lists")

    lists = output()
    i, j, k = lists.nonzero()
    point = lists[i, j, k] - 1
    np.testing.assert_array_equal(np.sort(point), np.arange(points))
    np.testing.assert_array_equal(cell[point], np.column_stack([i, j]))

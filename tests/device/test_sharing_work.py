"""Work that many threads share, and that the lanes of a warp do once."""

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.ptx_only


@sf.jit
def add_up(x) -> sf.i64:
    total = sf.i64(0)
    for I in sf.grouped(x):
        total += x[I] + 1
    return total


def test_no_thread_is_left_alone_with_a_long_list(device):
    x = sf.field(sf.i32)
    sf.root.dynamic(sf.i, 1 << 20, chunk_size=1024).place(x)
    x[(1 << 20) - 1] = 5
    tree, level = x.snode.tree, x.snode.level
    with device.counting() as done:
        tree.list_active(level, 0)
        x.deactivate()
        tree.collect()
    assert 0 < done["longest"] < 5000
    x[(1 << 20) - 1] += 1
    assert x[(1 << 20) - 1] == 1


@pytest.mark.parametrize(("dtype", "chunk"), [(sf.i8, 3), (sf.i32, 301)])
def test_lists_of_any_lengths_are_listed_and_wiped_whole(dtype, chunk):
    x, lengths = sf.field(dtype), np.array([0, 1, 2049, 256, 9001], np.int32)
    lists = sf.root.pointer(sf.i, 5).dynamic(sf.j, 10_000, chunk_size=chunk)
    lists.place(x)
    for _ in range(2):
        for row, length in enumerate(lengths):
            if length:
                x[row, length - 1] = 0
        assert add_up(x) == lengths.sum()
        x.fill(1)
        assert add_up(x) == 2 * lengths.sum()
        lists.parent().deactivate_all()


def scatter_on(grid):
    mass, flow = sf.field(sf.f32), sf.Vector.field(2, sf.f64)
    grid.place(mass, flow)

    @sf.jit
    def scatter(cells: sf.types.ndarray()):
        for p in cells:
            for step in sf.static(range(3)):
                mass[cells[p] + step] += 1
                flow[cells[p] + step] += sf.Vector([p, step])

    return mass, flow, scatter


def test_adds_to_one_cell_are_combined_in_the_warp(device):
    mass, flow, scatter = scatter_on(sf.root.pointer(sf.i, 16).dense(sf.i, 4))
    ordered, scattered = np.arange(256) // 8, np.random.default_rng(0).integers(0, 40, 301)
    scatter(ordered)
    with device.counting() as done:
        scatter(ordered)
    assert done["atomics"] == 256 * 9 // 8
    scatter(scattered)
    expected = np.zeros((64, 3))
    for cells in (ordered, ordered, scattered):
        for step in range(3):
            np.add.at(expected, cells + step, [[1, p, step] for p in range(len(cells))])
    np.testing.assert_array_equal(np.c_[mass.to_numpy(), flow.to_numpy()], expected)
    scatter(np.full(5, 62))
    with pytest.raises(IndexError):
        sf.sync()
    assert mass[63] == 5


def test_adds_that_the_loop_reads_are_not_combined():
    x = sf.field(sf.i32, 4)

    @sf.jit
    def count_own(cells) -> int:
        missed = 0
        for p in cells:
            x[cells[p]] += 1
            missed += x[cells[(p + 1) % 64]] == 0
        return missed

    assert count_own(np.zeros(64, np.int32)) == 0
    assert "combined in the warp" not in count_own.explain()


def test_one_lane_activates_a_block_and_appends_for_all(device):
    x, items = sf.field(sf.i32), sf.field(sf.i32)
    sf.root.pointer(sf.i, 4).dense(sf.i, 32).place(x)
    sf.root.dynamic(sf.i, 64, chunk_size=64).place(items)
    x[127] = items[0] = 1

    @sf.jit
    def fill():
        for i in range(32):
            x[i] = i
            items.append(i)

    with device.counting() as done:
        fill()
    assert done["atomics"] <= 8
    assert x.to_numpy()[:32].tolist() == sorted(items.to_numpy()[1:33]) == list(range(32))

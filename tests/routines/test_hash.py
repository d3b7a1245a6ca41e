import pickle

import numba
import numpy as np
import pytest

import sparsefield as sf

SIDE = 1 << 30


def huge(dtype=sf.i32):
    x, node = sf.field(dtype), sf.root.hash(sf.ij, SIDE // 4)
    node.dense(sf.ij, 4).place(x)
    return node, x


def scattered(count, seed=0):
    return np.unique(np.random.default_rng(seed).integers(0, SIDE, (count, 2), dtype=np.int32), axis=0)


@sf.jit
def bump(x: sf.template(), cells: sf.types.ndarray(), repeats: int):
    for k in range(repeats * cells.shape[0]):
        row = k % cells.shape[0]
        x[cells[row, 0], cells[row, 1]] += 1


@pytest.mark.parametrize("count", [1000, 1_000_000])
def test_memory_follows_the_blocks(count):
    (node, x), cells = huge(), scattered(count)
    bump(x, cells, 1)
    stats, blocks = node.stats(), len(np.unique(cells // 4, axis=0))
    assert (stats.active, stats.blocks) == (blocks, blocks)
    assert stats.bytes < 2 * 64 * blocks + 2**19
    assert [x[tuple(cell)] for cell in cells[:20].tolist()] == [1] * 20


def test_threads_that_insert_the_same_cells_lose_nothing(init):
    init(cpu_max_num_threads=8, disabled_passes=["scatter"])
    (_, x), cells = huge(), scattered(100_000)
    bump(x, cells, 8)
    indices, values = x.to_sparse()
    np.testing.assert_array_equal(indices[values != 0], cells)
    assert set(values.tolist()) == {0, 8}


def test_deactivation_frees_the_entries_and_keeps_the_other_blocks():
    (node, x), cells = huge(), scattered(200_000)
    bump(x, cells, 1)
    full = node.stats().bytes

    @sf.jit
    def thin():
        for i, j in node:
            if i % 16 != 0:
                sf.deactivate(node, [i, j])

    thin()
    indices, values = x.to_sparse()
    np.testing.assert_array_equal(indices[values != 0], cells[cells[:, 0] // 4 % 16 == 0])
    assert node.stats().bytes < full / 6
    node.deactivate_all()
    assert node.stats().bytes == 2**18
    bump(x, cells, 2)
    assert x.to_sparse()[1].sum() == 2 * len(cells)


def test_python_reads_writes_and_pickles_it():
    node, x = huge(sf.f32)
    x[SIDE - 1, 5], x[7, SIDE // 2] = 1.5, 2.5
    sf.deactivate(node, [1, SIDE // 8])
    twin = pickle.loads(pickle.dumps(x))
    assert (twin[SIDE - 1, 5], twin[7, SIDE // 2], twin[0, 0]) == (1.5, 0, 0)
    assert twin.parent(2).stats().active == 1
    assert "hash(ij, 268435456x268435456)" in repr(twin)


def test_under_a_pointer_it_goes_with_its_parent():
    x, outer = sf.field(sf.i32), sf.root.pointer(sf.i, 4)
    inner = outer.hash(sf.i, 1 << 20)
    inner.place(x)

    @sf.jit
    def fill():
        for k in range(4000):
            x[k * 1000] = k + 1

    fill()
    sf.deactivate(outer, [0])
    assert (x[1000], x[2_000_000], inner.stats().active) == (0, 2001, 4000 - 1049)


@pytest.mark.cpu_only
def test_plain_numba_takes_it():
    @numba.njit
    def spread(x):
        for k in range(100):
            x[k * 10_000_000, k] = k
        total = 0
        for i, j in x:
            total += x[i, j]
        return total

    assert spread(huge()[1]) == 4950

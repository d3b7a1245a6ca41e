"""Trees with more cells than one word can number."""

import pickle
from pathlib import Path

import numba
import numpy as np
import pytest
from tree_model import cells_of, placed

import sparsefield as sf

CHAINS = {
    "blocks": [("hash", "ijk", 1 << 31), ("dense", "ijk", 2)],
    "masks": [
        ("dense", "i", 2),
        ("hash", "ijk", (1 << 27, 1 << 28, 1 << 28)),
        ("pointer", "ijk", 3),
        ("bitmasked", "ijk", 5),
    ],
    "lists": [("hash", "ij", 1 << 16), ("hash", "ij", 1 << 15), ("dense", "j", 2), ("dynamic", "k", 9)],
    "pointers": [("pointer", "ijk", 16)] * 6,
}


@sf.jit
def bump(x, cells):
    for k in range(2 * cells.shape[0]):
        x[cells[k // 2, 0], cells[k // 2, 1], cells[k // 2, 2]] += 1


@sf.jit
def thin(node):
    for I in sf.grouped(node):
        if I[0] % 2:
            sf.deactivate(node, I)


@sf.jit
def visit(x, seen) -> int:
    count = 0
    sf.loop_config(serialize=True)
    for i, j, k in x:
        if x[i, j, k] != 0:
            seen[count, 0], seen[count, 1], seen[count, 2] = i, j, k
            count += 1
    return count


def written(x):
    return {cell: value for cell, value in cells_of(x).items() if value}


def centred(name):
    shape = np.array(placed(CHAINS[name]).shape)
    x = placed(CHAINS[name], offset=(-(shape // 2)).tolist())
    cells = np.random.default_rng(0).integers(0, shape, (300, 3))
    # These differ only in bits that a position of 64 would lose.
    cells[:3] = [0, 0, 0], [shape[0] // 2, 0, 0], shape - 1
    return x, cells + x.offset


@pytest.mark.parametrize("name", CHAINS)
def test_cells_are_written_listed_freed_and_pickled(name):
    x, cells = centred(name)
    top = x.parent(len(CHAINS[name]) - (name == "masks"))
    bump(x, cells[1:])
    x[cells[0].tolist()] = 2
    assert written(x) == dict.fromkeys(map(tuple, cells.tolist()), 2) and list(cells_of(x)) == sorted(
        cells_of(x)
    )
    before = top.stats().blocks
    thin(top)
    kept = cells[(cells[:, 0] - x.offset[0]) // (x.shape[0] // top.shape[0]) % 2 == 0]
    assert written(x) == dict.fromkeys(map(tuple, kept.tolist()), 2) and top.stats().blocks < 0.7 * before
    assert cells_of(pickle.loads(pickle.dumps(x))) == cells_of(x)
    x.from_sparse(np.concatenate([cells, cells]), np.arange(600))
    assert written(x) == dict(zip(map(tuple, cells.tolist()), range(300, 600), strict=True))
    top.deactivate_all()
    assert top.stats().blocks == 0


@pytest.mark.cpu_only
def test_blocks_are_visited_in_coordinate_order_in_kernels_and_in_numba(init):
    init(cpu_max_num_threads=3)
    x, cells = centred("blocks")
    bump(x, cells)
    assert visit(x, seen := np.zeros_like(cells)) == 300 and seen.tolist() == sorted(cells.tolist())

    @numba.njit
    def listed(x):
        return [(i, j, k) for i, j, k in x if x[i, j, k] != 0]

    assert listed(x) == sorted(map(tuple, cells.tolist()))


def test_appends_reach_lists_whose_positions_would_wrap_alike():
    x = placed([("hash", "ijk", 1 << 30), ("dynamic", "l", 200)])

    @sf.jit
    def spread():
        for p in range(6400):
            x[p % 32 << 24, 1, 2].append(p)

    spread()
    assert sorted(x.to_sparse()[1].tolist()) == list(range(6400)) and x[1 << 24, 1, 2].length() == 200


def test_a_stencil_crosses_blocks():
    x, y = sf.field(sf.f32), sf.field(sf.f32)
    sf.root.hash(sf.ijk, 1 << 29).dense(sf.ijk, 8).place(x, y, offset=(-(1 << 31),) * 3)

    @sf.jit
    def smooth():
        for i, j, k in x:
            y[i, j, k] = x[i - 1, j, k] + x[i, j + 1, k] + x[i, j, k + 1]

    far = 2_000_000_000
    x[far, -far, far], x[far, -far, far - 1] = 1, 2
    smooth()
    assert (y[far, -far, far - 1], y[far + 1, -far, far], y[far, -far, far - 2]) == (1, 1, 2)


def test_the_second_format_loads():
    x = pickle.loads((Path(__file__).parent / "vast_v2.pickle").read_bytes())
    assert cells_of(x) == {(-1, 5, 1 << 29): 7} and x.shape == (1 << 30,) * 3

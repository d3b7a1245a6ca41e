"""`dilate` against SciPy's dilation of the dense mask."""

import numba
import numpy as np
import pytest
from scipy.ndimage import maximum_filter
from tree_model import build

import sparsefield as sf

CHAINS = {
    "leaves": [("pointer", "ijk", (3, 2, 2)), ("bitmasked", "ijk", 8)],
    "odd": [("hash", "i", 5), ("bitmasked", "ij", (2, 3)), ("bitmasked", "ijk", (3, 7, 11))],
    "blocks": [("hash", "ik", (9, 7)), ("dense", "ijk", (2, 3, 4))],
    "lists": [("pointer", "i", 9), ("dynamic", "j", 30)],
}


def mask(x):
    found = np.zeros(x.shape, bool)
    found[tuple((x.to_sparse()[0] - x.offset).T)] = True
    return found


def seeded(name):
    x, nodes = sf.field(sf.f32, background=3), build(CHAINS[name])
    nodes[-1].place(x, offset=[-4] * len(nodes[-1].shape))
    return x, nodes


def check(x, nodes, dilate, distances):
    rng = np.random.default_rng(0)
    for n in distances:
        nodes[0].deactivate_all()
        cells = np.vstack([rng.integers(0, x.shape, (2, len(x.shape))), np.zeros_like(x.shape)]) + x.offset
        x.from_sparse(cells, [1, 1, 1])
        values, expected = x.to_numpy(), x.like()
        reached = np.argwhere(maximum_filter(mask(x), 2 * min(n, 99) + 1)) + x.offset
        expected.from_sparse(reached, np.ones(len(reached)))
        dilate(n)
        assert (mask(x) == mask(expected)).all() and (x.to_numpy() == values).all(), n


@pytest.mark.parametrize("name", CHAINS)
def test_from_python(name):
    x, nodes = seeded(name)
    check(x, nodes, nodes[-1].dilate, [0, 1, 2, 5, 9, 10**30])


@pytest.mark.parametrize("name", ["odd", "blocks"])
def test_in_a_kernel(name):
    x, nodes = seeded(name)

    @sf.jit
    def grow(n: int):
        nodes[-1].dilate(n)

    check(x, nodes, grow, [0, 1, 5])


@pytest.mark.cpu_only
def test_in_numba():
    x, nodes = seeded("blocks")
    grow = numba.njit(lambda x, n: x.parent().dilate(n))
    check(x, nodes, lambda n: grow(x, n), [0, 1, 5])


def test_a_node_counts_its_own_cells_however_many_there_are():
    x, blocks = sf.field(sf.f32), sf.root.hash(sf.ijk, 1 << 26)
    leaves = blocks.bitmasked(sf.ijk, 4).place(x)
    x[1 << 27, 7, 0] = 1
    leaves.dilate()
    assert (blocks.stats().active, leaves.stats().active) == (4, 18)
    blocks.dilate()
    assert (blocks.stats().active, leaves.stats().active) == (32, 18)


def test_a_tape_follows_it():
    x, loss = sf.field(sf.f32, background=2, needs_grad=True), sf.field(sf.f32, shape=(), needs_grad=True)
    node = sf.root.bitmasked(sf.i, 8).place(x)
    x[3] = 5

    @sf.jit
    def measure():
        for i in x:
            loss[None] += x[i] * x[3]

    with sf.ad.Tape(loss):
        measure()
        node.dilate()
        measure()
    assert (loss[None], x.grad[3]) == (70, 24)


def test_a_distance_is_whole_and_not_negative():
    node = sf.field(sf.f32, shape=4).parent()
    node.dilate(2)
    with pytest.raises(ValueError, match="cannot shrink"):
        node.dilate(-1)
    with pytest.raises(TypeError, match="whole number"):
        node.dilate(1.5)

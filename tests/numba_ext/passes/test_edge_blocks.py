"""The inner blocks of a struct-for, whose neighbours need no clamp, wrap or guard."""

import numpy as np
import pytest

import sparsefield as sf

pytestmark = pytest.mark.cpu_only
NOTE = "inner blocks run apart"


def grid(blocks, leaf="dense"):
    x, y = sf.field(sf.i32), sf.field(sf.i32)
    getattr(sf.root.pointer(sf.ij, blocks), leaf)(sf.ij, 4).place(x, y)
    given = np.random.default_rng(0).integers(1, 99, x.shape, np.int32)
    x.from_numpy(given)
    return x, y, given


@pytest.mark.parametrize("leaf", ["dense", "bitmasked"])
@pytest.mark.parametrize("reach", [1, 4, 5])
@pytest.mark.parametrize("edge", ["edge", "wrap", "constant"])
def test_every_way_to_mind_the_edge_gives_its_own_result(edge, reach, leaf):
    x, y, given = grid((8, 3), leaf)

    @sf.jit
    def neighbours():
        for cell in sf.grouped(x):
            total, size = 0, sf.Vector(x.shape)
            for step in sf.static([(-reach, 0), (reach, 0), (0, -1), (0, 1)]):
                at = cell + sf.Vector(step)
                if sf.static(edge == "edge"):
                    total += x[sf.max(0, sf.min(at, size - 1))]
                elif sf.static(edge == "wrap"):
                    total += x[at % size]
                elif (at >= 0).all() and (at < size).all():
                    total += x[at]
            y[cell] = total

    neighbours()
    tall, wide = np.pad(given, [(reach, reach), (0, 0)], edge), np.pad(given, [(0, 0), (1, 1)], edge)
    np.testing.assert_array_equal(y.to_numpy(), tall[:32] + tall[-32:] + wide[:, :-2] + wide[:, 2:])
    assert NOTE in neighbours.explain()


def test_a_loop_with_no_neighbours_or_few_blocks_gets_no_copy():
    @sf.jit
    def walls(x: sf.template(), y: sf.template(), reach: sf.template()):
        for i, j in x:
            if i >= 2:
                y[i, j] = x[i - reach, j]

    for blocks, reach in (8, 0), (3, 1):
        x, y, given = grid(blocks)
        walls(x, y, reach)
        np.testing.assert_array_equal(y.to_numpy()[2:], np.roll(given, reach, 0)[2:])
        assert NOTE not in walls.explain()

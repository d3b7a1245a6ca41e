"""Nested sparse nodes, written and walked by kernels, against a dictionary."""

import numpy as np
import pytest
from tree_model import Model, build, cells_of, placed

import sparsefield as sf

CHAINS = {
    "pointer-dense3": [("pointer", "i", 7), ("dense", "i", 3)],
    "pointer-leaf": [("dense", "i", 5), ("pointer", "ij", (2, 3))],
    "bitmasked-wide": [("bitmasked", "ij", (9, 15))],
    "two-pointers": [("pointer", "ij", (3, 2)), ("pointer", "jk", (2, 3)), ("dense", "ik", (5, 2))],
    "masks-round-pointer": [("bitmasked", "j", 3), ("pointer", "i", 5), ("bitmasked", "ij", (3, 2))],
    "all-kinds": [("pointer", "i", 3), ("dense", "j", 2), ("bitmasked", "ij", (2, 3)), ("dynamic", "k", 11)],
    "rows-in-lists": [("pointer", "i", 3), ("dynamic", "j", 11), ("dense", "k", 5)],
    "blocks-in-lists": [("bitmasked", "i", 3), ("dynamic", "k", 7), ("dense", "jk", (2, 3))],
}


@sf.jit
def scatter(x, indices):
    for row in range(indices.shape[0]):
        x[[indices[row, axis] for axis in range(len(x.shape))]] += row + 1


@sf.jit
def survey(nodes, visits, flags):
    for depth in sf.static(range(len(nodes))):
        for I in sf.grouped(nodes[depth]):
            visits[depth][I] += 1
        for I in sf.grouped(flags[depth]):
            flags[depth][I] = sf.is_active(nodes[depth], I)


@sf.jit
def prune(node):
    for I in sf.grouped(node):
        if I[0] % 2 == 0:
            sf.deactivate(node, I)


def assert_same(x, nodes, model):
    visits, flags = (tuple(np.zeros(node.shape, np.int32) for node in nodes) for _ in range(2))
    survey(tuple(nodes), visits, flags)
    for depth in range(len(nodes)):
        np.testing.assert_array_equal(visits[depth], model.mask(depth))
        np.testing.assert_array_equal(flags[depth], model.mask(depth))
    np.testing.assert_array_equal(x.to_numpy(), model.array())


@pytest.mark.parametrize("name", CHAINS)
def test_writing_walking_pruning_and_refilling(name):
    chain, rng, x = CHAINS[name], np.random.default_rng(1), sf.field(sf.i32)
    nodes, model = build(chain), Model(chain)
    offset = [-4, 3, 0][: len(model.shape())]
    nodes[-1].place(x, offset=offset)
    depth = max(d for d, kind in enumerate(model.kinds) if kind in ("pointer", "bitmasked"))
    for _ in range(2):
        cells = rng.integers(0, x.shape, (12, len(x.shape)))
        scatter(x, cells + offset)
        for row, cell in enumerate(map(tuple, cells.tolist())):
            model.write(cell, model.read(cell) + row + 1)
        assert_same(x, nodes, model)
        prune(nodes[depth])
        for cell in model.active(depth):
            if cell[0] % 2 == 0:
                model.deactivate(depth, cell)
        assert_same(x, nodes, model)
    nodes[0].deactivate_all()
    assert_same(x, nodes, Model(chain))


def test_siblings_share_activation_and_branches_do_not():
    a, b, c = sf.field(sf.i32), sf.Vector.field(2, sf.f64), sf.field(sf.u8)
    block = sf.root.pointer(sf.i, 4)
    block.dense(sf.i, 3).place(a)
    block.dense(sf.i, 3).place(b)
    block.bitmasked(sf.i, 3).place(c)
    a[4] = 1
    assert b.to_sparse()[0].ravel().tolist() == [3, 4, 5] and cells_of(c) == {}
    c[10], b[9] = 2, [3, 4]
    sf.deactivate(block, 1)
    assert cells_of(a) == {(9,): 0, (10,): 0, (11,): 0} and cells_of(c) == {(10,): 2}
    assert b[9].to_list() == [3, 4]


def test_a_vector_may_be_spread_over_nodes():
    v, block = sf.Vector.field(2, sf.i32), sf.root.pointer(sf.i, 3)
    for entry in range(2):
        block.dense(sf.i, 2).place(v.get_scalar_field(entry))
    v[3] = [1, 2]
    assert v.to_numpy().tolist() == [[0, 0]] * 3 + [[1, 2]] + [[0, 0]] * 2


def test_reading_activates_nothing_and_fill_touches_only_active_cells():
    x = placed([("pointer", "i", 8), ("dense", "i", 2)])

    @sf.jit
    def total() -> int:
        result = 0
        for i in range(16):
            result += x[i]
        return result

    assert (total(), x[5], cells_of(x)) == (0, 0, {})
    sf.activate(x.parent(2), 3)
    x.fill(4)
    assert total() == 8 and cells_of(x) == {(6,): 4, (7,): 4}


def test_a_struct_for_visits_what_was_active_when_it_began():
    x = placed([("pointer", "i", 64), ("bitmasked", "i", 4)])
    x[0] = x[100] = 1

    @sf.jit
    def grow():
        for i in x:
            x[i + 1] += 1
            x[i + 9] += 1

    grow()
    assert cells_of(x) == {(i,): 1 for i in (0, 1, 9, 100, 101, 109)}


def test_nested_and_serial_struct_fors():
    x, y = placed([("pointer", "i", 9), ("dense", "i", 3)]), placed([("bitmasked", "i", 70)])
    x[4], x[25], y[2], y[69] = 1, 2, 10, 100

    @sf.jit
    def pairs() -> sf.types.vector(2, int):
        total, digits = 0, 0
        for i in x:
            for j in y:
                total += x[i] * y[j] + 1
        sf.loop_config(serialize=True)
        for i in x:
            if i > 24:
                break
            digits = digits * 100 + i
        return sf.Vector([total, digits])

    assert pairs().to_list() == [3 * 110 + 12, 3040524]


def test_activate_and_rescale_index_in_a_kernel():
    x = placed([("pointer", "ij", (4, 5)), ("dense", "ij", (3, 2))])
    coarse = placed([("bitmasked", "ij", (4, 5))])
    x[7, 9] = 1

    @sf.jit
    def mark():
        for I in sf.grouped(x):
            coarse[sf.rescale_index(x, coarse, I)] += 1
        sf.activate(x.parent(2), [0, 1])

    mark()
    assert cells_of(coarse) == {(2, 4): 6} and len(cells_of(x)) == 12
    assert sf.is_active(x.parent(2), [0, 1]) and sf.is_active(x, [2, 3]) and not sf.is_active(x, [2, 4])
    assert sf.rescale_index(coarse, x, [2, 4]).to_list() == [6, 8]


def test_deactivate_all_leaves_the_nodes_above():
    x = placed([("pointer", "i", 4), ("pointer", "i", 4), ("dense", "i", 2)])
    x[9] = 1
    x.parent(2).deactivate_all()
    assert x[9] == 0 and sf.is_active(x.parent(3), 1) and not sf.is_active(x.parent(2), 4)
    other, dense = placed([("dynamic", "i", 8)]), sf.field(sf.i32, 2)
    other[3] = dense[1] = 1
    sf.deactivate_all_snodes()
    assert not sf.is_active(x.parent(3), 1) and other.length() == 0 and dense[1] == 1


def test_sparse_structs_and_matrices():
    p = sf.Struct.field({"m": sf.types.matrix(2, 2, sf.f32), "n": sf.i16})
    sf.root.pointer(sf.i, 5).bitmasked(sf.i, 3).place(p)
    p[7].n = 3

    @sf.jit
    def spread():
        for i in p:
            p[i + 6].m = sf.Matrix.identity(float, 2) * p[i].n

    spread()
    indices, values = p.to_sparse()
    assert indices.tolist() == [[7], [13]] and values["n"].tolist() == [3, 0]
    assert values["m"][1].tolist() == [[3, 0], [0, 3]]


def test_shapes_and_parents():
    top, middle, leaf = build([("pointer", "j", 3), ("dense", "ij", (2, 5)), ("dynamic", "k", 7)])
    x = sf.field(sf.f32)
    assert leaf.place(x) is leaf
    assert (top.shape, middle.shape, x.shape) == ((3,), (2, 15), (2, 15, 7))
    assert [x.parent(n) for n in (1, 2, 3, 4, 5)] == [leaf, middle, top, sf.root, None]

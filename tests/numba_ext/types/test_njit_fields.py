"""Fields and nodes as arguments of plain `numba.njit` functions."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import sparsefield as sf

pytestmark = pytest.mark.cpu_only

LAYOUTS = {
    "dense": lambda: sf.root.dense(sf.ij, (4, 3)).dense(sf.ij, (3, 5)),
    "pointer": lambda: sf.root.pointer(sf.ij, (4, 3)).dense(sf.ij, (3, 5)),
    "bitmasked": lambda: sf.root.bitmasked(sf.ij, (12, 15)),
    "mixed": lambda: sf.root.pointer(sf.i, 2).bitmasked(sf.ij, (3, 5)).dense(sf.ij, (2, 3)),
    "dynamic": lambda: sf.root.pointer(sf.i, 4).dense(sf.i, 3).dynamic(sf.j, 15, chunk_size=2),
}


def placed(node, field=None, **options):
    field = sf.field(sf.i32) if field is None else field
    node.place(field, **options)
    return field


@numba.njit
def read(x, index):
    return x[index]


@numba.njit
def write(x, index, value):
    x[index] = value


@numba.njit
def scatter_and_list(x, indices):
    for row in range(len(indices)):
        x[indices[row, 0], indices[row, 1]] += row + 1
    return [(i, j, x[i, j]) for i, j in x]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_writes_activate_and_iteration_agrees_with_python(layout):
    x, model = (placed(LAYOUTS[layout](), offset=(-5, 2)) for _ in range(2))
    indices = np.random.default_rng(0).integers((-5, 2), (7, 17), (9, 2))
    for row, index in enumerate(indices):
        model[tuple(index)] += row + 1
    cells, values = model.to_sparse()
    assert sorted(scatter_and_list(x, indices)) == list(map(tuple, np.column_stack([cells, values])))
    assert np.array_equal(x.to_numpy(), model.to_numpy())


def test_reading_activates_nothing_and_one_layout_compiles_once():
    function = numba.njit(lambda x: (x[7, 7], x.shape, x.offset, len(x)))
    first, second = (placed(LAYOUTS["pointer"]()) for _ in range(2))
    second[7, 7] = 3
    assert [function(x) for x in (first, second)] == [(n, (12, 15), (0, 0), 12) for n in (0, 3)]
    assert len(function.signatures) == 1 and len(first.to_sparse()[0]) == 0


def test_no_axes_and_truth_values():
    @numba.njit
    def flip(x):
        x[None] = not x[None]
        return x[()], len([1 for _ in x])

    x = sf.field(sf.u1, ())
    assert [flip(x), flip(x)] == [(True, 1), (False, 1)]


@pytest.mark.parametrize("layout", [sf.Layout.AOS, sf.Layout.SOA])
def test_vectors_are_tuples_and_an_extra_index_is_an_entry(layout):
    @numba.njit
    def run(v, k):
        v[0] = 1, 2.5, 3
        v[1] = 7
        v[2] = np.array(v[0]) * 2
        v[2, k] += 10
        return v[2], v[0][k], sf.atomic_add(v, 1, (1, 2, 3))

    v = sf.Vector.field(3, sf.f32, 3, layout=layout)
    assert run(v, 1) == ((2, 15, 6), 2.5, (7, 7, 7))
    assert v.to_numpy().tolist() == [[1, 2.5, 3], [8, 9, 10], [2, 15, 6]]
    with pytest.raises(IndexError, match=r"\[2, 3\]"):
        run(v, 3)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        write(v, 0, np.zeros(2))


def test_matrices_and_structs():
    @numba.njit
    def run(p):
        p[0] = 2.0, ((1, 2), (3, 4))
        p[1] = p[0]
        p.mass[1] *= 3
        p.F[1, 1, 0] = 9
        return p[1], p.F

    p = placed(
        sf.root.pointer(sf.i, 4), sf.Struct.field({"mass": sf.f64, "F": sf.types.matrix(2, 2, sf.i16)})
    )
    element, member = run(p)
    assert (element.mass, element.F) == (6, ((1, 2), (9, 4)))
    assert member is p.F and p[1].F[1, 0] == 9


def test_a_loop_sees_the_cells_that_were_active_when_it_began():
    @numba.njit
    def spread(x):
        seen = []
        for i in x:
            x[i + 1] = 1
            sf.deactivate(x, 8)
            seen.append(i)
        return seen

    x = placed(sf.root.bitmasked(sf.i, 100))
    x[2] = x[8] = x[63] = 1
    assert spread(x) == [2, 8, 63]
    assert x.to_sparse()[0].ravel().tolist() == [2, 3, 9, 63, 64]


def test_activation_fill_and_rescaling():
    @numba.njit
    def run(x, block):
        sf.activate(block, sf.rescale_index(x, block, (4, 11)))
        sf.activate(x.parent(2), (0, 0))
        sf.deactivate(block, (0, 0))
        x.fill(4)
        return [I for I in block], sf.is_active(block, (0, 0)), sf.is_active(x, (5, 14)), x.snode.parent(2)

    x = placed(LAYOUTS["pointer"]())
    *answers, node = run(x, x.parent(2))
    assert answers == [[(1, 2)], False, True] and node.shape == (4, 3)
    assert x.to_numpy().sum() == 4 * 15


def test_deactivate_all_lets_blocks_be_used_again():
    @numba.njit
    def run(x, node):
        total = 0
        for step in range(500):
            node.deactivate_all()
            x[step % 12, 3] += 1
            total += x[step % 12, 3]
        return total

    x = placed(LAYOUTS["dynamic"]())
    assert run(x, x.parent(3)) == 500
    assert x.lengths().tolist() == [4 * (i == 499 % 12) for i in range(12)]
    level = x.parent(3).level
    assert sf.routines.pools.used(x.snode.tree.interpret() + level.pool) == 1


def test_lists():
    @numba.njit
    def run(x, y):
        row = x[2]
        indices = row.append(5), sf.append(x.parent(), 2, (6, 0.5)), sf.append(y, 2, 1.5)
        row[0] += 10
        x[3].append(1)
        x[3].deactivate()
        return indices, row.length(), sf.length(x.parent(), 3), row[0]

    x, y = sf.field(sf.i32), sf.field(sf.f32)
    LAYOUTS["dynamic"]().place(x, y)
    assert run(x, y) == ((0, 1, 2), 3, 0, 15)
    assert (list(x[2]), list(y[2])) == ([15, 6, 0], [0, 0.5, 1.5])


def test_a_full_list_keeps_what_it_holds():
    @numba.njit
    def refill(x, count):
        x.deactivate()
        for k in range(count):
            x.append((k, -k))
        return x.length()

    x = placed(sf.root.dynamic(sf.i, 8), sf.Vector.field(2, sf.i32))
    assert refill(x, 3) == 3
    with pytest.raises(sf.CapacityError, match="full at 8"):
        refill(x, 20)
    assert x.to_numpy().tolist() == [[k, -k] for k in range(8)]


def test_indices_are_checked_and_do_not_wrap(init):
    x = placed(sf.root.dense(sf.i, 4), offset=2)
    for index in (1, 6, -1):
        with pytest.raises(IndexError, match=rf"index \[{index}\].*shape \(4,\) and offset \(2,\)"):
            write(x, index, 1)
    assert not x.to_numpy().any()
    init(out_of_bounds="zero")
    x = placed(sf.root.dense(sf.i, 4), offset=2)
    write(x, 6, 1)
    assert read(x, 6) == 0 and not x.to_numpy().any()


def test_kernels_see_what_numba_activated():
    x = placed(sf.root.pointer(sf.i, 8).dense(sf.i, 2))

    @sf.jit
    def count() -> int:
        total = 0
        for _ in x:
            total += 1
        return total

    assert count() == 0
    write(x, 5, 1)
    assert count() == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[1], "takes 2 indices, not 1"),
        (lambda x: x[1.0, 2], "must be integers"),
        (lambda x: x[1:2, 2], "must be integers"),
        (lambda x: x.append(1), "needs a dynamic node"),
        (lambda x: x.fill((1, 2)), "cannot assign"),
        (lambda x: x.parent(3), "2 nodes between"),
        (lambda x: sf.deactivate(x, (0, 0)), "dense cell cannot be deactivated"),
        (lambda x: sf.atomic_add(x[0, 0], 1), r"atomic_add\(field, index, value\)"),
    ],
)
def test_misuse_is_a_typing_error(function, message):
    with pytest.raises(TypingError, match=message):
        numba.njit(function)(placed(LAYOUTS["pointer"]()))


def test_a_captured_field_is_refused():
    x = sf.field(sf.i32, 4)
    with pytest.raises(TypingError, match="pass it as an argument"):
        numba.njit(lambda: x[0])()

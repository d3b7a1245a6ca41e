"""`to_sparse`, `from_sparse`, and the other methods that take a whole sparse field."""

import numpy as np
import pytest
from tree_model import cells_of, placed

import sparsefield as sf

MASKED = [("pointer", "ij", (3, 2)), ("bitmasked", "ij", (2, 5))]


def test_cells_come_back_sorted_and_the_last_value_wins():
    x = placed(MASKED, sf.f32, offset=(-3, 10))
    x[0, 10] = 9
    x.from_sparse([[2, 19], [-3, 15], [2, 19], [-2, 10]], [1, 2, 3, 0])
    indices, values = x.to_sparse()
    np.testing.assert_array_equal(indices, [[-3, 15], [-2, 10], [0, 10], [2, 19]], strict=True)
    np.testing.assert_array_equal(values, np.float32([2, 0, 9, 3]), strict=True)


def test_no_cells_and_no_axes():
    v, one = placed(MASKED, sf.types.vector(3, sf.f32)), sf.field(sf.i32, ())
    v.from_sparse([], [])
    v.from_sparse(*v.to_sparse())
    assert [array.shape for array in v.to_sparse()] == [(0, 2), (0, 3)]
    one.from_sparse(np.empty((1, 0), int), [4])
    assert cells_of(one) == {(): 4}


def test_bad_input_writes_nothing():
    p = placed(MASKED, sf.types.struct(a=sf.i32, b=sf.f32))
    good = {"a": [1, 2], "b": [3, 4]}
    for indices, values, error in [
        ([[0, 0], [6, 0]], good, IndexError),
        ([[0, 0], [0, -1]], good, IndexError),
        (np.uint64([[0, 0], [0, 2**64 - 1]]), good, IndexError),
        ([[0, 0], [0.5, 1]], good, ValueError),
        ([0, 0], good, ValueError),
        ([[0, 0], [1, 1]], {"a": [1, 2]}, ValueError),
        ([[0, 0], [1, 1]], {"a": [1, 2], "b": [3]}, ValueError),
        ([[0, 0], [1, 1]], {"a": [1, 2], "b": ["x", "y"]}, TypeError),
    ]:
        with pytest.raises(error):
            p.from_sparse(indices, values)
    assert p.parent(2).stats().active == 0


def test_entries_in_different_trees_keep_their_own_active_cells():
    v = sf.Vector.field(2, sf.i32)
    first, second = v.get_scalar_field(0), v.get_scalar_field(1)
    for entry in (first, second):
        sf.root.pointer(sf.i, 4).place(entry)
    first[0] = second[3] = 1
    v.fill([5, 6])
    assert cells_of(first) == {(0,): 5} and cells_of(second) == {(3,): 6}
    assert cells_of(v) == {(0,): [5, 0], (3,): [0, 6]}


def test_copy_from_makes_sparse_fields_read_alike():
    x, y = placed(MASKED), placed([("pointer", "ij", (6, 10))], sf.f32)
    x[0, 0], y[5, 9] = 1, 2
    x.copy_from(y)
    assert cells_of(x) == {(0, 0): 0, (5, 9): 2}


def test_a_column_matrix_field_takes_back_what_it_gave():
    m = sf.Matrix.field(3, 1, sf.i32, 2)
    m[1] = [[1], [2], [3]]
    for keep_dims in (False, True):
        m.from_numpy(2 * m.to_numpy(keep_dims=keep_dims))
    assert m.to_numpy().tolist() == [[0, 0, 0], [4, 8, 12]]


def test_deactivate_all_in_a_kernel_that_is_the_trees_first_use():
    x = placed([("pointer", "i", 4)])

    @sf.jit
    def restart(i: int):
        x.parent().deactivate_all()
        x[i] = 1

    restart(0)
    restart(2)
    assert cells_of(x) == {(2,): 1}


def test_like_makes_an_empty_field_of_the_same_nodes():
    x = placed([("pointer", "i", 3), ("dynamic", "j", 5)], offset=(1, 0))
    x[2].append(1)
    y = x.like(sf.f64)
    assert (y.shape, y.offset, y.dtype, y[2].length(), y[2].append(0.5)) == ((3, 5), (1, 0), sf.f64, 0, 0)


def test_a_member_may_be_called_length():
    springs = sf.Struct.field({"length": sf.f32, "shape": sf.i32}, shape=2)
    springs.length[1], springs[1].shape = 2, 3
    assert springs[1].length == 2 and springs.get_member_field("shape")[1] == 3 and springs.shape == (2,)

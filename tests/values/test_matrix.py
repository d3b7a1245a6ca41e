import copy
import operator
import pickle
from array import array
from collections import deque

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsefield as sf
from sparsefield import Matrix, Vector

ARITHMETIC = "add sub mul truediv floordiv mod pow lt le gt ge eq ne".split()
BITWISE = "and_ or_ xor lshift rshift".split()


def test_operators_match_numpy_with_a_matrix_list_or_scalar_on_either_side(evaluate):
    a, b = np.array([[7, 2], [3, 5]], np.int32), np.array([[2, 2], [4, 1]], np.int32)
    operators = [getattr(operator, name) for name in ARITHMETIC + BITWISE]

    def every(a, b, rows=((1, 2), (3, 1))):
        pairs = [(a, b), (a, 3), (3, a), (a, rows), (rows, a), (np.array(rows), a), (np.int32(2), a)]
        return (*(op(x, y) for op in operators for x, y in pairs), -a, +a, ~a, abs(-a))

    for got, expected in zip(evaluate(every, a, b), every(a, b), strict=True):
        assert_allclose(got.astype(float), expected.astype(float), rtol=1e-6)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_square_matrix_algebra(evaluate, init, n):
    init(default_fp=sf.f64)
    a = np.random.default_rng(n).normal(size=(n, n))
    got = evaluate(lambda a: (a.determinant(), a.inverse(), a.trace(), a.transpose(), a.norm()), a)
    expected = np.linalg.det(a), np.linalg.inv(a), np.trace(a), a.T, np.linalg.norm(a)
    for x, y in zip(got, expected, strict=True):
        assert_allclose(x, y, rtol=1e-11)


def test_products_of_every_shape(evaluate):
    rng = np.random.default_rng(0)
    values = [rng.integers(-5, 5, shape, np.int32) for shape in [(2, 3), (3, 4), (3,), (2,)]]

    def products(a, b, v, w):
        return a @ b, a @ v, w @ a, v @ v, a @ [1, 2, 3], [1, 2] @ a, np.ones((1, 2), int) @ a

    for got, expected in zip(evaluate(products, *values), products(*values), strict=True):
        assert_array_equal(got, expected)
        assert got.shape == expected.shape


def test_vector_methods(evaluate):
    def methods(a, b):
        products = a.dot(b), a.cross(b), a.xy.cross(b.xy), a.outer_product(b.xy)
        lengths = a.norm_sqr(), a.norm(), a.norm(7), a.norm_inv(7), a.normalized(), a.normalized(1)
        return *products, *lengths, a.sum(), a.min(), a.max(), b.any(), b.all(), (a > 0).all(), (a > 5).any()

    a, b = np.array([1.0, 2, 2]), np.array([4.0, 0, -1])
    expected = [2, np.cross(a, b), -8, np.outer(a, b[:2]), 9, 3, 4, 0.25, a / 3, a / 4, 5, 1, 2, 1, 0, 1, 0]
    for x, y in zip(evaluate(methods, a, b), expected, strict=True):
        assert_allclose(x.astype(float), y, rtol=1e-6)


def test_constructors(evaluate):
    def build(x, k, v):
        constants = Vector.zero(float, 2), Matrix.one(int, 1, 2), Matrix.identity(float, 2), Vector.unit(3, k)
        stacked = Matrix.rows([v, [5, 6]]), Matrix.cols([v, 2 * v]), Matrix([v, v])
        return *constants, *stacked, Matrix.diag(2, x), Vector([x, k], dt=int), Matrix.rotation2d(x)

    c, s = np.cos(1.5), np.sin(1.5)
    expected = [[0, 0], [[1, 1]], np.eye(2), [0, 0, 1], [[1, 2], [5, 6]], [[1, 2], [2, 4]], [[1, 2], [1, 2]]]
    expected += [1.5 * np.eye(2), [1, 2], [[c, -s], [s, c]]]
    for got, wanted in zip(evaluate(build, 1.5, 2, [1, 2]), expected, strict=True):
        assert got.shape == np.shape(wanted)
        assert_allclose(got, wanted, rtol=1e-6)


def test_mixed_entries_promote_to_one_type(evaluate):
    got = evaluate(lambda k: (Vector([k, 0.5]), Vector([7, 0.5]), Vector([k, 1])), 7)
    assert [vector.dtype.kind for vector in got] == ["f", "f", "i"]


def test_a_literal_beside_an_f64_keeps_its_precision(evaluate):
    assert evaluate(lambda x: Vector([x, 0.1])[1], np.float64(1)) == 0.1


def test_indices_slices_and_swizzles(evaluate):
    m, v = np.arange(12, dtype=np.int32).reshape(3, 4), np.arange(10, 14, dtype=np.int32)

    def subscripts(m, v, i):
        return m[1, 2], m[i, 1], m[1, i], m[i, i], m[i, :], m[:, i], m[::2, 1:3], m[0:1, :], v[i], v[::-1]

    for got, expected in zip(evaluate(subscripts, m, v, 2), subscripts(m, v, 2), strict=True):
        assert got.tolist() == expected.tolist()
    got = evaluate(lambda m, v: (v.x, v.wzx, v.rg, v.qq, m[v.xy - 10]), m, v)
    assert [x.tolist() for x in got] == [10, [13, 12, 10], [10, 11], [13, 13], 1]


def test_assignment_through_every_kind_of_subscript(evaluate):
    @sf.func
    def edit(i):
        m, v = Matrix.zero(int, 2, 3), Vector([1, 2, 3])
        m.fill(9)
        m[i, :] = v
        m[:, 0] = 7
        m[0, i] += 1
        v.xy = v.yx
        v.z = 4.0
        v[i] *= 5
        return m, v

    m, v = evaluate(edit, 1)
    assert m.tolist() == [[7, 10, 9], [7, 2, 3]]
    assert v.tolist() == [2, 5, 4]


def test_a_new_matrix_does_not_follow_the_variables_it_came_from(evaluate):
    @sf.func
    def transpose_in_place(given):
        m = +given
        row = Vector([m[0, 0], m[0, 1]])
        m = m.transpose()
        m[0, 0] = 0
        return m, row

    m, row = evaluate(transpose_in_place, [[1, 2], [3, 4]])
    assert (m.tolist(), row.tolist()) == ([[0, 3], [2, 4]], [1, 2])


@pytest.mark.parametrize("i, j", [(0, 3), (2, 0), (1, -1)])
def test_each_run_time_index_is_checked_against_its_own_extent(evaluate_in_kernel, i, j):
    with pytest.raises(IndexError):
        evaluate_in_kernel(lambda m, i, j: m[i, j], [[1, 2, 3], [4, 5, 6]], i, j)


def test_negative_indices_wrap_only_in_python(evaluate_in_kernel):
    assert Vector([1, 2, 3])[-1] == 3
    with pytest.raises(sf.CompileError, match="index -1 is outside a 3-vector"):
        evaluate_in_kernel(lambda v: v[-1], [1, 2, 3])


def test_a_field_element_is_a_view_in_python():
    x = Vector.field(3, sf.i32, shape=2)
    view = x[1]
    view[0], view.zy = 1, (3, 2)
    snapshot = copy.copy(view)
    assert x.to_numpy().tolist() == [[0, 0, 0], [1, 2, 3]]
    view.fill(5)
    assert (x[1].to_list(), snapshot.to_list()) == ([5, 5, 5], [1, 2, 3])


def test_python_protocols():
    m = Matrix(np.array([[1, 2.5], [3, 4], [5, 6]]))
    assert (m.n, m.m, m.ndim, m.get_shape(), len(m)) == (3, 2, 2, (3, 2), 3)
    assert [list(row) for row in m] == m.to_list() == np.asarray(m).tolist() == [[1, 2.5], [3, 4], [5, 6]]
    assert pickle.loads(pickle.dumps(m)).to_list() == m.to_list()
    assert isinstance(m[0, :], Vector)
    assert (str(Vector([1, 2])), f"{m[:2, :]:.1f}") == ("[1 2]", "[[1.0, 2.5], [3.0, 4.0]]")


def test_dividing_by_zero_in_python_gives_what_a_kernel_gives():
    with pytest.warns(RuntimeWarning):
        assert_array_equal(Vector([1.0, 0.0]) / 0, [np.inf, np.nan])


@pytest.mark.parametrize(
    "action, error, message",
    [
        (lambda v, m: Vector([]), ValueError, "at least one entry"),
        (lambda v, m: Vector(3), ValueError, "list of numbers"),
        (lambda v, m: Matrix([[1, 2], [3]]), ValueError, "different shapes"),
        (lambda v, m: Vector(["a"]), TypeError, "not str"),
        (lambda v, m: Vector.zero(float, 2.0), TypeError, "compile-time integer"),
        (lambda v, m: Vector.unit(2, 2), IndexError, "outside a 2-vector"),
        (lambda v, m: Matrix.rows([1, 2]), TypeError, "list of vectors"),
        (lambda v, m: v + m, TypeError, "2-vector with a 2x3 matrix"),
        (lambda v, m: m @ v, TypeError, "3 and 2"),
        (lambda v, m: 2 @ v, TypeError, r"use \*"),
        (lambda v, m: v.dot([1, 2, 3]), TypeError, "one length"),
        (lambda v, m: v.xyxy.cross(v.xyxy), TypeError, "4-vector"),
        (lambda v, m: v.transpose(), TypeError, "outer_product"),
        (lambda v, m: m.inverse(), TypeError, "square"),
        (lambda v, m: Matrix.identity(float, 5).determinant(), ValueError, "up to 4x4"),
        (lambda v, m: m[0], IndexError, "two indices"),
        (lambda v, m: v[2], IndexError, "0 to 1"),
        (lambda v, m: v[0.5], TypeError, "integer"),
        (lambda v, m: v[1:1], IndexError, "empty"),
        (lambda v, m: v.z, AttributeError, "x, y"),
        (lambda v, m: v.xg, AttributeError, "no attribute"),
        (lambda v, m: setattr(v, "xy", [1, 2, 3]), TypeError, "3-vector to a 2-vector"),
        (lambda v, m: bool(v < v), TypeError, "any"),
    ],
)
def test_bad_input_says_what_is_wrong(action, error, message):
    with pytest.raises(error, match=message):
        action(Vector([1, 2]), Matrix.zero(float, 2, 3))


def test_other_libraries_sequences_make_vectors_and_arguments():
    @sf.jit
    def corner(m: sf.math.mat2) -> float:
        return m[1, 0]

    assert sf.math.vec2(array("f", [1, 2])).to_list() == [1, 2]
    assert corner(deque([array("f", [1, 2]), deque([3, 4])])) == 3
    for wrong in ("12", {0: 1, 1: 2}, sf.field(float, 2)):
        with pytest.raises(TypeError, match="expected a number"):
            Vector(wrong)

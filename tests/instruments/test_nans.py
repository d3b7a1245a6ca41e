"""`trap_nan=True`."""

import math

import numpy as np
import pytest

import sparsefield as sf


@pytest.fixture(autouse=True)
def trapping(fresh, init):
    init(trap_nan=True)


def trapped(kernel, *arguments):
    with pytest.raises(FloatingPointError) as caught:
        kernel(*arguments)
        sf.sync()
    return str(caught.value).splitlines()


def ones_but(value, at=37):
    array = np.ones(100, np.float32)
    array[at] = value
    return array


@sf.jit
def compute(which: int, a, b, out):
    for i in a:
        x, y = a[i], b[i]
        if which == 0:
            out[i] = 2 * (x / y) + 1
        elif which == 1:
            out[i] = max(sf.sqrt(x), y)
        elif which == 2:
            out[i] = 1.0 if x - y > 0 else 0.0
        elif which == 3:
            out[i] = x * y + out[i]
        elif which == 4:
            out[i] = sf.log(x) + x**y
        elif which == 5:
            out[i] = x % y + x // y
        elif which == 6:
            out[int(sf.acos(x))] = 0
        else:
            b[i] += x


@pytest.mark.parametrize(
    "which, x, y, operation, line",
    [
        (0, 0, 0, "0.0 / 0.0", "2 * (x / y)"),
        (1, -0.1, 1, "sqrt(-0.1)", "max(sf.sqrt"),
        (2, math.inf, math.inf, "inf - inf", "x - y > 0"),
        (3, 0, -math.inf, "0.0 * -inf", "x * y"),
        (4, -2, 0.5, "log(-2.0)", "sf.log(x)"),
        (5, 3, 0, "3.0 % 0.0", "x % y"),
        (6, 2, 0, "acos(2.0)", "sf.acos"),
        (7, math.inf, -math.inf, "-inf + inf", "b[i] += x"),
    ],
)
def test_the_first_operation_is_named_with_its_operands(which, x, y, operation, line):
    first, where, source = trapped(compute, which, ones_but(x), ones_but(y), ones_but(1))
    assert first == f"{operation} makes a NaN (at i = 37)"
    assert where.endswith("in kernel compute") and line in source


def test_what_makes_no_nan_from_numbers_passes():
    out = ones_but(1)
    for which in (0, 1, 2, 3, 4, 5, 7):
        compute(which, ones_but(math.nan), ones_but(2), out)
    compute(0, ones_but(1), ones_but(0), out)
    assert out[37] == math.inf
    compute(5, ones_but(3), ones_but(math.inf), out)
    assert out[37] == 3


@sf.func
def root(x):
    if x > 5:
        return 0.0
    return sf.sqrt(x)


@sf.jit
def choose(a, keep: int, out):
    for i in a:
        x = a[i]
        total, entries = 0.0, sf.Vector([0.0, 0.0])
        for k in range(a.shape[0] // 50):
            total += sf.log(x + k)
            entries[k] = sf.asin(x)
        s = x**0.5
        s = sf.select(s == s or keep == 1, s, 0)
        out[i, 0] = sf.select(x > 0 or keep == 2, 1 + root(x), s)
        out[i, 1] = sf.select(x > 0 or keep == 3, total, 0)
        out[i, 2] = sf.select(x > 0 or keep == 4, int(max(sf.acos(x), 0)), 0)
        out[i, 3] = sf.select(x > 0 or keep == 5, entries[i % 2], 0)
        out[i, 4] = sf.log(x + 3 - keep // 6 * 2) if x > -9 else 0
        out[i, 5] = sf.sqrt(x) if x > 0 else 0


def test_only_the_arm_that_select_keeps_is_trapped():
    a, out = ones_but(-2), np.ones((100, 6), np.float32)
    choose(a, 0, out)
    assert out[37].tolist() == [0] * 6 and out[36, :2].tolist() == pytest.approx([2, math.log(2)])
    wanted = "sqrt(-2.0)", "sqrt(-2.0)", "log(-2.0)", "acos(-2.0)", "asin(-2.0)", "log(-1.0)"
    lines = "x**0.5", "return sf.sqrt(x)", "total +=", "sf.acos", "entries[k] =", "out[i, 4]"
    for keep, (operation, line) in enumerate(zip(wanted, lines, strict=True), 1):
        said = trapped(choose, a, keep, out)
        assert said[0] == f"{operation} makes a NaN (at i = 37)" and line in said[2]
    said = trapped(choose, a, 2, out)
    assert said[1].endswith("in root") and "1 + root(x)" in said[4]


def test_a_shared_sum_of_both_infinities():
    bins = sf.field(sf.f32, 2)

    @sf.jit
    def add(a) -> float:
        total = 0.0
        for i in a:
            bins[i % 2] += a[i]
        for i in a:
            total += a[i]
        return total

    a = ones_but(math.inf)
    assert add(a) == math.inf
    for at, line in ((40, "total +="), (41, "bins[i % 2] +=")):
        bins.fill(0)
        first, _, source = trapped(add, a + ones_but(-math.inf, at))
        assert "inf + " in first and line in source


def test_sparse_cells_in_f64_and_a_gradient(init):
    init(trap_nan=True, default_fp=sf.f64)
    x, loss = sf.Vector.field(2, float), sf.field(float, (), needs_grad=True)
    sf.root.pointer(sf.ij, 4).bitmasked(sf.ij, 4).place(x, x.grad, offset=(-8, 0))
    x[-3, 5], x[1, 1] = [1, 2], [3, 4]

    @sf.jit
    def normalise():
        for I in sf.grouped(x):
            x[I] = x[I].normalized()

    @sf.jit
    def measure():
        for i, j in x:
            loss[None] += sf.log(x[i, j].x) * x[i, j].y ** 2

    normalise()
    x[-3, 5] = [0, 0]
    assert trapped(normalise)[0].endswith("makes a NaN (at I = [-3, 5])")
    x[-3, 5], loss.grad[None] = [0, 1], 0
    assert "makes a NaN (at iteration = [5, 5])" in trapped(measure.grad)[0]


def test_our_own_functions_make_none_on_degenerate_input():
    @sf.jit
    def decompose(matrices: sf.types.ndarray(sf.math.mat2)) -> float:
        total = 0.0
        for i in matrices:
            M = matrices[i]
            total += sf.svd(M)[1].trace() + sf.polar_decompose(M)[1].trace()
            total += sf.sym_eig(M + M.transpose())[0].sum() + sf.eig(M)[0].sum()
        return total

    matrices = np.array([np.zeros((2, 2)), np.eye(2), np.ones((2, 2)), [[0, 1], [0, 0]]], np.float32)
    assert decompose(matrices) == pytest.approx(22)

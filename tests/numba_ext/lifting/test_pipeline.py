"""`numba.njit(pipeline_class=Pipeline)`: the passes fire, and the results are stock Numba's."""

import math

import numba
import numpy as np
import pytest
from both_pipelines import Both, numbers
from numpy.lib.stride_tricks import as_strided

import sparsefield as sf
from sparsefield.numba_ext import Pipeline

pytestmark = pytest.mark.cpu_only


def in_place(v, d, out):
    for i in range(len(v)):
        out[i] = 0
        for j in range(len(d)):
            out[i] += v[i] * d[j]


def test_a_sum_stays_in_a_register_unless_the_arrays_overlap():
    both = Both(in_place)
    both.agree(lambda: (numbers(9), numbers(33, seed=1), numbers(9)))
    assert {found for found in both.accesses if found[1] == 2} == {("load", 2)}
    both.agree(lambda: (numbers(9), numbers(0), numbers(9)))
    both.agree(lambda: (numbers(0), numbers(3), numbers(0)))
    for v, d, out in ((0, 20, 0), (0, 20, 8), (20, 0, 4), (0, 9, 18)):
        both.agree(lambda: ((a := numbers(30))[v : v + 9], a[d : d + 9], a[out : out + 9]))


def test_strided_reversed_and_self_overlapping_arrays():
    def mix(a, b):
        for i in range(a.shape[0]):
            for j in range(a.shape[1] - 1):
                a[i, j] = b[0]
                a[i][j + 1] += 1
                a[i, j] *= 3

    both = Both(mix)
    both.agree(lambda: (numbers(8, 8)[::-2, ::2], numbers(4)[::2]))
    assert ("load", 0) in both.accesses
    both.agree(lambda: ((a := numbers(8, 8))[::-2, ::2], a[::-1, 0][2:]))
    both.agree(lambda: (as_strided(numbers(9), (3, 4), (8, 0)), numbers(4)[::2]))
    both.agree(lambda: (np.asfortranarray(numbers(3, 5)), numbers(1)))


def test_a_nest_ends_with_one_store_and_no_load():
    def nest(acc, n):
        for i in range(n):
            acc[i] = 1.0
            for j in range(8):
                acc[i] -= j
                for k in range(1, 4):
                    acc[i] %= k

    both = Both(nest)
    both.agree(lambda: (numbers(5, dtype=np.float32), 4))
    assert both.accesses == [("store", 1)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_remainder_of_floats_has_the_bits_of_numba(dtype):
    def wrap(x, period, out):
        for i in range(len(x)):
            out[i] = x[i]
            for j in range(2):
                out[i] %= period[i + j]

    odd = [0.0, -0.0, 1e-30, -1e-30, 0.1, -1.5, 3, 7e9, -1e30, np.inf, -np.inf]
    pairs = np.array([(a, b) for a in odd for b in odd if b], dtype)
    x, period = pairs[:, 0].repeat(2), np.append(pairs[:, 1].repeat(2), dtype(5))
    ours, theirs = np.zeros_like(x), np.zeros_like(x)
    numba.njit(pipeline_class=Pipeline)(wrap)(x, period, ours)
    numba.njit(wrap)(x, period, theirs)
    assert list(map(repr, ours)) == list(map(repr, theirs))


def test_negative_indices_wrap_onto_other_accesses():
    def wrap(a, k):
        for i in range(len(a) - 1, -3, -2):
            a[i] = i
            a[-1] += a[k]
            a[i] *= a[i] + 2

    both = Both(wrap)
    for k in (-7, -1, 0, 6):
        both.agree(lambda: (numbers(7, dtype=np.int16), k))
    assert both.regions


def test_early_exits_and_variables_that_outlive_the_loop():
    def search(a, total, limit):
        count, i, j = 0, -1, -1
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                if a[i, j] < -5 or j == i:
                    continue
                total[0] += a[i, j]
                if total[0] > limit and count > 1:
                    break
                count += 1
            else:
                total[1] += 1
            steps = 0
            while steps < count and total[0] > 2 * limit:
                total[0] -= 1
                steps += 1
            if steps > 6:
                return i, j, -steps
            if count > 20:
                break
        return i, j, count

    both = Both(search)
    cases = [(rows, limit) for rows in (0, 2, 9) for limit in (-5.0, 8.0, 30.0, 1e9)]
    assert len({both.agree(lambda: (numbers(rows, 6), np.zeros(2), limit)) for rows, limit in cases}) > 4
    assert len(both.regions) == 1


@pytest.mark.parametrize("error_model", ["python", "numpy"])
def test_arithmetic_and_division_by_zero(error_model):
    def mix(x, n, m, out, whole):
        for i in range(len(x)):
            out[0] += math.sqrt(abs(x[i])) ** 3 + x[i] ** 2 - min(x[i], 0.5) + np.sin(x[i]) * math.pi
            whole[0] += n[i] // m[i] + n[i] % 7 + (n[i] << 3 ^ ~m[i]) + int(x[i]) + (not n[i] > m[i])
            out[1] += n[i] / 3 + x[i] % -1.5 + 7 // x[i] + np.float32(1) / x[i]
            whole[1] = whole[0] % (n[i] - 99)

    def make(position=0, value=1):
        arrays = [
            numbers(20, dtype=np.float32),
            numbers(20, dtype=np.int32),
            np.arange(1, 21, dtype=np.uint8),
        ]
        arrays[position][11] = value
        return *arrays, np.zeros(2), np.zeros(2, np.int8)

    both = Both(mix, error_model=error_model)
    results = {both.agree(lambda: make(*change)) for change in ((), (0, 0), (2, 0), (1, 99))}
    assert len(results) == (4 if error_model == "python" else 1) and both.regions


def test_what_is_not_understood_is_left_to_numba():
    bump = numba.njit(lambda a: a.fill(a[0] + 1))

    def outer(a, out):
        for step in range(3):
            bump(a)
            for _ in range(4):
                out[step] += a[0]

    def unknown(a, out):
        for _ in range(4):
            out[0] += a[0]
            bump(a)

    for function, options, count in ((outer, {}, 1), (unknown, {}, 0), (outer, {"boundscheck": True}, 0)):
        both = Both(function, **options)
        both.agree(lambda: (numbers(2), numbers(3)))
        assert len(both.regions) == count


def sparse(size=12):
    x = sf.field(sf.f64)
    sf.root.pointer(sf.i, size // 4).bitmasked(sf.i, 4).place(x)
    x[1], x[size - 3] = 1.5, -2
    return x


def test_fields_are_activated_once_and_only_if_the_loop_runs():
    def accumulate(v, d, out, n):
        for i in range(n):
            for j in range(len(d)):
                out[i] += v[i] * d[j]

    both = Both(accumulate)
    both.agree(lambda: (sparse(), numbers(5), sparse(), 7))
    assert {found for found in both.accesses if found[1] == 2} == {("load", 2)}
    both.agree(lambda: (sparse(), numbers(0), sparse(), 7))
    both.agree(lambda: (x := sparse(), numbers(5), x, 7))
    assert "index [12]" in both.agree(lambda: (sparse(), numbers(5), sparse(), 13))


def test_fields_of_one_tree_vectors_and_an_index_from_data():
    def scatter(v, w, where):
        for k in range(len(where)):
            before = w[where[k]]
            v[where[k]] = before, k
            v[where[k], 1] += v[where[k]][0] + w[where[k]]
            w[where[k]] += 1

    def make(last):
        v, w = sf.Vector.field(2, sf.f32), sf.field(sf.i32)
        sf.root.pointer(sf.i, 4).dense(sf.i, 2).place(v, w, offset=-2)
        return v, w, np.array([3, -2, 3, 2, last, 0])

    both = Both(scatter)
    assert both.agree(lambda: make(5)) == "None"
    assert "index [6]" in both.agree(lambda: make(6))
    assert both.accesses.count(("load", 1)) == 2


def test_an_array_that_is_a_view_of_a_field():
    def make():
        x = sf.field(sf.f64, 6)
        x.from_numpy(numbers(6))
        return numbers(6), np.asarray(x), x

    both = Both(in_place)
    both.agree(make)
    assert both.regions


def test_rows_share_lanes_only_where_they_are_independent():
    def product(a, x, y):
        for i in range(1, a.shape[0]):
            total = 0.0
            for j in range(a.shape[1]):
                total += a[i, j] * x[j]
            y[i] = total

    def recurrence(a, x, y):
        for i in range(1, a.shape[0]):
            total = y[i - 1]
            for j in range(a.shape[1]):
                total += a[i, j] * x[j]
            y[i] = total

    for function in (product, recurrence):
        both = Both(function)
        for rows in (0, 4, 11):
            both.agree(lambda: (numbers(rows, 5), numbers(5, seed=1), numbers(11)))
        notes = [text for region in both.regions for _, text, _ in region.notes]
        assert any("vector lanes" in text for text in notes) == (function is product)


def test_a_comprehension_that_measures_its_iterator():
    def squares(a):
        return np.array([a[0] * a[0] + i for i in range(len(a))]).sum()

    Both(squares).agree(lambda: (numbers(50),))

"""Triplets from arrays to CSR."""

import tracemalloc

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.fields.triplets import COUNT, KEY_AT
from sparsefield.linalg.assembly import row_runs

LARGEST = 2**31 - 1


def built(shape, rows, cols, values):
    builder = sf.linalg.SparseMatrixBuilder(*shape, max_num_triplets=len(rows), dtype=values.dtype)
    builder.add_triplets(rows, cols, values)
    return builder.build().to_scipy()


def assert_sums(matrix, shape, rows, cols, values):
    """The values are small integers, whose sums are exact in any order."""
    keys, inverse = np.unique(rows.astype(np.int64) * shape[1] + cols, return_inverse=True)
    assert matrix.shape == shape and matrix.dtype == values.dtype
    np.testing.assert_array_equal(matrix.indptr, np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1]))
    np.testing.assert_array_equal(matrix.indices, keys % max(1, shape[1]))
    np.testing.assert_array_equal(matrix.data, np.bincount(inverse, values))


class TestAgainstNumPy:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_random_shapes_and_densities(self, dtype, rng):
        for _ in range(40):
            shape = tuple(int(side) for side in 10 ** rng.uniform(0, (4, 7)))
            count = int(10 ** rng.uniform(0, 5))
            rows, cols = (rng.integers(0, side, count) for side in shape)
            values = rng.integers(-9, 9, count).astype(dtype)
            assert_sums(built(shape, rows, cols, values), shape, rows, cols, values)

    @pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (4, 5)])
    def test_no_triplets(self, shape):
        matrix = built(shape, np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        assert (matrix.shape, matrix.nnz, matrix.indptr.tolist()) == (shape, 0, [0] * (shape[0] + 1))

    @pytest.mark.parametrize(
        "pattern", ["random", "descending", "strided", "two runs", "powers", "one entry"]
    )
    def test_one_row_holds_most_triplets_of_the_widest_matrix(self, pattern, rng):
        k = np.arange(100_000)
        cols = {
            "random": rng.integers(0, LARGEST, len(k)),
            "descending": LARGEST - 1 - k,
            "strided": k % 16_000 * 2**17,
            "two runs": k // 2 + k % 2 * 2**20,
            "powers": 2 ** (k % 31) + k % 200,
            "one entry": np.full(len(k), LARGEST - 1),
        }[pattern]
        rows, values = np.where(k % 1000, 2, k % 3), rng.integers(0, 9, len(k)).astype(np.float64)
        assert_sums(built((5, LARGEST), rows, cols, values), (5, LARGEST), rows, cols, values)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_duplicates_are_summed_in_order_at_any_thread_count(init, threads, rng):
    init(cpu_max_num_threads=threads)
    rows, cols = rng.integers(0, 300, 200_000) ** 2 // 300, rng.integers(0, 200, 200_000)
    values = (rng.standard_normal(len(rows)) * 10 ** rng.uniform(-4, 4, len(rows))).astype(np.float32)
    expected = np.zeros((300, 200), np.float32)
    np.add.at(expected, (rows, cols), values)
    builder = sf.linalg.SparseMatrixBuilder(300, 200)
    for part in np.array_split(np.arange(len(rows)), 5 * threads):
        builder.add_triplets(rows[part], cols[part], values[part])
    np.testing.assert_array_equal(builder.build().to_numpy(), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scattered_tail", [0, 200_000])
def test_triplets_that_come_a_row_at_a_time_are_summed_in_order(init, threads, dtype, scattered_tail, rng):
    init(cpu_max_num_threads=threads)
    lengths = np.concatenate([rng.integers(1, 16, 40_000), [30_000], np.ones(scattered_tail, int)])
    rows = np.repeat(2 * rng.integers(0, 400, len(lengths)), lengths)
    cols = rng.integers(0, 900, len(rows))
    values = (rng.standard_normal(len(rows)) * 10 ** rng.uniform(-4, 4, len(rows))).astype(dtype)
    expected = np.zeros((803, 900), dtype)
    np.add.at(expected, (rows, cols), values)
    builder = sf.linalg.SparseMatrixBuilder(803, 900, dtype=dtype)
    for part in np.array_split(np.arange(len(rows)), 7):
        builder.add_triplets(rows[part], cols[part], values[part])
    found = row_runs.find(
        builder._run_table()[:, [KEY_AT, COUNT]].copy(), len(rows), builder.record.itemsize, threads
    )
    assert (found is None) == bool(scattered_tail)
    np.testing.assert_array_equal(builder.build().to_numpy(), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("together", [1, 4])
@pytest.mark.parametrize("shape", [(1, LARGEST), (5_000, 10**6), (5_000, 100), (100_000, 100_000)])
def test_peak_memory_is_within_two_and_a_half_times_the_triplets(shape, together, dtype, rng):
    count = 420_000
    for measuring in (False, True):
        builder = sf.linalg.SparseMatrixBuilder(*shape, dtype=dtype)
        rows = np.repeat(rng.integers(0, shape[0], count // together), together)
        builder.add_triplets(rows, rng.integers(0, shape[1], count), 1.0)
        if measuring:
            tracemalloc.start()
        builder.build()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    own = count * builder.record.itemsize
    assert own + peak <= 2.5 * own


def test_build_empties_the_builder_and_leaves_earlier_matrices_alone():
    builder = sf.linalg.SparseMatrixBuilder(2, max_num_triplets=4)
    builder.add_triplets([0, 1], [1, 1], [2.0, 3.0])
    first = builder.build()
    assert builder.build().nnz == 0
    builder.add_triplets(0, [0, 1], 5.0)
    assert builder.build(sf.f64).to_numpy().tolist() == [[5, 5], [0, 0]]
    assert first.to_numpy().tolist() == [[0, 2], [0, 3]]


def test_one_builder_serves_matrices_with_many_and_with_few_duplicates(rng):
    builder, results = sf.linalg.SparseMatrixBuilder(40, 10**5, 5000), []
    for count, width in [(4000, 9), (3900, 9), (3900, 10**5), (3900, 10**5), (10, 9), (5000, 9)]:
        triplets = rng.integers(0, 40, count), rng.integers(0, width, count), np.ones(count, np.float32)
        builder.add_triplets(*triplets)
        results.append((builder.build(), triplets))
    for matrix, triplets in results:
        assert_sums(matrix.to_scipy(), (40, 10**5), *triplets)


def test_print_triplets_keeps_them(capsys):
    builder = sf.linalg.SparseMatrixBuilder(2, 3, max_num_triplets=10)
    builder.add_triplets([1], [2], [1 / 3])
    builder.print_triplets()
    assert capsys.readouterr().out == "n=2, m=3, num_triplets=1 (max=10)\n[1, 2] = 0.33333334\n"
    assert builder.build().nnz == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((-1, 2), ValueError, "rows and columns"),
        ((2, 2**31), ValueError, "2147483647"),
        ((2.5, 2), TypeError, "two integers"),
        ((2, 2, -1), ValueError, "negative"),
        ((2, 2, 1, sf.i32), TypeError, "f32 or f64"),
        ((2, 2, 1, sf.f32, "diagonal"), ValueError, "row_major"),
    ],
)
def test_bad_builder_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sf.linalg.SparseMatrixBuilder(*arguments)


@pytest.mark.parametrize(
    ("rows", "error"),
    [([0, 2], IndexError), ([0, -1], IndexError), ([0, 2**32], IndexError), ([0, 0.5], TypeError)],
)
def test_bad_triplets_add_nothing_and_lose_nothing(rows, error):
    builder = sf.linalg.SparseMatrixBuilder(2, 2, 8)
    builder.add_triplets([1], [1], [4.0])
    with pytest.raises(error):
        builder.add_triplets(rows, [0, 0], [1.0, 1.0])
    assert builder.build().to_numpy().tolist() == [[0, 0], [0, 4]]


@pytest.mark.cpu_only
@pytest.mark.parametrize("width", [5, 2**27, 2**27 + 1, LARGEST])
def test_short_rows_sum_duplicates_in_order_up_to_the_last_column(width, rng):
    rows = rng.permutation(np.repeat(np.arange(400), np.arange(400) % 20))
    places = np.array([0, 1, width // 2, width - 2, width - 1])
    chosen = rng.integers(0, 5, len(rows))
    values = (rng.standard_normal(len(rows)) * 10 ** rng.uniform(-4, 4, len(rows))).astype(np.float32)
    expected = np.zeros((400, 5), np.float32)
    np.add.at(expected, (rows, chosen), values)
    matrix = built((400, width), rows, places[chosen], values)
    np.testing.assert_array_equal(matrix.indices, places[expected.nonzero()[1]])
    np.testing.assert_array_equal(matrix.data, expected[expected != 0])

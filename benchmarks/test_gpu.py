"""The CUDA back end beside CuPy, and beside our own CPU path on the same machine."""

import numpy as np
import pytest

from benchmarks.libraries import OURS
from benchmarks.test_lists import ITEMS, time_copy
from benchmarks.test_loops import NATURAL_FORMS, time_form

pytestmark = pytest.mark.gpu
SHAPE, PER_ROW = (10_000, 256), 9
LOOP_SIDE = 524_288
GIGABYTE_OF_F32 = 2**28


@pytest.fixture
def xp(library):
    """The array module whose memory the library works on."""
    return np if library.arch == "cpu" else pytest.importorskip("cupy")


def to_numpy(array):
    if hasattr(array, "to_numpy"):
        return array.to_numpy()
    return array.get() if hasattr(array, "get") else array


def time_least_squares(assembly, measure, scale, case, once):
    b = np.random.default_rng(0).random(SHAPE[1], np.float32)
    rows = SHAPE[0] * scale
    solve = assembly.prepare_least_squares((rows, SHAPE[1]), PER_ROW, b)
    A, x = measure(f"least squares: {case}", solve, size=f"{rows * PER_ROW:,} triplets", once=once)
    A = assembly.to_scipy(A).astype(float)
    assert A.sum() == pytest.approx(5 * rows * PER_ROW, rel=0.02)
    np.testing.assert_allclose(A.T @ (A @ to_numpy(x)), b, atol=1e-3)


# This stands first in the file so that it also pays for loading the compiler and the CUDA libraries.
@pytest.mark.libraries("sparsefield", "sparsefield-cpu")
def test_least_squares_first_call(library, program, measure, scale):
    library.init(offline_cache=False)
    time_least_squares(program("assembly"), measure, scale, "first call, cache off", once=True)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu", "cupy")
def test_least_squares(program, measure, scale):
    time_least_squares(program("assembly"), measure, scale, "fill to solve", once=False)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu", "cupy")
@pytest.mark.parametrize("pattern", ["new", "repeated"])
@pytest.mark.parametrize("name", ["small", "large"])
def test_build(program, measure, scale, xp, name, pattern):
    """A builder remembers its last pattern, so a new pattern takes a new builder in each round."""
    triplets, shape = (SHAPE[0] * PER_ROW, SHAPE) if name == "small" else (50_000_000, (2_000_000,) * 2)
    triplets, rng = triplets * scale, np.random.default_rng(0)
    row, column = (rng.integers(0, side, triplets, dtype=np.int32) for side in shape)
    value = rng.random(triplets, np.float32)
    assembly = program("assembly")
    arrays, steps = [xp.asarray(array) for array in (row, column, value)], []

    def fill():
        if pattern == "new" or not steps:
            steps[:] = assembly.prepare_build(*arrays, shape)
        steps[0]()

    case = f"build: {name}, {pattern} pattern"
    A = assembly.to_scipy(measure(case, lambda: steps[1](), before=fill, size=f"{triplets:,} triplets"))

    x = rng.random(shape[1])
    np.testing.assert_allclose(A @ x, np.bincount(row, value * x[column], shape[0]), rtol=1e-5)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu")
def test_dynamic_copy(program, measure, scale):
    time_copy(program, measure, ITEMS * scale, dynamic=True)


@pytest.mark.libraries("sparsefield")
def test_field_copy(sf, program, measure):
    source, target = (sf.field(sf.f32, shape=GIGABYTE_OF_F32) for _ in range(2))
    values = np.random.default_rng(0).random(GIGABYTE_OF_F32, np.float32)
    source.from_numpy(values)
    copy = program("lists").copy
    measure("bandwidth: dense copy", lambda: copy(source, target), size="1 GiB")
    assert np.array_equal(target.to_numpy(), values)


@pytest.mark.libraries("cupy")
def test_array_copy(xp, measure):
    source = xp.arange(GIGABYTE_OF_F32, dtype=np.float32)
    target = xp.zeros_like(source)
    measure("bandwidth: dense copy", lambda: xp.copyto(target, source), size="1 GiB")
    assert xp.array_equal(target, source)


@pytest.mark.parametrize(
    ("library", "form"),
    [(name, form) for form in [*NATURAL_FORMS, "in_sparse_field", "by_hand"] for name in OURS]
    + [("cupy", "by_hand")],
    indirect=["library"],
)
def test_sums(program, measure, scale, xp, form):
    time_form(program("loops").prepare, measure, "loops", form, LOOP_SIDE * scale, LOOP_SIDE, xp)

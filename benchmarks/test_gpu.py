"""The CUDA back end beside CuPy, and beside our own CPU path on the same machine."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from benchmarks.libraries import OURS
from benchmarks.test_lists import ITEMS, time_append, time_copy
from benchmarks.test_loops import NATURAL_FORMS, time_form

pytestmark = pytest.mark.gpu
SHAPE, PER_ROW = (10_000, 256), 9
LOOP_SIDE = 524_288
GIGABYTE_OF_F32 = 2**28
CALLS, BLOCKS, PARTICLES, MPM_STEPS, CG_ITERATIONS = 1000, 2**18, 10**6, 20, 160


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


@pytest.mark.libraries("sparsefield", "sparsefield-cpu")
def test_append(program, measure, scale, xp):
    time_append(program, measure, scale, xp.asarray)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu", "cupy")
def test_launch(sf, library, measure, xp):
    def add(a, b, c):
        for i in a:
            c[i] = a[i] + b[i]

    launch = xp.add if library.name == "cupy" else sf.jit(add)
    a, b, c = (xp.full(64, value, np.float32) for value in (1, 2, 0))
    measure(
        "calls: three arrays", lambda: [launch(a, b, c) for _ in range(CALLS)], size=f"{CALLS:,} launches"
    )
    assert (to_numpy(c) == 3).all()


@pytest.mark.libraries("sparsefield", "sparsefield-cpu")
def test_activation(sf, measure, scale):
    """A warp writes to each block, so its lanes all find the slot empty."""
    x, count = sf.field(sf.f32), BLOCKS * scale
    blocks = sf.root.pointer(sf.i, 2 * count)
    blocks.dense(sf.i, 32).place(x)

    @sf.jit
    def touch():
        for i in range(32 * count):
            x[i // 32 * 64 + i % 32] = 1

    @sf.jit
    def total() -> int:
        cells = 0
        for i in x:
            cells += int(x[i])
        return cells

    measure("blocks: activate", touch, before=blocks.deactivate_all, size=f"{count:,} blocks")
    assert total() == 32 * count


@pytest.mark.parametrize(
    ("library", "how"),
    [("sparsefield", "launched"), ("sparsefield-cpu", "launched"), ("sparsefield", "as a graph")],
    indirect=["library"],
)
def test_mpm_step(sf, load, measure, xp, how):
    """Each round starts afresh, so that the blocks never meet the walls."""
    solid = load(Path(__file__).parents[1] / "examples" / "mpm.py").two_blocks()
    start = {field: field.to_numpy() for field in (solid.x, solid.v, solid.C, solid.F)}
    solid.advance(1)
    steps = partial(solid.advance, MPM_STEPS)
    if how == "as a graph":
        with xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            steps()
            steps = stream.end_capture().launch

    def restart():
        for field, values in start.items():
            field.from_numpy(values)

    measure(f"MPM: 3,200 particles, {how}", steps, before=restart, size=f"{MPM_STEPS} steps")
    np.testing.assert_allclose(solid.v.to_numpy().mean(axis=0), [0.5, -9.8e-4 * MPM_STEPS], atol=1e-3)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu")
@pytest.mark.parametrize("order", ["cell", "no"])
def test_scatter(program, measure, scale, order):
    count, rng = PARTICLES * scale, np.random.default_rng(0)
    position = (100 + (count / 8) ** (1 / 3) * rng.random((count, 3))).astype(np.float32)
    if order == "cell":
        position = position[np.lexsort((position - 0.5).astype(int).T)]
    transfer = program("particles").Transfer(position, np.ones_like(position), 256)
    measure(
        f"MPM: scatter in {order} order", transfer.scatter, before=transfer.clear, size=f"{count:,} particles"
    )
    transfer.gather()
    np.testing.assert_allclose(transfer.result(), 1, rtol=1e-4)


@pytest.mark.libraries("sparsefield", "sparsefield-cpu", "cupy")
@pytest.mark.parametrize("side", [128, 1024])
def test_cg(sf, library, measure, xp, side):
    line = scipy.sparse.diags_array([-1.0, 2.002, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    given = scipy.sparse.csr_matrix(scipy.sparse.kronsum(line, line))
    b = xp.asarray(np.random.default_rng(0).random(side**2))
    if library.name == "cupy":
        from cupyx.scipy.sparse import csr_matrix, linalg

        solve, A = linalg.cg, csr_matrix(given)
    else:
        solve, A = sf.linalg.cg, sf.linalg.SparseMatrix.from_scipy(given)
    with warnings.catch_warnings(action="ignore"):
        step = partial(solve, A, b, rtol=1e-30, maxiter=CG_ITERATIONS)
        result = measure(f"cg: {side}² unknowns", step, size=f"{CG_ITERATIONS} iterations")
    x, b = to_numpy(result[0] if library.name == "cupy" else result.x), to_numpy(b)
    assert np.linalg.norm(given @ x - b) < 0.05 * np.linalg.norm(b)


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

"""`prange`, builders, and how long things live once Numba has them."""

import gc
import os
import subprocess
import sys
import weakref

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

import sparsefield as sf

pytestmark = pytest.mark.cpu_only


def sparse_line(blocks=64):
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, blocks).bitmasked(sf.i, 4).place(x)
    return x


def run_script(folder, text, **environment):
    (folder / "script.py").write_text("import numba, sparsefield as sf\n" + text)
    # The cache of older versions of Numba goes by the file's time.
    os.utime(folder / "script.py", (1e9, 1e9))
    done = subprocess.run(
        [sys.executable, "script.py"],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@numba.njit
def write(x, index, value):
    x[index] = value


def test_threads_lose_no_update_activation_or_append():
    @numba.njit(parallel=True)
    def run(counts, lists, particles, n):
        for k in numba.prange(n):
            sf.atomic_add(counts, k * 7 % 256, 1)
            sf.atomic_max(particles.top, 0, k)
            lists[k % 3].append(k)
            particles.last[k % 2] = 5

    counts, lists, n = sparse_line(), sf.field(sf.i32), 256 * 300
    particles = sf.Struct.field({"top": sf.f32, "last": sf.i8}, shape=2)
    sf.root.dense(sf.i, 3).dynamic(sf.j, n, chunk_size=4).place(lists)
    run(counts, lists, particles, n)
    assert (counts.to_numpy() == 300).all()
    assert np.array_equal(np.sort(lists.to_sparse()[1]), np.arange(n))
    assert (particles.top[0], particles.last.to_numpy().tolist()) == (n - 1, [5, 5])


def test_a_fault_in_prange_is_raised_at_the_next_use():
    @numba.njit(parallel=True)
    def run(x, n):
        for i in numba.prange(n):
            x[i] = 1

    x = sparse_line()
    for use in (x.to_numpy, lambda: x[0], lambda: run(x, 0)):
        run(x, 257)
        with pytest.raises(IndexError, match=r"index \[256\]"):
            use()
    assert x.to_numpy().sum() == 256


@pytest.mark.parametrize("wrong", [0, 63])
def test_a_fault_in_a_function_that_prange_calls_is_not_lost(wrong):
    x = sparse_line()
    with pytest.raises((IndexError, SystemError)) as caught:
        write_in_threads(x, wrong)
        x.to_numpy()
    assert "index [999]" in str(caught.value.__cause__ or caught.value)
    assert x[wrong] == 0


@numba.njit(parallel=True)
def write_in_threads(x, wrong):
    for i in numba.prange(64):
        write(x, 999 if i == wrong else np.int64(i), 1)


@pytest.mark.parametrize("dtype", [sf.f32, sf.f64])
def test_assembly(dtype):
    @numba.njit(parallel=dtype is sf.f64)
    def fill(A):
        for i in numba.prange(A.shape[0] - 1):
            A.add_block(i, i, ((1, -1), (-1.0, 1)))
            A[i, i] += 0.5
            A[i, i] -= 2
        A.add_block(0, 1, np.arange(6.0).reshape(3, 2).T)

    n = 500
    builder = sf.linalg.SparseMatrixBuilder(n, n, dtype=dtype)
    expected = np.diag([-0.5] + [0.5] * (n - 2) + [1]) - np.eye(n, k=1) - np.eye(n, k=-1)
    expected[:2, 1:4] += np.arange(6.0).reshape(3, 2).T
    for _ in range(2):
        fill(builder)
        assert np.array_equal(builder.build().to_scipy().toarray(), expected)


def test_triplets_outside_the_matrix():
    def add(A, n):
        for i in numba.prange(n):
            A[i, 0] += 1

    builder = sf.linalg.SparseMatrixBuilder(3, 2)
    with pytest.raises(IndexError, match=r"\[3, 0\].*\(3, 2\)"):
        numba.njit(add)(builder, 4)
    numba.njit(add, parallel=True)(builder, 4)
    with pytest.raises(IndexError, match=r"\[3, 0\]"):
        builder.build()
    assert builder.build().to_scipy().toarray().tolist() == [[2, 0]] * 3
    with pytest.raises(TypingError, match="only takes"):
        write(builder, (0, 0), 1.0)


def test_a_call_keeps_no_reference():
    x = sparse_line()
    write(x, 0, 1)
    assert numba.njit(lambda x: x)(x) is x
    tree = weakref.ref(x.snode.tree)
    del x
    gc.collect()
    assert tree() is None


def test_a_generator_keeps_its_field_even_past_destroy():
    @numba.njit
    def values(x):
        for i in x:
            yield x[i]

    builder, x = sf.FieldsBuilder(), sf.field(sf.i32)
    builder.pointer(sf.i, 8).place(x)
    x[1], x[6] = 10, 60
    running, tree = values(x), weakref.ref(x.snode.tree)
    assert next(running) == 10
    builder.destroy()
    with pytest.raises(RuntimeError, match="destroyed"):
        values(x)
    del x
    gc.collect()
    assert list(running) == [60]
    del running
    gc.collect()
    assert tree() is None


def test_a_field_without_cells_is_refused():
    with pytest.raises(RuntimeError, match="no cells yet"):
        write(sf.field(sf.i32), 0, 1)


def test_a_field_on_the_device_is_refused():
    emulation = pytest.importorskip("emulation")
    emulation.install()
    sf.init(arch=sf.cuda, enable_fallback=False)
    with pytest.raises(TypeError, match="on the GPU"):
        write(sparse_line(), 0, 1)


def test_a_fault_that_nothing_raises_is_reported_at_the_end(tmp_path):
    text = """
import sys
sys.excepthook = lambda kind, error, _: print(kind.__name__)

@numba.njit(parallel=True)
def clear(x, n):
    for i in numba.prange(n):
        x[i] = 0

x, y = sf.field(sf.i32, 4), sf.field(sf.i32, 4)
clear(x, 5)
clear(y, 5)
try:
    y[0]
except IndexError:
    print("raised")
"""
    assert run_script(tmp_path, text) == ["raised", "IndexError"]


def test_leaving_a_loop_frees_its_listing_and_the_cache_works(tmp_path):
    text = """
from numba.core.runtime import rtsys

@numba.njit(cache=True)
def first(x):
    for i in x:
        for j in x:
            break
        return i + j

x = sf.field(sf.i32)
sf.root.pointer(sf.i, 8).place(x)
x[3] = x[5] = 1
total, counts = first(x), rtsys.get_allocation_stats()
print(total, counts.mi_alloc, counts.mi_free, len(first.stats.cache_hits))
"""
    for hits in "01":
        assert run_script(tmp_path, text, NUMBA_NRT_STATS="1") == ["6", "3", "3", hits]


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_running_out_of_memory(tmp_path):
    text = """
import resource

@numba.njit
def touch(x, count):
    for block in range(count):
        x[block << 26] = block + 1

x = sf.field(sf.i32)
sf.root.pointer(sf.i, 4096).dense(sf.i, 1 << 26).place(x)
touch(x, 1)
resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
try:
    touch(x, 4096)
except MemoryError:
    print("refused", x[1 << 26])
"""
    assert run_script(tmp_path, text) == ["refused", "2"]

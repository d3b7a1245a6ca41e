"""The CUDA runtime: on the device that `--arch` names, and emulated where that is the CPU."""

import emulation
import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime import cuda
from sparsefield.runtime.backend import backends


@pytest.fixture(autouse=True)
def backend(arch, fresh):
    if arch == "cpu":
        emulation.install()
    sf.init(arch=sf.cuda, enable_fallback=False)
    yield backends["cuda"]
    sf.reset()
    if arch == "cpu":
        del backends["cuda"]


def test_numpy_arrays_come_back_only_if_written():
    @sf.jit
    def scale(source, target):
        for i, j in source:
            target[i, j] = 2 * source[i, j]

    source, whole = np.arange(12.0).reshape(3, 4), np.zeros((6, 4))
    source.flags.writeable = False
    scale(source[::-1], whole[::2])
    np.testing.assert_array_equal(whole[::2], 2 * source[::-1])
    assert not whole[1::2].any()


def test_overlapping_numpy_arrays_still_overlap_on_the_device():
    @sf.jit
    def both(a, b):
        a[1] = 1
        b[0] = 2
        return a[1]

    array = np.zeros(4, np.int32)
    assert both(array, array[1:]) == 2
    assert array.tolist() == [0, 2, 0, 0]


def test_a_fault_names_its_own_kernel_at_the_next_wait():
    x = sf.field(sf.i32, 4)

    @sf.jit
    def faulty():
        x[x[0] + 9] = 1

    @sf.jit
    def innocent():
        x[1] = 5

    faulty()
    innocent()
    with pytest.raises(IndexError, match=r"(?s)\[9\].*faulty"):
        sf.sync()
    assert x.to_numpy().tolist() == [0, 5, 0, 0]


def test_lines_beyond_the_buffer_are_dropped_with_a_warning(capsys):
    @sf.jit
    def chatter(n: sf.i32):
        for i in range(n):
            print(i)

    fitting = cuda.LINES_ROOM // 24
    chatter(fitting + 10)
    with pytest.warns(RuntimeWarning, match="dropped"):
        sf.sync()
    assert len(set(capsys.readouterr().out.split())) == fitting
    chatter(1)
    sf.sync()
    assert capsys.readouterr().out == "0\n"


def test_a_listing_is_kept_until_blocks_come_or_go(backend, monkeypatch):
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 8).dense(sf.i, 4).place(x)

    @sf.jit
    def bump():
        for i in x:
            x[i] += 1

    launches, run = [], backend.run
    monkeypatch.setattr(backend, "run", lambda *given: (launches.append(given), run(*given)))
    x[0] = 0
    bump()
    launches.clear()
    bump()
    assert len(launches) == 1
    x[9] = 0
    bump()
    assert x.to_numpy()[:12].tolist() == [3] * 4 + [0] * 4 + [1] * 4


def test_too_many_triplets_say_how_many_there_were():
    builder = sf.linalg.SparseMatrixBuilder(50, 50, max_num_triplets=10)

    @sf.jit
    def fill(A: sf.types.sparse_matrix_builder(), n: sf.i32):
        for i in range(n):
            A[i, i] += 1

    fill(builder, 50)
    with pytest.raises(sf.CapacityError, match="max_num_triplets=50"):
        builder.device_triplets()
    fill(builder, 10)
    assert sorted(builder.device_triplets()[0].tolist()) == list(range(10))


@pytest.mark.gpu
def test_cupy_arrays_pass_without_a_copy_on_the_current_stream():
    import cupy

    @sf.jit
    def ramp(a):
        for i in a:
            a[i] = i

    with cupy.cuda.Stream(non_blocking=True):
        array = cupy.zeros(2000, cupy.float32)
        ramp(array[::2])
        assert array.sum().item() == 999 * 500

"""Launches, waits and atomics, counted while the PTX runs."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsefield as sf

pytestmark = pytest.mark.ptx_only
WARPS = 8


@sf.jit
def elements(A, count, shift, value):
    for e in range(count):
        for a in range(8):
            for b in sf.static(range(8)):
                A[e + a, e + b + shift] += value


def expected(count, shift, value):
    dense = np.zeros((300, 300))
    for e in range(count):
        dense[e : e + 8, e + shift : e + shift + 8] += value
    return dense


@pytest.fixture
def builder():
    return sf.linalg.SparseMatrixBuilder(300, 300, 64 * 32 * WARPS)


def test_an_element_takes_one_counter_update_for_a_warp(device, builder):
    with device.counting() as done:
        elements(builder, 32 * WARPS, 0, 1.0)
    assert done["atomics"] == WARPS
    np.testing.assert_array_equal(builder.build().to_numpy(), expected(32 * WARPS, 0, 1))


def test_triplets_that_may_be_skipped_take_no_room(builder):
    @sf.jit
    def sparing(A):
        for e in range(100):
            A[e, 0] += 1
            A[e, 1] += 1
            for k in range(2, 6):
                if k > e % 7:
                    break
                A[e, k] += 1
            if e % 2:
                continue
            A[e, 6] += 1

    sparing(builder)
    count = 250 + sum(min(max(e % 7 - 1, 0), 4) for e in range(100))
    assert len(builder.device_triplets()[0]) == count == builder.build().nnz


def test_a_triplet_outside_the_matrix_leaves_the_others(builder):
    for _ in range(2):
        elements(builder, 1, 295, 1.0)
        with pytest.raises(IndexError):
            sf.sync()
        np.testing.assert_array_equal(builder.build().to_numpy(), expected(1, 295, 1))


def test_a_build_waits_once_and_a_repeated_pattern_takes_two_kernels(device, builder):
    cases = [(50, 0, 1), (50, 0, 0), (50, 0, 0), (50, 1, 1), (49, 1, 1), (49, 1, 0), (0, 0, 0), (49, 1, 1)]
    matrices = []
    for value, (count, shift, sorts) in enumerate(cases, 1):
        elements(builder, count, shift, float(value))
        with device.counting() as done:
            matrices.append(builder.build())
        assert (done["waits"], done["sorts"]) == (1, sorts)
        assert sorts or done["launches"] == 2
    for value, ((count, shift, _), A) in enumerate(zip(cases, matrices, strict=True), 1):
        np.testing.assert_array_equal(A.to_numpy(), expected(count, shift, value))
        assert A.nnz == np.count_nonzero(expected(count, shift, value))


def test_too_many_triplets_on_a_repeated_pattern_are_refused(builder):
    elements(builder, 200, 0, 1.0)
    builder.build()
    for _ in range(2):
        elements(builder, 200, 0, 1.0)
    with pytest.raises(sf.CapacityError, match="max_num_triplets=25600"):
        builder.build()


def test_a_reduction_takes_one_atomic_for_a_block(device):
    x, total = sf.field(sf.f32, 1000), sf.field(sf.f32, ())
    x.fill(1)

    @sf.jit
    def add_up():
        for i in x:
            total[None] += x[i]

    with device.counting() as done:
        add_up()
    assert (done["atomics"], total[None]) == (8, 1000)


@pytest.mark.parametrize("M", [None, "jacobi"])
@pytest.mark.parametrize(("method", "launches"), [("cg", 4), ("bicgstab", 7), ("minres", 4)])
def test_launches_of_an_iteration(device, method, launches, M):
    A = sf.linalg.SparseMatrix.from_scipy(sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(99, 99)))
    assert A.nnz
    counts = []
    for iterations in (2, 18):
        with device.counting() as done, pytest.warns(RuntimeWarning, match="raise maxiter"):
            getattr(sf.linalg, method)(A, np.arange(99.0), M=M, maxiter=iterations)
        counts.append(done)
    more = counts[1] - counts[0]
    assert (more["launches"], more["waits"]) == (16 * launches, 1)


def test_sync_waits_for_work_that_is_not_ours(device):
    import cupy

    sf.sync()
    cupy.argsort(cupy.arange(9))
    assert device.is_busy
    sf.sync()
    assert not device.is_busy


@pytest.mark.parametrize("is_sparse", [False, True])
def test_launches_of_an_iteration_on_fields(device, is_sparse):
    """Beside the 4 on arrays: a copy into a field, clearing the product, and a copy out."""
    b = sf.Vector.field(2, sf.f64)
    (sf.root.pointer if is_sparse else sf.root.dense)(sf.i, 16).dense(sf.i, 8).place(b)
    b.from_sparse(np.arange(8, 100)[:, None], np.arange(184.0).reshape(92, 2))

    @sf.jit
    def scale(x, Ax):
        for i in Ax:
            Ax[i] = x[i] * (1 + i * i)

    counts, A = [], sf.linalg.LinearOperator(scale)
    for iterations in (1, 2, 18):
        with device.counting() as done, pytest.warns(RuntimeWarning, match="raise maxiter"):
            sf.linalg.cg(A, b, maxiter=iterations)
        counts.append(done["launches"])
    assert counts[2] - counts[1] == 16 * 7


@pytest.mark.parametrize("longest", [3, 700])
def test_the_first_product_after_a_build_does_not_wait(device, longest):
    import cupy

    rng, builder = np.random.default_rng(0), sf.linalg.SparseMatrixBuilder(9, 700, 9000, dtype=sf.f64)
    dense = np.zeros((9, 700))
    for row, length in enumerate([0, longest, 128, 129, 0, 257, 1, longest, 0]):
        dense[row, : min(length, longest)] = rng.integers(1, 9, min(length, longest))
    for _ in range(2):
        builder.add_triplets(*dense.nonzero(), dense[dense.nonzero()] / 2)
    A, x = builder.build(), cupy.arange(700.0)
    with device.counting() as done:
        products = [A @ x]
    assert done["waits"] == 0
    for y in products + [A @ x for _ in range(6)]:
        np.testing.assert_array_equal(y.get(), dense @ np.arange(700))
    A.fill(0)
    assert not (A @ x).get().any()


def test_dense_sums_and_sorts_stay_on_the_device(device):
    import cupy

    keys, counts = sf.field(sf.i32), sf.ndarray(sf.i32, 12)
    particles = sf.Struct.field({"x": sf.math.vec2, "mass": sf.f64})
    sf.root.dense(sf.i, 3).dense(sf.i, 4).place(keys, particles)
    keys.from_numpy(-np.arange(12) // 2), particles.mass.from_numpy(np.arange(12)), counts.fill(2)
    array, order = cupy.ones(12, "i4"), np.argsort(keys.to_numpy(), kind="stable")
    with device.counting() as done:
        sf.algorithms.parallel_sort(keys, particles)
        for sequence in (keys, counts, array):
            sf.algorithms.PrefixSumExecutor(11).run(sequence)
    assert done["waits"] == 0
    assert particles.mass.to_numpy().tolist() == order.tolist()
    assert (keys[10], keys[11], counts[10], counts[11], array.get()[10]) == (-36, 0, 22, 2, 11)


@pytest.mark.parametrize("can_capture", [True, False])
@pytest.mark.parametrize("method", ["cg", "bicgstab", "minres"])
def test_iterations_are_replayed_as_a_graph_or_else_launched(device, monkeypatch, method, can_capture):
    import cupy

    def refuse(stream):
        stream.recorded = None
        raise RuntimeError("cudaErrorStreamCaptureInvalidated")

    if not can_capture:
        monkeypatch.setattr(cupy.cuda.Stream, "end_capture", refuse)
    A = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(60, 60))
    with device.counting() as done:
        result = getattr(sf.linalg, method)(sf.linalg.SparseMatrix.from_scipy(A), np.arange(60.0), M="jacobi")
    assert (bool(done["graphs"]), done["queries"]) == (can_capture, 0)
    np.testing.assert_allclose(A @ result.x, np.arange(60), atol=1e-5)


def test_the_test_of_symmetry_agrees_with_the_hosts(device):
    from sparsefield.linalg.direct.device_direct import _is_symmetric

    whole = np.array([[4.0, 1, 0], [1, 4, 2], [0, 2, 4]])
    cases = [(whole, True), (np.tril(whole), True), (whole + np.triu(whole, 1) * 1e-7, True)]
    cases += [(np.triu(whole), False), (whole + np.eye(3, k=-2), False), (whole + np.eye(3, k=1) / 99, False)]
    for dense, expected in cases:
        assert _is_symmetric(sf.linalg.SparseMatrix.from_scipy(sp.csr_array(dense))._csr) == expected

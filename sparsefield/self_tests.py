"""The self-tests of `python -m sparsefield --check`. Each compares the current target with NumPy or SciPy.

They are small, and aimed at what differs on a device: warps, blocks, races, its math library and its memory.
"""

# Kernels call the language's functions on values that only exist while they are traced.
# mypy: ignore-errors

import contextlib
import io
import warnings

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import sparsefield as sf

# No multiple of a warp.
COUNT = 5003


def _random():
    return np.random.default_rng(0)


def _laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))


def math_functions():
    @sf.jit
    def evaluate(x, out):
        for i in x:
            out[i, 0], out[i, 1], out[i, 2] = sf.sin(x[i] * 1024), sf.exp(x[i]), sf.log(x[i])
            out[i, 3], out[i, 4], out[i, 5] = sf.atan2(x[i], 2), x[i] ** x[i], 1 / sf.sqrt(x[i])

    for dtype in (np.float32, np.float64):
        x, out = np.linspace(0.1, 9, 300, dtype=dtype), np.zeros((300, 6), dtype)
        evaluate(x, out)
        wide, eps = x.astype(float), np.finfo(dtype).eps
        columns = np.sin(wide * 1024), np.exp(wide), np.log(wide), np.arctan2(wide, 2), wide**wide, wide**-0.5
        assert_allclose(out, np.stack(columns, 1), rtol=16 * eps, atol=eps)


def decompositions():
    @sf.jit
    def decompose(entries, out):
        for i in range(entries.shape[0]):
            A = sf.Matrix([[entries[i, row, column] for column in range(3)] for row in range(3)])
            values, vectors = sf.sym_eig(A @ A.transpose())
            U, S, V = sf.svd(A)
            diagonal = sf.Matrix([[values[0], 0, 0], [0, values[1], 0], [0, 0, values[2]]])
            out[i, 0] = (vectors @ diagonal @ vectors.transpose() - A @ A.transpose()).norm()
            out[i, 1] = (U @ S @ V.transpose() - A).norm()

    errors = np.ones((200, 2), np.float32)
    decompose(_random().random((200, 3, 3), np.float32), errors)
    assert_allclose(errors, 0, atol=1e-4)


def reductions():
    @sf.jit
    def summary(x):
        total, wide, least, most = 0, sf.f64(0), 1 << 30, sf.f32(-1)
        for i in x:
            total += x[i]
            wide += sf.f64(x[i]) * 0.5
            sf.atomic_min(least, x[i])
            sf.atomic_max(most, sf.f32(x[i]))
        return total, wide, least, most

    x = _random().integers(5, 10_000, COUNT, np.int32)
    assert_equal(summary(x), (x.sum(), x.sum() / 2, x.min(), x.max()))


def scattered_sums():
    @sf.jit
    def count(keys, narrow, real):
        for i in keys:
            narrow[keys[i]] += sf.u8(1)
            real[keys[i]] += 0.5

    keys, narrow, real = _random().integers(0, 50, COUNT), np.zeros(50, np.uint8), np.zeros(50, np.float32)
    count(keys, narrow, real)
    assert_array_equal([narrow, 2 * real], [np.bincount(keys)] * 2)


def a_lock():
    lock, total = sf.field(sf.i32, ()), sf.field(sf.i32, ())

    @sf.jit
    def add():
        for i in range(200):
            while sf.atomic_or(lock[None], 1) != 0:
                pass
            total[None] = total[None] + i
            sf.atomic_and(lock[None], 0)

    add()
    assert_equal(total[None], sum(range(200)))


def _fill_and_thin(make_blocks):
    x, blocks = sf.field(sf.i32), make_blocks()
    blocks.bitmasked(sf.i, 16).place(x)

    @sf.jit
    def scatter(keys):
        for i in keys:
            x[keys[i]] += 1

    @sf.jit
    def thin():
        for block in blocks:
            if block % 2:
                sf.deactivate(blocks, [block])

    keys = _random().integers(0, 2048, COUNT, np.int32)
    # In sorted order, all the lanes of a warp race for one block.
    for order in (np.sort(keys), keys):
        scatter(order)
        thin()
    cells, counts = np.unique(keys[keys // 16 % 2 == 0], return_counts=True)
    indices, values = x.to_sparse()
    assert_array_equal([indices[:, 0], values], [cells, 2 * counts])


def pointer_blocks():
    _fill_and_thin(lambda: sf.root.pointer(sf.i, 128))


def hashed_blocks():
    _fill_and_thin(lambda: sf.root.hash(sf.i, 1 << 20))


def lists():
    members = sf.field(sf.i32)
    sf.root.dense(sf.i, 7).dynamic(sf.j, 1024, chunk_size=8).place(members)

    @sf.jit
    def total():
        for p in range(COUNT):
            members[p % 7].append(p)
        result = 0
        for _, _ in members:
            result += 1
        return result

    assert_equal(total(), COUNT)
    assert_array_equal(np.sort(members.to_numpy(), axis=None)[-COUNT:], np.arange(COUNT))


def nested_struct_for():
    x = sf.field(sf.i32)
    sf.root.pointer(sf.i, 64).dense(sf.i, 2).place(x)

    @sf.jit
    def weigh(out):
        for k in range(20):
            x[6 * k] = k
        for i in out:
            for j in x:
                out[i] += i * x[j]

    out = np.zeros(300, np.int32)
    weigh(out)
    assert_array_equal(out, np.arange(300) * sum(range(20)))


def faults_and_print():
    x, printed, raised = sf.field(sf.i32, 4), io.StringIO(), ""

    @sf.jit
    def stray(index: sf.i32):
        print("index", index)
        x[index] = 1

    with contextlib.redirect_stdout(printed):
        try:
            stray(9)
            sf.sync()
        except IndexError as error:
            raised = str(error)
    assert_equal((printed.getvalue(), raised.partition(" is ")[0]), ("index 9\n", "index [9]"))


def many_arguments():
    @sf.jit
    def ends(numbers):
        return numbers[0], numbers[-1]

    for first in (0, 5):
        assert_equal(ends(tuple(range(first, first + 600))), (first, first + 599))


def assembly():
    @sf.jit
    def fill(A, nodes, scale):
        for element in range(nodes.shape[0]):
            for a, b in sf.ndrange(4, 4):
                A[nodes[element, a], nodes[element, b]] += scale
            if element % 3 == 0:
                A[nodes[element, 0], 0] += 1

    builder, meshes = sf.linalg.SparseMatrixBuilder(90, 90, 6000), _random().integers(0, 90, (2, 333, 4))
    for nodes, scale in ((meshes[0], 1), (meshes[0], 2), (meshes[1], 3), (meshes[1][:200], 4)):
        fill(builder, nodes, scale)
        A, expected = builder.build(), np.zeros((90, 90))
        np.add.at(expected, (nodes[:, :, None], nodes[:, None, :]), scale)
        np.add.at(expected, (nodes[::3, 0], 0), 1)
        assert_array_equal(A.to_numpy(), expected)
        assert_equal(A.nnz, np.count_nonzero(expected))


def matrix_arithmetic():
    given = scipy.sparse.csr_array(scipy.sparse.triu(_laplacian(9)))
    A = sf.linalg.SparseMatrix.from_scipy(given)
    assert_array_equal((A @ A.transpose() - A * A).to_numpy(), (given @ given.T - given * given).toarray())
    assert_array_equal(A @ np.ones((81, 2)), given @ np.ones((81, 2)))


def iterative_solvers():
    given, b = _laplacian(12), np.arange(144.0)
    for solve in (sf.linalg.cg, sf.linalg.bicgstab, sf.linalg.minres):
        result = solve(sf.linalg.SparseMatrix.from_scipy(given), b, M="jacobi", maxiter=100)
        assert_allclose(given @ result.x, b, atol=1e-4)


def direct_solvers():
    for side, kind in ((12, "LLT"), (12, "LU"), (65, "LLT"), (65, "LU")):
        given, solver = _laplacian(side), sf.linalg.SparseSolver(sf.f64, kind)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*factorized on the CPU")
            solver.compute(sf.linalg.SparseMatrix.from_scipy(given))
        assert_allclose(given @ solver.solve(np.ones(side * side)), 1)


def cupy_arrays_and_streams():
    import cupy

    @sf.jit
    def ramp(a):
        for i in a:
            a[i] += i

    array = cupy.zeros(2 * COUNT, np.int64)
    ramp(array[::2])
    with cupy.cuda.Stream(non_blocking=True):
        ramp(array[::2])
        assert_equal(array.sum().item(), COUNT * (COUNT - 1))


def sorts_and_sums():
    keys, values = sf.field(sf.f32, COUNT), sf.ndarray(sf.i32, COUNT)
    numbers = _random().integers(0, 99, COUNT).astype(np.float32)
    numbers[::100] = np.nan
    keys.from_numpy(numbers)
    values.from_numpy(np.arange(COUNT))
    sf.algorithms.parallel_sort(keys, values)
    sf.algorithms.PrefixSumExecutor(COUNT).run(values)
    assert_array_equal(values.to_numpy(), np.argsort(numbers, kind="stable").cumsum())


def repeated_launches_and_a_graph():
    import cupy

    x, sums = sf.field(sf.i32), cupy.zeros(64, np.int32)
    blocks = sf.root.pointer(sf.i, 8)
    blocks.dense(sf.i, 128).place(x)

    @sf.jit
    def add(out, amount):
        for i in out:
            out[i] += amount

    @sf.jit
    def count(out):
        x[5] = 1
        for i in x:
            out[i % 64] += 1

    # So many that the later ones are made by native code.
    for _ in range(1100):
        add(sums, np.int32(1))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for is_captured in (False, True):
            if is_captured:
                stream.begin_capture()
            count(sums)
            blocks.deactivate_all()
        graph = stream.end_capture()
        x[999] = 1
        graph.launch()
        graph.launch()
    sf.sync()
    assert_array_equal(sums.get(), 1100 + 2 + 4 + 2)


def torch_tensors():
    try:
        import torch
    except ImportError:
        return "left out: no PyTorch"
    if not torch.cuda.is_available():
        return "left out: this PyTorch has no CUDA"

    @sf.jit
    def shift(a, b):
        sf.loop_config(serialize=True)
        for i in a:
            b[i] = a[i] + 1

    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.full((COUNT,), 7, dtype=torch.int32, device="cuda")
        shift(tensor[:-1], tensor[1:])
        assert_equal(tensor[-1].item(), 6 + COUNT)


ANYWHERE = [
    math_functions,
    decompositions,
    reductions,
    scattered_sums,
    a_lock,
    pointer_blocks,
    hashed_blocks,
    lists,
    nested_struct_for,
    faults_and_print,
    many_arguments,
    assembly,
    sorts_and_sums,
    matrix_arithmetic,
    iterative_solvers,
    direct_solvers,
]
ON_A_DEVICE = [cupy_arrays_and_streams, repeated_launches_and_a_graph, torch_tensors]

"""Streams, devices, other libraries' arrays, native launches and graphs."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import sparsefield as sf
from sparsefield.runtime.kernel import Kernel
from sparsefield.runtime.repeats import repeats

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy(fresh):
    import cupy

    return cupy


@pytest.fixture
def from_python(monkeypatch):
    calls, original = [], Kernel._launch_from_python
    monkeypatch.setattr(repeats, "spent", 10**6)
    monkeypatch.setattr(Kernel, "_launch_from_python", lambda k, given: calls.append(k) or original(k, given))
    return calls


@sf.jit
def both(a, b) -> int:
    a[1] = 1
    b[0] = 2
    return 10 * a[1] + a.shape[0]


@sf.jit
def add(a, value: sf.f32):
    for i in a:
        a[i] += value


def blocks():
    x = sf.field(sf.f32)
    sf.root.pointer(sf.i, 8).dense(sf.i, 4).place(x)
    return x


class Tensor:
    """Like PyTorch's: its interface names no stream, and DLPack puts the consumer behind it."""

    def __init__(self, array):
        self.array, self.consumers = array, []
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | {"version": 2, "stream": None}

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        self.consumers.append(options["stream"])
        return self.array.__dlpack__(**options)


def test_overlapping_views_of_another_library_are_seen(cupy):
    t, u = cupy.zeros(4, "i4"), cupy.zeros(4, "i4")
    assert both(Tensor(t[:-1]), Tensor(u[1:])) == 13
    assert both(Tensor(t[:-1]), Tensor(t[1:])) == 23


def test_a_native_launch_declines_arrays_that_differ(cupy, from_python):
    a, b = cupy.zeros(8, "i4"), cupy.zeros(8, "i4")
    for _ in range(9):
        both(a, b)
    from_python.clear()
    assert (both(b[:5], a), from_python) == (15, [])
    assert (both(a, a[1:]), both(a[::2], b), both(a.view("f4"), b)) == (28, 14, 18)
    assert len(from_python) == 3
    with pytest.raises(TypeError, match="not aligned"):
        both(cupy.ndarray(4, "i4", a.data + 2), b)


def test_native_launches_list_collect_and_report_faults(from_python):
    x, a = blocks(), sf.ndarray(sf.f32, 32)

    @sf.jit
    def move(k: int, out: sf.types.ndarray()):
        sf.deactivate(x.parent(2), (k - 1) % 8)
        x[4 * k] = k
        for i in x:
            out[i] += 1

    for k in range(48):
        from_python.clear()
        move(k % 8, a)
    assert not from_python
    assert a.to_numpy().tolist() == [6] * 32
    move(8, a)
    with pytest.raises(IndexError, match="move"):
        sf.sync()


@pytest.mark.ptx_only
def test_a_launch_neither_waits_nor_allocates_nor_asks_the_driver(cupy, device):
    a, x = cupy.zeros(4, "f4"), blocks()
    x[3] = 1
    for _ in range(2):
        with device.counting() as done:
            add(a, 1), add(x, 1), x.parent(2).deactivate_all()
    assert (done["waits"], done["allocations"], done["queries"]) == (0, 0, 0)


@pytest.mark.ptx_only
def test_all_work_follows_what_went_to_another_stream(cupy, device):
    x, y = sf.field(sf.f32), sf.field(sf.f32)
    sf.root.dense(sf.i, 4).place(x, y)
    a, b, sparse = sf.ndarray(sf.f32, 4), sf.ndarray(sf.f32, 4), blocks()
    builder = sf.linalg.SparseMatrixBuilder(4, 4, 99)
    builder.add_triplets([0, 1, 2, 3], [0, 1, 2, 3], [1.0] * 4)
    A = builder.build()
    actions = [x.to_numpy, a.to_numpy, sparse.to_numpy, a.__dlpack__, x.__dlpack__, A.to_scipy, A.transpose]
    actions += [lambda: x.fill(1), lambda: a.fill(1), lambda: b.copy_from(a), lambda: y.copy_from(x)]
    actions += [lambda: x.from_numpy(np.ones(4)), lambda: x[0], lambda: a[0], lambda: A @ a, lambda: A * 2]
    actions += [lambda: sf.algorithms.parallel_sort(a, x), lambda: sf.linalg.cg(A, a), builder.build]
    side = cupy.cuda.Stream(non_blocking=True)
    for number, action in enumerate(actions):
        with device.counting() as done:
            with side:
                add(x, 1)
            action()
            cupy.zeros(1)
            with side:
                action()
            add(a, 1)
        assert not done["unordered"], number


@pytest.mark.ptx_only
@pytest.mark.parametrize("is_product", [False, True])
def test_a_tensor_is_ordered_before_our_work_and_after_it(cupy, device, monkeypatch, is_product):
    use = sf.linalg.SparseMatrix(4).matvec if is_product else lambda tensor: add(tensor, 1)
    ours, theirs = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    cuda = SimpleNamespace(current_stream=lambda _: SimpleNamespace(cuda_stream=theirs.ptr))
    tensor = Tensor(cupy.zeros(4, "f4"))
    for waits, torch in enumerate([SimpleNamespace(Tensor=Tensor, cuda=cuda), None]):
        monkeypatch.setitem(sys.modules, "torch", torch)
        with ours:
            sf.sync()
            with device.counting() as done:
                use(tensor)
                with theirs:
                    tensor.array += 1
        assert (tensor.consumers[-1], done["waits"], done["unordered"]) == (ours.ptr, waits, 0)


@pytest.mark.ptx_only
def test_a_second_device_gets_code_and_memory_of_its_own(cupy, init, from_python):
    a = sf.ndarray(sf.f32, 4)
    for _ in range(9):
        add(a, 1)
    cupy.cuda.runtime.setDevice(1)
    try:
        with pytest.raises(RuntimeError, match="sf.init chose device 0"):
            add(a, 1)
        init()
        b = sf.ndarray(sf.f32, 4)
        for _ in range(9):
            add(b, 1)
        with pytest.raises(TypeError, match="is on device 0"):
            add(a, 1)
        assert (b[0], b.array.data.device_id) == (9, 1)
    finally:
        cupy.cuda.runtime.setDevice(0)


def captured(cupy, step):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(9):
            step()
        stream.begin_capture()
        try:
            step()
        finally:
            graph = stream.end_capture()
    return graph


def test_a_captured_step_sees_blocks_that_come_and_go(cupy, from_python):
    x, total, count = blocks(), sf.field(sf.f32, ()), sf.field(sf.i32, ())

    @sf.jit
    def add_up():
        for i in x:
            total[None] += 1 + x[i]

    @sf.jit
    def spread():
        x[4 * count[None]] = 1

    def step():
        total[None] = 0
        add_up()
        x.parent(2).deactivate_all()
        spread()
        add_up()

    graph = captured(cupy, step)
    x[8] = x[12] = 2
    graph.launch()
    assert total[None] == 5 + 12 + 5
    x[8] = 1
    add_up()
    graph.launch()
    total[None] = 0
    add_up()
    assert total[None] == 5
    count[None] = 99
    graph.launch()
    with pytest.raises(IndexError, match="spread"):
        total[None]


def test_each_replay_draws_new_numbers(cupy):
    x = sf.field(sf.f64, 4)

    @sf.jit
    def draw():
        for i in x:
            x[i] = sf.random(sf.f64)

    graph, drawn = captured(cupy, draw), []
    for action in (graph.launch, graph.launch, draw, graph.launch):
        action()
        drawn += x.to_numpy().tolist()
    assert len(set(drawn)) == 16


def test_what_cannot_be_captured_says_so(cupy):
    x, late = sf.field(sf.f32, 4), sf.field(sf.f32, 4)
    add(x, 1)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for action in (x.to_numpy, sf.sync, lambda: late.fill(1), lambda: add(np.zeros(4, "f4"), 1)):
            with pytest.raises(RuntimeError, match="cannot be captured"):
                action()
        stream.end_capture()
    assert x[0] == 1

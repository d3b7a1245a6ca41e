"""Tapes: what they take, and overwritten cells."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


def test_state_updated_in_place_is_right_and_is_left_as_it_ended(loss, vector, slopes):
    x, factor = vector(0.1, 0.5, 0.9), sf.field(float, ())

    @sf.kernel
    def step():
        for i in x:
            x[i] *= sf.cos(x[i] * factor[None])

    @sf.kernel
    def measure():
        for i in x:
            loss[None] += x[i] ** 2 * factor[None]

    def run():
        for t in range(4):
            factor[None] = t + 1
            step()
            measure()
        factor.fill(9)

    expected, start = slopes(run, x), x.to_numpy()
    run()
    end = x.to_numpy()
    x.from_numpy(start)
    with sf.ad.Tape(loss):
        run()
    assert_allclose(x.grad.to_numpy(), expected, rtol=1e-6)
    assert_allclose([*x.to_numpy(), factor[None]], [*end, 9])


def test_scratch_cleared_from_python_and_arrays_changed_unseen(loss, vector, slopes):
    x, scratch, weights = vector(1, 2), vector(0, 0), np.zeros(2)

    @sf.kernel
    def gather(weights):
        for i in x:
            scratch[i] += x[i] * weights[i]

    @sf.kernel
    def measure():
        for i in x:
            loss[None] += scratch[i] ** 2

    def run():
        for t in range(3):
            scratch.fill(0)
            weights[:] = t + 1, t - 5
            gather(weights)
            scratch[1] = t
            measure()

    expected = slopes(run, x)
    with sf.ad.Tape(loss):
        run()
    assert_allclose(x.grad.to_numpy(), expected, atol=1e-6)
    assert weights.tolist() == [3, -3]


def test_a_field_with_an_axis_for_time_is_not_copied(loss):
    x = sf.field(float, (9, 4), offset=(-1, 0), needs_grad=True)
    x.fill(1.1)

    @sf.kernel
    def step(t: int):
        for i in range(4):
            x[t + 1, i] = x[t, i] ** 2
            loss[None] += x[t + 1, i] * (t == 1)

    with sf.ad.Tape(loss) as tape:
        for t in range(-1, 7):
            step(t)
        assert len(tape._recorder.history.steps) == 8
    assert_allclose(x.grad[-1, 0], 8 * 1.1**7)


def test_a_loop_of_any_length_needs_no_stack_size(loss, vector):
    x = vector(1.00001, 0.99999)

    @sf.kernel
    def run():
        for i in x:
            product, count = 1.0, 0
            while True:
                product *= x[i]
                count += 1
                if count == 30_000:
                    break
            loss[None] += product

    with sf.ad.Tape(loss):
        run()
    assert_allclose(x.grad.to_numpy(), 30_000 * x.to_numpy() ** 29_999)


def test_a_large_parallel_loop_with_stacks_and_a_log(loss):
    x = sf.field(float, 20_000, needs_grad=True)
    start = np.linspace(0.5, 1, 20_000)
    x.from_numpy(start)

    @sf.kernel
    def run():
        for i in x:
            value = x[i]
            for _ in range(i % 3):
                value *= value
            x[i] = value
            loss[None] += value

    with sf.ad.Tape(loss):
        run()
    powers = 2 ** (np.arange(20_000) % 3)
    assert_allclose(x.grad.to_numpy(), powers * start ** (powers - 1))


def test_random_numbers_are_replayed(loss, vector):
    x, drawn = vector(1, 1, 1), sf.field(float, 3)

    @sf.kernel
    def run():
        for i in x:
            number = sf.random()
            drawn[i] += number
            loss[None] += number * x[i]

    with sf.ad.Tape(loss):
        run()
        run()
    assert_allclose(x.grad.to_numpy(), drawn.to_numpy())


def test_structs_methods_and_mixed_precision(loss):
    @sf.data_oriented
    class Springs:
        def __init__(self):
            members = {"ends": sf.types.vector(2, sf.f32), "power": sf.i32, "stiffness": sf.f64}
            self.all = sf.Struct.field(members, shape=2, needs_grad=True)

        @sf.kernel
        def energy(self, scale: float):
            for i in self.all:
                spring = self.all[i]
                loss[None] += scale * spring.stiffness * (spring.ends[1] - spring.ends[0]) ** spring.power

    springs = Springs()
    springs.all[1] = {"ends": [1, 4], "power": 2, "stiffness": 5}
    with sf.ad.Tape(loss):
        springs.energy(scale=2)
    assert springs.all.grad[1].ends.to_list() == [-60, 60]
    springs.energy.grad(2)
    assert springs.all.stiffness.grad[1] == 36


def test_ndarrays_passed_and_captured():
    pair = sf.types.vector(2, float)
    given, total = sf.ndarray(pair, 2, needs_grad=True), sf.ndarray(float, 1, needs_grad=True)
    captured, copied = (sf.ndarray(float, 2, needs_grad=True) for _ in range(2))
    given.fill([2, 3])
    captured.fill(5)

    @sf.kernel
    def run(a: sf.types.ndarray(), out: sf.types.ndarray()):
        for i in a:
            out[0] += a[i].x * a[i].y * copied[i]

    with sf.ad.Tape(total):
        copied.copy_from(captured)
        run(given, total)
        given.fill(0)
    assert given.grad.to_numpy().tolist() == [[15, 10]] * 2
    assert captured.grad.to_numpy().tolist() == [6, 6]


@pytest.mark.cpu_only
def test_tensors():
    torch = pytest.importorskip("torch")
    x, total = torch.tensor([1.0, 2.0], requires_grad=True), torch.zeros(1, requires_grad=True)

    @sf.kernel
    def run(a: sf.types.ndarray(), out: sf.types.ndarray()):
        for i in a:
            out[0] += a[i] ** 3

    with sf.ad.Tape(total):
        run(x, total)
    assert (total.item(), x.grad.tolist()) == (9, [3, 12])

    class Cubes(torch.autograd.Function):
        @staticmethod
        def forward(context, a):
            context.a, context.out = a.detach().requires_grad_(), torch.zeros(1, requires_grad=True)
            run(context.a, context.out)
            return context.out.detach()

        @staticmethod
        def backward(context, change):
            context.out.grad = change.clone()
            run.grad(context.a, context.out)
            return context.a.grad

    x.grad = None
    (2 * Cubes.apply(x + 1)).sum().backward()
    assert x.grad.tolist() == [24, 54]


def test_replaced_and_stopped_gradients(loss, vector):
    x, y = vector(3), vector(5)

    @sf.kernel
    def add(scale: float):
        for i in x:
            sf.stop_grad(y)
            loss[None] += scale * x[i] * y[i]

    @sf.ad.grad_replaced
    def replaced(scale):
        add(scale)

    @sf.ad.grad_for(replaced)
    def backwards(scale):
        x.grad[0] += 100 * scale

    with sf.ad.Tape(loss):
        add(1)
        replaced(2)
        sf.ad.no_grad(add)(4)
    assert (loss[None], x.grad[0], y.grad[0]) == (105, 205, 0)
    with sf.ad.Tape(loss, clear_gradients=False):
        add(1)
    assert x.grad[0] == 210
    sf.ad.clear_all_gradients()
    assert x.grad[0] == 0
    with pytest.raises(RuntimeError, match="grad_replaced"):
        sf.ad.grad_for(add)(backwards)


def test_grad_check_finds_a_lost_gradient(loss, vector):
    x, between = vector(1, 2), sf.field(float, 2)

    @sf.kernel
    def run(leak: float):
        for i in x:
            between[i] = x[i]
            loss[None] += sf.sin(x[i]) + leak * between[i]

    warnings.filterwarnings("ignore", "the field `between`")
    with sf.ad.Tape(loss, grad_check=[x]):
        run(0)
    assert_allclose([loss[None], *x.to_numpy()], [np.sin([1, 2]).sum(), 1, 2])
    with pytest.raises(sf.ad.GradientError, match="finite differences"), sf.ad.Tape(loss, grad_check=[x]):
        run(1)


def test_misuse_is_named_and_leaves_no_tape_open(loss, vector):
    for wrong, message in ((vector(1, 2), "one number"), (sf.field(float, ()), "needs_grad"), (3.0, "float")):
        with pytest.raises((RuntimeError, TypeError), match=message), sf.ad.Tape(wrong):
            pass
    with pytest.raises(RuntimeError, match="cannot be opened"), sf.ad.Tape(loss), sf.ad.Tape(loss):
        pass
    with pytest.raises(RuntimeError, match="seed needs"), sf.ad.FwdMode(loss, vector(1, 2)):
        pass
    with pytest.raises(RuntimeError, match="needs_grad=True"):
        sf.field(float, 2).grad[0]
    with pytest.raises(TypeError, match="for floats"):
        sf.field(int, 2, needs_grad=True)
    with sf.ad.Tape(loss):
        pass
    assert loss.grad[None] == 1


def test_checkpoints_give_the_same_gradient_from_less_memory(loss, init):
    found = []
    for is_checkpointed in (False, True):
        init(default_fp=sf.f64)
        x, scratch = (sf.field(float, 4, needs_grad=True) for _ in range(2))
        rate, loss = (sf.field(float, (), needs_grad=True) for _ in range(2))
        x.fill(0.3)
        rate[None] = 0.05

        @sf.kernel
        def advance(
            t: int, x: sf.template(), scratch: sf.template(), rate: sf.template(), loss: sf.template()
        ):
            for i in x:
                scratch[i] += sf.sin(x[(i + 1) % 4] + t + sf.random())
            for i in x:
                x[i] += rate[None] * scratch[i]
                loss[None] += x[i] ** 2

        def step(t, fields=(x, scratch, rate, loss)):
            fields[1].fill(0)
            advance(t, *fields)

        with sf.ad.Tape(loss) as tape:
            sf.ad.checkpointed(step, 100) if is_checkpointed else [step(t) for t in range(100)]
            rate[None] = 7
            kept = len(tape._recorder.history.steps)
        found.append([*x.grad.to_numpy(), rate.grad[None], *x.to_numpy(), loss[None], rate[None]])
        assert kept <= 12 if is_checkpointed else kept >= 100
    assert_allclose(*found, rtol=1e-10)


def test_a_checkpointed_step_must_repeat_itself(loss):
    counter = iter(range(100))

    @sf.kernel
    def add(value: int):
        loss[None] += value

    with pytest.raises(sf.ad.GradientError, match="run again"), sf.ad.Tape(loss):
        sf.ad.checkpointed(lambda t: add(next(counter)), 4)
    assert loss[None] == 6


def test_results_printing_and_unusual_layouts(loss, capsys):
    apart = sf.Vector.field(2, float, 2, layout=sf.Layout.SOA, needs_grad=True)
    tiled, half = sf.field(float, needs_grad=True), sf.field(sf.f16, (), needs_grad=True)
    sf.root.dense(sf.ij, 2).dense(sf.ij, 2).place(tiled)
    apart.fill(2)
    tiled.fill(3)
    half[None] = 0.5

    @sf.kernel
    def run(row: int) -> float:
        for I in sf.grouped(half):
            half[I] *= half[I]
        for i in apart:
            loss[None] += apart[i].x * apart[i].y * tiled[row, i] * half[None]
        print("row", row)
        return loss[None]

    with sf.ad.Tape(loss):
        assert run(3) == 6
        tiled[3, 1] = 0
        apart[0].y = 7
    assert (apart.grad[0].to_list(), tiled.grad[3, 1], half.grad[None]) == ([1.5, 1.5], 1, 24)
    assert (apart[0].y, tiled[3, 1], capsys.readouterr().out) == (7, 0, "row 3\n")

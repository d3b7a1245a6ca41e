"""What Python reads, computes and stores between kernels."""

import json
import math
import pickle
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


@sf.kernel
def add_squares(total: sf.template(), u: sf.template()):
    for i in range(u.shape[0]):
        total[None] += u[i] ** 2


@sf.kernel
def assign(target: sf.template(), u: sf.template()):
    for i in range(u.shape[0]):
        target[i] = u[i]


def test_an_update_keeps_the_gradient_and_an_overwrite_ends_it(loss, vector):
    x = vector(1, 2)
    with sf.ad.Tape(loss):
        add_squares(loss, x)
        loss[None] += 0.5
        loss[None] *= 3
        x.from_numpy(np.full(2, 10.0))
        add_squares(loss, x)
    assert (loss[None], x.grad.to_numpy().tolist()) == (216.5, [6, 12])


def test_cells_that_the_tape_has_not_used_are_set_as_inputs(loss, vector):
    controls = vector(0, 0, 0)

    @sf.kernel
    def step(t: int):
        loss[None] += controls[t] ** 2

    with sf.ad.Tape(loss):
        for t in range(3):
            controls[t] = t + 1
            step(t)
    assert controls.grad.to_numpy().tolist() == [2, 4, 6]


def test_what_is_read_behaves_as_a_plain_value(loss, vector):
    x = vector(1.5, 2)
    with sf.ad.Tape(loss):
        number, array = x[0], x.to_numpy()
        assert (repr(number), json.dumps(number), repr(array)) == ("1.5", "1.5", "array([1.5, 2. ])")
        assert type(pickle.loads(pickle.dumps(number))) is float and hash(number) == hash(1.5)
        assert type(pickle.loads(pickle.dumps(array))) is np.ndarray
        assert (np.median(array), array.std(), array.sum().round(1), list(array)) == (
            1.75,
            0.25,
            3.5,
            [1.5, 2],
        )
        x[1] = 3.0 if x[0] > 1 else 4.0
        add_squares(loss, x)
    assert x.grad.to_numpy().tolist() == [3, 0]
    assert type(array + 1) is np.ndarray and type(number + 1) is float


def test_what_is_only_plotted_is_not_kept(loss):
    x = sf.field(float, 100_000, needs_grad=True)
    tracemalloc.start()
    with sf.ad.Tape(loss):
        for _ in range(50):
            (np.sin(x.to_numpy()) * 255).astype(np.uint8)
        kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 2_000_000


def test_a_number_that_leaves_within_a_statement_is_refused_unless_it_is_stopped(loss, vector):
    x, y = vector(1), vector(0)

    @sf.kernel
    def scale(factor: float):
        loss[None] += factor * x[0]

    @sf.kernel
    def largest() -> float:
        return x[0] ** 2

    for leak in (lambda: y.fill(math.sin(x[0])), lambda: scale(float(x[0])), lambda: scale(largest())):
        with pytest.raises(sf.ad.GradientError, match="(?s)stop_grad.*test_python_on"), sf.ad.Tape(loss):
            leak()
            add_squares(loss, y)
    with sf.ad.Tape(loss):
        y[0] = math.sin(sf.stop_grad(x[0]))
        scale(sf.stop_grad(largest()))
        scale(2 * x[0])
        add_squares(loss, y)
    assert x.grad[0] == 1 + 4


def test_vectors_that_were_read_are_arguments_with_a_derivative(loss):
    v = sf.Vector.field(2, sf.f32, (), needs_grad=True)
    v[None] = 2, 3

    @sf.kernel
    def multiply(pair: sf.types.vector(2, sf.f32), count: int):
        loss[None] += pair.x * pair.y * count

    with sf.ad.Tape(loss):
        multiply(v[None], 1)
        multiply(v.to_numpy(), 10)
    assert v.grad[None].to_list() == [33, 22]


def test_a_no_grad_function_ends_what_it_replaces_and_leaves_what_it_updates(loss, vector):
    x, force = vector(1, 1), vector(0, 0)

    @sf.kernel
    def clear():
        for i in force:
            force[i] = 0

    @sf.kernel
    def nudge():
        for i in force:
            force[i] = force[i] + 0 * x[i]

    @sf.kernel
    def push():
        for i in x:
            force[i] += x[i] ** 2

    def bump():
        force[0] += 0.0

    for clearing in (clear, lambda: force.fill(0), lambda: force.from_numpy(np.zeros(2))):

        def run(clearing=clearing):
            for _ in range(3):
                sf.ad.no_grad(clearing)()
                push()
                sf.ad.no_grad(nudge)()
                sf.ad.no_grad(bump)()
                add_squares(loss, force)

        with sf.ad.Tape(loss):
            run()
        with sf.ad.FwdMode(loss, x, [1, 0]):
            run()
        assert [*x.grad.to_numpy(), loss.dual[None]] == [12, 12, 12]


def test_a_field_without_a_gradient_is_named_if_it_cuts_the_way_to_the_loss(loss, vector):
    x, middle, picture = vector(1, 2), sf.field(float, 2, name="middle"), sf.field(float, 2)
    with warnings.catch_warnings(), sf.ad.Tape(loss):
        warnings.simplefilter("error")
        assign(picture, x)
        assign(vector(0, 0), picture)
        add_squares(loss, x)
    for mode in (sf.ad.Tape(loss), sf.ad.FwdMode(loss, x, [1, 1])):
        with pytest.warns(RuntimeWarning, match="`middle`.*lies between") as told, mode:
            assign(middle, x)
            add_squares(loss, middle)
        assert (len(told), told[0].filename) == (1, __file__)


def test_a_tape_in_a_loop_names_that_field_once(loss, vector):
    x, middle = vector(1, 2), sf.field(float, 2, name="middle")

    def step():
        with sf.ad.Tape(loss):
            assign(middle, x)
            add_squares(loss, middle)

    with pytest.warns(RuntimeWarning):
        step()
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("default")
        for _ in range(3):
            step()
    assert len(told) == 1


def test_an_ndarray_adds_to_its_gradient_but_takes_no_seed_from_it(loss, vector):
    x, scratch = vector(3), sf.ndarray(float, 1, needs_grad=True)

    @sf.kernel
    def push(a: sf.types.ndarray()):
        a[0] += x[0] ** 2
        loss[None] += a[0]

    for tapes in (1, 2):
        with sf.ad.Tape(loss):
            push(scratch)
        assert (x.grad[0], scratch.grad[0]) == (6, tapes)


@pytest.mark.cpu_only
def test_unseen_writes_of_zeros_or_in_a_no_grad_function_are_constants(loss, vector):
    x, y = vector(1, 2), vector(0, 0)
    view = np.asarray(y)
    for change, expected in ((lambda: view.fill(0), [0, 0]), (sf.ad.no_grad(lambda: view.put(0, 7)), [0, 4])):
        with sf.ad.Tape(loss):
            assign(y, x)
            change()
            add_squares(loss, y)
        assert x.grad.to_numpy().tolist() == expected


@pytest.mark.cpu_only
@pytest.mark.parametrize("njit", [numba.njit, sf.njit])
def test_compiled_functions_may_read_but_not_write_what_the_loss_needs(loss, vector, njit):
    x, y, picture = vector(1, 1), vector(1, 1), sf.field(sf.u8, 2)

    @njit
    def draw(a, b):
        for i in range(2):
            b[i] = a[i]

    with sf.ad.Tape(loss):
        draw(x, picture)
        add_squares(loss, x)
    assert x.grad[0] == 2
    with pytest.raises(sf.ad.GradientError, match="Numba"), sf.ad.Tape(loss):
        draw(x, y)
        add_squares(loss, y)


def test_another_threads_kernels_are_recorded(loss, vector):
    x, y = vector(1, 2), vector(0, 0)
    with sf.ad.Tape(loss), ThreadPoolExecutor(1) as pool:
        pool.submit(assign, y, x).result()
        add_squares(loss, y)
    assert x.grad.to_numpy().tolist() == [2, 4]


def test_a_kernels_grad_is_not_differentiated(loss, vector):
    with pytest.raises(sf.ad.GradientError, match="hessian"), sf.ad.FwdMode(loss, x := vector(1)):
        add_squares.grad(loss, x)


def test_a_kernel_reads_an_arrays_gradient():
    weights = sf.Vector.ndarray(2, float, 3, needs_grad=True)
    weights.grad.fill(2)

    @sf.kernel
    def descend(a: sf.types.ndarray()):
        for i in a:
            a[i] -= 0.5 * a.grad[i]

    for _ in range(300):
        descend(weights)
    assert_allclose(weights.to_numpy(), -300)
    with pytest.raises(sf.CompileError, match="needs_grad=True"):
        descend(sf.Vector.ndarray(2, float, 3))


def test_pickles_keep_gradients_but_not_their_values(loss):
    dense, sparse = sf.field(float, 2, needs_grad=True), sf.field(float, needs_grad=True)
    sf.root.pointer(sf.i, 2).place(sparse)
    dense[1] = sparse[1] = dense.grad[0] = 3
    for twin in pickle.loads(pickle.dumps([dense, sparse])):
        assert twin.grad[0] == 0
        with sf.ad.Tape(loss):
            add_squares(loss, twin)
        assert twin.grad[1] == 6
    assert pickle.loads(pickle.dumps(sf.ndarray(float, 2, needs_grad=True))).grad is not None


def test_a_checkpointed_step_may_not_swap_buffers(loss, vector):
    for pair in ([vector(1), vector(1)], [sf.ndarray(float, 1, needs_grad=True) for _ in range(2)]):

        def step(t, pair=pair):
            pair[0].copy_from(pair[1])
            pair.reverse()

        with pytest.raises(sf.ad.GradientError, match="do not swap"), sf.ad.Tape(loss):
            sf.ad.checkpointed(step, 3, every=1)

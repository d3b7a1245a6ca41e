"""A tape keeps what its steps write, however the index of a step is spelled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsefield as sf
from sparsefield.ad.history import Overwritten

STEPS, N = 40, 300
SPELLINGS = {
    "flat": lambda t, i, n, frame, order: t * N + i,
    "run-time width": lambda t, i, n, frame, order: t * n + i,
    "time innermost": lambda t, i, n, frame, order: i * (STEPS + 1) + t,
    "wrapped": lambda t, i, n, frame, order: t * n + (i + 7) % n,
    "time in a field": lambda t, i, n, frame, order: frame[t] * N + i,
    "permuted": lambda t, i, n, frame, order: t * N + order[i],
}


def kept_by(tape):
    steps = tape._recorder.history.steps
    return sum(step.saved.size for step in steps if isinstance(step, Overwritten))


@pytest.mark.parametrize("at", SPELLINGS.values(), ids=SPELLINGS)
def test_memory_follows_the_cells_written(loss, at):
    x, v = (sf.field(float, (STEPS + 1) * N, needs_grad=True) for _ in range(2))
    frame, order = sf.field(int, STEPS + 1), sf.field(int, N)
    frame.from_numpy(np.arange(STEPS + 1))
    order.from_numpy(np.arange(N)[::-1])
    x.fill(1)

    @sf.kernel
    def step(target: sf.template(), source: sf.template(), t: int, ahead: int, n: int):
        for i in range(n):
            target[at(t + ahead, i, n, frame, order)] = sf.sin(source[at(t, i, n, frame, order)])

    with sf.ad.Tape(loss) as tape:
        for t in range(STEPS):
            step(v, x, t, 0, N)
            step(x, v, t, 1, N)
        loss[None] = x[at(STEPS, 0, N, frame, order)]
        assert kept_by(tape) <= 2 * STEPS * N
    value, slope = 1.0, 1.0
    for _ in range(2 * STEPS):
        value, slope = np.sin(value), slope * np.cos(value)
    assert_allclose(x.grad[at(0, 0, N, frame, order)], slope)


def test_a_step_in_place_is_copied_and_not_logged(loss, vector, slopes):
    u, v = vector(0.1, 0.5, 0.9), vector(0, 0, 0)

    @sf.kernel
    def step():
        for i in u:
            v[i] += u[(i + 1) % 3] * u[i]
        for i in u:
            u[i] = sf.sin(u[i] + v[i])
            loss[None] += v[i] ** 2

    def run():
        v.fill(0)
        step()
        step()

    expected = slopes(run, u)
    with sf.ad.Tape(loss) as tape:
        run()
        assert "_log" not in vars(tape._recorder)
    assert_allclose(u.grad.to_numpy(), expected, rtol=1e-6)

"""`kernel.grad()` without a tape is right, or raises with the line."""

import pytest
from numpy.testing import assert_allclose

import sparsefield as sf


def test_statements_beside_loops(loss, vector, slopes):
    x, y = vector(1, 2, 3), vector(0, 0, 0)

    @sf.kernel
    def run():
        scale, total = x[0] * x[1], 0.0
        for i in x:
            y[i] = scale * x[i]
            total += y[i] ** 2
        for i in x:
            loss[None] += y[i] / total

    expected = slopes(run, x)
    run()
    loss.grad[None] = 1
    run.grad()
    assert_allclose(x.grad.to_numpy(), expected, atol=1e-8)


def test_overwriting_raises_with_the_line(vector):
    x, y = vector(1, 2), vector(3, 4)

    @sf.kernel
    def square():
        for i in x:
            x[i] = x[i] ** 2

    @sf.kernel
    def multiply():
        for i in x:
            x[i] *= y[i]

    @sf.kernel
    def halve():
        for i in x:
            x[i] *= 0.5

    for kernel, line in ((square, r"x\[i\] = x\[i\] \*\* 2"), (multiply, r"x\[i\] \*= y\[i\]")):
        with pytest.raises(sf.ad.GradientError, match=f"(?s)overwrites.*test_alone.py.*{line}"):
            kernel.grad()
    x.grad.fill(1)
    halve.grad()
    assert x.grad[0] == 0.5


def test_a_recurrence_is_looked_at_cell_by_cell(vector):
    x = vector(1.1, 0, 0, 0)

    @sf.kernel
    def run(shift: int):
        sf.loop_config(serialize=True)
        for i in range(1, 4):
            x[i] = x[(i + shift) % 4] ** 2

    run(-1)
    x.grad[3] = 1
    run.grad(-1)
    assert_allclose(x.grad.to_numpy(), [8 * 1.1**7, 0, 0, 0])
    with pytest.raises(sf.ad.GradientError, match="overwrites"):
        run.grad(1)


def test_random_numbers_are_those_of_the_latest_call(vector):
    x, y = vector(1, 1), vector(0, 0)

    @sf.kernel
    def run(i: int):
        y[i] = sf.random() * x[i]

    run(0)
    run(1)
    y.grad.fill(1)
    run.grad(1)
    assert x.grad[1] == y[1] != y[0]
    with pytest.raises(sf.ad.GradientError, match="latest call"):
        run.grad(0)


def test_captured_values_are_those_that_the_kernel_froze(vector):
    x, y, scale = vector(1), vector(0), 2

    @sf.kernel
    def run():
        y[0] = scale * x[0]

    run()
    scale, y.grad[0] = 5, 1
    run.grad()
    assert x.grad[0] == 2

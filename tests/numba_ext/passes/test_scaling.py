"""The passes' work, counted in Python calls, grows in proportion to the kernel."""

import cProfile

import pytest
from optimised import blocked

import sparsefield as sf
from sparsefield.frontend.entry import deep_recursion
from sparsefield.numba_ext.ir.reading import read_program
from sparsefield.numba_ext.passes.pipeline import PASSES
from sparsefield.runtime import launch

pytestmark = pytest.mark.cpu_only


def _accesses(x, y, size):
    for i in range(4):
        for j in range(y[i]):
            for k in sf.static(range(size)):
                x[i + k] += x[i + j + k]


def _branches(x, y, size):
    for i in range(4):
        for k in sf.static(range(size)):
            if y[i] > k:
                y[i] = x[k]


def _loops(x, y, size):
    for i in range(4):
        for k in sf.static(range(size)):
            for j in range(i):
                y[i] += x[k] * j


def _conditions(x, y, size):
    for i in range(4):
        wanted = y[i] > 0
        for k in sf.static(range(size)):
            wanted = (wanted & (x[k] > 0)) & (wanted & (x[k] < 9))
            if wanted:
                y[i] = k


def _exits(x, y, size):
    for i in range(4):
        limit = y[i]
        for k in sf.static(range(size)):
            if limit == k or limit < k:
                break
            y[i] += x[limit]


def _work(function, size, monkeypatch):
    class Traced(Exception):
        pass

    def stop(self, program, *rest):
        launch.settle_operands(program)
        raise Traced(program)

    monkeypatch.setattr(launch.Launch, "__init__", stop)
    with pytest.raises(Traced) as traced:
        function.__annotations__["size"] = sf.template()
        sf.jit(function)(blocked(blocks=256)[1], sf.field(sf.i32, shape=4), size)
    with cProfile.Profile() as profile, deep_recursion:
        region = read_program(traced.value.args[0])
        for step in PASSES:
            if step.applies_to(region):
                step.transform(region)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("function", [_accesses, _branches, _loops, _conditions, _exits])
def test_four_times_the_kernel_is_about_four_times_the_work(function, monkeypatch):
    assert _work(function, 120, monkeypatch) < 4.8 * _work(function, 30, monkeypatch)

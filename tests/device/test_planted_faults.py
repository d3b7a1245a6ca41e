"""Executing the PTX has to be able to fail: each fault that is planted here must fail a self-test."""

import re

import numpy as np
import pytest

import sparsefield as sf
from sparsefield import self_tests
from sparsefield.runtime.backend import backends

pytestmark = pytest.mark.ptx_only
# The self-test that notices, and what is replaced in the PTX.
FAULTS = {
    "shuffles go the wrong way": (self_tests.reductions, r"shfl\.sync\.down", "shfl.sync.up"),
    "barriers are missing": (self_tests.reductions, r"bar\.sync\s+0;", ""),
    "a block's totals overlap": (self_tests.reductions, r"(ld\.shared\S+\s+%\w+, \[totals)\+8", r"\1+16"),
    "lanes claim the same place": (self_tests.assembly, "%lanemask_lt", "0"),
    "a claim is read from lane 0": (self_tests.assembly, r"(shfl\.sync\.idx\S+\s+\S+ \S+) \S+", r"\1 0,"),
    "a float add is not atomic": (
        self_tests.scattered_sums,
        r"atom\S*\.add\.f32\s+(%\w+), (\[.*\]), (\S+);",
        r"ld.global.f32 \1, \2; add.f32 \1, \1, \3; st.global.f32 \2, \1;",
    ),
    "a slot is claimed without a swap": (
        self_tests.pointer_blocks,
        r"atom\S*\.cas\.b32\s+(%\w+), (\[.*\]), 0, (\S+);",
        r"{ .reg .pred q; ld.global.b32 \1, \2; setp.eq.b32 q, \1, 0; @q st.global.b32 \2, \3; }",
    ),
    "a load is too wide": (self_tests.reductions, r"ld\.global\.[bs]32", "ld.global.b64"),
    "a math constant is wrong": (self_tests.math_functions, "0f3FB8AA3B", "0f3FB8AB3B"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_ptx_is_caught(device, monkeypatch, fault):
    from ptx_device import PtxError

    self_test, pattern, replacement = FAULTS[fault]
    planted = []

    def tamper(text):
        text, count = re.subn(pattern, replacement, text)
        planted.append(count)
        return text

    monkeypatch.setattr(device, "tamper", tamper)
    monkeypatch.setattr(backends["cuda"], "loaded", {})
    with pytest.raises((AssertionError, PtxError, sf.CapacityError, MemoryError)) as caught:
        self_test()
    assert any(planted) and "cannot decode" not in str(caught.value)


def test_a_missing_wait_is_caught(monkeypatch):
    import cupy

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(cupy.cuda.Stream, "synchronize", lambda self: None)
        self_tests.reductions()
    sf.sync()


def test_an_array_left_on_the_host_is_caught(monkeypatch):
    from ptx_device import PtxError

    monkeypatch.setattr(type(backends["cuda"]), "call", lambda self, launch, words, _: launch.run(words))
    with pytest.raises(PtxError, match="is not device memory"):
        self_tests.reductions()


def test_calls_that_numpy_takes_and_cupy_does_not_are_refused():
    import cupy

    a = cupy.arange(4)
    for call in (
        lambda: cupy.argsort(a, stable=True),
        lambda: a.sum(initial=1),
        lambda: cupy.add(a, a, where=True),
        lambda: a + np.arange(4),
        lambda: np.asarray(a),
        lambda: cupy.cuda.runtime.memsetAsync(a.data.ptr, 0, 8),
        lambda: cupy.cuda.runtime.memsetAsync(a.data.ptr, 0, 8, cupy.cuda.get_current_stream()),
    ):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(AttributeError):
        cupy.busday_count(a, a)


def test_the_order_of_threads_follows_the_seed(device):
    @sf.jit
    def arrive(order):
        count = 0
        for i in order:
            order[sf.atomic_add(count, 1)] = i

    orders = np.zeros((3, 500), np.int32)
    for device.seed, order in zip((1, 1, 2), orders, strict=True):
        arrive(order)
    assert orders[0].tolist() == orders[1].tolist() != orders[2].tolist()
    assert sorted(orders[2]) == list(range(500))

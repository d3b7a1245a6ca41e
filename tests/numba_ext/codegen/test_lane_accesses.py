"""Each way in which lanes move cells, at every length of tail, on arrays that end at an unmapped page."""

from unittest import mock

import numpy as np
import pytest
from forced_lanes import eager
from optimised import active, blocked, dense
from typed_scenes import fenced

import sparsefield as sf
from sparsefield.numba_ext.codegen.lanes.control import _Control

pytestmark = pytest.mark.cpu_only
WIDTHS = pytest.mark.parametrize("width", [8, 16])


@pytest.fixture
def run(init):
    """Calls a kernel with lanes forced, and checks that this method wrote some of its code."""
    init(offline_cache=False)

    def call(method, lanes, kernel, calls):
        real = getattr(_Control, method)
        with eager(*lanes), mock.patch.object(_Control, method, autospec=True, side_effect=real) as spy:
            results = [kernel(*arguments) for arguments in calls]
        assert spy.called
        return results

    return call


def counting(count, dtype, at_end=True):
    array = fenced((count,), dtype, at_end)
    array[:] = np.arange(count) * 7 % 23
    return array


@WIDTHS
@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.float16, np.float32])
def test_straight_code_runs_whole_rounds_and_then_the_rest(width, dtype, run):
    @sf.jit
    def largest_gap(a, b, out) -> float:
        best = 0.0
        for i in range(a.shape[0]):
            out[i] = a[i] * b[i] - a[i]
            sf.atomic_max(best, float(a[i]) - 3)
        return best

    calls = [[counting(n, dtype) for _ in range(3)] for n in (0, 1, 15, 16, 17, 127, 128, 129, 300)]
    results = run("run_whole_rounds", [width], largest_gap, calls)
    for (a, b, out), best in zip(calls, results, strict=True):
        assert (out.tolist(), best) == ((a * b - a).tolist(), float(a.max(initial=3)) - 3)


@WIDTHS
@pytest.mark.parametrize(
    ("dtype", "step", "is_masked"),
    [(np.uint8, 3, False), (np.float16, 2, True), (np.float32, -3, True), (np.float64, 2, False)],
)
def test_spaced_members_leave_what_lies_between_them(width, dtype, step, is_masked, run):
    gap = abs(step)

    @sf.jit
    def swap(a, out, n):
        for i in range(n):
            k = i if sf.static(step > 0) else n - 1 - i
            if not is_masked or i % 3 != 1:
                out[gap * k], out[gap * k + 1] = a[gap * k + 1], a[gap * k]

    sizes = [(n, gap * (n - 1) + 2) for n in (1, 7, 16, 17, 47, 70)]
    calls = [(counting(size, dtype, step > 0), fenced((size,), dtype, step > 0), n) for n, size in sizes]
    for _, out, _ in calls:
        out[:] = 99
    run("move_spaced", [width], swap, calls)
    for a, out, n in calls:
        wanted = np.full_like(out, 99)
        at = gap * np.arange(n)[:: np.sign(step)][(np.arange(n) % 3 != 1) | (not is_masked)]
        wanted[at], wanted[at + 1] = a[at + 1], a[at]
        assert out.tolist() == wanted.tolist()


@WIDTHS
@pytest.mark.parametrize("dtype", [np.int32, np.float64])
def test_gathers_skip_bad_lanes_and_scatters_keep_the_last_store(width, dtype, run, init):
    init(offline_cache=False, out_of_bounds="zero")

    @sf.jit
    def move(ids, a, out):
        sf.loop_config(serialize=True)
        for i in ids:
            if i % 5 != 0:
                out[ids[i] % 7] = a[ids[i]] + i

    ids = np.random.default_rng(0).choice([*range(-2, 25), 2**31 - 1, -(2**31)], 83).astype(np.int32)
    a, out, wanted = counting(20, dtype), fenced((6,), dtype), [0] * 7
    run("_gather_each", [width, False, False, True], move, [(ids, a, out)])
    for i, k in enumerate(ids.tolist()):
        if i % 5 != 0:
            wanted[k % 7] = (a[k] if 0 <= k < 20 else 0) + i
    assert out.tolist() == wanted[:6]


@WIDTHS
@pytest.mark.parametrize("leaf", ["dense", "bitmasked"])
def test_each_distinct_block_is_found_or_activated_for_the_lanes_that_want_it(width, leaf, run, init):
    init(offline_cache=False, out_of_bounds="zero")
    (_, source), (node, target) = (blocked(blocks=32, leaf=leaf) for _ in range(2))
    places = np.random.default_rng(1).permutation(np.arange(-9, 140))[:61].tolist()
    ids, held = dense(places), {k: k + 1 for k in range(0, 128, 9)}
    for k, value in held.items():
        source[k] = value

    @sf.jit
    def copy():
        for i in ids:
            if ids[i] % 8 < 3:
                target[ids[i]] = source[ids[i] + 1] + 1

    run("for_each_distinct", [width], copy, [()])
    wanted = {k: held.get(k + 1, 0) + 1 for k in places if k % 8 < 3 and 0 <= k < 128}
    assert {k: value for k, value in active(target).items() if value or leaf != "dense"} == wanted
    assert node.stats().active == len({k // 4 for k in wanted})
